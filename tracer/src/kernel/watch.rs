//! The disks whose block layer is probed.

use std::path::PathBuf;

use iotape_traces::{Disk, limits};

use crate::error::Error;
use crate::pairing::Locator;
use crate::transport::wire::{STACKED, WATCHED_NUMBERS};

#[derive(Clone, Default)]
pub struct Watch {
    /// By place.
    pub disks: Vec<Disk>,
    pub has_btrfs: bool,
    /// Each number that a bio or an inode may show, with its disk's place.
    numbers: Vec<(u32, u8)>,
}

impl Watch {
    /// Takes devices, and folders that stand for the disks beneath them.
    pub fn of(paths: &[PathBuf]) -> Result<Self, Error> {
        let mut watch = Self::default();
        for path in paths {
            let refusal = |cause: String| Error::NoDevice { path: path.clone(), cause };
            let disks =
                Disk::under(Disk::number_at(path).map_err(|error| refusal(error.to_string()))?);
            if disks.is_empty() {
                return Err(refusal("its file system is on no local disk".into()));
            }
            for disk in disks {
                watch.add(disk);
            }
            if watch.disks.len() > limits::DISKS || watch.numbers.len() > WATCHED_NUMBERS {
                let most = limits::DISKS;
                return Err(refusal(format!(
                    "that makes over {most} disks or {WATCHED_NUMBERS} partitions"
                )));
            }
        }
        Ok(watch)
    }

    fn add(&mut self, disk: Disk) {
        if self.disks.contains(&disk) {
            return;
        }
        let place = self.disks.len() as u8 | if disk.is_stacked { STACKED } else { 0 };
        let btrfs = disk.btrfs_numbers();
        self.has_btrfs |= !btrfs.is_empty();
        // The kernel's own dev_t has twenty bits of minor number.
        let numbers =
            disk.numbers.iter().chain(&btrfs).map(|(major, minor)| (major << 20 | minor, place));
        self.numbers.extend(numbers);
        self.disks.push(disk);
    }

    pub fn has_stacked(&self) -> bool {
        self.disks.iter().any(|disk| disk.is_stacked)
    }

    /// A bit for the place of each disk that has paths.
    pub fn multipath_places(&self) -> u32 {
        let places = self.disks.iter().enumerate().filter(|(_, disk)| !disk.paths.is_empty());
        places.map(|(place, _)| 1 << place).sum()
    }

    /// `watched_numbers` and `watched_places`.
    pub fn tables(&self) -> ([u32; WATCHED_NUMBERS], [u8; WATCHED_NUMBERS]) {
        let entry = |index: usize| self.numbers.get(index).copied().unwrap_or_default();
        (std::array::from_fn(|index| entry(index).0), std::array::from_fn(|index| entry(index).1))
    }

    pub fn locator(&self) -> Locator {
        let probed = self.disks.clone();
        Box::new(move |device| {
            let place = |disk: &Disk| probed.iter().position(|known| known.name == disk.name);
            Disk::under(device)
                .iter()
                .filter_map(place)
                .fold(0, |places, place| places | 1 << place)
        })
    }
}

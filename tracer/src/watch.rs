//! The disks whose block layer is probed, and what `bpf/devices.h` adds up for them.

use std::path::PathBuf;

use aya::Ebpf;
use aya::maps::{HashMap, PerCpuArray};
use iotape_traces::{DeviceLoad, Disk, LoadSample, Neighbour, Shares, Work, limits, text};
use rustc_hash::FxHashMap;

use crate::error::Error;
use crate::pairing::Locator;
use crate::wire::{Load, NeighbourKey, NeighbourLoad, STACKED, WATCHED_NUMBERS};

/// A sample names this many, and adds the rest up under one name.
const MOST_NEIGHBOURS: usize = 8;
/// One that has been idle for this many samples is forgotten, so that the map is quick to read.
const MOST_IDLE: u32 = 10;

#[derive(Clone, Default)]
pub struct Watch {
    /// By place.
    pub disks: Vec<Disk>,
    pub has_btrfs: bool,
    /// Each number that a bio or an inode may show, with its disk's place.
    numbers: Vec<(u32, u8)>,
    loads: FxHashMap<u32, Load>,
    neighbours: FxHashMap<NeighbourKey, (NeighbourLoad, u32)>,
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

    /// Adds what the probes have counted since the last call.
    pub fn complete(&mut self, sample: &mut LoadSample, ebpf: &mut Ebpf) {
        if self.disks.is_empty() {
            return;
        }
        for place in 0..self.disks.len() {
            let mut shares = Shares::default();
            [shares.ours, shares.write_back, shares.others] = [0, 1, 2]
                .map(|party| self.work(3 * place as u32 + party, ebpf).unwrap_or_default());
            let name = &self.disks[place].name;
            if sample.devices.iter().all(|load| load.name != *name) && shares != Shares::default() {
                let mut load = DeviceLoad::default();
                load.name.clone_from(name);
                sample.devices.push(load);
            }
            if let Some(load) = sample.devices.iter_mut().find(|load| load.name == *name) {
                load.shares = Some(shares);
            }
        }
        sample.neighbours = self.busiest(ebpf).unwrap_or_default();
    }

    fn work(&mut self, index: u32, ebpf: &Ebpf) -> Option<Work> {
        let each_cpu =
            PerCpuArray::<_, Load>::try_from(ebpf.map("loads")?).ok()?.get(&index, 0).ok()?;
        let sum = |field: fn(&Load) -> u64| each_cpu.iter().map(field).sum();
        let now = Load {
            requests: sum(|load| load.requests),
            time: sum(|load| load.time),
            read: sum(|load| load.read),
            written: sum(|load| load.written),
        };
        let before = self.loads.insert(index, now).unwrap_or_default();
        let mut work = Work::default();
        work.requests = now.requests - before.requests;
        work.time_ns = now.time - before.time;
        work.bytes_read = now.read - before.read;
        work.bytes_written = now.written - before.written;
        Some(work)
    }

    fn busiest(&mut self, ebpf: &mut Ebpf) -> Option<Vec<Neighbour>> {
        let mut map =
            HashMap::<_, NeighbourKey, NeighbourLoad>::try_from(ebpf.map_mut("neighbours")?)
                .ok()?;
        let earlier = std::mem::take(&mut self.neighbours);
        let mut active = Vec::new();
        // An entry that is pushed out meanwhile makes the listing start again.
        for (key, now) in FxHashMap::from_iter(map.iter().flatten().take(1 << 13)) {
            let known = earlier
                .get(&key)
                .filter(|(before, _)| before.read <= now.read && before.written <= now.written);
            let (before, idle) = known.copied().unwrap_or_default();
            let mut neighbour = Neighbour::default();
            neighbour.pid = Some(now.own_pid as u32).filter(|&pid| pid > 0);
            neighbour.name = text::from_bytes(key.name());
            neighbour.bytes_read = now.read - before.read;
            neighbour.bytes_written = now.written - before.written;
            if neighbour.bytes() > 0 {
                self.neighbours.insert(key, (now, 0));
                active.push(neighbour);
            } else if idle < MOST_IDLE || map.remove(&key).is_err() {
                self.neighbours.insert(key, (now, idle + 1));
            }
        }
        active.sort_by_key(|neighbour| std::cmp::Reverse(neighbour.bytes()));
        if active.len() > MOST_NEIGHBOURS {
            let mut rest = Neighbour::default();
            rest.name = "(others)".into();
            for small in active.drain(MOST_NEIGHBOURS..) {
                rest.bytes_read += small.bytes_read;
                rest.bytes_written += small.bytes_written;
            }
            active.push(rest);
        }
        Some(active)
    }
}

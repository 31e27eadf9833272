//! Turns the kernel's public counters for some disks into [`LoadSample`]s.

use std::collections::BTreeMap;

use procfs::DiskStat;

use crate::{DeviceLoad, Disk, LoadSample, Work};

/// `/proc/diskstats` at one time.
#[derive(Clone, Default)]
struct Reading {
    time_ns: u64,
    disks: Vec<DiskStat>,
}

impl Reading {
    fn take(time_ns: u64) -> Self {
        Self { time_ns, disks: procfs::diskstats().unwrap_or_default() }
    }

    fn of(&self, name: &str) -> Option<&DiskStat> {
        self.disks.iter().find(|disk| disk.name == name)
    }
}

/// Adds what was done between two readings.
fn add_between(load: &mut DeviceLoad, before: &DiskStat, after: &DiskStat) {
    let count = |of: fn(&DiskStat) -> u64| of(after).saturating_sub(of(before));
    // Times are milliseconds, and wrap at 32 bits.
    let time =
        |of: fn(&DiskStat) -> u64| u64::from(of(after).wrapping_sub(of(before)) as u32) * 1_000_000;
    load.all.add(&Work {
        requests: count(|disk| disk.reads + disk.writes + disk.discards.unwrap_or(0)),
        time_ns: time(|disk| {
            disk.time_reading + disk.time_writing + disk.time_discarding.unwrap_or(0)
        }),
        bytes_read: count(|disk| disk.sectors_read) * 512,
        bytes_written: count(|disk| disk.sectors_written) * 512,
    });
    load.flushes += count(|disk| disk.flushes.unwrap_or(0));
    load.flush_ns += time(|disk| disk.time_flushing.unwrap_or(0));
    load.busy_ns = load.busy_ns.max(time(|disk| disk.time_in_progress));
}

struct Watched {
    /// Its lines of the table. A multipath disk's own is empty before Linux 6.2, so it has its paths'.
    lines: Vec<String>,
    holds: Vec<(u32, u32)>,
    is_new: bool,
}

/// Samples the load on the disks that some files are on. It needs no privileges.
pub struct DiskMeter {
    disks: BTreeMap<String, Watched>,
    /// The last two, since a file comes to light a moment after its first request.
    earlier: Reading,
    latest: Reading,
}

impl DiskMeter {
    /// Counts from now, which is `now_ns` in the trace.
    pub fn start(now_ns: u64) -> Self {
        let latest = Reading::take(now_ns);
        Self { disks: BTreeMap::new(), earlier: latest.clone(), latest }
    }

    /// Adds some disks, on which lie the files whose identities have `device`.
    pub fn watch(&mut self, device: (u32, u32), disks: Vec<Disk>) {
        for disk in disks {
            if self.disks.len() == crate::limits::DISKS && !self.disks.contains_key(&disk.name) {
                continue;
            }
            let lines = if disk.paths.is_empty() { vec![disk.name.clone()] } else { disk.paths };
            let watched = self.disks.entry(disk.name).or_insert(Watched {
                lines,
                holds: Vec::new(),
                is_new: true,
            });
            if !watched.holds.contains(&device) && watched.holds.len() < crate::limits::DISKS {
                watched.holds.push(device);
            }
        }
    }

    /// The stretch before the last call, for the disks added since; and the stretch from then to now.
    /// Disks that were idle are left out.
    pub fn sample(&mut self, now_ns: u64) -> [LoadSample; 2] {
        let now = Reading::take(now_ns);
        let samples = [
            self.stretch(&self.earlier, &self.latest, true),
            self.stretch(&self.latest, &now, false),
        ];
        for watched in self.disks.values_mut() {
            watched.is_new = false;
        }
        self.earlier = std::mem::replace(&mut self.latest, now);
        samples
    }

    fn stretch(&self, from: &Reading, to: &Reading, only_new: bool) -> LoadSample {
        let mut sample = LoadSample::new(from.time_ns, to.time_ns);
        for (name, watched) in self.disks.iter().filter(|(_, watched)| watched.is_new || !only_new)
        {
            let mut load = DeviceLoad::default();
            for (before, after) in
                watched.lines.iter().filter_map(|line| from.of(line).zip(to.of(line)))
            {
                add_between(&mut load, before, after);
            }
            if load.all.requests > 0 || load.busy_ns > 0 {
                sample.devices.push(DeviceLoad {
                    name: name.clone(),
                    holds: watched.holds.clone(),
                    ..load
                });
            }
        }
        sample
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_become_work_even_across_a_wrap() {
        let reading = |counters| DiskStat::from_line(&format!("8 16 sdb {counters} 7 7")).unwrap();
        let before = reading("10 0 80 4294967295 5 0 40 7 0 100 0 0 0 0 0");
        let after = reading("12 9 96 2 6 9 48 8 3 150 9 1 0 64 2");
        let work = Work { requests: 4, time_ns: 6_000_000, bytes_read: 8192, bytes_written: 4096 };
        let mut load = DeviceLoad::default();
        add_between(&mut load, &before, &after);
        assert_eq!((load.all, load.busy_ns), (work, 50_000_000));
    }
}

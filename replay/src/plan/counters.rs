//! What the recorded disks did in all, by the kernel's count.

use std::collections::BTreeMap;

use iotape_traces::{DeviceLoad, LoadSample, limits};

#[derive(Clone, Copy, Debug, Default)]
pub struct Counted {
    pub requests: u64,
    pub bytes: u64,
    pub time_ns: u64,
    pub flushes: u64,
    pub flush_ns: u64,
}

impl Counted {
    fn of(disk: &DeviceLoad) -> Self {
        let mut counted =
            Self { flushes: disk.flushes, flush_ns: disk.flush_ns, ..Self::default() };
        let own =
            disk.shares.map_or([disk.all, Default::default()], |own| [own.ours, own.write_back]);
        for work in own {
            let (requests, time_ns) = (work.requests, work.time_ns);
            counted.add(Self { requests, time_ns, bytes: work.bytes(), ..Self::default() });
        }
        counted
    }

    fn add(&mut self, more: Self) {
        self.requests = self.requests.saturating_add(more.requests);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.time_ns = self.time_ns.saturating_add(more.time_ns);
        self.flushes = self.flushes.saturating_add(more.flushes);
        self.flush_ns = self.flush_ns.saturating_add(more.flush_ns);
    }
}

/// By disk, each with the first of the files' devices that it holds.
#[derive(Default)]
pub struct Counters(BTreeMap<String, (Option<(u32, u32)>, Counted)>);

impl Counters {
    pub fn take(&mut self, samples: &[LoadSample]) {
        for disk in samples.iter().flat_map(|sample| &sample.devices) {
            if self.0.len() < limits::DISKS || self.0.contains_key(&disk.name) {
                let new = (disk.holds.first().copied(), Counted::default());
                self.0.entry(disk.name.clone()).or_insert(new).1.add(Counted::of(disk));
            }
        }
    }

    /// A stacked disk's work is counted again by those beneath it, so only the busiest under each device counts.
    pub fn total(&self) -> Option<Counted> {
        let mut busiest = BTreeMap::<_, Counted>::new();
        for (device, counted) in self.0.values() {
            let so_far = busiest.entry(device).or_default();
            if counted.bytes >= so_far.bytes {
                *so_far = *counted;
            }
        }
        let mut total = Counted::default();
        for counted in busiest.into_values() {
            total.add(counted);
        }
        (total.requests > 0).then_some(total)
    }
}

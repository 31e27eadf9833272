//! Collects what `bpf/devices.h` adds up for the probed disks.
//!
//! It reads shared memory. While a `bpf` call reads a map, the kernel skips perf's probes on that CPU,
//! even for a task that has preempted the caller.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use aya::Ebpf;
use iotape_traces::{DeviceLoad, Disk, LoadSample, Neighbour, Shares, Work, limits, text};

use super::mapped::{Mapped, take_count};
use super::message::until_zero;
use super::wire::{Load, NEIGHBOUR_SLOTS, NeighbourSlot, PARTIES, SLOT_CLAIMED, SLOT_FREE};
use crate::error::Error;

pub const LOADS_A_CPU: usize = limits::DISKS * PARTIES;
/// A sample names this many, and adds the rest up under one name.
const MOST_NEIGHBOURS: usize = 8;

pub struct Tallies {
    loads: Mapped<Load>,
    neighbours: Mapped<NeighbourSlot>,
}

impl Tallies {
    pub fn map(ebpf: &Ebpf, cpus: usize) -> Result<Self, Error> {
        let loads = Mapped::new(ebpf, "loads", cpus * LOADS_A_CPU)?;
        Ok(Self { loads, neighbours: Mapped::new(ebpf, "neighbours", NEIGHBOUR_SLOTS)? })
    }

    /// Adds what the probes have counted since the last call.
    pub fn complete(&self, sample: &mut LoadSample, disks: &[Disk]) {
        if disks.is_empty() {
            return;
        }
        for (place, Disk { name, .. }) in disks.iter().enumerate() {
            let mut shares = Shares::default();
            [shares.ours, shares.write_back, shares.others] =
                [0, 1, 2].map(|party| self.work(PARTIES * place + party));
            if sample.devices.iter().all(|load| load.name != *name) && shares != Shares::default() {
                let mut load = DeviceLoad::default();
                load.name.clone_from(name);
                sample.devices.push(load);
            }
            if let Some(load) = sample.devices.iter_mut().find(|load| load.name == *name) {
                load.shares = Some(shares);
            }
        }
        sample.neighbours = self.busiest();
    }

    fn work(&self, index: usize) -> Work {
        let mut work = Work::default();
        for index in (index..self.loads.length).step_by(LOADS_A_CPU) {
            // SAFETY: it is inside the mapping, which lives as long as `self`, and every field is atomic.
            let load = unsafe { &*self.loads.at(index) };
            work.requests += take_count(&load.requests);
            work.time_ns += take_count(&load.time);
            work.bytes_read += take_count(&load.read);
            work.bytes_written += take_count(&load.written);
        }
        work
    }

    /// Each one's bytes, by its pid and name. The slots of those that were idle are freed.
    fn active(&self) -> BTreeMap<(u64, String), [u64; 2]> {
        let mut active = BTreeMap::<_, [u64; 2]>::new();
        for index in 0..NEIGHBOUR_SLOTS {
            // SAFETY: as in `work`.
            let slot = unsafe { &*self.neighbours.at(index) };
            let [read, written] = [&slot.read, &slot.written].map(take_count);
            if read + written > 0 {
                let name =
                    slot.name.each_ref().map(|word| word.load(Ordering::Relaxed).to_ne_bytes());
                let name = until_zero(name.as_flattened());
                let key = (slot.own_pid.load(Ordering::Relaxed), text::from_bytes(name));
                let bytes = active.entry(key).or_default();
                *bytes = [bytes[0] + read, bytes[1] + written];
            } else if slot.tag.load(Ordering::Acquire) > SLOT_CLAIMED.into() {
                slot.tag.store(SLOT_FREE.into(), Ordering::Release);
            }
        }
        active
    }

    fn busiest(&self) -> Vec<Neighbour> {
        let mut active = Vec::from_iter(self.active());
        active.sort_by_key(|(_, [read, written])| std::cmp::Reverse(read + written));
        let (mut named, mut rest) = (Vec::new(), Neighbour::default());
        rest.name = "(others)".into();
        for ((pid, name), [read, written]) in active {
            // The slot that has no name holds those for which there was no room.
            if named.len() == MOST_NEIGHBOURS || name.is_empty() {
                rest.bytes_read += read;
                rest.bytes_written += written;
                continue;
            }
            let mut neighbour = Neighbour::default();
            neighbour.pid = Some(pid as u32).filter(|&pid| pid > 0);
            neighbour.name = name;
            neighbour.bytes_read = read;
            neighbour.bytes_written = written;
            named.push(neighbour);
        }
        named.extend(Some(rest).filter(|rest| rest.bytes() > 0));
        named
    }
}

//! How many CPUs an application had, and how much of them it used.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{CpuTime, ThreadId};

/// Linux has no more.
const MOST_CPUS: u32 = 8192;

/// An application's CPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cpus {
    /// How many it could use at once.
    pub count: u32,
    /// How many CPUs' worth of time it used.
    pub used: f64,
    /// The most that one thread did, up to 1.
    pub used_by_one: f64,
}

#[derive(Default)]
pub struct CpuSurvey {
    /// Time by how many CPUs its thread was allowed, by the CPU that it was pinned to, and by thread.
    by_allowance: BTreeMap<u32, f64>,
    by_pin: FxHashMap<u32, f64>,
    by_thread: FxHashMap<ThreadId, f64>,
    times: Option<(u64, u64)>,
}

impl CpuSurvey {
    pub fn add(&mut self, reading: &CpuTime) {
        if reading.cpus_allowed == 0 {
            return;
        }
        let used = reading.cpu_ns as f64;
        *self.by_allowance.entry(reading.cpus_allowed.min(MOST_CPUS)).or_default() += used;
        *self.by_thread.entry(reading.thread).or_default() += used;
        if let Some(cpu) = reading.pinned_to {
            *self.by_pin.entry(cpu.min(MOST_CPUS)).or_default() += used;
        }
        let began = reading.time_ns.saturating_sub(reading.cpu_ns);
        let (first, last) = self.times.unwrap_or((began, began));
        self.times = Some((first.min(began), last.max(reading.time_ns)));
    }

    pub fn finish(self) -> Option<Cpus> {
        let (first, last) = self.times?;
        let length = (last - first).max(1) as f64;
        let all: f64 = self.by_allowance.values().sum();
        let mut so_far = 0.0;
        let (&usual, _) = self.by_allowance.iter().find(|(_, used)| {
            so_far += **used;
            so_far >= all / 2.0
        })?;
        // With a thread pinned to each CPU, each is allowed only one.
        let least = all / 10.0 / self.by_pin.len() as f64;
        let pinned = self.by_pin.values().filter(|&&used| used >= least).count();
        Some(Cpus {
            count: usual.max(pinned as u32),
            used: all / length,
            used_by_one: self.by_thread.into_values().fold(0.0, f64::max) / length,
        })
    }
}

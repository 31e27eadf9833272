//! What went on in and about one suspect stretch.

use std::hash::Hash;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::levels::{Suspect, log, side_of};
use crate::stats::Layers;
use crate::stats::totals::CachedReads;
use crate::{Chunk, FileId, LoadSample, Request, ThreadId, Work, limits};

/// Buffered writes reach the disk a while after they are made, so a burst is looked for this early.
const LEAD_NS: u64 = 500_000_000;
const MOST_TALLIED: usize = 4096;
const MOST_NAMED: usize = 5;

/// Sums by some key, of which the smallest are forgotten.
pub struct Tally<K>(FxHashMap<K, f64>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Ord> Tally<K> {
    fn add(&mut self, key: K, amount: f64) {
        if self.0.len() == MOST_TALLIED {
            let least = self.ranked()[MOST_TALLIED / 2].1;
            self.0.retain(|_, sum| *sum > least);
        }
        *self.0.entry(key).or_default() += amount;
    }

    /// The largest first.
    pub fn ranked(&self) -> Vec<(&K, f64)> {
        let mut all = Vec::from_iter(self.0.iter().map(|(key, sum)| (key, *sum)));
        all.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
        all
    }

    /// The distinct names of those that have a tenth as much as the largest.
    pub fn leaders(&self, name: impl Fn(&K) -> String) -> Vec<String> {
        let ranked = self.ranked();
        let mut names = Vec::new();
        for (key, _) in ranked.iter().take_while(|own| own.1 >= ranked[0].1 / 10.0) {
            let name = name(key);
            if !name.is_empty() && !names.contains(&name) && names.len() < MOST_NAMED {
                names.push(name);
            }
        }
        names
    }
}

/// Successive requests of the suspect operation.
#[derive(Clone, Copy, Default)]
pub struct Stretch {
    pub start: u64,
    pub end: u64,
    pub requests: u64,
    logs: f64,
    /// How far they lie above the dividing level, all together.
    score: f64,
}

impl Stretch {
    pub fn typical_ns(&self) -> f64 {
        (self.logs / self.requests as f64).exp2()
    }
}

pub struct Scene {
    pub suspect: Suspect,
    best: Stretch,
    latest: Stretch,
    /// The time that each lost.
    pub files: Tally<FileId>,
    pub threads: Tally<ThreadId>,
    /// Of the slow requests alone.
    pub layers: Layers,
    pub cached: CachedReads,
    /// The bytes that each thread read, other than from the page cache; and those that it wrote.
    pub movers: [Tally<ThreadId>; 2],
    pub disks: FxHashMap<String, Work>,
    /// By pid and name, likewise.
    pub neighbours: [Tally<(Option<u32>, String)>; 2],
}

impl Scene {
    pub fn new(suspect: Suspect) -> Self {
        Self {
            suspect,
            best: Stretch::default(),
            latest: Stretch::default(),
            files: Tally::default(),
            threads: Tally::default(),
            layers: Layers::default(),
            cached: CachedReads::default(),
            movers: Default::default(),
            disks: FxHashMap::default(),
            neighbours: Default::default(),
        }
    }

    /// The times that it looks at.
    pub fn span(&self) -> Range<u64> {
        self.suspect.times.start.saturating_sub(LEAD_NS)..self.suspect.times.end
    }

    /// The slowdown itself, to the request.
    pub fn slowest(&self) -> Option<Stretch> {
        (self.best.requests > 1).then_some(self.best)
    }

    pub fn take(&mut self, chunk: &Chunk, end_at_complete: bool) {
        let span = self.span();
        let [from, to] = [span.start, span.end]
            .map(|time| chunk.requests.partition_point(|request| request.submit < time));
        for request in &chunk.requests[from..to] {
            if let Some(side) = side_of(request) {
                self.movers[side].add(request.thread, request.bytes() as f64);
            }
            if request.op == self.suspect.op
                && request.submit >= self.suspect.times.start
                && let Some(end) = request.end_for(end_at_complete)
            {
                self.sufferer(request, end);
            }
        }
        for load in
            chunk.loads.iter().filter(|own| own.end_ns > span.start && own.start_ns < span.end)
        {
            self.load(load);
        }
    }

    /// The best stretch is the run with the greatest score, as Kadane finds it.
    fn sufferer(&mut self, request: &Request, end: u64) {
        let latency = end - request.submit;
        let excess = log(latency) - self.suspect.dividing_level;
        let latest = &mut self.latest;
        if latest.score <= 0.0 {
            *latest = Stretch { start: request.submit, ..Stretch::default() };
        }
        latest.end = latest.end.max(end.min(self.suspect.times.end));
        latest.requests += 1;
        latest.logs += log(latency);
        latest.score += excess;
        if latest.score > self.best.score {
            self.best = *latest;
        }
        if excess > 0.0 {
            self.files.add(request.file, latency as f64);
            self.threads.add(request.thread, latency as f64);
            self.layers.add(request);
            self.cached.add(request);
        }
    }

    fn load(&mut self, load: &LoadSample) {
        for disk in &load.devices {
            if self.disks.len() < limits::DISKS || self.disks.contains_key(&disk.name) {
                self.disks.entry(disk.name.clone()).or_default().add(&disk.all);
            }
        }
        for other in &load.neighbours {
            let key = (other.pid, crate::text::shortened(&other.name, 64));
            self.neighbours[0].add(key.clone(), other.bytes_read as f64);
            self.neighbours[1].add(key, other.bytes_written as f64);
        }
    }
}

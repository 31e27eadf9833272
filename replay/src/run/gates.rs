//! Which of the requests that others wait for are still unfinished.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::plan::dependencies::{Membership, Moment, Precondition};

#[derive(Default)]
struct Gate {
    unfinished: BTreeSet<Moment>,
    last_finished_at: u64,
}

#[derive(Default)]
pub struct Gates {
    streams: Vec<Gate>,
    /// Workers that have been turned away, and what each waits for.
    waiting: Vec<(usize, Precondition)>,
    /// Those that have since been let through, and when.
    admitted: FxHashMap<usize, u64>,
}

impl Gates {
    pub fn expect(&mut self, member: &Membership) {
        for stream in member.streams.into_iter().flatten().map(|stream| stream as usize) {
            if self.streams.len() <= stream {
                self.streams.resize_with(stream + 1, Gate::default);
            }
            self.streams[stream].unfinished.insert(member.ended);
        }
    }

    /// Returns the workers that this lets through.
    pub fn finish(&mut self, member: &Membership, now: u64) -> Vec<usize> {
        for stream in member.streams.into_iter().flatten() {
            let gate = &mut self.streams[stream as usize];
            gate.unfinished.remove(&member.ended);
            gate.last_finished_at = now;
        }
        let passing =
            self.waiting.extract_if(.., |(_, condition)| condition.met_at(&self.streams).is_some());
        let workers: Vec<_> = passing.map(|(worker, _)| worker).collect();
        self.admitted.extend(workers.iter().map(|&worker| (worker, now)));
        workers
    }

    /// When the last of what a worker's next request waits for finished. If some has not, the
    /// worker will be among those that [`finish`](Self::finish) returns.
    pub fn pass(&mut self, worker: usize, condition: &Precondition) -> Option<u64> {
        let opened = self.admitted.remove(&worker).or_else(|| condition.met_at(&self.streams));
        if opened.is_none() && self.waiting.iter().all(|(waiter, _)| *waiter != worker) {
            self.waiting.push((worker, *condition));
        }
        opened
    }

    /// The same for a worker that may have several conditions to ask about, and needs no time.
    pub fn is_open(&mut self, worker: usize, condition: &Precondition) -> bool {
        self.admitted.remove(&worker);
        self.pass(worker, condition).is_some()
    }
}

impl Precondition {
    fn met_at(&self, streams: &[Gate]) -> Option<u64> {
        let mut gates =
            self.streams.into_iter().flatten().filter_map(|stream| streams.get(stream as usize));
        gates.try_fold(0, |latest: u64, gate| {
            let is_open = gate.unfinished.first().is_none_or(|&first| first >= self.began);
            is_open.then(|| latest.max(gate.last_finished_at))
        })
    }
}

/// The gates that wait for a request.
#[derive(Clone, Copy, Default)]
pub struct Memberships {
    pub causal: Option<Membership>,
    pub of_size: Option<Membership>,
}

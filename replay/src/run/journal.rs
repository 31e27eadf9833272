//! What a worker has done since the collector last came by.

use iotape_traces::{Request, RequestId, Update, Wait};

#[derive(Default)]
pub struct Journal {
    /// The sequence number of `rows[0]`. Each worker numbers its own requests from 0.
    pub first: u64,
    pub rows: Vec<Request>,
    /// News of rows that were already collected, with sequence numbers for ids.
    pub late: Vec<Update>,
    pub waits: Vec<Wait>,
    pub counters: Counters,
}

/// Totals since the run began.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub syscalls: u64,
    pub spin_ns: u64,
    pub completions: u64,
    /// Completions from calls that were allowed to sleep.
    pub awaited: u64,
    /// Of those, the ones from calls that were watched, and from those that really slept.
    pub sampled: u64,
    pub slept: u64,
    /// Requests over a millisecond late through the replayer's own slowness, and through the target's.
    pub late_by_us: u64,
    pub late_by_target: u64,
    /// Requests that the mechanism could not do, and were done synchronously.
    pub substituted: u64,
    /// Clones and copies that the target refused.
    pub copied_instead: u64,
}

impl Counters {
    pub fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            syscalls: by(self.syscalls, other.syscalls),
            spin_ns: by(self.spin_ns, other.spin_ns),
            completions: by(self.completions, other.completions),
            awaited: by(self.awaited, other.awaited),
            sampled: by(self.sampled, other.sampled),
            slept: by(self.slept, other.slept),
            late_by_us: by(self.late_by_us, other.late_by_us),
            late_by_target: by(self.late_by_target, other.late_by_target),
            copied_instead: by(self.copied_instead, other.copied_instead),
            substituted: by(self.substituted, other.substituted),
        }
    }

    pub fn blocked_share(&self) -> Option<f64> {
        let of_awaited =
            if self.awaited == 0 { 0.0 } else { self.slept as f64 / self.sampled as f64 };
        Some(of_awaited * self.awaited as f64 / self.completions as f64)
            .filter(|share| share.is_finite())
    }
}

impl Journal {
    pub fn next_sequence(&self) -> u64 {
        self.first + self.rows.len() as u64
    }

    /// Gives up the rows submitted by `horizon`, memory and all, in exchange for `empty`.
    pub fn take_rows(&mut self, horizon: u64, empty: Vec<Request>) -> Vec<Request> {
        let mut taken = std::mem::replace(&mut self.rows, empty);
        let count = taken.partition_point(|row| row.submit <= horizon);
        self.rows.extend(taken.drain(count..));
        self.first += count as u64;
        taken
    }

    #[inline]
    pub fn update(&mut self, sequence: u64, change: impl FnOnce(&mut Update)) {
        let mut update = Update::new(RequestId(sequence));
        change(&mut update);
        match sequence.checked_sub(self.first) {
            Some(index) => self.rows[index as usize].apply(&update),
            None => self.late.push(update),
        }
    }
}

//! When a cgroup's `io.max` was holding I/O back.

use std::collections::VecDeque;
use std::ops::Range;

use super::tally::Waited;
use crate::{IoLimit, LoadSample, Op, Reason};

/// A limit is known to be reached only once it has been for a while, and its sample may come after a request's row.
const BEFORE_NS: u64 = 400_000_000;
const AFTER_NS: u64 = 150_000_000;
const MOST_KEPT: usize = 64;

#[derive(Default)]
pub struct Limits {
    /// On reads, and on writes.
    reached: [VecDeque<Range<u64>>; 2],
    pub latest: [Option<IoLimit>; 2],
}

impl Limits {
    pub fn take(&mut self, samples: &[LoadSample]) {
        for sample in samples {
            for limit in sample.limits.iter().filter(|limit| limit.is_reached()) {
                self.latest[usize::from(limit.is_on_writes)] = Some(*limit);
                let reached = &mut self.reached[usize::from(limit.is_on_writes)];
                let times = sample.start_ns.saturating_sub(BEFORE_NS)..sample.end_ns + AFTER_NS;
                match reached.back_mut() {
                    Some(last) if last.end >= times.start => last.end = times.end,
                    _ => reached.push_back(times),
                }
                if reached.len() > MOST_KEPT {
                    reached.pop_front();
                }
            }
        }
    }

    /// Whether one bore on an operation at some of these times.
    #[inline]
    pub fn hold(&self, op: Op, times: Range<u64>) -> bool {
        let reached = &self.reached[usize::from(op != Op::Read)];
        reached.iter().rev().any(|own| own.start < times.end && own.end > times.start)
    }

    /// For a request that one held: its waits for I/O were for the limit.
    pub fn blame(waited: &mut Waited) {
        for reason in [Reason::Device, Reason::WriteBack] {
            waited.shift(reason, Reason::IoLimit, u64::MAX);
        }
    }
}

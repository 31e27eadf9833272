//! Each thread's latest delays, for following a query back through them.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::limits::Limits;
use super::tally::Waited;
use crate::format::payload::Events;
use crate::{Delay, Op, Reason, Sleeper, ThreadId, Waker};

/// Beyond this many in all, each thread forgets its older half.
const MOST_KEPT: usize = 1 << 18;
/// Only so many are looked at for one stretch.
const MOST_AT_ONCE: usize = 256;

type Waits = VecDeque<(Range<u64>, Reason)>;

#[derive(Default)]
pub struct Recent {
    /// Its delays, and its waits for a CPU outside requests. Each are in order of time.
    threads: FxHashMap<ThreadId, [Waits; 2]>,
    kept: usize,
    limits: Limits,
}

impl Recent {
    pub fn take(&mut self, events: &Events) {
        if self.kept > MOST_KEPT {
            self.threads.retain(|_, own| own.iter().any(|waits| waits.len() > 1));
            for waits in self.threads.values_mut().flatten() {
                waits.drain(..waits.len().div_ceil(2));
            }
            self.kept = self.threads.values().flatten().map(VecDeque::len).sum();
        }
        self.limits.take(&events.context.loads);
        for delay in &events.delays {
            self.add(delay.thread, 0, delay.start_ns..delay.end_ns, delay.reason());
        }
        for wake_up in events.wake_ups.iter().filter(|own| own.waker == Waker::Cpu) {
            if let (Sleeper::Thread(thread), Some(since)) = (wake_up.sleeper, wake_up.asleep_since)
                && wake_up.time_ns - since >= Delay::LEAST_NS
            {
                self.add(thread, 1, since..wake_up.time_ns, Reason::Cpu);
            }
        }
    }

    fn add(&mut self, thread: ThreadId, kind: usize, times: Range<u64>, reason: Reason) {
        self.threads.entry(thread).or_default()[kind].push_back((times, reason));
        self.kept += 1;
    }

    /// What a thread waited for at some times, in which it was in a request if there is an `op`.
    pub fn during(&self, thread: ThreadId, times: &Range<u64>, op: Option<Op>) -> Waited {
        let mut waited = Waited::default();
        for waits in self.threads.get(&thread).into_iter().flatten() {
            let first = waits.partition_point(|own| own.0.end <= times.start);
            for (own, reason) in
                waits.range(first..).take(MOST_AT_ONCE).take_while(|own| own.0.start < times.end)
            {
                waited.add(
                    *reason,
                    own.end.min(times.end).saturating_sub(own.start.max(times.start)),
                );
            }
        }
        self.under_limits(waited.within(times.end - times.start), times, op)
    }

    pub fn under_limits(&self, mut waited: Waited, times: &Range<u64>, op: Option<Op>) -> Waited {
        if op.is_some_and(|op| self.limits.hold(op, times.clone())) {
            Limits::blame(&mut waited);
        }
        waited
    }
}

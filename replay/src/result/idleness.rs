//! Moves a run's clock past the stretches in which nothing is under way.

use std::sync::atomic::Ordering;

use crate::run::shared::Run;

/// This much of each stretch stays, and one is cut only if it is twice as long.
const KEPT_NS: u64 = 50_000_000;

#[derive(Default)]
pub struct Idleness {
    /// What the last look found. A thread that has just been woken may still seem idle, so two must agree.
    seen: Option<(u64, u64)>,
}

impl Idleness {
    /// `written` is how many rows the run has made. The feeder must have nothing more to hand out for now.
    pub fn skip(&mut self, run: &Run, now: u64, written: u64) {
        let seen = run.idle_until().map(|until| (until, written));
        if std::mem::replace(&mut self.seen, seen) == seen
            && let Some((until, _)) = seen
            && until > now + 2 * KEPT_NS
        {
            run.state.skipped_ns.fetch_add(until - now - KEPT_NS, Ordering::Relaxed);
            run.wake_all_workers();
        }
    }
}

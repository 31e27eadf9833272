//! Waits for a run that is in memory, and takes as little of its CPU as can be.

use std::time::Duration;

use super::cost::Meter;
use crate::clock::{Clock, Monotonic, monotonic_ns};
use crate::progress::{Monitor, Progress};
use crate::run::shared::Run;

/// Time zero is put off by this, so that the result's header is written by then.
pub const SETTLING_NS: u64 = 100_000_000;
/// The monitor is told this long before it.
const NOTICE_NS: u64 = 1_000_000;
const LOOK_NS: u64 = 100_000_000;
const STALL_NS: u64 = 1_000_000_000;

/// The requests that have been made, and the age of the oldest that is stalled, or 0.
fn look(run: &Run, now: u64, firsts_open: &mut [usize]) -> (u64, u64) {
    let mut made = 0;
    let mut oldest = now;
    for (post, first_open) in run.posts.iter().zip(firsts_open) {
        let journal = post.journal.lock();
        made += journal.rows.len() as u64;
        let rows = &journal.rows[*first_open..];
        let old = &rows[..rows.partition_point(|row| row.submit + STALL_NS < now)];
        let open = old.iter().position(|row| row.reap.is_none());
        *first_open += open.unwrap_or(old.len());
        oldest = open.map_or(oldest, |place| oldest.min(old[place].submit));
    }
    (made, now - oldest)
}

/// Returns once the run is drained, or has a request older than `timeout_ns`.
pub fn stand_by(
    run: &Run,
    clock: Monotonic,
    meter: &mut Meter,
    monitor: Monitor,
    warmup_ns: u64,
    timeout_ns: u64,
    total: u64,
) {
    let mut tell = |progress| {
        if monitor(progress).is_err() {
            run.stop();
        }
    };
    let sleep = |length_ns| std::thread::sleep(Duration::from_nanos(length_ns));
    tell(Progress::Replaying { done: 0, total });
    sleep(clock.origin.saturating_sub(monotonic_ns() + NOTICE_NS));
    let mut is_warm = warmup_ns == 0;
    if is_warm {
        meter.end_warmup(run.counters());
        tell(Progress::Began);
    }
    let mut firsts_open = vec![0; run.posts.len()];
    let mut stalled_ns = 0;
    while !run.is_drained() && !run.is_over() {
        sleep(if is_warm { LOOK_NS } else { LOOK_NS.min(warmup_ns.saturating_sub(clock.now())) });
        let now = clock.now();
        if !is_warm && now >= warmup_ns {
            is_warm = true;
            meter.end_warmup(run.counters());
            tell(Progress::Began);
        }
        if let Some(processors) = &run.processors {
            processors.review(now);
        }
        let (made, longest_ns) = look(run, now, &mut firsts_open);
        if longest_ns > timeout_ns {
            break;
        }
        if longest_ns > 0 {
            stalled_ns += LOOK_NS;
            tell(Progress::Stalled { total_ns: stalled_ns });
        }
        tell(Progress::Replaying { done: made.min(total), total });
    }
    tell(Progress::Drained);
    meter.stop(run.counters());
}

//! How long a call keeps its thread on a CPU. Where it never met the disk, the recording shows that.

use iotape_traces::{Flags, Op, Request};

/// What is supposed where the recorded time is mostly a wait: for any call, and for each KiB that it copies.
const CALL_NS: u64 = 3_000;
const KIB_NS: u64 = 150;
/// A call that took longer than this, and ten times that for its bytes, must have waited.
const LONGEST_NS: u64 = 400_000;

/// `probe_ns` is what the recorder added within the call.
#[inline]
pub fn of_call(row: &Request, is_direct: bool, probe_ns: u64) -> u64 {
    let copying_ns = if is_direct { 0 } else { row.bytes() / 1024 * KIB_NS };
    let has_met_disk = match row.op {
        Op::Read => is_direct || !row.flags.contains(Flags::CACHE_HIT),
        Op::Write => is_direct || row.flags.contains(Flags::CACHE_MISS),
        op => op.syncs(),
    };
    match row.latency() {
        Some(time) if !has_met_disk && time <= LONGEST_NS + 10 * copying_ns => {
            time.saturating_sub(probe_ns)
        }
        Some(_) if !has_met_disk && !row.op.transfers() => LONGEST_NS,
        _ => CALL_NS + copying_ns,
    }
}

/// The same for the call that submits a row's batch to a queue.
#[inline]
pub fn of_submit(row: &Request, probe_ns: u64) -> u64 {
    let recorded = row.accept.map_or(0, |accept| accept - row.submit);
    recorded.saturating_sub(probe_ns).min(LONGEST_NS)
}

//! Keeps the way in which a kernel copies memory from passing for a change.
//!
//! `rep movsq` counts once for each word, and a loop three times, though a real CPU takes about as long over
//! either. On the emulated CPU Linux 6.4 went from the first to the second in `memcpy`, which null_blk uses. If it
//! is told that `rep` is slow, every kernel's `memcpy` is the loop, but then they differ in copying to programs.
//! So a trial makes level whichever its trace does more of.

use iotape_replay::{Cache, IoMode};
use iotape_traces::{Flags, Op, Trace};

use crate::lab::Result;

/// `X86_FEATURE_REP_GOOD`, by number, as Linux 5.10 needs it.
const WITHOUT_REP: &str = "clearcpuid=112";

/// What to add to the kernels' command lines. `data_bytes` is the most that can miss the page cache.
pub fn boot_option(
    trace: &Trace,
    io: IoMode,
    cache: Cache,
    data_bytes: u64,
) -> Result<&'static str> {
    let [mut direct, mut read, mut uncached, mut written] = [0.0_f64; 4];
    let mut is_synced = false;
    let mut reader = trace.reader();
    while let Some(chunk) = reader.next_chunk()? {
        for request in chunk.requests {
            let is_direct = match io {
                IoMode::Recorded => chunk.catalog[request.file].is_direct(),
                io => io == IoMode::Direct,
            };
            let bytes = request.length as f64;
            match request.op {
                Op::Read | Op::Write if is_direct => direct += bytes,
                Op::Read => {
                    read += bytes;
                    let was_served =
                        request.flags.contains(Flags::CACHE_HIT) && cache != Cache::Cold;
                    uncached += if was_served || cache == Cache::Warm { 0.0 } else { bytes };
                }
                Op::Write => written += bytes,
                Op::Fsync | Op::Fdatasync => is_synced = true,
                _ => {}
            }
        }
    }
    // A flush copies what was written once more.
    let by_the_disk =
        direct + uncached.min(data_bytes as f64) + if is_synced { 2.0 * written } else { 0.0 };
    Ok(if by_the_disk >= read + written { WITHOUT_REP } else { "" })
}

/// Whether a function copies between the kernel and a program, by a way that depends on the CPU.
pub fn copies_for_programs(function: &str) -> bool {
    function.starts_with("copy_user_") || function.starts_with("rep_movs")
}

//! The clock that the probes read: `CLOCK_MONOTONIC`, outside any time namespace.

use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

/// How far this process's clock is ahead of the kernel's.
static OFFSET_NS: LazyLock<i64> = LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let mut numbers =
        offsets.split_whitespace().skip(1).map(|number| number.parse::<i64>().unwrap_or(0));
    numbers.next().unwrap_or(0) * 1_000_000_000 + numbers.next().unwrap_or(0)
});

pub fn kernel_now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec - *OFFSET_NS) as u64
}

/// A time of the kernel's, as this process's own clock would have read it.
pub fn as_monotonic(kernel_ns: u64) -> u64 {
    kernel_ns.wrapping_add_signed(*OFFSET_NS)
}

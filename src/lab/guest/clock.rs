//! Keeps a guest's clock true.
//!
//! An emulated x86 kernel finds its time-stamp counter's rate by watching a timer for 10 ms. If the
//! host holds QEMU up just then, the kernel settles on a fraction of the rate, and its clock races.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// The boot option that gives Linux, since 5.8, the rate. QEMU passes on this machine's counter.
#[cfg(target_arch = "x86_64")]
pub fn rate_option() -> Option<String> {
    use std::time::Instant;

    let reading = || {
        let before = Instant::now();
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        let ticks = unsafe { std::arch::x86_64::_rdtsc() };
        (before.elapsed(), before, ticks)
    };
    // The quickest of several was not interrupted.
    let quickest = || std::iter::repeat_with(reading).take(16).min();
    let (_, start, first) = quickest()?;
    std::thread::sleep(Duration::from_millis(20));
    let (_, end, last) = quickest()?;
    let kilohertz = last.checked_sub(first)? as f64 / (end - start).as_secs_f64() / 1e3;
    Some(format!("tsc_early_khz={kilohertz:.0}"))
}

/// On other machines, the rate of QEMU's counter is its own affair.
#[cfg(not(target_arch = "x86_64"))]
pub fn rate_option() -> Option<String> {
    None
}

/// In the guest: for how many milliseconds it believes that it has been up.
pub fn uptime_ms() -> i64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec * 1000 + now.tv_nsec / 1_000_000
}

/// In the guest: keeps the CPU busy during `work`. A counted clock leaps while it is idle, and so would
/// run out the timeouts of a device that the host has yet to serve.
pub fn held<T>(work: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // On Linux this is the thread's own priority.
            let _ = rustix::process::setpriority_process(None, 19);
            #[expect(
                clippy::missing_spin_loop,
                reason = "QEMU leaves its translated code at each hint"
            )]
            while !is_done.load(Ordering::Relaxed) {}
        });
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        outcome
    })
}

/// What is wrong, if a guest claims to have been up for longer than its QEMU has run.
pub fn races(uptime_ms: &str, qemu_age: Duration) -> Option<String> {
    let uptime = Duration::from_millis(uptime_ms.parse().ok()?);
    (uptime > qemu_age).then(|| {
        format!(
            "its clock counted {uptime:.1?} in {qemu_age:.1?}, so all its times would be wrong; a \
             kernel can misjudge its clock's rate while this machine is busy, so run it again"
        )
    })
}

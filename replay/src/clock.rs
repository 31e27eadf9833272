//! Time, injected so that pacing and batching can be tested without waiting.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use rustix::time::{ClockId, Timespec, clock_gettime};

/// A time that never comes.
pub const NEVER: u64 = u64::MAX;

pub trait Clock {
    /// Nanoseconds since the run began.
    fn now(&self) -> u64;
    /// Sleeps until `deadline`, or until the thread is unparked.
    fn sleep_until(&self, deadline: u64);
    /// One turn of a spin loop.
    fn relax(&self);
    /// Computes until the thread has had this much more of a CPU.
    fn work(&self, cpu_ns: u64);
}

/// The real clock, counted from a `CLOCK_MONOTONIC` reading.
#[derive(Clone, Copy)]
pub struct Monotonic<'a> {
    pub origin: u64,
    /// The idle time that it has jumped over.
    pub skipped_ns: &'a AtomicU64,
}

impl Clock for Monotonic<'_> {
    #[inline]
    fn now(&self) -> u64 {
        monotonic_ns().saturating_sub(self.origin) + self.skipped_ns.load(Ordering::Relaxed)
    }

    fn work(&self, cpu_ns: u64) {
        // Only the thread's own clock stops while it is preempted, and reading that is a system call.
        let until = read(ClockId::ThreadCPUTime) + cpu_ns;
        while let left @ 1.. = until.saturating_sub(read(ClockId::ThreadCPUTime)) {
            let stretch = monotonic_ns() + left;
            while monotonic_ns() < stretch {}
        }
    }

    fn sleep_until(&self, deadline: u64) {
        count_syscall();
        std::thread::park_timeout(Duration::from_nanos(deadline.saturating_sub(self.now())));
    }

    fn relax(&self) {
        relax();
    }
}

#[inline]
pub fn monotonic_ns() -> u64 {
    read(ClockId::Monotonic)
}

#[inline]
fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().min(iotape_traces::limits::TIME_NS.into()) as u64
}

pub fn timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: duration.as_secs() as i64, tv_nsec: duration.subsec_nanos().into() }
}

static SPINNERS: AtomicUsize = AtomicUsize::new(0);
static CPUS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// Counts its thread as spinning for as long as it lives.
pub struct Spinning(());

impl Spinning {
    pub fn begin() -> Self {
        SPINNERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    /// Learns how many CPUs there are, which reads files, before any timed part.
    pub fn prepare() {
        LazyLock::force(&CPUS);
    }
}

impl Drop for Spinning {
    fn drop(&mut self) {
        SPINNERS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// One turn of a spin loop. Once spinners fill every CPU, they take turns with whoever else waits.
#[inline]
pub fn relax() {
    if SPINNERS.load(Ordering::Relaxed) >= *CPUS {
        count_syscall();
        std::thread::yield_now();
    } else {
        std::hint::spin_loop();
    }
}

thread_local! {
    static SYSCALLS: Cell<u64> = const { Cell::new(0) };
}

#[inline]
pub fn count_syscall() {
    SYSCALLS.set(SYSCALLS.get() + 1);
}

/// This thread's system calls since it last asked.
#[inline]
pub fn take_syscalls() -> u64 {
    SYSCALLS.take()
}

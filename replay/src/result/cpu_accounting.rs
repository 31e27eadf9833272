//! CPU accounting: the whole process, less the threads that do no I/O.
//!
//! Subtracting is the only way to count io_uring's and glibc's short-lived helper threads.

use std::fs;

use procfs::FromRead;
use procfs::process::{Process, Status};

use crate::run::threads::IO_THREAD;

/// The kinds of CPU clock, as `clock_getcpuclockid` encodes them.
const TICKED_TOTAL: i32 = 0;
const TICKED_USER: i32 = 1;
const EXACT: i32 = 2;
const PER_THREAD: i32 = 4;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    exact_ns: u64,
    ticked_ns: u64,
    ticked_user_ns: u64,
    pub switches: u64,
}

impl Usage {
    fn from_clocks(id: i32, scope: i32, switches: u64) -> Option<Self> {
        let read = |kind: i32| {
            let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: the call only fills in `time`.
            let status = unsafe { libc::clock_gettime(!id << 3 | scope | kind, &raw mut time) };
            (status == 0).then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
        };
        Some(Self {
            exact_ns: read(EXACT)?,
            ticked_ns: read(TICKED_TOTAL)?,
            ticked_user_ns: read(TICKED_USER)?,
            switches,
        })
    }

    fn of_process() -> Self {
        // SAFETY: `rusage` is plain integers, and the call only fills it in.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
            usage
        };
        Self::from_clocks(0, 0, (usage.ru_nvcsw + usage.ru_nivcsw) as u64).unwrap_or_default()
    }

    fn of_thread(tid: i32) -> Option<Self> {
        let status = fs::read(format!("/proc/self/task/{tid}/status")).ok()?;
        // Its name may be any bytes.
        let status = Status::from_read(String::from_utf8_lossy(&status).as_bytes()).ok()?;
        let switches = status.voluntary_ctxt_switches? + status.nonvoluntary_ctxt_switches?;
        Self::from_clocks(tid, PER_THREAD, switches)
    }

    pub fn less(self, other: Self) -> Self {
        Self {
            exact_ns: self.exact_ns.saturating_sub(other.exact_ns),
            ticked_ns: self.ticked_ns.saturating_sub(other.ticked_ns),
            ticked_user_ns: self.ticked_user_ns.saturating_sub(other.ticked_user_ns),
            switches: self.switches.saturating_sub(other.switches),
        }
    }

    /// User and system time. Their sum is exact; the kernel's ticks only divide it.
    pub fn split(self) -> (u64, u64) {
        let share = self.ticked_user_ns.min(self.ticked_ns) as f64 / self.ticked_ns.max(1) as f64;
        let user_ns = ((self.exact_ns as f64 * share) as u64).min(self.exact_ns);
        (user_ns, self.exact_ns - user_ns)
    }

    pub fn total_ns(self) -> u64 {
        self.exact_ns
    }
}

pub struct Accountant {
    /// Each with its latest reading, which stands if it exits.
    bystanders: Vec<(i32, Usage)>,
    /// The bystanders that read and write the trace.
    bookkeepers: [i32; 2],
}

impl Accountant {
    /// Every thread that exists now and is not an I/O thread is left out of the count.
    pub fn new(bookkeepers: [i32; 2]) -> Self {
        let tasks = Process::myself().and_then(|own| own.tasks()).into_iter().flatten().flatten();
        let does_io = |name: &str| name.starts_with(IO_THREAD) || name.starts_with("iou-");
        let others = tasks.filter(|task| task.stat().is_ok_and(|stat| !does_io(&stat.comm)));
        let bystanders = others.map(|task| (task.tid, Usage::default()));
        Self { bystanders: bystanders.collect(), bookkeepers }
    }

    /// The I/O threads' usage so far, and the bookkeepers' time.
    pub fn read(&mut self) -> (Usage, u64) {
        for (tid, usage) in &mut self.bystanders {
            *usage = Usage::of_thread(*tid).unwrap_or(*usage);
        }
        // Reading /proc took time, so the clocks are read again, close together.
        for (tid, usage) in &mut self.bystanders {
            *usage = Usage::from_clocks(*tid, PER_THREAD, usage.switches).unwrap_or(*usage);
        }
        let io =
            self.bystanders.iter().fold(Usage::of_process(), |rest, (_, usage)| rest.less(*usage));
        let bookkeepers = self.bystanders.iter().filter(|(tid, _)| self.bookkeepers.contains(tid));
        (io, bookkeepers.map(|(_, usage)| usage.exact_ns).sum())
    }
}

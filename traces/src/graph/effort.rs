//! Each thread's time on a CPU between its vertices, and whether CPUs were short then.

use rustc_hash::FxHashMap;

use super::vertex::Work;
use crate::{CpuTime, ThreadId};

/// CPUs are short while an application uses this share of them.
const CONTENDED: f64 = 0.7;
const WINDOW_NS: u64 = 100_000_000;
const MOST_REMEMBERED: usize = 1 << 15;

#[derive(Default)]
struct Effort {
    running_since: Option<u64>,
    /// Since its last vertex.
    unbilled_ns: u64,
    waited_ns: u64,
    has_vertices: bool,
}

pub struct Efforts {
    cpus: f64,
    threads: FxHashMap<ThreadId, Effort>,
    window_began: Option<u64>,
    used_ns: f64,
    is_contended: bool,
}

impl Efforts {
    /// `used` is how many of the CPUs were busy over the whole trace.
    pub fn new(cpus: u32, used: f64) -> Self {
        let cpus = f64::from(cpus);
        let is_contended = used >= CONTENDED * cpus;
        Self { cpus, threads: FxHashMap::default(), window_began: None, used_ns: 0.0, is_contended }
    }

    fn of(&mut self, thread: ThreadId) -> &mut Effort {
        if self.threads.len() > MOST_REMEMBERED {
            self.threads.clear();
        }
        self.threads.entry(thread).or_default()
    }

    pub fn read(&mut self, reading: &CpuTime) {
        self.used_ns += reading.cpu_ns as f64;
        let length =
            reading.time_ns.saturating_sub(*self.window_began.get_or_insert(reading.time_ns));
        if length >= WINDOW_NS {
            self.is_contended = self.used_ns >= CONTENDED * self.cpus * length as f64;
            self.window_began = Some(reading.time_ns);
            self.used_ns = 0.0;
        }
    }

    /// A thread has been running until now.
    pub fn run(&mut self, thread: ThreadId, now: u64) {
        let effort = self.of(thread);
        let ran_ns = now.saturating_sub(effort.running_since.unwrap_or(now));
        effort.running_since = effort.running_since.max(Some(now));
        effort.unbilled_ns = effort.unbilled_ns.saturating_add(ran_ns);
    }

    /// Its delays may now count from whatever wakes it, and so not hold its earlier waits.
    pub fn sleep(&mut self, thread: ThreadId) {
        self.of(thread).waited_ns = 0;
    }

    /// It does no work of its own until then.
    pub fn resume_at(&mut self, thread: ThreadId, time: u64) {
        let effort = self.of(thread);
        effort.running_since = effort.running_since.max(Some(time));
    }

    /// A thread has waited for a CPU. Returns whether a replay is sure to do that by itself, which it
    /// cannot for a thread that makes no requests.
    pub fn wait(&mut self, thread: ThreadId, length: u64) -> bool {
        let is_contended = self.is_contended;
        let effort = self.of(thread);
        let is_left_out = is_contended && effort.has_vertices;
        if !is_left_out {
            effort.waited_ns = effort.waited_ns.saturating_add(length);
        }
        is_left_out
    }

    pub fn bill(&mut self, thread: ThreadId) -> Work {
        let was_contended = self.is_contended;
        let effort = self.of(thread);
        effort.has_vertices = true;
        let waited_ns = std::mem::take(&mut effort.waited_ns);
        Work { cpu_ns: std::mem::take(&mut effort.unbilled_ns), was_contended, waited_ns }
    }
}

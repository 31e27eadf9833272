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

    /// It does no work of its own until then.
    pub fn resume_at(&mut self, thread: ThreadId, time: u64) {
        let effort = self.of(thread);
        effort.running_since = effort.running_since.max(Some(time));
    }

    /// Whether a replay will wait for a CPU by itself. It has no thread for one that makes no requests.
    pub fn is_contending(&mut self, thread: ThreadId) -> bool {
        self.is_contended && self.of(thread).has_vertices
    }

    pub fn bill(&mut self, thread: ThreadId) -> Work {
        let was_contended = self.is_contended;
        let effort = self.of(thread);
        effort.has_vertices = true;
        Work { cpu_ns: std::mem::take(&mut effort.unbilled_ns), was_contended }
    }
}

//! The application's time on a CPU. A replay sleeps through it while CPUs are ample, and spends it when not.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use iotape_traces::graph::{Cpus, Work};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::clock::Clock;
use crate::plan::application::Application;

/// CPUs are short from this share of them in use, until it falls below the second.
const SHORT: f64 = 0.85;
const AMPLE: f64 = 0.5;
const WINDOW_NS: u64 = 100_000_000;
/// Less is not worth the clock's reading.
const LEAST_WORK_NS: u64 = 5_000;

thread_local! {
    static IS_PINNED: Cell<bool> = const { Cell::new(false) };
}

pub struct Processors {
    count: u32,
    are_more_than_recorded: bool,
    /// As many of this machine's, or all that it has.
    set: Option<CpuSet>,
    /// How much of each piece of work is spent. With fewer CPUs here, the rest is slept.
    share: f64,
    are_short: AtomicBool,
    /// Since the window began: all the work, and that of each thread that works for queries.
    demanded_ns: AtomicU64,
    by_burner: Vec<AtomicU64>,
    window_began: AtomicU64,
    pub spent_ns: AtomicU64,
}

impl Processors {
    /// `None` unless the trace knows its CPUs.
    pub fn of(application: &Application) -> Option<Self> {
        let &Application { cpus, load, burners, .. } = application;
        Some(Self::new(cpus?, application.profile.cpus?, load, burners))
    }

    /// `recorded` is what the application had and used, and `load` how much more it is to do.
    fn new(count: u32, recorded: Cpus, load: f64, burners: usize) -> Self {
        let allowed = sched_getaffinity(None).ok();
        let is_allowed = |cpu: &usize| allowed.is_some_and(|set| set.is_set(*cpu));
        let mut set = CpuSet::new();
        for cpu in (0..CpuSet::MAX_CPU).rev().filter(is_allowed).take(count as usize) {
            set.set(cpu);
        }
        let busiest = if burners > 0 { recorded.used_by_one } else { 0.0 };
        Self {
            count,
            are_more_than_recorded: count > recorded.count,
            set: allowed.and(Some(set)),
            share: if allowed.is_some() { f64::from(set.count()) / f64::from(count) } else { 1.0 },
            are_short: AtomicBool::new(
                load * busiest.max(recorded.used / f64::from(count)) >= SHORT,
            ),
            demanded_ns: AtomicU64::new(0),
            by_burner: (0..burners).map(|_| AtomicU64::new(0)).collect(),
            window_began: AtomicU64::new(0),
            spent_ns: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn must_spend(&self, work: Work) -> bool {
        work.cpu_ns >= LEAST_WORK_NS && (work.was_contended || self.are_short.load(Relaxed))
    }

    /// How much of a recorded delay was a wait for a CPU that this run makes by itself, or is spared.
    #[inline]
    pub fn spared(&self, work: Work) -> u64 {
        if self.are_more_than_recorded || self.must_spend(work) { work.waited_ns } else { 0 }
    }

    /// Counts work that is due about now, whether it is spent or slept.
    #[inline]
    pub fn demand(&self, cpu_ns: u64, burner: Option<usize>) {
        self.demanded_ns.fetch_add(cpu_ns, Relaxed);
        if let Some(own) = burner.and_then(|burner| self.by_burner.get(burner)) {
            own.fetch_add(cpu_ns, Relaxed);
        }
    }

    /// Decides afresh, now and then, whether they are short.
    pub fn review(&self, now: u64) {
        let length = now.saturating_sub(self.window_began.load(Relaxed));
        if length < WINDOW_NS {
            return;
        }
        self.window_began.store(now, Relaxed);
        let each = self.demanded_ns.swap(0, Relaxed) / u64::from(self.count);
        let busiest = self.by_burner.iter().map(|own| own.swap(0, Relaxed)).fold(each, u64::max);
        let least = if self.are_short.load(Relaxed) { AMPLE } else { SHORT };
        self.are_short.store(busiest as f64 >= least * length as f64, Relaxed);
    }

    /// Works on one of the application's CPUs. Gives how long that took of this machine's.
    pub fn spend(&self, cpu_ns: u64, clock: &impl Clock) -> u64 {
        if let Some(set) = &self.set
            && !IS_PINNED.replace(true)
        {
            // Where that is forbidden, the work is only spread wider.
            let _ = sched_setaffinity(None, set);
        }
        let spent_ns = (cpu_ns as f64 * self.share) as u64;
        clock.work(spent_ns);
        self.spent_ns.fetch_add(spent_ns, Relaxed);
        let until = clock.now() + cpu_ns.saturating_sub(spent_ns);
        while spent_ns < cpu_ns && clock.now() < until {
            clock.sleep_until(until);
        }
        spent_ns
    }
}

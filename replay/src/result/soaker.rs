//! A cycle soaker: a loop on each CPU that runs only when nothing else will, and adds up the
//! time that it is kept from running.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use iotape_traces::{Host, Soak};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::Error;
use crate::clock::monotonic_ns;
use crate::error::Doing;

/// One turn of the loop takes well under this; an interrupt takes more.
const GAP_NS: u64 = 500;
const CALIBRATION: Duration = Duration::from_millis(250);

/// Measures what a stretch of time cost all the CPUs, interrupts and kernel threads included.
///
/// It keeps the CPUs from sleeping, which changes wake-up latency. Trust differences between its
/// readings more than one reading.
pub struct Soaker {
    stop: Arc<AtomicBool>,
    loops: Vec<(Arc<AtomicU64>, JoinHandle<()>)>,
    idle_before: f64,
    start: Reading,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    time_ns: u64,
    lost_ns: u64,
    steal_ns: u64,
}

impl Reading {
    /// The CPUs' worth of time lost since `earlier`, other than to a hypervisor.
    fn load_since(self, earlier: Self) -> f64 {
        let lost = (self.lost_ns - earlier.lost_ns)
            .saturating_sub(self.steal_ns.saturating_sub(earlier.steal_ns));
        lost as f64 / (self.time_ns - earlier.time_ns).max(1) as f64
    }
}

fn become_idle_on(cpu: usize) -> std::io::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only)?;
    // SAFETY: the call only reads the parameters.
    match unsafe {
        libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 })
    } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

fn soak(stop: &AtomicBool, lost: &AtomicU64) {
    let (mut before, mut total) = (monotonic_ns(), 0);
    // Where the clock is slow to read, as under emulation, a gap must be longer to count.
    let turn = (0..1000).map(|_| monotonic_ns().abs_diff(monotonic_ns())).min().unwrap_or(0);
    while !stop.load(Ordering::Relaxed) {
        let now = monotonic_ns();
        if now - before > GAP_NS.max(8 * turn) {
            total += now - before;
            lost.store(total, Ordering::Relaxed);
        }
        before = now;
    }
}

impl Soaker {
    /// Starts a loop on each CPU that this thread may use, and calibrates for a quarter of a second.
    pub fn start() -> Result<Self, Error> {
        let allowed = sched_getaffinity(None).doing("list the CPUs")?;
        let mut soaker = Self {
            stop: Arc::default(),
            loops: Vec::new(),
            idle_before: 0.0,
            start: Reading::default(),
        };
        for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
            let (lost, stop, (tell, told)) =
                (Arc::new(AtomicU64::new(0)), Arc::clone(&soaker.stop), std::sync::mpsc::channel());
            let counter = Arc::clone(&lost);
            let thread = std::thread::Builder::new().name("iotape-soak".into()).spawn(move || {
                let outcome = become_idle_on(cpu);
                if outcome.is_ok() & tell.send(outcome).is_ok() {
                    soak(&stop, &counter);
                }
            });
            soaker.loops.push((lost, thread.doing("start the cycle soaker")?));
            told.recv()
                .unwrap_or(Ok(()))
                .doing(format_args!("pin the cycle soaker to CPU {cpu}"))?;
        }
        soaker.idle_before = soaker.calibrate();
        soaker.restart();
        Ok(soaker)
    }

    /// Stops measuring, calibrates again, and gives what was lost since the start.
    pub fn finish(self) -> Soak {
        // A loop counts a gap only once it runs again, and one CPU may have been busy throughout.
        std::thread::sleep(Duration::from_millis(5));
        let end = self.read();
        let idle_after = self.calibrate();
        let load = end.load_since(self.start) - f64::midpoint(self.idle_before, idle_after);
        let mut soak = Soak::default();
        soak.elapsed_ns = end.time_ns - self.start.time_ns;
        soak.lost_ns = (load.max(0.0) * soak.elapsed_ns as f64) as u64;
        soak.drift = idle_after - self.idle_before;
        soak.steal_ns = end.steal_ns.saturating_sub(self.start.steal_ns);
        soak
    }

    pub(crate) fn restart(&mut self) {
        self.start = self.read();
    }

    fn read(&self) -> Reading {
        let lost_ns = self.loops.iter().map(|(lost, _)| lost.load(Ordering::Relaxed)).sum();
        Reading { time_ns: monotonic_ns(), lost_ns, steal_ns: Host::steal_ns() }
    }

    /// The idle load: the median of five short looks, so that one hiccup does not set it.
    fn calibrate(&self) -> f64 {
        let mut looks = [0.0; 5].map(|_| {
            let before = self.read();
            std::thread::sleep(CALIBRATION / 5);
            self.read().load_since(before)
        });
        looks.sort_by(f64::total_cmp);
        looks[2]
    }
}

impl Drop for Soaker {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.loops.drain(..).for_each(|(_, thread)| drop(thread.join()));
    }
}

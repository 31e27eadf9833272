//! Times a few system calls before and after the probes go in, to learn what those cost here.

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;

use crate::transport::rings::{Ring, Rings};

/// Long enough for some round to go undisturbed.
const LENGTH: Duration = Duration::from_millis(10);
const FEWEST_ROUNDS: usize = 8;
/// Their events fit the smallest buffer.
const CALLS_A_ROUND: u64 = 16;
const PAGE: usize = 4096;

/// Nanoseconds that the probes add, with warm caches.
#[derive(Clone, Copy)]
pub struct ProbeCost {
    pub to_an_event: f64,
    /// To a system call that is not I/O.
    pub to_any_call: f64,
}

/// The nanoseconds that each takes at best.
struct Timings {
    cached_read: f64,
    empty_call: f64,
    /// Work that no probe touches. A shared core changes its speed from one second to the next.
    yardstick: f64,
}

pub struct Calibration {
    file: File,
    unprobed: Timings,
}

impl Calibration {
    pub fn before_probes() -> Option<Self> {
        let file = File::from(rustix::fs::memfd_create("iotape", MemfdFlags::CLOEXEC).ok()?);
        file.write_all_at(&[1; PAGE], 0).ok()?;
        Some(Self { unprobed: quickest(&file, || {}), file })
    }

    /// A thread stays traced for good, so this takes one of its own.
    pub fn with_probes(self, rings: &Rings, each: &mut [Ring]) -> Option<ProbeCost> {
        let calibrate = || {
            rings.trace_this_thread();
            let mut events = u64::MAX;
            let count = || events = events.min(each.iter_mut().map(Ring::discard).sum());
            let probed = quickest(&self.file, count);
            // Only a gain in speed is allowed for, so that the estimate errs high.
            let scale = (probed.yardstick / self.unprobed.yardstick).min(1.0);
            let to_a_read = probed.cached_read - scale * self.unprobed.cached_read;
            (events > 0 && to_a_read > 0.0).then(|| ProbeCost {
                to_an_event: to_a_read * CALLS_A_ROUND as f64 / events as f64,
                to_any_call: probed.empty_call - scale * self.unprobed.empty_call,
            })
        };
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, calibrate).ok()?.join().ok()?
        })
    }
}

fn quickest(file: &File, mut after_round: impl FnMut()) -> Timings {
    let time = |least: &mut f64, call: &mut dyn FnMut()| {
        let began = Instant::now();
        for _ in 0..CALLS_A_ROUND {
            call();
        }
        *least = least.min(began.elapsed().as_nanos() as f64 / CALLS_A_ROUND as f64);
    };
    let mut page = [0; PAGE];
    let [mut cached_read, mut empty_call, mut yardstick] = [f64::INFINITY; 3];
    let began = Instant::now();
    for _ in (0..).take_while(|&round| round < FEWEST_ROUNDS || began.elapsed() < LENGTH) {
        time(&mut cached_read, &mut || drop(file.read_at(&mut page, 0)));
        time(&mut empty_call, &mut || _ = std::os::unix::process::parent_id());
        time(&mut yardstick, &mut || (0..1000).for_each(|step| _ = black_box(step)));
        after_round();
    }
    Timings { cached_read, empty_call, yardstick }
}

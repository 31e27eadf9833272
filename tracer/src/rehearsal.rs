//! Times a few system calls before and after the probes go in, to learn what those cost here.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;

use crate::rings::{Ring, Rings};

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

pub struct Rehearsal {
    file: File,
    unprobed: [f64; 2],
}

impl Rehearsal {
    pub fn before_probes() -> Option<Self> {
        let file = File::from(rustix::fs::memfd_create("iotape", MemfdFlags::CLOEXEC).ok()?);
        file.write_all_at(&[1; PAGE], 0).ok()?;
        Some(Self { unprobed: quickest(&file, || {}), file })
    }

    /// A thread stays traced for good, so this takes one of its own.
    pub fn with_probes(self, rings: &Rings, each: &mut [Ring]) -> Option<ProbeCost> {
        let rehearse = || {
            rings.rehearse();
            let mut events = u64::MAX;
            let count = || events = events.min(each.iter_mut().map(Ring::discard).sum());
            let [read, other] = quickest(&self.file, count);
            let added = (read - self.unprobed[0]) * CALLS_A_ROUND as f64;
            (events > 0 && added > 0.0).then(|| ProbeCost {
                to_an_event: added / events as f64,
                to_any_call: other - self.unprobed[1],
            })
        };
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, rehearse).ok()?.join().ok()?
        })
    }
}

/// The nanoseconds that a cached read takes at best, and a call that does nothing.
fn quickest(file: &File, mut after_round: impl FnMut()) -> [f64; 2] {
    let time = |call: &mut dyn FnMut()| {
        let began = Instant::now();
        for _ in 0..CALLS_A_ROUND {
            call();
        }
        began.elapsed().as_nanos() as f64 / CALLS_A_ROUND as f64
    };
    let mut page = [0; PAGE];
    let mut least = [f64::INFINITY; 2];
    let began = Instant::now();
    for _ in (0..).take_while(|&round| round < FEWEST_ROUNDS || began.elapsed() < LENGTH) {
        least[0] = least[0].min(time(&mut || drop(file.read_at(&mut page, 0))));
        least[1] = least[1].min(time(&mut || _ = std::os::unix::process::parent_id()));
        after_round();
    }
    least
}

//! What an untraced process does, timed.

use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use rustix::thread::futex;

/// Nanoseconds a call, in the round that was least disturbed.
fn quickest(mut call: impl FnMut()) -> f64 {
    let round = |_| {
        let began = Instant::now();
        (0..100).for_each(|_| call());
        began.elapsed().as_nanos()
    };
    (0..20).map(round).min().unwrap() as f64 / 100.0
}

/// A call that does nothing, a one-byte read of a cached file, and on one CPU a wake-up and a switch.
pub fn timings() -> [f64; 3] {
    let file = tempfile::tempfile_in(std::env::var("IOTAPE_SCRATCH").unwrap()).unwrap();
    file.write_all_at(b"x", 0).unwrap();
    let nothing = quickest(|| _ = std::os::unix::process::parent_id());
    let read = quickest(|| _ = file.read_at(&mut [0], 0));

    // Under this policy a wake-up preempts nobody, so each hand-over takes the same path.
    let no_priority = 0_i32;
    let policy = [0, libc::SCHED_BATCH as usize, (&raw const no_priority) as usize, 0, 0];
    assert_eq!(super::calls::syscall(libc::SYS_sched_setscheduler, policy), 0);
    let whose = AtomicU32::new(0);
    let hand_over = |own: u32| {
        while whose.load(SeqCst) != own {
            _ = futex::wait(&whose, futex::Flags::PRIVATE, 1 - own, None);
        }
        whose.store(1 - own, SeqCst);
        _ = futex::wake(&whose, futex::Flags::PRIVATE, 1);
    };
    let there_and_back = std::thread::scope(|scope| {
        scope.spawn(|| quickest(|| hand_over(1)));
        quickest(|| hand_over(0))
    });
    [nothing, read, there_and_back / 2.0]
}

//! How one thread of a run wakes another, and how the run knows that all are idle.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use crate::clock::{Clock, NEVER};

const RETIRED: u64 = NEVER;

#[derive(Default)]
pub struct Bell {
    /// Its thread says here how it is woken.
    pub waker: OnceLock<Waker>,
    /// When that next has something to do, unless it is rung; or 0 while it is awake.
    idle_until: AtomicU64,
}

impl Bell {
    pub fn ring(&self) {
        let _ = self.idle_until.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |until| {
            (until != RETIRED).then_some(0)
        });
        if let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
    }

    /// Sleeps until `wake_at` or a ring, with nothing to do before `deadline`.
    pub fn sleep(&self, clock: &impl Clock, wake_at: u64, deadline: u64) {
        self.idle_until.store(deadline.min(RETIRED - 1), Ordering::SeqCst);
        clock.sleep_until(wake_at);
        self.idle_until.store(0, Ordering::SeqCst);
    }

    /// Its thread will do nothing more.
    pub fn retire(&self) {
        self.idle_until.store(RETIRED, Ordering::SeqCst);
    }

    pub fn idle_until(&self) -> u64 {
        self.idle_until.load(Ordering::SeqCst)
    }
}

//! The threads of a run. A feeder reads the trace and hands out jobs, workers submit them, workers
//! or reapers collect the completions, and the calling thread writes the result.

pub mod causal;
pub mod collector;
pub mod feeder;
pub mod journal;
pub mod reaper;
#[cfg(test)]
mod tests;
mod timer;
pub mod worker;

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use iotape_traces::{Api, Request, ThreadId};
use parking_lot::Mutex;

use self::causal::{Gates, Membership, Precondition};
use self::journal::Journal;
use crate::buffers::{Arena, Vectors};
use crate::mechanism::Queue;
use crate::policy::Policy;
use crate::{Error, Timer};

/// The first request is due this long after the start, so that every thread is ready by then.
pub const LEAD_NS: u64 = 3_000_000;
/// How many requests the feeder keeps ahead of the workers.
pub const LOOKAHEAD: u64 = 32_768;

/// A request on its way to a worker.
pub struct Job {
    /// The result's row, with no times yet and with the recorded batch.
    pub row: Request,
    /// Its queue, or `None` for a synchronous call.
    pub slot: Option<u16>,
    pub fd: RawFd,
    /// Added to the row's offset.
    pub base: u64,
    pub block_device: bool,
    pub timing: Timing,
}

pub enum Timing {
    AtOnce,
    At(u64),
    After(Box<(Precondition, Option<Membership>)>),
}

/// A queue, and the requests in flight on it.
pub struct Slot {
    pub queue: Box<dyn Queue>,
    pub api: Api,
    pub depth: u32,
    pub inline: Option<usize>,
    pub waiter: ThreadId,
    /// Requests in flight or held for a batch.
    pub reserved: AtomicU32,
    pub in_flight: AtomicU32,
    /// What the application asked for when it reaped the latest request.
    pub recorded_minimum: AtomicU32,
    pub tickets: Mutex<Tickets>,
    pub reads: Arena,
    /// How far apart neighbouring tokens' buffers are.
    pub stride: u64,
    pub reaper: OnceLock<Thread>,
}

/// Who is waiting for each token. The latest freed is reused first, while its buffer is warm.
#[derive(Default)]
pub struct Tickets {
    pub issued: Vec<Ticket>,
    pub free: Vec<u32>,
}

#[derive(Default)]
pub struct Ticket {
    pub worker: usize,
    pub sequence: u64,
    pub membership: Option<Membership>,
    pub vectors: Vectors,
}

/// What other threads know of a worker.
#[derive(Default)]
#[repr(align(128))]
pub struct Post {
    pub journal: Mutex<Journal>,
    pub thread: OnceLock<Thread>,
    /// Whether it waits for completions on a queue that another thread reaps.
    pub is_blocked: AtomicBool,
}

/// What the threads of a run share.
pub struct Run {
    pub slots: Vec<Slot>,
    pub posts: Vec<Post>,
    pub policy: Arc<dyn Policy>,
    pub timer: Timer,
    /// Whether even synchronous calls are only pretended.
    pub is_null: bool,
    pub sync_reads: Arena,
    pub writes: Arena,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    pub gates: Mutex<Gates>,
    /// `CLOCK_MONOTONIC` at time zero. Setting it starts the run.
    pub origin: OnceLock<u64>,
    /// Jobs handed out, taken by workers, and written to the result.
    pub fed: AtomicU64,
    pub taken: AtomicU64,
    pub written: AtomicU64,
    pub feeder_is_stalled: AtomicBool,
    pub ready_threads: AtomicUsize,
    pub finished_workers: AtomicUsize,
    /// Submit nothing more.
    pub stopping: AtomicBool,
    /// Wait for nothing more.
    pub over: AtomicBool,
    pub failure: Mutex<Option<Error>>,
    /// The reaping threads' counters; each worker's are in its journal.
    pub reapers: Mutex<journal::Counters>,
}

impl Run {
    pub fn wake_workers(&self, all: bool) {
        let waiting =
            self.posts.iter().filter(|post| all || post.is_blocked.load(Ordering::SeqCst));
        waiting.filter_map(|post| post.thread.get()).for_each(Thread::unpark);
    }

    /// Under causal pacing, wakes the workers whose next request waited only for this one.
    pub fn finish(&self, member: &Membership, now: u64) {
        let workers = self.state.gates.lock().finish(member, now);
        workers
            .into_iter()
            .filter_map(|worker| self.posts[worker].thread.get())
            .for_each(Thread::unpark);
    }

    pub fn stop(&self) {
        self.state.stopping.store(true, Ordering::SeqCst);
        self.wake_workers(true);
    }

    /// Ends the run. The first error is the one reported.
    pub fn fail(&self, error: Error) {
        self.state.failure.lock().get_or_insert(error);
        self.stop();
    }

    /// Lets every thread go.
    pub fn end(&self) {
        self.state.over.store(true, Ordering::SeqCst);
        self.stop();
        self.slots.iter().filter_map(|slot| slot.reaper.get()).for_each(Thread::unpark);
    }

    pub fn is_drained(&self) -> bool {
        self.state.finished_workers.load(Ordering::SeqCst) == self.posts.len()
            && self.slots.iter().all(|slot| slot.in_flight.load(Ordering::SeqCst) == 0)
    }

    /// Whether the feeder can hand out nothing until some worker gets on with what it already has.
    pub fn feeder_is_waiting(&self) -> bool {
        self.lookahead_is_full() || self.state.feeder_is_stalled.load(Ordering::Relaxed)
    }

    fn lookahead_is_full(&self) -> bool {
        self.state
            .fed
            .load(Ordering::Relaxed)
            .saturating_sub(self.state.taken.load(Ordering::Relaxed))
            >= LOOKAHEAD
    }
}

//! What the threads of a run share.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use iotape_traces::graph::Vertices;
use iotape_traces::{Api, Milestone, limits};
use parking_lot::Mutex;

use super::bell::Bell;
use super::cue::{Marks, Waiter};
use super::descriptors::{Descriptors, Hold};
use super::expected::{Expected, Shortfalls};
use super::job::Job;
use super::journal::{Counters, Journal};
use super::pacer::Pacer;
use super::points::Points;
use super::processors::Processors;
use crate::buffers::{Arena, Vectors};
use crate::clock::Spinning;
use crate::mechanism::Queue;
use crate::plan::assignment::{Assignment, QueuePlan};
use crate::plan::usage::Usage;
use crate::policy::Policy;
use crate::{Error, Mechanism, Options, Timer};

/// Buffers beyond the longest request's own, for each queue and for writes.
const SPREAD_BYTES: u64 = 4 << 20;
const MOST_BUFFER_BYTES: u64 = 8 << 30;
const LEAST_LOOKAHEAD: u64 = 10_240;
const _: () = assert!(
    LEAST_LOOKAHEAD > 2 * Vertices::FURTHEST_COMMIT as u64
        && SPREAD_BYTES >= Vertices::LONGEST_WRITE
);

/// A queue, and the requests in flight on it.
pub struct Slot {
    pub queue: Box<dyn Queue>,
    pub api: Api,
    pub plan: QueuePlan,
    /// Requests in flight or held for a batch.
    pub reserved: AtomicU32,
    pub in_flight: AtomicU32,
    /// What the application asked for when it reaped the latest request.
    pub recorded_minimum: AtomicU32,
    pub tickets: Mutex<Tickets>,
    pub reads: Arena,
    /// How far apart neighbouring tokens' buffers are.
    pub stride: u64,
    pub reaper: Bell,
    /// In order.
    pub registered_files: Vec<RawFd>,
    pub has_registered_buffers: bool,
}

impl Slot {
    /// Takes a place for one more request, if the queue's depth allows.
    #[inline]
    pub fn reserve(&self) -> bool {
        let one_more = |reserved: u32| (reserved < self.plan.depth).then_some(reserved + 1);
        self.reserved.fetch_update(Ordering::SeqCst, Ordering::SeqCst, one_more).is_ok()
    }

    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(Ordering::SeqCst)
    }
}

/// Who is waiting for each token. The latest freed is reused first, while its buffer is warm.
#[derive(Default)]
pub struct Tickets {
    pub issued: Vec<Ticket>,
    pub free: Vec<u32>,
    /// The marks of the requests in flight that have a rank. Whichever ends, the first is reached.
    pub ranked: BTreeMap<(u64, u64), Arc<Marks>>,
}

/// Whose marks a request's end reaches.
#[derive(Default)]
pub enum Ending {
    #[default]
    Unmarked,
    Own(Arc<Marks>),
    Ranked,
}

#[derive(Default)]
pub struct Ticket {
    pub worker: usize,
    pub sequence: u64,
    /// Those of its part in the order of sizes.
    pub size_marks: Option<Arc<Marks>>,
    pub expected: Expected,
    pub ending: Ending,
    pub vectors: Vectors,
    pub file: Hold,
}

/// What other threads know of a worker.
#[derive(Default)]
#[repr(align(128))]
pub struct Post {
    pub journal: Mutex<Journal>,
    pub bell: Bell,
    /// Whether it waits for completions on a queue that another thread reaps.
    is_blocked: AtomicBool,
    /// Whether it has run out of jobs.
    pub is_starved: AtomicBool,
}

pub struct Run {
    pub slots: Vec<Slot>,
    /// The workers', and then the stations'.
    pub posts: Vec<Post>,
    pub workers: usize,
    /// If it is of a server.
    points: Option<Mutex<Points<Job>>>,
    /// If the application could run short of them.
    pub processors: Option<Arc<Processors>>,
    pub policy: Arc<dyn Policy>,
    timer: Timer,
    pub is_in_memory: bool,
    /// The longest that a thread waits for completions without looking whether the run is over.
    pub patience_ns: u64,
    /// Whether even synchronous calls are only pretended.
    pub is_null: bool,
    pub sync_reads: Arena,
    pub writes: Arena,
    pub descriptors: Descriptors,
    pub state: State,
    /// How many requests the feeder keeps ahead of the workers. Most of a run's memory goes with it.
    pub lookahead: u64,
}

#[derive(Default)]
pub struct State {
    pub shortfalls: Shortfalls,
    /// `CLOCK_MONOTONIC` at time zero. Setting it starts the run.
    pub origin: OnceLock<u64>,
    /// The idle time that the run's clock has jumped over.
    pub skipped_ns: AtomicU64,
    /// Jobs and points handed out; and those taken by workers, or past their time.
    pub fed: AtomicU64,
    pub taken: AtomicU64,
    /// How many had been taken when the journals were last emptied.
    pub collected: AtomicU64,
    blocked_workers: AtomicUsize,
    pub ready_threads: AtomicUsize,
    pub finished_workers: AtomicUsize,
    /// Submit nothing more.
    pub stopping: AtomicBool,
    /// Wait for nothing more.
    pub over: AtomicBool,
    pub failure: Mutex<Option<Error>>,
    /// The reaping threads' counters; each worker's are in its journal.
    pub reapers: Mutex<Counters>,
}

/// Opens a planned queue, and says which interface it is of.
pub type OpenQueue<'a> = &'a mut dyn FnMut(&QueuePlan) -> Result<(Box<dyn Queue>, Api), Error>;

impl Run {
    /// Opens the queues and makes the buffers. `slack` is what placing a request may add to its length.
    pub fn new(
        usage: &Usage,
        assignment: &Assignment,
        options: &Options,
        policy: Arc<dyn Policy>,
        slack: u64,
        open: OpenQueue,
    ) -> Result<Self, Error> {
        let longest_read = |plan: &QueuePlan| plan.longest.min(usage.longest_read);
        let needed = assignment.slots.iter().map(longest_read).sum();
        if needed > MOST_BUFFER_BYTES {
            return Err(Error::TooManyBuffers(needed));
        }
        let mut slots = Vec::new();
        for plan in &assignment.slots {
            let (queue, api) = open(plan)?;
            let stride = plan.longest.next_multiple_of(4096);
            let spread = (stride * u64::from(plan.usual_depth.min(plan.depth)))
                .min(SPREAD_BYTES / assignment.slots.len().div_ceil(4) as u64);
            slots.push(Slot {
                queue,
                api,
                plan: *plan,
                reserved: AtomicU32::new(0),
                in_flight: AtomicU32::new(0),
                recorded_minimum: AtomicU32::new(0),
                tickets: Mutex::default(),
                reads: Arena::for_reads(longest_read(plan) + slack, spread)?,
                stride,
                reaper: Bell::default(),
                registered_files: Vec::new(),
                has_registered_buffers: false,
            });
        }
        let sync_read = usage.longest_read + slack;
        let write_spread = if usage.longest_write > 0 { SPREAD_BYTES } else { 0 };
        let application = assignment.application.as_ref();
        let processors = application.and_then(Processors::of).map(Arc::new);
        let server = application.filter(|own| own.profile.clients.is_some());
        let points = server
            .map(|own| Points::new(assignment.workers, own.lanes, own.burners, processors.clone()));
        let stations = server.map_or(0, |own| own.stations());
        Ok(Self {
            slots,
            posts: (0..assignment.workers + stations).map(|_| Post::default()).collect(),
            workers: assignment.workers,
            points: points.map(Mutex::new),
            processors,
            policy,
            timer: options.timer,
            is_in_memory: options.in_memory,
            // A short one would hide a wake-up that the kernel has lost.
            patience_ns: if options.in_memory { 3_000_000_000 } else { 50_000_000 },
            is_null: options.mechanism == Mechanism::Null,
            sync_reads: Arena::for_reads(
                sync_read,
                (sync_read * assignment.workers as u64).min(SPREAD_BYTES),
            )?,
            writes: Arena::for_writes(usage.longest_write + slack, write_spread)?,
            descriptors: Descriptors::default(),
            state: State::default(),
            lookahead: match options.in_memory {
                true => u32::MAX.into(),
                false => (2048 * assignment.most_at_once as u64).clamp(LEAST_LOOKAHEAD, 24_576),
            },
        })
    }

    pub fn pacer(&self) -> Pacer {
        if self.is_in_memory { Pacer::steady() } else { Pacer::new(self.timer) }
    }

    /// For a spin up to a deadline. In memory, that stands for the application's computing, and does not yield.
    pub fn spinning(&self) -> Option<Spinning> {
        (!self.is_in_memory).then(Spinning::begin)
    }

    /// Only the worker itself calls this. Returns whether anything changed.
    #[inline]
    pub fn set_blocked(&self, worker: usize, is_blocked: bool) -> bool {
        let flag = &self.posts[worker].is_blocked;
        let changes = flag.load(Ordering::Relaxed) != is_blocked;
        if changes {
            flag.store(is_blocked, Ordering::SeqCst);
            self.state
                .blocked_workers
                .fetch_add(if is_blocked { 1 } else { usize::MAX }, Ordering::SeqCst);
        }
        changes
    }

    /// `by` is the worker that has brought it about, if a worker has.
    #[inline]
    pub fn reach(&self, marks: &Marks, milestone: Milestone, now: u64, by: Option<usize>) {
        for waiter in marks.reach(milestone, now) {
            match waiter {
                Waiter::Worker(worker) if Some(worker) == by => {}
                Waiter::Worker(worker) => self.posts[worker].bell.ring(),
                Waiter::Point(_) => _ = self.with_points(|points| points.rouse(waiter)),
            }
        }
    }

    /// Changes the points, if there are any, and wakes whoever that lets go on.
    pub fn with_points<T>(&self, change: impl FnOnce(&mut Points<Job>) -> T) -> Option<T> {
        let mut points = self.points.as_ref()?.lock();
        let outcome = change(&mut points);
        points.settle();
        let mut to_wake = std::mem::take(&mut points.to_wake);
        drop(points);
        to_wake.dedup();
        for post in to_wake {
            self.posts[post].bell.ring();
        }
        Some(outcome)
    }

    /// When anything is next due, if nothing is under way.
    pub fn idle_until(&self) -> Option<u64> {
        let next_point = self.with_points(|points| points.next_time()).flatten();
        let next = self.posts.iter().map(|post| post.bell.idle_until()).chain(next_point).min();
        next.filter(|&time| time > 0 && time < limits::TIME_NS && !self.has_queued_requests())
    }

    pub fn wake_blocked_workers(&self) {
        if self.state.blocked_workers.load(Ordering::SeqCst) == 0 {
            return;
        }
        for post in self.posts.iter().filter(|post| post.is_blocked.load(Ordering::SeqCst)) {
            post.bell.ring();
        }
    }

    pub fn wake_all_workers(&self) {
        for post in &self.posts {
            post.bell.ring();
        }
    }

    pub fn stop(&self) {
        self.state.stopping.store(true, Ordering::SeqCst);
        self.wake_all_workers();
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
        for slot in &self.slots {
            slot.reaper.ring();
        }
    }

    /// The workers' and the reapers' totals so far.
    pub fn counters(&self) -> Counters {
        let workers = self.posts.iter().map(|post| post.journal.lock().counters);
        let reapers = *self.state.reapers.lock();
        workers.fold(reapers, |all, own| all.combine(own, u64::wrapping_add))
    }

    pub fn is_over(&self) -> bool {
        self.state.over.load(Ordering::SeqCst)
    }

    pub fn has_queued_requests(&self) -> bool {
        self.slots.iter().any(|slot| slot.in_flight() > 0)
    }

    pub fn is_drained(&self) -> bool {
        self.state.finished_workers.load(Ordering::SeqCst) == self.posts.len()
            && !self.has_queued_requests()
            && (self.state.stopping.load(Ordering::SeqCst)
                || self.with_points(|points| points.are_done()) != Some(false))
    }

    /// Whether the feeder can hand out nothing until some worker gets on with what it already has.
    pub fn lookahead_is_full(&self) -> bool {
        self.state
            .fed
            .load(Ordering::Relaxed)
            .saturating_sub(self.state.taken.load(Ordering::Relaxed))
            >= self.lookahead
    }
}

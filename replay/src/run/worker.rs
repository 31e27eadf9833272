//! One replaying thread. It joins a pacer and a batcher to the mechanisms, and does the waiting.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, TryRecvError};

use iotape_traces::Flags;

use super::batcher::Batcher;
use super::cue::Waiter;
use super::job::Job;
use super::pacer::{Blame, Pacer, Turn};
use super::reaper::Reaper;
use super::shared::{Run, Slot};
use super::submitter::Submitter;
use crate::Error;
use crate::clock::{Clock, NEVER};

/// A thread that is blocked in the kernel cannot be woken by another, so it looks up this often.
const GLANCE_NS: u64 = 200_000;

/// Why a worker cannot take its next job.
#[derive(Clone, Copy, PartialEq)]
enum Obstacle {
    NotDue(u64),
    /// It waits for a request of this worker's.
    Cued(usize),
    QueueFull(u16),
    /// The feeder has not brought it yet.
    Starved,
    NoMoreJobs,
}

pub struct Worker<'a, C> {
    run: &'a Run,
    index: usize,
    clock: C,
    /// The latest reading of the clock.
    now: u64,
    inbox: Receiver<Vec<Job>>,
    jobs: VecDeque<Job>,
    pacer: Pacer,
    batcher: Batcher<'a, Job>,
    submitter: Submitter<'a>,
    /// For the queue that it reaps between submits.
    reaper: Option<Reaper<'a>>,
    /// Whether any queue of the run has a reaping thread, and so may be one of its own.
    has_other_queues: bool,
    reaps_as_recorded: bool,
}

impl<'a, C: Clock> Worker<'a, C> {
    pub fn new(run: &'a Run, index: usize, clock: C, inbox: Receiver<Vec<Job>>) -> Self {
        let own_queue = run.slots.iter().position(|slot| slot.plan.inline == Some(index));
        Self {
            run,
            index,
            now: clock.now(),
            clock,
            inbox,
            jobs: VecDeque::new(),
            pacer: run.pacer(),
            batcher: Batcher::new(&*run.policy),
            submitter: Submitter::new(run, index),
            has_other_queues: run.slots.iter().any(|slot| slot.plan.inline.is_none()),
            reaps_as_recorded: own_queue.is_some_and(|slot| run.slots[slot].plan.reaps_as_recorded),
            reaper: own_queue.map(|slot| Reaper::new(run, slot)),
        }
    }

    /// Submits all that it can, and then waits once. Returns false when every job is submitted and
    /// its own queue is empty.
    pub fn step(&mut self) -> Result<bool, Error> {
        self.now = self.clock.now();
        let obstacle = self.admit()?;
        if self.now >= self.batcher.deadline() || self.only_submitting_helps(obstacle) {
            self.flush()?;
        } else if obstacle == Obstacle::NoMoreJobs
            && (!self.has_completions_due() || self.run.is_over())
        {
            self.run.set_blocked(self.index, false);
            self.submitter.finish();
            return Ok(false);
        } else {
            self.wait(obstacle)?;
        }
        Ok(true)
    }

    fn slot(&self, index: u16) -> &'a Slot {
        &self.run.slots[usize::from(index)]
    }

    fn has_completions_due(&self) -> bool {
        self.reaper.as_ref().is_some_and(|reaper| reaper.slot.in_flight() > 0)
    }

    /// Whether a partial batch is held, and nothing else can bring progress.
    fn only_submitting_helps(&self, obstacle: Obstacle) -> bool {
        self.batcher.queue().is_some_and(|queue| match obstacle {
            Obstacle::NotDue(_) => false,
            Obstacle::Cued(_) | Obstacle::QueueFull(_) => self.slot(queue).in_flight() == 0,
            Obstacle::Starved => self.run.lookahead_is_full(),
            Obstacle::NoMoreJobs => true,
        })
    }

    /// Makes sure that `jobs` has a first.
    #[inline]
    fn refill(&mut self) -> Result<(), Obstacle> {
        if self.jobs.is_empty() {
            // The next parcel brings its own room, and may be long in coming.
            self.jobs = VecDeque::new();
            let look_again = |_| {
                // The feeder rings only if this is set, so look once more after setting it.
                self.run.posts[self.index].is_starved.store(true, Ordering::SeqCst);
                self.inbox.try_recv()
            };
            let jobs = self.inbox.try_recv().or_else(look_again).map_err(|error| match error {
                TryRecvError::Empty => Obstacle::Starved,
                TryRecvError::Disconnected => Obstacle::NoMoreJobs,
            })?;
            self.run.state.taken.fetch_add(jobs.len() as u64, Ordering::Relaxed);
            self.jobs = jobs.into();
        }
        Ok(())
    }

    /// When the next job was due, if it may go now.
    #[inline]
    fn next_due(&mut self) -> Result<Option<u64>, Obstacle> {
        let state = &self.run.state;
        if state.stopping.load(Ordering::Relaxed) {
            return Err(Obstacle::NoMoreJobs);
        }
        self.refill()?;
        let job = &self.jobs[0];
        let due = loop {
            let turn = match &self.run.processors {
                Some(processors) => {
                    self.pacer.turn_on(processors, &job.timing, self.now, self.index)
                }
                None => self.pacer.turn(&job.timing, self.now, self.index),
            };
            match turn {
                Turn::Now(due) => break due,
                Turn::NotBefore(due) => return Err(Obstacle::NotDue(due)),
                Turn::After(worker) => return Err(Obstacle::Cued(worker)),
                Turn::Work(cpu_ns) => {
                    self.submitter.spend(cpu_ns, &self.clock);
                    self.now = self.clock.now();
                }
            }
        };
        let ends = [Some(job), job.destination()].into_iter().flatten();
        for size_order in ends.flat_map(|end| &end.size_order) {
            if let Err(worker) = size_order.ready(Waiter::Worker(self.index)) {
                self.pacer.held_up();
                return Err(Obstacle::Cued(worker));
            }
        }
        Ok(due)
    }

    /// How many more completions the application had reaped when it made the next request. One that
    /// leaves some in its queue sees them late, and so must its replay.
    #[inline]
    fn reaps_owed(&self) -> u64 {
        let recorded = self.jobs.front().and_then(|job| job.timing.causal()?.reaped_before);
        match (recorded, &self.reaper) {
            (Some(recorded), Some(reaper)) if self.reaps_as_recorded => {
                recorded.saturating_sub(reaper.reaped)
            }
            _ => u64::MAX,
        }
    }

    /// Takes jobs, and submits whole batches, until something is in the way.
    fn admit(&mut self) -> Result<Obstacle, Error> {
        loop {
            let due = match self.next_due() {
                Ok(due) => due,
                Err(obstacle) => return Ok(obstacle),
            };
            let queue = self.jobs[0].slot;
            if self.batcher.must_go_before(queue) {
                self.flush()?;
            }
            if let Some(full) = queue.filter(|&queue| !self.slot(queue).reserve()) {
                self.pacer.held_up();
                return Ok(Obstacle::QueueFull(full));
            }
            let Some(mut job) = self.jobs.pop_front() else { continue };
            job.row.due = due;
            match self.pacer.taken(due, self.now) {
                Some(Blame::Replayer) => self.submitter.counters.late_by_us += 1,
                Some(Blame::Target) => self.submitter.counters.late_by_target += 1,
                None => {}
            }
            self.run.set_blocked(self.index, false);
            let ends_recorded_batch =
                self.refill().is_err() || self.jobs[0].row.batch != job.row.batch;
            // A chain goes in one call, whatever the size of a batch.
            let is_mid_chain =
                !ends_recorded_batch && self.jobs[0].row.flags.contains(Flags::AFTER_LINK);
            if self.batcher.add(job, queue, ends_recorded_batch, self.now) && !is_mid_chain {
                self.flush()?;
                // A paced worker that is behind must still reap, or its lag would show as latency.
                if due.is_some() && self.next_due().is_ok() {
                    self.reap_until(0, self.reaps_owed())?;
                }
            }
        }
    }

    fn flush(&mut self) -> Result<(), Error> {
        let slot = self.batcher.queue().map(|queue| self.slot(queue));
        let is_queued = |job: &Job| slot.is_some_and(|slot| slot.queue.supports(job.row.op));
        for group in self
            .batcher
            .held
            .chunk_by_mut(|a, b| a.row.op == b.row.op || is_queued(a) == is_queued(b))
        {
            if let Some(slot) = slot.filter(|_| is_queued(&group[0])) {
                let (began, now) = self.submitter.submit(slot, group, &self.clock)?;
                self.now = now;
                self.pacer.submitted(began, now);
                continue;
            }
            for job in group {
                self.now = self.submitter.call(job, &self.clock)?;
            }
            self.pacer.submitted(self.now, self.now);
            self.pacer.held_up();
        }
        self.batcher.clear();
        Ok(())
    }

    /// Returns whether it had anything to reap.
    #[inline]
    fn reap_until(&mut self, deadline: u64, most: u64) -> Result<bool, Error> {
        let Some(reaper) =
            self.reaper.as_mut().filter(|reaper| most > 0 && reaper.slot.in_flight() > 0)
        else {
            return Ok(false);
        };
        self.now =
            reaper.reap(&self.clock, self.now, deadline, most, &mut self.submitter.counters)?;
        Ok(true)
    }

    /// Whether no other thread submits or reaps.
    fn is_alone(&self) -> bool {
        self.run.posts.len() == 1 && self.run.slots.len() == 1 && self.reaper.is_some()
    }

    /// Whether it needs to hear of each completion that another thread reaps. A cue wakes its own
    /// worker, but a held batch must go as soon as its queue runs empty.
    fn watches_queue(&self, obstacle: Obstacle) -> bool {
        match obstacle {
            Obstacle::QueueFull(_) => !self.is_alone(),
            Obstacle::Cued(_) => !self.is_alone() && self.batcher.queue().is_some(),
            _ => false,
        }
    }

    fn another_thread_can_clear(&self, obstacle: Obstacle) -> bool {
        match obstacle {
            Obstacle::Starved => !self.run.lookahead_is_full(),
            Obstacle::Cued(worker) if worker == self.index => self.has_other_queues,
            Obstacle::Cued(_) => true,
            Obstacle::QueueFull(queue) => self.slot(queue).plan.inline.is_none(),
            Obstacle::NotDue(_) | Obstacle::NoMoreJobs => false,
        }
    }

    /// Waits, reaping meanwhile, until the obstacle may have gone.
    fn wait(&mut self, obstacle: Obstacle) -> Result<(), Error> {
        if self.watches_queue(obstacle) && self.run.set_blocked(self.index, true) {
            // Look once more after raising the flag, or a wake-up just before it would be lost.
            return Ok(());
        }
        let due = if let Obstacle::NotDue(due) = obstacle { due } else { NEVER };
        let deadline = due.min(self.batcher.deadline());
        let planned = self.pacer.wake_for(deadline);
        if planned <= self.now {
            return self.spin_until(deadline);
        }

        let wake_at = planned.min(self.now + 20 * self.run.patience_ns);
        let glance_at = wake_at.min(self.now + GLANCE_NS);
        let reap_until = if self.another_thread_can_clear(obstacle) { glance_at } else { wake_at };
        // Only time is sure to pass without a completion.
        let least = u64::from(!matches!(obstacle, Obstacle::NotDue(_)));
        if !self.reap_until(reap_until, self.reaps_owed().max(least))? {
            // Nobody announces that the feeder has run out of room, and then a held batch must go.
            let must_look = obstacle == Obstacle::Starved && self.batcher.queue().is_some();
            let bell = &self.run.posts[self.index].bell;
            bell.sleep(&self.clock, if must_look { glance_at } else { wake_at }, deadline);
            self.now = self.clock.now();
        }
        self.pacer.woke(planned, self.now);
        Ok(())
    }

    fn spin_until(&mut self, deadline: u64) -> Result<(), Error> {
        let _spinning = self.run.spinning();
        // Time past the deadline is more likely a preemption than spinning.
        self.submitter.counters.spin_ns += deadline.saturating_sub(self.now);
        while self.now < deadline {
            self.reap_until(0, self.reaps_owed())?;
            self.clock.relax();
            self.now = self.clock.now();
        }
        Ok(())
    }
}

//! One replaying thread: it takes jobs in order, holds them for a batch, submits, and waits.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, TryRecvError};

use iotape_traces::{Api, Flags, Op};

use super::causal::Membership;
use super::journal::Counters;
use super::reaper::{PATIENCE_NS, Reaper, settle};
use super::timer::Margin;
use super::{Job, Post, Run, Ticket, Timing};
use crate::buffers::{Arena, Vectors};
use crate::clock::{Clock, NEVER, Spinning, nanoseconds, take_syscalls};
use crate::error::Doing;
use crate::mechanism::{Completion, Io, sync};
use crate::policy::Held;
use crate::{Error, Timer};

/// A request this late counts toward a warning.
const LATE_NS: u64 = 1_000_000;
/// A thread that is blocked in the kernel cannot be woken by another, so it looks up this often.
const GLANCE_NS: u64 = 200_000;

/// Why a worker cannot take its next job.
#[derive(Clone, Copy, PartialEq)]
enum Obstacle {
    NotDue(u64),
    /// Its queue is full, or it waits for a completion.
    Blocked,
    /// The feeder has not brought it yet.
    Starved,
    NoMoreJobs,
}

pub struct Worker<'a, C> {
    run: &'a Run,
    post: &'a Post,
    index: usize,
    clock: C,
    inbox: Receiver<Vec<Job>>,
    jobs: VecDeque<Job>,
    /// When the first of `jobs` is due, once that is known.
    due: Option<u64>,
    held: Vec<Job>,
    held_until: u64,
    inline: Option<Reaper<'a>>,
    /// The latest reading of the clock.
    now: u64,
    /// When the previous request was done with submitting: think time counts from there.
    free_at: u64,
    /// Whether the target, and not the replayer, caused the present backlog.
    target_is_slow: bool,
    margin: Margin,
    counters: Counters,
    batches: u64,
    batch: Vec<Io>,
    refused: Vec<Completion>,
    vectors: Vectors,
}

impl Job {
    fn membership(&self) -> Option<Membership> {
        if let Timing::After(causal) = &self.timing { causal.1 } else { None }
    }

    /// `sequence` picks the data to write, so that neighbouring writes differ.
    #[inline]
    fn io(
        &self,
        token: u32,
        reads: (&Arena, u64),
        writes: &Arena,
        sequence: u64,
        vectors: &mut Vectors,
    ) -> Io {
        let row = &self.row;
        let buffer = match row.op {
            Op::Read => reads.0.at(reads.1, row.length),
            Op::Write => writes.at(sequence.wrapping_mul(row.length.max(4096)), row.length),
            _ => std::ptr::null_mut(),
        };
        let is_vectored = row.segments > 0 && row.op.transfers();
        let (vectors, segments) = if is_vectored {
            vectors.cut(buffer, row.length, row.segments)
        } else {
            (std::ptr::null(), 0)
        };
        Io {
            token,
            op: row.op,
            fd: self.fd,
            offset: row.offset + self.base,
            length: row.length,
            buffer,
            vectors,
            segments,
            op_flags: row.op_flags,
            priority: row.priority,
            force_async: row.flags.contains(Flags::FORCE_ASYNC),
            block_device: self.block_device,
        }
    }
}

impl<'a, C: Clock> Worker<'a, C> {
    pub fn new(run: &'a Run, index: usize, clock: C, inbox: Receiver<Vec<Job>>) -> Self {
        let inline = run.slots.iter().position(|slot| slot.inline == Some(index));
        Self {
            run,
            post: &run.posts[index],
            index,
            clock,
            inbox,
            jobs: VecDeque::new(),
            due: None,
            held: Vec::new(),
            held_until: NEVER,
            inline: inline.map(|slot| Reaper::new(run, slot)),
            now: 0,
            free_at: super::LEAD_NS,
            target_is_slow: false,
            margin: Margin::new(),
            counters: Counters::default(),
            batches: 0,
            batch: Vec::new(),
            refused: Vec::new(),
            vectors: Vectors::default(),
        }
    }

    /// Runs until every job is submitted and the worker's own queue is empty.
    pub fn work(mut self) -> Result<(), Error> {
        self.now = self.clock.now();
        while !self.run.state.over.load(Ordering::Relaxed) {
            let obstacle = self.admit()?;
            if !self.held.is_empty() && (self.now >= self.held_until || self.is_stuck(obstacle)) {
                self.flush()?;
            } else if obstacle == Obstacle::NoMoreJobs && self.in_flight() == 0 {
                break;
            } else {
                self.wait(obstacle)?;
            }
        }
        self.post.is_blocked.store(false, Ordering::SeqCst);
        self.counters.syscalls += take_syscalls();
        self.post.journal.lock().counters = self.counters;
        Ok(())
    }

    fn in_flight(&self) -> u32 {
        self.inline.as_ref().map_or(0, Reaper::in_flight)
    }

    /// Whether nothing but submitting the partial batch can bring progress.
    fn is_stuck(&self, obstacle: Obstacle) -> bool {
        let slot = self.held[0].slot.map(|slot| &self.run.slots[usize::from(slot)]);
        match obstacle {
            Obstacle::NotDue(_) => false,
            Obstacle::Blocked => slot.is_none_or(|slot| slot.in_flight.load(Ordering::SeqCst) == 0),
            Obstacle::Starved => self.run.feeder_is_waiting(),
            Obstacle::NoMoreJobs => true,
        }
    }

    /// Makes sure that `jobs` has a first.
    #[inline]
    fn refill(&mut self) -> Result<(), Obstacle> {
        if self.jobs.is_empty() {
            let jobs = self.inbox.try_recv().map_err(|error| match error {
                TryRecvError::Empty => Obstacle::Starved,
                TryRecvError::Disconnected => Obstacle::NoMoreJobs,
            })?;
            self.run.state.taken.fetch_add(jobs.len() as u64, Ordering::Relaxed);
            self.jobs = jobs.into();
        }
        Ok(())
    }

    /// Takes jobs, and submits whole batches, until something is in the way.
    fn admit(&mut self) -> Result<Obstacle, Error> {
        loop {
            let due = match self.next_due() {
                Ok(due) => due,
                Err(obstacle) => return Ok(obstacle),
            };
            let slot = self.jobs[0].slot;
            if self.held.first().is_some_and(|held| held.slot != slot) {
                self.flush()?;
            }
            if let Some(slot) = slot.map(|slot| &self.run.slots[usize::from(slot)]) {
                let reserve = |reserved: u32| (reserved < slot.depth).then_some(reserved + 1);
                if slot.reserved.fetch_update(Ordering::SeqCst, Ordering::SeqCst, reserve).is_err()
                {
                    self.target_is_slow = true;
                    return Ok(Obstacle::Blocked);
                }
            }
            let Some(mut job) = self.jobs.pop_front() else { continue };
            job.row.due = due;
            self.due = None;
            due.into_iter().for_each(|due| self.account_for(due));
            if self.post.is_blocked.load(Ordering::Relaxed) {
                self.post.is_blocked.store(false, Ordering::Relaxed);
            }

            let ends_recorded_batch =
                self.refill().is_err() || self.jobs[0].row.batch != job.row.batch;
            if self.held.is_empty() {
                self.held_until = self
                    .run
                    .policy
                    .submit_window()
                    .map_or(NEVER, |window| self.now + nanoseconds(window));
            }
            self.held.push(job);
            if slot.is_none()
                || self
                    .run
                    .policy
                    .is_full(Held { count: self.held.len() as u32, ends_recorded_batch })
            {
                self.flush()?;
                // A paced worker that is behind must still reap, or its lag would show as latency.
                let is_behind = due.is_some() && self.next_due().is_ok();
                if let Some(inline) =
                    self.inline.as_mut().filter(|inline| is_behind && inline.in_flight() > 0)
                {
                    self.now = inline.reap(&self.clock, self.now, 0, &mut self.counters)?;
                }
            }
        }
    }

    /// When the next job was due, if it may go now.
    #[inline]
    fn next_due(&mut self) -> Result<Option<u64>, Obstacle> {
        if self.run.state.stopping.load(Ordering::Relaxed) {
            return Err(Obstacle::NoMoreJobs);
        }
        self.refill()?;
        let due = match (self.due, &self.jobs[0].timing) {
            (_, Timing::AtOnce) => return Ok(None),
            (Some(due), _) | (_, &Timing::At(due)) => due,
            (None, Timing::After(causal)) => {
                let opened = self.run.state.gates.lock().pass(self.index, &causal.0);
                *self
                    .due
                    .insert(opened.ok_or(Obstacle::Blocked)?.max(self.free_at) + causal.0.think_ns)
            }
        };
        if due > self.now { Err(Obstacle::NotDue(due)) } else { Ok(Some(due)) }
    }

    fn account_for(&mut self, due: u64) {
        self.free_at = due;
        match (self.now - due > LATE_NS, self.target_is_slow) {
            (false, _) => self.target_is_slow = false,
            (true, true) => self.counters.late_by_target += 1,
            (true, false) => self.counters.late_by_us += 1,
        }
    }

    fn flush(&mut self) -> Result<(), Error> {
        let (mut held, run) = (std::mem::take(&mut self.held), self.run);
        self.held_until = NEVER;
        let index = held[0].slot.map(usize::from);
        let slot = index.map(|index| &run.slots[index]);
        let is_queued = |job: &Job| slot.is_some_and(|slot| slot.queue.supports(job.row.op));
        for group in held.chunk_by(|a, b| a.row.op == b.row.op || is_queued(a) == is_queued(b)) {
            match index.filter(|_| is_queued(&group[0])) {
                Some(index) => self.submit(index, group)?,
                None => group.iter().for_each(|job| self.call(job)),
            }
        }
        self.free_at = self.now;
        held.clear();
        self.held = held;
        Ok(())
    }

    /// Writes down that `jobs` are being submitted now, and returns the first's sequence number.
    /// The clock is read under the lock, so the collector never misses a row older than its visit.
    #[inline]
    fn log(&mut self, jobs: &[Job], api: Api) -> u64 {
        let mut journal = self.post.journal.lock();
        let (first, batch) = (
            journal.next_sequence(),
            self.batches * self.run.posts.len() as u64 + self.index as u64,
        );
        self.batches += 1;
        self.counters.syscalls += take_syscalls();
        journal.counters = self.counters;
        self.now = self.clock.now();
        journal.rows.extend(jobs.iter().map(|job| {
            let mut row = job.row;
            (row.submit, row.batch, row.api, row.reap_minimum) = (self.now, batch, api, 0);
            row.queue = row.queue.filter(|_| api != Api::Sync);
            row
        }));
        first
    }

    fn submit(&mut self, index: usize, jobs: &[Job]) -> Result<(), Error> {
        let (run, slot) = (self.run, &self.run.slots[index]);
        let first = self.post.journal.lock().next_sequence();
        self.batch.clear();
        let mut tickets = slot.tickets.lock();
        for (job, sequence) in jobs.iter().zip(first..) {
            let token = tickets.free.pop().unwrap_or_else(|| {
                tickets.issued.push(Ticket::default());
                tickets.issued.len() as u32 - 1
            });
            let ticket = &mut tickets.issued[token as usize];
            (ticket.worker, ticket.sequence, ticket.membership) =
                (self.index, sequence, job.membership());
            let reads = (&slot.reads, u64::from(token) * slot.stride);
            self.batch.push(job.io(token, reads, &run.writes, sequence, &mut ticket.vectors));
        }
        drop(tickets);
        slot.recorded_minimum.store(jobs[0].row.reap_minimum, Ordering::Relaxed);
        let was_idle = slot.in_flight.fetch_add(jobs.len() as u32, Ordering::SeqCst) == 0;

        self.log(jobs, slot.api);
        // SAFETY: tokens come from the slot's free list, and no more than its depth are reserved.
        // The vectors are the ticket's; the arenas and files are the run's, which is leaked if it
        // ends with anything in flight.
        unsafe { slot.queue.submit(&self.batch, &mut self.refused) }.doing("submit requests")?;
        let began = std::mem::replace(&mut self.now, self.clock.now());
        self.target_is_slow |= self.now - began > LATE_NS;
        let mut journal = self.post.journal.lock();
        (first..first + jobs.len() as u64)
            .for_each(|sequence| journal.update(sequence, |update| update.accept = Some(self.now)));
        drop(journal);

        if !self.refused.is_empty() {
            settle(run, slot, &mut self.refused, self.now, None);
        }
        if let Some(reaper) = slot.reaper.get().filter(|_| was_idle && slot.queue.spins()) {
            reaper.unpark();
        }
        Ok(())
    }

    /// Makes one synchronous call.
    fn call(&mut self, job: &Job) {
        let run = self.run;
        let reads = (&run.sync_reads, self.index as u64 * job.row.length.max(4096));
        let io = job.io(0, reads, &run.writes, self.batches, &mut self.vectors);
        let sequence = self.log(std::slice::from_ref(job), Api::Sync);
        // SAFETY: the buffer is the run's, and the vectors are this worker's.
        let result = if run.is_null { sync::pretend(&io) } else { unsafe { sync::call(&io) } };
        self.now = self.clock.now();
        self.target_is_slow = true;
        self.post.journal.lock().update(sequence, |update| {
            (update.accept, update.reap, update.result) =
                (Some(self.now), Some(self.now), Some(result));
        });
        job.membership().iter().for_each(|member| run.finish(member, self.now));
        if let Some(slot) = job.slot.map(|slot| &run.slots[usize::from(slot)]) {
            slot.reserved.fetch_sub(1, Ordering::SeqCst);
            self.counters.substituted += u64::from(slot.api != Api::Sync);
            run.wake_workers(false);
        }
    }

    /// Waits, reaping meanwhile, until the obstacle may have gone.
    fn wait(&mut self, obstacle: Obstacle) -> Result<(), Error> {
        let depends_on_others =
            self.run.posts.len() > 1 || self.inline.is_none() || self.run.slots.len() > 1;
        let awaits_gate = self.due.is_none()
            && self.jobs.front().is_some_and(|job| matches!(job.timing, Timing::After(_)));
        // A gate wakes its own worker. But a held batch must go as soon as its queue runs empty.
        let watches_queue = !awaits_gate || !self.held.is_empty();
        if obstacle == Obstacle::Blocked
            && depends_on_others
            && watches_queue
            && !self.post.is_blocked.load(Ordering::Relaxed)
        {
            // Look once more after raising the flag, or a wake-up just before it would be lost.
            self.post.is_blocked.store(true, Ordering::SeqCst);
            return Ok(());
        }
        let deadline = if let Obstacle::NotDue(due) = obstacle {
            due.min(self.held_until)
        } else {
            self.held_until
        };
        let margin = if self.run.timer == Timer::Precise && deadline != NEVER {
            self.margin.get()
        } else {
            0
        };
        if margin > 0 && deadline.saturating_sub(self.now) <= margin {
            return self.spin_until(deadline);
        }

        let wake_at = (deadline - margin).min(self.now + 20 * PATIENCE_NS);
        let awaits_other_queue = self
            .jobs
            .front()
            .and_then(|job| job.slot)
            .is_some_and(|slot| self.run.slots[usize::from(slot)].inline.is_none());
        let must_glance = obstacle == Obstacle::Starved && !self.run.feeder_is_waiting()
            || obstacle == Obstacle::Blocked
                && depends_on_others
                && (awaits_gate || awaits_other_queue);
        self.now = match self.inline.as_mut().filter(|inline| inline.in_flight() > 0) {
            Some(inline) => {
                let until = if must_glance { wake_at.min(self.now + GLANCE_NS) } else { wake_at };
                inline.reap(&self.clock, self.now, until, &mut self.counters)?
            }
            None => {
                // Nobody announces that the feeder has run out of room.
                let is_holding = obstacle == Obstacle::Starved && !self.held.is_empty();
                self.clock.sleep_until(if is_holding {
                    wake_at.min(self.now + GLANCE_NS)
                } else {
                    wake_at
                });
                self.clock.now()
            }
        };
        if margin > 0 && self.now >= deadline - margin {
            self.margin.overslept(self.now - (deadline - margin));
        }
        Ok(())
    }

    fn spin_until(&mut self, deadline: u64) -> Result<(), Error> {
        let (_spinning, began) = (Spinning::begin(), self.now);
        while self.now < deadline {
            if let Some(inline) = self.inline.as_mut().filter(|inline| inline.in_flight() > 0) {
                inline.reap(&self.clock, self.now, 0, &mut self.counters)?;
            }
            self.clock.relax();
            self.now = self.clock.now();
        }
        // Time past the deadline is more likely a preemption than spinning.
        self.counters.spin_ns += deadline.saturating_sub(began);
        Ok(())
    }
}

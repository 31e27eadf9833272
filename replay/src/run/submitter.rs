//! Gives a worker's batches to the kernel, and writes them in its journal.

use std::sync::atomic::Ordering;

use iotape_traces::{Api, Op};

use super::job::Job;
use super::journal::Counters;
use super::reaper::settle;
use super::shared::{Post, Run, Slot, Ticket};
use crate::Error;
use crate::buffers::{Arena, Vectors};
use crate::clock::{Clock, take_syscalls};
use crate::error::Doing;
use crate::mechanism::{Completion, Io, sync};

pub struct Submitter<'a> {
    run: &'a Run,
    post: &'a Post,
    worker: usize,
    pub counters: Counters,
    batches: u64,
    batch: Vec<Io>,
    refused: Vec<Completion>,
    vectors: Vectors,
}

impl<'a> Submitter<'a> {
    pub fn new(run: &'a Run, worker: usize) -> Self {
        Self {
            run,
            post: &run.posts[worker],
            worker,
            counters: Counters::default(),
            batches: 0,
            batch: Vec::new(),
            refused: Vec::new(),
            vectors: Vectors::default(),
        }
    }

    /// `sequence` picks the data to write, so that neighbouring writes differ.
    #[inline]
    fn buffer(&self, job: &Job, reads: &Arena, read_at: u64, sequence: u64) -> *mut u8 {
        let length = job.row.length;
        match job.row.op {
            Op::Read => reads.at(read_at, length),
            Op::Write => self.run.writes.at(sequence.wrapping_mul(length.max(4096)), length),
            _ => std::ptr::null_mut(),
        }
    }

    /// Writes down that `jobs` are being submitted now. Returns the first's sequence number, and the
    /// time. That is read under the lock, so the collector never misses a row older than its visit.
    #[inline]
    fn log(&mut self, jobs: &[Job], api: Api, clock: &impl Clock) -> (u64, u64) {
        let batch = self.batches * self.run.posts.len() as u64 + self.worker as u64;
        self.batches += 1;
        self.counters.syscalls += take_syscalls();
        let mut journal = self.post.journal.lock();
        let first = journal.next_sequence();
        journal.counters = self.counters;
        let now = clock.now();
        journal.rows.extend(jobs.iter().map(|job| {
            let mut row = job.row;
            row.submit = now;
            row.batch = batch;
            row.api = api;
            row.reap_minimum = 0;
            row.queue = row.queue.filter(|_| api != Api::Sync);
            row
        }));
        (first, now)
    }

    /// Submits `jobs` in one call. Returns when that began, and when it ended.
    pub fn submit(
        &mut self,
        slot: &Slot,
        jobs: &[Job],
        clock: &impl Clock,
    ) -> Result<(u64, u64), Error> {
        let first = self.post.journal.lock().next_sequence();
        self.batch.clear();
        let mut tickets = slot.tickets.lock();
        for (job, sequence) in jobs.iter().zip(first..) {
            let token = tickets.free.pop().unwrap_or_else(|| {
                tickets.issued.push(Ticket::default());
                tickets.issued.len() as u32 - 1
            });
            let (fd, file) = self.run.descriptors.hold(job.descriptor)?;
            let ticket = &mut tickets.issued[token as usize];
            ticket.worker = self.worker;
            ticket.sequence = sequence;
            ticket.membership = job.timing.membership();
            ticket.file = file;
            let buffer = self.buffer(job, &slot.reads, u64::from(token) * slot.stride, sequence);
            self.batch.push(job.io(token, fd, buffer, &mut ticket.vectors));
        }
        drop(tickets);
        slot.recorded_minimum.store(jobs[0].row.reap_minimum, Ordering::Relaxed);
        let was_idle = slot.in_flight.fetch_add(jobs.len() as u32, Ordering::SeqCst) == 0;

        let (_, began) = self.log(jobs, slot.api, clock);
        // SAFETY: tokens come from the slot's free list, and no more than its depth are reserved.
        // The vectors are the ticket's. It, the arenas and the files are the run's, which its guard
        // keeps while anything is counted as in flight.
        unsafe { slot.queue.submit(&self.batch, &mut self.refused) }.doing("submit requests")?;
        let now = clock.now();
        let mut journal = self.post.journal.lock();
        for sequence in first..first + jobs.len() as u64 {
            journal.update(sequence, |update| update.accept = Some(now));
        }
        drop(journal);

        if !self.refused.is_empty() {
            settle(self.run, slot, &mut self.refused, now, None);
        }
        if was_idle && slot.queue.spins() {
            slot.reaper.ring();
        }
        Ok((began, now))
    }

    /// Makes one synchronous call. Returns when it ended.
    pub fn call(&mut self, job: &Job, clock: &impl Clock) -> Result<u64, Error> {
        let run = self.run;
        let (fd, _file) = run.descriptors.hold(job.descriptor)?;
        let buffer = self.buffer(
            job,
            &run.sync_reads,
            self.worker as u64 * job.row.length.max(4096),
            self.batches,
        );
        let io = job.io(0, fd, buffer, &mut self.vectors);
        let (sequence, _) = self.log(std::slice::from_ref(job), Api::Sync, clock);
        // SAFETY: the buffer is the run's, and the vectors are this submitter's.
        let result = if run.is_null { sync::pretend(&io) } else { unsafe { sync::call(&io) } };
        let now = clock.now();
        self.post.journal.lock().update(sequence, |update| {
            update.accept = Some(now);
            update.reap = Some(now);
            update.result = Some(result);
        });
        if let Some(member) = job.timing.membership() {
            run.finish(&member, now);
        }
        if let Some(slot) = job.slot.map(|slot| &run.slots[usize::from(slot)]) {
            slot.reserved.fetch_sub(1, Ordering::SeqCst);
            self.counters.substituted += u64::from(slot.api != Api::Sync);
            run.wake_blocked_workers();
        }
        Ok(now)
    }

    /// Hands in the last of its counts.
    pub fn finish(&mut self) {
        self.counters.syscalls += take_syscalls();
        self.post.journal.lock().counters = self.counters;
    }
}

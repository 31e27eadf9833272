//! Gives a worker's batches to the kernel, and writes them in its journal.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use iotape_traces::{Api, Flags, Milestone, Op};

use super::copies::{self, End};
use super::descriptors::{Descriptor, Hold};
use super::expected::Expected;
use super::job::{Job, Transfer};
use super::journal::Counters;
use super::mapped::{FAULT_FAILED, Mapping};
use super::open_file::OpenFile;
use super::reaper::settle;
use super::shared::{Ending, Post, Run, Slot, Ticket};
use crate::Error;
use crate::buffers::{Arena, Vectors};
use crate::clock::{Clock, take_syscalls};
use crate::error::Doing;
use crate::mechanism::{Completion, Io, sync};
use crate::plan::usage::PIECE_BYTES;

/// Makes a synchronous call. If one that may not wait is refused, where the recorded one was not, it is
/// made again and waits, as its program would have it.
///
/// # Safety
///
/// As for [`sync::call`].
#[inline]
unsafe fn call_insisting(io: &Io, expected: Expected) -> i64 {
    // SAFETY: the caller vouches for the buffers.
    let result = unsafe { sync::call(io) };
    let may_not_wait = io.op.transfers() && io.op_flags & libc::RWF_NOWAIT as u32 != 0;
    if !may_not_wait || expected.is_met_by(result) {
        return result;
    }
    // SAFETY: they are the same buffers.
    unsafe { sync::call(&Io { op_flags: io.op_flags & !(libc::RWF_NOWAIT as u32), ..*io }) }
}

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
            Op::Write if job.row.flags.intersects(Flags::COPIES) => {
                self.run.writes.at(0, length.min(PIECE_BYTES))
            }
            _ if job.row.flags.intersects(Flags::COPIES) => std::ptr::null_mut(),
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
            if api.is_synchronous() {
                row.queue = None;
                row.flags &= Flags::FORCE_ASYNC
                    | Flags::COPIES
                    | Flags::CACHE_HIT
                    | Flags::CACHE_MISS
                    | Flags::STAND_IN;
            }
            row
        }));
        drop(journal);
        self.reach(jobs, Milestone::Submit, now);
        (first, now)
    }

    #[inline]
    fn reach(&self, jobs: &[Job], milestone: Milestone, now: u64) {
        for causal in jobs.iter().map_while(|job| job.timing.causal()) {
            self.run.reach(&causal.cue.own, milestone, now, Some(self.worker));
        }
    }

    /// Notes whether the page cache can serve a read, if it is one of those that are asked about.
    #[inline]
    fn sample(&self, job: &mut Job, file: &Hold) {
        if job.is_sampled {
            let start = job.base + job.row.offset;
            let file = self.run.descriptors.file(job.descriptor, file);
            job.row.flags |=
                match file.and_then(|file| file.is_cached(start..start + job.row.length)) {
                    Some(true) => Flags::CACHE_HIT,
                    Some(false) => Flags::CACHE_MISS,
                    None => Flags::empty(),
                };
        }
    }

    /// A chain ends with its call, and a link needs both of its ends.
    fn link(&mut self, jobs: &mut [Job]) {
        jobs[0].row.flags.remove(Flags::AFTER_LINK);
        for index in 0..jobs.len() {
            let follower =
                jobs.get(index + 1).filter(|next| next.row.flags.contains(Flags::AFTER_LINK));
            self.batch[index].link = follower.map(|follower| !follower.was_cancelled);
            jobs[index].row.flags.set(Flags::LINKED, self.batch[index].link.is_some());
        }
    }

    /// Submits `jobs` in one call. Returns when that began, and when it ended.
    pub fn submit(
        &mut self,
        slot: &Slot,
        jobs: &mut [Job],
        clock: &impl Clock,
    ) -> Result<(u64, u64), Error> {
        let first = self.post.journal.lock().next_sequence();
        self.batch.clear();
        let mut tickets = slot.tickets.lock();
        let mut flags = Flags::empty();
        for (job, sequence) in jobs.iter_mut().zip(first..) {
            let token = tickets.free.pop().unwrap_or_else(|| {
                tickets.issued.push(Ticket::default());
                tickets.issued.len() as u32 - 1
            });
            let (fd, file) = self.run.descriptors.hold(job.descriptor)?;
            self.sample(job, &file);
            flags |= job.row.flags;
            let ending = match job.timing.causal().map(|own| (Arc::clone(&own.cue.own), own.rank)) {
                None => Ending::Unmarked,
                Some((marks, None)) => Ending::Own(marks),
                Some((marks, Some(rank))) => {
                    tickets.ranked.insert(rank, marks);
                    Ending::Ranked
                }
            };
            let ticket = &mut tickets.issued[token as usize];
            ticket.ending = ending;
            ticket.worker = self.worker;
            ticket.sequence = sequence;
            ticket.size_marks = job.size_order.as_ref().map(|cue| Arc::clone(&cue.own));
            ticket.expected = job.expected;
            ticket.file = file;
            let buffer = self.buffer(job, &slot.reads, u64::from(token) * slot.stride, sequence);
            self.batch.push(job.io(token, fd, buffer, &mut ticket.vectors));
        }
        drop(tickets);
        if flags.intersects(Flags::LINKED | Flags::AFTER_LINK) {
            self.link(jobs);
        }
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
        self.reach(jobs, Milestone::Accept, now);

        if !self.refused.is_empty() {
            settle(self.run, slot, &mut self.refused, now, None, Some(self.worker));
        }
        if was_idle && slot.queue.spins() {
            slot.reaper.ring();
        }
        Ok((began, now))
    }

    /// Makes the system call of a request, or of a copy's two ends, and writes it down. Returns when it ended.
    #[inline]
    fn time(&mut self, jobs: &[Job], clock: &impl Clock, call: impl FnOnce() -> i64) -> u64 {
        let (first, _) = self.log(jobs, jobs[0].row.api, clock);
        let result = call();
        let now = clock.now();
        let mut journal = self.post.journal.lock();
        for sequence in first..first + jobs.len() as u64 {
            journal.update(sequence, |update| {
                update.accept = Some(now);
                update.reap = Some(now);
                update.result = Some(result);
            });
        }
        drop(journal);
        self.reach(jobs, Milestone::Accept, now);
        self.reach(jobs, Milestone::End, now);
        for job in jobs {
            job.expected.check(result, &self.run.state.shortfalls);
            if let Some(cue) = &job.size_order {
                self.run.reach(&cue.own, Milestone::End, now, Some(self.worker));
            }
        }
        now
    }

    fn copy(
        &mut self,
        source: &mut Job,
        mut destination: Job,
        clock: &impl Clock,
    ) -> Result<u64, Error> {
        let run = self.run;
        let (from, source_file) = run.descriptors.hold(source.descriptor)?;
        let (to, _destination_file) = run.descriptors.hold(destination.descriptor)?;
        self.sample(source, &source_file);
        destination.row.due = source.row.due;
        let end = |fd, job: &Job| End { fd, offset: job.base + job.row.offset };
        let (from, to, row) = (end(from, source), end(to, &destination), destination.row);
        let mut was_refused = false;
        let ends = [source.split_off(), destination];
        let now = self.time(&ends, clock, || {
            let mut result = if row.op.transfers() { row.length as i64 } else { 0 };
            if !run.is_null {
                (result, was_refused) = copies::between(&row, from, to);
            }
            result
        });
        self.counters.copied_instead += u64::from(was_refused);
        Ok(now)
    }

    fn touch(
        &mut self,
        job: &Job,
        touched: Option<u64>,
        bytes: u64,
        clock: &impl Clock,
    ) -> Result<u64, Error> {
        let descriptors = &self.run.descriptors;
        let (_, hold) = descriptors.hold(job.descriptor)?;
        // A run that does no I/O has no files.
        let file = descriptors.file(job.descriptor, &hold);
        let mapping = file.map(OpenFile::mapping);
        let start = job.base + job.row.offset;
        Ok(self.time(std::slice::from_ref(job), clock, || {
            let make = |mapping: &Mapping| {
                mapping.make(
                    job.row.op,
                    start..start + job.row.length,
                    touched.map(|at| job.base + at),
                )
            };
            match mapping.map_or(0, |mapping| mapping.map_or_else(|error| error, make)) {
                0 => bytes as i64,
                FAULT_FAILED => file.map_or(FAULT_FAILED, |file| file.why_fault_failed(start)),
                error => error,
            }
        }))
    }

    /// Makes one synchronous call. Returns when it ended.
    pub fn call(&mut self, job: &mut Job, clock: &impl Clock) -> Result<u64, Error> {
        let run = self.run;
        let mut now = 0;
        if let (Descriptor::InTurn(view), true) = (job.descriptor, job.row.op.names()) {
            let replaced = job.replaces.map(|target| target as usize);
            run.descriptors.lives.change(job.row.op, view, replaced, &mut |call| {
                now = self.time(std::slice::from_ref(job), clock, call)
            })?;
        } else if let Some(transfer) = job.transfer.take() {
            now = match *transfer {
                Transfer::CopiedTo(destination) => self.copy(job, destination, clock)?,
                Transfer::Mapped { touched, bytes } => self.touch(job, touched, bytes, clock)?,
            };
        } else {
            let (fd, file) = run.descriptors.hold(job.descriptor)?;
            self.sample(job, &file);
            let read_at = self.worker as u64 * job.row.length.max(4096);
            let buffer = self.buffer(job, &run.sync_reads, read_at, self.batches);
            let io = job.io(0, fd, buffer, &mut self.vectors);
            let is_copy = job.row.op.transfers() && job.row.flags.intersects(Flags::COPIES);
            now = self.time(std::slice::from_ref(job), clock, || match (run.is_null, is_copy) {
                (true, _) => sync::pretend(&io),
                // SAFETY: the buffer is the run's, and as long as a copy needs.
                (false, true) => unsafe { copies::one_end(&io) },
                // SAFETY: the buffer is the run's, and the vectors are this submitter's.
                (false, false) => unsafe { call_insisting(&io, job.expected) },
            });
        }
        if let Some(slot) = job.slot.map(|slot| &run.slots[usize::from(slot)]) {
            slot.reserved.fetch_sub(1, Ordering::SeqCst);
            self.counters.substituted += u64::from(slot.api != Api::Sync);
            run.wake_blocked_workers();
        }
        Ok(now)
    }

    /// Does the application's work. That is no cost of the I/O, and so counts as spinning.
    pub fn spend(&mut self, cpu_ns: u64, clock: &impl Clock) {
        let Some(processors) = &self.run.processors else { return };
        let mut left_ns = cpu_ns;
        while left_ns > 0 && !self.run.state.stopping.load(Ordering::Relaxed) {
            let slice_ns = left_ns.min(self.run.patience_ns);
            self.counters.spin_ns += processors.spend(slice_ns, clock);
            left_ns -= slice_ns;
        }
    }

    /// Hands in the last of its counts.
    pub fn finish(&mut self) {
        self.counters.syscalls += take_syscalls();
        self.post.journal.lock().counters = self.counters;
        self.post.bell.retire();
        self.run.state.finished_workers.fetch_add(1, Ordering::SeqCst);
    }
}

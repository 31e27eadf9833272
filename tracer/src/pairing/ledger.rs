//! Writes requests and waits for all the interfaces, with their ids, batches, offsets and layers.

use iotape_traces::{
    Api, Event, Flags, Gap, NoteKind, Op, Queue, QueueId, Request, RequestId, Result, Sink,
    ThreadId, Update, Wait, limits,
};

use super::block::{Block, Locator};
use super::cache::{Cache, Pages};
use super::counts::Counts;
use super::files::Files;
use super::ids::Ids;
use super::offsets::{Cursor, Offsets};
use super::threads::{OpenBatch, OpenWait, Submitted, Threads};
use super::timeline::Timeline;
use crate::containers::Containers;
use crate::kernel::Capabilities;
use crate::transport::message::{Stamp, Submission};
use crate::transport::wire::{Fill, WaitCall};

/// With a call's return lost, requests further apart than this are taken for another call's.
const BLIND_BATCH_NS: u64 = 100_000;

/// A request that is now in the trace.
pub struct Opened {
    pub id: RequestId,
    pub submit: u64,
    /// Whether events are being lost, so that nothing can be paired with it.
    pub is_blind: bool,
    pub pages: Option<Pages>,
}

pub struct Ledger {
    pub timeline: Timeline,
    pub threads: Threads,
    pub files: Files,
    pub counts: Counts,
    pub block: Block,
    cache: Cache,
    offsets: Offsets,
    queues: Ids,
    batches: u64,
    has_stacked_files: bool,
    takes_stacks: bool,
}

impl Ledger {
    pub fn new(
        origin: u64,
        capabilities: &Capabilities,
        locator: Option<Locator>,
        containers: Option<Containers>,
    ) -> Self {
        Self {
            timeline: Timeline::starting_at(origin),
            threads: Threads::new(capabilities.wake_ups, containers),
            files: Files::default(),
            counts: Counts::default(),
            block: Block::new(locator),
            cache: Cache::new(capabilities.page_cache),
            offsets: Offsets::default(),
            queues: Ids::default(),
            batches: 0,
            has_stacked_files: false,
            takes_stacks: capabilities.stacks,
        }
    }

    pub fn go_blind(&mut self, until: u64) {
        self.timeline.go_blind(until);
        self.offsets = Offsets::default();
        self.block.forget();
        self.threads.leave_calls();
    }

    pub fn filled(&mut self, at: Stamp, fill: Fill) {
        let inode = self.threads.caller(at.tid).stacked_inode.unwrap_or(fill.inode);
        self.cache.filled(inode, fill.first..fill.first.saturating_add(fill.pages));
    }

    /// The id of an event's thread, which is defined in `sink` on first use. `None` for the recorder's own.
    #[inline(always)]
    pub fn thread_id(&mut self, at: Stamp, sink: &mut impl Sink) -> Result<Option<ThreadId>> {
        self.threads.defined_id(at.tid, self.timeline.time_of(at), sink)
    }

    /// A queue's id, likewise.
    #[inline]
    pub fn queue_id(
        &mut self,
        known: &mut Option<QueueId>,
        submission: &Submission,
        sink: &mut impl Sink,
    ) -> Result<QueueId> {
        if let Some(id) = *known {
            return Ok(id);
        }
        let id = *known.insert(QueueId(self.queues.take()));
        let mut queue = Queue::new(submission.api);
        queue.setup_flags = submission.setup_flags;
        sink.event(Event::Queue(id, queue)).map(|()| id)
    }

    /// Keeps what a request names from being forgotten in this era.
    #[inline]
    pub fn touch(&mut self, request: &Request) {
        self.files.touch(request.file);
        self.threads.touch(request.thread);
        if let Some(queue) = request.queue {
            self.queues.touch(queue.0);
        }
    }

    /// Ends an era, and takes their ids from those of `queues` that were idle.
    pub fn forget_idle<'a>(&mut self, queues: impl Iterator<Item = &'a mut Option<QueueId>>) {
        self.files.forget_idle();
        self.threads.forget_idle();
        self.queues.sweep();
        for id in queues {
            id.take_if(|id| self.queues.is_free(id.0));
        }
    }

    /// The request that was submitted, with no time or batch yet. `None` for the recorder's own.
    #[inline(always)]
    pub fn describe(
        &mut self,
        at: Stamp,
        submission: &Submission,
        sink: &mut impl Sink,
    ) -> Result<Option<Request>> {
        let Some(thread) = self.thread_id(at, sink)? else { return Ok(None) };
        let op = submission.op;
        let longest = if op.transfers() { limits::TRANSFER_BYTES } else { i64::MAX as u64 };
        let file = match op {
            Op::Sync => self.files.everything(sink)?,
            _ => self.files.id(submission.file, sink)?,
        };
        let mut request = Request::new(0, thread, op, file);
        request.offset = submission.offset.min(i64::MAX as u64);
        request.length = submission.length.min(longest);
        request.api = submission.api;
        request.flags = submission.flags;
        request.op_flags = submission.op_flags;
        request.segments = submission.segments;
        request.priority = submission.priority;
        Ok(Some(request))
    }

    /// Gives a request that names no offset its likeliest.
    #[inline]
    pub fn place(
        &mut self,
        at: Stamp,
        request: &mut Request,
        submission: &Submission,
    ) -> Option<Cursor> {
        if !request.flags.contains(Flags::IMPLIED_OFFSET) || self.timeline.is_blind(at) {
            return None;
        }
        let cursor = match submission.api {
            _ if submission.appends => Cursor::End(self.files.entry(request.file).inode),
            Api::Sync => Cursor::Position(submission.key.request),
            _ => Cursor::Position(submission.file),
        };
        let thread = (submission.api != Api::Uring).then_some(at.tid);
        request.offset = self.offsets.join(cursor, request.offset, request.length, thread);
        Some(cursor)
    }

    /// The cursor and the likeliest offset of an append that is no request of its own.
    pub fn place_append(
        &mut self,
        at: Stamp,
        call: &Submission,
        sink: &mut impl Sink,
    ) -> Result<(Cursor, u64)> {
        let file = self.files.id(call.file, sink)?;
        let end = Cursor::End(self.files.entry(file).inode);
        Ok((end, self.offsets.join(end, call.offset, call.length, Some(at.tid))))
    }

    /// Takes a request off its cursor, and flags it if its offset is still a guess.
    #[inline(always)]
    pub fn unplace(&mut self, cursor: Option<Cursor>, update: &mut Update) {
        if !self.leave(cursor) && update.offset.is_none() {
            update.flags |= Flags::OFFSET_INFERRED;
            self.counts.add(NoteKind::InferredOffsets);
        }
    }

    /// Whether the offset that was got from a cursor is certain.
    #[inline]
    pub fn leave(&mut self, cursor: Option<Cursor>) -> bool {
        cursor.is_none_or(|cursor| self.offsets.leave(cursor))
    }

    /// Whether any request is on a cursor.
    #[inline]
    pub fn has_placed_any(&self) -> bool {
        !self.offsets.is_empty()
    }

    pub fn new_batch(&mut self) -> u64 {
        self.batches += 1;
        self.batches - 1
    }

    /// Writes a request that is a batch of its own.
    #[inline]
    pub fn open_alone(
        &mut self,
        at: Stamp,
        request: &mut Request,
        sink: &mut impl Sink,
    ) -> Result<Opened> {
        request.batch = self.new_batch();
        self.open(at, request, !request.flags.contains(Flags::HELD_BACK), sink)
    }

    /// Writes a request as part of its thread's call.
    pub fn open_in_call(
        &mut self,
        at: Stamp,
        request: &mut Request,
        submission: &Submission,
        sink: &mut impl Sink,
    ) -> Result<Opened> {
        let caller = self.threads.caller(at.tid);
        // The requests of a list share one time. io_uring stamps each.
        let reach = if submission.api == Api::Uring { BLIND_BATCH_NS } else { 0 };
        let open = caller.batch.filter(|open| {
            !self.timeline.was_blind_at(open.added_to_at) || at.time <= open.added_to_at + reach
        });
        request.batch = open.map_or(self.batches, |open| open.number);
        if open.is_none() {
            self.batches += 1;
        }
        caller.has_submitted = true;
        caller.uses_uring |= submission.api == Api::Uring;
        caller.batch = Some(OpenBatch { number: request.batch, added_to_at: at.time });
        if !self.timeline.is_blind(at) {
            let id = self.counts.meter.next_id();
            caller.submitted.push(Submitted { id, key: submission.key, place: submission.tag });
        }
        self.open(at, request, open.is_none(), sink)
    }

    /// Writes a request that has its batch.
    pub fn open(
        &mut self,
        at: Stamp,
        request: &mut Request,
        begins_call: bool,
        sink: &mut impl Sink,
    ) -> Result<Opened> {
        if self.timeline.is_late(at) {
            std::hint::cold_path();
            self.counts.add(NoteKind::DelayedSubmits);
        }
        request.submit = self.timeline.submit(at);
        self.touch(request);
        let file = self.files.entry(request.file);
        self.has_stacked_files |= file.is_stacked;
        if self.has_stacked_files {
            self.threads.caller(at.tid).stacked_inode = file.is_stacked.then_some(file.number);
        }
        if self.takes_stacks {
            self.threads.caller(at.tid).last_submit = at.time;
        }
        if request.op == Op::Write && !file.is_direct {
            self.threads.caller(at.tid).last_dirtied = Some(request.file);
        }
        let opened = Opened {
            id: self.counts.meter.next_request(request.counts()),
            submit: request.submit,
            is_blind: self.timeline.is_blind(at),
            pages: self.cache.begin(request, file),
        };
        if opened.is_blind {
            request.flags |= Flags::END_UNSEEN;
        } else if !request.flags.contains(Flags::STAND_IN) {
            self.block.opened(at, opened.id, request, file, begins_call);
        }
        sink.take_request(request)?;
        Ok(opened)
    }

    /// Starts the news of a request's end, with what the page cache and the block layer did for it.
    #[inline(always)]
    pub fn close(
        &mut self,
        at: Stamp,
        id: RequestId,
        pages: Option<Pages>,
        result: i64,
        has_missed: bool,
    ) -> Update {
        let mut update = Update::new(id);
        update.result = Some(result);
        update.flags = self.cache.end(pages, result, has_missed);
        update.block = self.block.end(id, at.time, result, update.flags);
        update
    }

    /// What the page cache did for one end of a copy, whose length is known only when it is over.
    pub fn cache_flags_of_copy(&mut self, request: &Request, has_missed: bool) -> Flags {
        self.cache.copied(request, self.files.entry(request.file), has_missed)
    }

    /// The submitting part of a thread's call ended, at `time` if that is known. `amend` may add
    /// to what is said of each request.
    pub fn accept(
        &mut self,
        tid: u32,
        time: Option<u64>,
        sink: &mut impl Sink,
        mut amend: impl FnMut(&mut Self, Submitted, &mut Update),
    ) -> Result<()> {
        self.block.accepted(tid);
        let caller = self.threads.caller(tid);
        caller.batch = None;
        if caller.submitted.is_empty() {
            return Ok(());
        }
        if let (Some(wait), Some(time)) = (&mut caller.wait, time) {
            wait.start = time;
        }
        let mut submitted = std::mem::take(&mut caller.submitted);
        for request in submitted.drain(..) {
            let mut update = Update::new(request.id);
            update.accept = time;
            amend(self, request, &mut update);
            sink.take_update(update)?;
        }
        self.threads.caller(tid).submitted = submitted;
        Ok(())
    }

    /// Returns the wait's minimum.
    pub fn begin_wait(&mut self, at: Stamp, call: WaitCall) -> u32 {
        let minimum = call.minimum.clamp(0, u32::MAX.into()) as u32;
        if !self.timeline.is_blind(at) {
            let start = self.timeline.place(at.time).unwrap_or(0);
            self.threads.caller(at.tid).wait = Some(OpenWait { start, queue: call.queue, minimum });
        }
        minimum
    }

    /// Writes the wait that a returning call made, if it made one. A queue that never carried file
    /// I/O has no id, and no place in the trace.
    pub fn end_wait(
        &mut self,
        at: Stamp,
        id_of: impl FnOnce(u64) -> Option<QueueId>,
        reaped: Option<u32>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if let Some(open) = self.threads.caller(at.tid).wait.take()
            && (open.minimum > 0 || reaped > Some(0))
            && let Some(queue) = id_of(open.queue)
        {
            self.write_wait(at.tid, open, self.timeline.time_of(at), queue, reaped, sink)?;
        }
        Ok(())
    }

    pub fn write_wait(
        &mut self,
        tid: u32,
        open: OpenWait,
        end: u64,
        queue: QueueId,
        reaped: Option<u32>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(thread) = self.threads.defined_id(tid, end, sink)? else { return Ok(()) };
        let mut wait = Wait::new(open.start, end, thread, queue, open.minimum);
        wait.reaped = reaped;
        self.threads.touch(thread);
        self.queues.touch(queue.0);
        sink.event(Event::Wait(wait))
    }

    /// Some requests were made, and the probe could not read what they were.
    pub fn unreadable(&mut self, at: Stamp, requests: u64, sink: &mut impl Sink) -> Result<()> {
        let time = self.timeline.time_of(at);
        let gap = Gap::new(time, time, requests, "a request's details could not be read");
        sink.event(self.counts.meter.lost(gap))
    }
}

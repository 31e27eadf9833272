//! What the interfaces share: threads and their calls, the numbering of things, and the tallies.

use std::collections::BTreeMap;

use iotape_traces::{
    Api, Event, FileId, Flags, Gap, Milestone, Note, NoteKind, Op, Queue, QueueId, Request,
    RequestId, Result, Sink, Thread, ThreadId, Update, Wait, limits, text,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::block::Block;
use super::cache::{Cache, Pages};
use super::offsets::{Cursor, Offsets};
use super::wake_ups::WakeUps;
use crate::descriptions::Descriptions;
use crate::files::Files;
use crate::ids::Ids;
use crate::status::Meter;
use crate::titles::best_name;
use crate::wire::{Cause, Name, RawEvent, Source, flag};

/// With a call's return lost, requests further apart than this are taken for another call's.
const BLIND_BATCH_NS: u64 = 100_000;

/// A traced thread, and the asynchronous call that it is in.
#[derive(Default)]
pub struct Caller {
    thread: Thread,
    /// Given when it first appears in the trace.
    id: Option<ThreadId>,
    pub process: u64,
    is_recorder: bool,
    /// The call's batch, and when it last added to it.
    batch: Option<(u64, u64)>,
    batches: u64,
    pub submitted: Vec<Submitted>,
    pub wait: Option<OpenWait>,
    /// The inode of its latest request, if the cache knows that one's pages by another number.
    stacked_inode: Option<u64>,
    uses_uring: bool,
}

impl Caller {
    pub fn pid(&self) -> Option<u32> {
        self.thread.pid
    }

    pub fn has_submitted(&self) -> bool {
        self.batches > 0
    }
}

/// A request of the call in progress.
#[derive(Clone, Copy)]
pub struct Submitted {
    pub id: RequestId,
    pub key: (u64, u64),
    /// The event's `tag`.
    pub tag: u64,
}

#[derive(Clone, Copy)]
pub struct OpenWait {
    pub start: u64,
    pub queue: u64,
    pub minimum: u32,
}

/// A request that is now in the trace.
pub struct Opened {
    pub id: RequestId,
    pub submit: u64,
    /// Whether events are being lost, so that nothing can be paired with it.
    pub is_blind: bool,
    pub pages: Option<Pages>,
}

#[derive(Default)]
pub struct Ledger {
    pub origin: u64,
    /// The recording thread, whose own I/O stays out.
    pub own_tid: u32,
    pub descriptions: Descriptions,
    pub files: Files,
    pub cache: Cache,
    pub block: Block,
    /// The bytes read and written that no request accounts for, since this was last emptied.
    pub unseen: BTreeMap<Source, [u64; 2]>,
    /// By thread, until it is named.
    titles: FxHashMap<u32, Name>,
    pub wake_ups: WakeUps,
    pub meter: Meter,
    pub offsets: Offsets,
    /// Processes first heard of, or renamed, since this was last emptied.
    pub new_processes: FxHashSet<u32>,
    counted: BTreeMap<NoteKind, u64>,
    /// By file: native AIO requests whose completion no probe could see.
    pub unhooked: FxHashMap<FileId, u64>,
    callers: FxHashMap<u32, Caller>,
    /// Until then events may be missing.
    blind_until: u64,
    has_stacked_files: bool,
    last_submit: u64,
    batches: u64,
    threads: Ids,
    pub queues: Ids,
}

impl Ledger {
    pub fn new(origin: u64) -> Self {
        Self { origin, ..Self::default() }
    }

    /// An event's time in the trace. It is never before the last submit, which may itself have
    /// been moved up to keep the order.
    pub fn time_of(&self, event: &RawEvent) -> u64 {
        event.time.saturating_sub(self.origin).max(self.last_submit)
    }

    /// The last submit, by the clock of the events.
    pub fn latest_time(&self) -> u64 {
        self.origin + self.last_submit
    }

    pub fn is_blind(&self, event: &RawEvent) -> bool {
        event.time.saturating_sub(self.origin) <= self.blind_until
    }

    pub fn go_blind(&mut self, until: u64) {
        self.blind_until = self.blind_until.max(until.saturating_sub(self.origin));
        self.offsets = Offsets::default();
        self.wake_ups.forget();
        self.block.forget();
        for caller in self.callers.values_mut() {
            caller.wait = None;
            caller.submitted.clear();
        }
    }

    pub fn wake(&mut self, event: &RawEvent) {
        if let Some(cause) = Cause::from_repr(event.op).filter(|_| !self.is_blind(event)) {
            let now = self.time_of(event);
            let since = event.body.offset.checked_sub(self.origin).map(|since| since.min(now));
            self.wake_ups.wake(cause, event.tid, event.body.key as u32, since, now);
        }
    }

    pub fn filled(&mut self, event: &RawEvent) {
        let stacked = self.callers.get(&event.tid).and_then(|caller| caller.stacked_inode);
        let pages = event.body.offset..event.body.offset.saturating_add(event.body.value as u64);
        self.cache.filled(stacked.unwrap_or(event.body.key), pages);
    }

    pub fn count_unseen(&mut self, event: &RawEvent) {
        let source = Source::from_repr(event.op).unwrap_or(Source::Elsewhere);
        // io_uring goes on with recorded requests whenever their thread leaves the kernel.
        let may_be_recorded = self.callers.get(&event.tid).is_some_and(|caller| caller.uses_uring);
        if source != Source::Elsewhere || !may_be_recorded {
            let [read, written] = self.unseen.entry(source).or_default();
            *read += event.body.offset;
            *written += event.body.value as u64;
        }
    }

    pub fn count(&mut self, kind: NoteKind) {
        self.count_many(kind, 1);
    }

    pub fn count_many(&mut self, kind: NoteKind, times: u64) {
        *self.counted.entry(kind).or_default() += times;
    }

    /// What has been counted since the last call.
    pub fn take_notes(&mut self) -> impl Iterator<Item = Note> + use<> {
        for (file, count) in self.unhooked.drain() {
            let place = self.files.place(file).into();
            *self.counted.entry(NoteKind::NoCompletionHook { place }).or_default() += count;
        }
        for (kind, count) in [
            (NoteKind::Untied, &mut self.block.untied),
            (NoteKind::Undivided, &mut self.block.undivided),
        ] {
            *self.counted.entry(kind).or_default() += std::mem::take(count);
        }
        std::mem::take(&mut self.counted).into_iter().filter_map(|(kind, count)| kind.times(count))
    }

    pub fn entitle(&mut self, event: &RawEvent) {
        self.titles.insert(event.tid, bytemuck::cast(event.body));
    }

    pub fn name_thread(&mut self, event: &RawEvent) {
        let name: Name = bytemuck::cast(event.body);
        let mut thread = Thread::default();
        thread.pid = (name.own_pid > 0).then_some(name.own_pid);
        thread.tid = (name.own_tid > 0).then_some(name.own_tid);
        let title = self.titles.remove(&event.tid);
        thread.name =
            text::from_bytes(best_name(name.text(), title.as_ref().map_or(&[], Name::text)));
        self.new_processes.extend(thread.pid);
        if event.op != 0 {
            self.count(NoteKind::CompatThreads);
        }
        let is_recorder = name.own_tid == self.own_tid;
        let caller = self.caller(event.tid);
        if caller.thread != thread {
            *caller = Caller { thread, process: name.process, is_recorder, ..Caller::default() };
        }
    }

    /// Returns the thread's process, if it was that process's first.
    pub fn remove_thread(&mut self, tid: u32) -> Option<u64> {
        self.block.thread_gone(tid);
        self.callers
            .remove(&tid)
            .map(|caller| caller.process)
            .filter(|&process| process == u64::from(tid))
    }

    #[inline]
    pub fn caller(&mut self, tid: u32) -> &mut Caller {
        self.callers.entry(tid).or_default()
    }

    #[inline]
    pub fn thread_id(&mut self, tid: u32, sink: &mut impl Sink) -> Result<Option<ThreadId>> {
        let caller = self.callers.entry(tid).or_default();
        if caller.id.is_none() && !caller.is_recorder {
            let id = *caller.id.insert(ThreadId(self.threads.take()));
            sink.event(Event::Thread(id, caller.thread.clone()))?;
        }
        Ok(caller.id)
    }

    /// A queue's id, which is defined in `sink` on first use.
    pub fn queue_id(
        &mut self,
        known: &mut Option<QueueId>,
        event: &RawEvent,
        sink: &mut impl Sink,
    ) -> Result<QueueId> {
        if let Some(id) = *known {
            return Ok(id);
        }
        let id = *known.insert(QueueId(self.queues.take()));
        let mut queue = Queue::new(event.api());
        queue.setup_flags = event.body.setup_flags;
        sink.event(Event::Queue(id, queue)).map(|()| id)
    }

    /// Keeps what a request names from being forgotten in this era.
    #[inline]
    pub fn touch(&mut self, request: &Request) {
        self.files.touch(request.file);
        self.threads.touch(request.thread.0);
        if let Some(queue) = request.queue {
            self.queues.touch(queue.0);
        }
    }

    pub fn forget_idle(&mut self) {
        self.files.forget_idle();
        self.threads.sweep();
        self.queues.sweep();
        for caller in self.callers.values_mut() {
            caller.id.take_if(|id| self.threads.is_free(id.0));
        }
    }

    /// The request that an event describes, with no time or batch yet. `None` for the recorder's own.
    #[inline(always)]
    pub fn describe(&mut self, event: &RawEvent, sink: &mut impl Sink) -> Result<Option<Request>> {
        let Some(thread) = self.thread_id(event.tid, sink)? else { return Ok(None) };
        let body = &event.body;
        let op = Op::ALL[usize::from(event.op)];
        let longest = if op.transfers() { limits::TRANSFER_BYTES } else { i64::MAX as u64 };
        let file = if op == Op::Sync {
            self.files.everything(sink)?
        } else {
            self.files.id(body.file, sink)?
        };
        let mut request = Request::new(0, thread, op, file);
        request.offset = body.offset.min(i64::MAX as u64);
        request.length = (body.value as u64).min(longest);
        request.api = event.api();
        request.flags = Flags::from_bits_retain((body.flags & !flag::OWN).into());
        request.op_flags = body.op_flags;
        request.segments = body.segments;
        request.priority = body.priority;
        Ok(Some(request))
    }

    /// Gives a request that names no offset its likeliest. `position` stands for its open file.
    pub fn place(
        &mut self,
        request: &mut Request,
        event: &RawEvent,
        position: u64,
    ) -> Option<Cursor> {
        if !request.flags.contains(Flags::IMPLIED_OFFSET) || self.is_blind(event) {
            return None;
        }
        let cursor = match event.body.flags & flag::APPENDS {
            0 => Cursor::Position(position),
            _ => Cursor::End(self.files.entry(request.file).inode),
        };
        let thread = (event.api() != Api::Uring).then_some(event.tid);
        request.offset = self.offsets.join(cursor, request.offset, request.length, thread);
        Some(cursor)
    }

    /// Takes a request off its cursor, and flags it if its offset is still a guess.
    pub fn unplace(&mut self, cursor: Option<Cursor>, update: &mut Update) {
        let is_certain = cursor.is_none_or(|cursor| self.offsets.leave(cursor));
        if !is_certain && update.offset.is_none() {
            update.flags |= Flags::OFFSET_INFERRED;
            self.count(NoteKind::InferredOffsets);
        }
    }

    /// Writes a request that is a batch of its own, at the time of `event`. It is not its thread's
    /// own doing if the kernel had held it back.
    pub fn open_alone(
        &mut self,
        request: &mut Request,
        event: &RawEvent,
        is_own_doing: bool,
        sink: &mut impl Sink,
    ) -> Result<Opened> {
        request.batch = self.new_batch();
        self.open(request, event, is_own_doing, sink)
    }

    pub fn new_batch(&mut self) -> u64 {
        self.batches += 1;
        self.batches - 1
    }

    /// Writes a request as part of its thread's call.
    pub fn open_in_call(
        &mut self,
        request: &mut Request,
        event: &RawEvent,
        sink: &mut impl Sink,
    ) -> Result<Opened> {
        let blind_until = self.origin + self.blind_until;
        let caller = self.callers.entry(event.tid).or_default();
        // The requests of a list share one time. io_uring stamps each.
        let reach = if event.api() == Api::Uring { BLIND_BATCH_NS } else { 0 };
        let open =
            caller.batch.filter(|&(_, last)| last > blind_until || event.time <= last + reach);
        request.batch = open.map_or(self.batches, |(batch, _)| batch);
        if open.is_none() {
            self.batches += 1;
            caller.batches += 1;
        }
        caller.uses_uring |= event.api() == Api::Uring;
        caller.batch = Some((request.batch, event.time));
        if event.time > blind_until {
            caller.submitted.push(Submitted {
                id: self.meter.next_id(),
                key: event.key(),
                tag: event.body.tag,
            });
        }
        self.open(request, event, open.is_none(), sink)
    }

    /// Writes a request that has its batch.
    pub fn open(
        &mut self,
        request: &mut Request,
        event: &RawEvent,
        begins_call: bool,
        sink: &mut impl Sink,
    ) -> Result<Opened> {
        if event.time.saturating_sub(self.origin) < self.last_submit {
            self.count(NoteKind::DelayedSubmits);
        }
        request.submit = self.time_of(event);
        self.last_submit = request.submit;
        self.touch(request);
        let file = self.files.entry(request.file);
        self.has_stacked_files |= file.is_stacked;
        if self.has_stacked_files {
            self.caller(event.tid).stacked_inode = file.is_stacked.then_some(file.number);
        }
        let opened = Opened {
            id: self.meter.next_request(request.counts()),
            submit: request.submit,
            is_blind: self.is_blind(event),
            pages: self.cache.begin(request, file),
        };
        if opened.is_blind {
            request.flags |= Flags::END_UNSEEN;
        } else {
            self.block.opened(opened.id, request, file, event, begins_call);
        }
        sink.event(Event::Request(*request))?;
        if begins_call && !opened.is_blind {
            self.wake_ups.begin_call(event.tid, opened.id, opened.submit, sink)?;
        }
        Ok(opened)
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
        let caller = self.caller(tid);
        caller.batch = None;
        if caller.submitted.is_empty() {
            return Ok(());
        }
        if let (Some(wait), Some(time)) = (&mut caller.wait, time) {
            wait.start = time;
        }
        let mut submitted = std::mem::take(&mut caller.submitted);
        if let Some((last, time)) = submitted.last().zip(time) {
            self.wake_ups.end_call(tid, last.id, Milestone::Accept, time);
        }
        for request in submitted.drain(..) {
            let mut update = Update::new(request.id);
            update.accept = time;
            amend(self, request, &mut update);
            sink.event(Event::Update(update))?;
        }
        self.caller(tid).submitted = submitted;
        Ok(())
    }

    /// Returns the wait's minimum.
    pub fn begin_wait(&mut self, event: &RawEvent) -> u32 {
        let minimum = event.body.value.clamp(0, u32::MAX.into()) as u32;
        if !self.is_blind(event) {
            let start = event.time.saturating_sub(self.origin);
            self.caller(event.tid).wait =
                Some(OpenWait { start, queue: event.body.queue, minimum });
            if minimum > 0 && self.wake_ups.are_seen {
                self.wake_ups.strand(event.tid, start).begin_wait(start);
            }
        }
        minimum
    }

    /// Writes the wait that a returning call made, if it made one. A queue that never carried file
    /// I/O has no id, and no place in the trace.
    pub fn end_wait(
        &mut self,
        event: &RawEvent,
        id_of: impl FnOnce(u64) -> Option<QueueId>,
        reaped: Option<u32>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let open = self.caller(event.tid).wait.take();
        if self.wake_ups.are_seen {
            let now = self.time_of(event);
            self.wake_ups.strand(event.tid, now).end_wait(now);
        }
        if let Some(open) = open.filter(|open| open.minimum > 0 || reaped > Some(0))
            && let Some(queue) = id_of(open.queue)
        {
            self.write_wait(event.tid, open, self.time_of(event), queue, reaped, sink)?;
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
        let Some(thread) = self.thread_id(tid, sink)? else { return Ok(()) };
        let mut wait = Wait::new(open.start, end, thread, queue, open.minimum);
        wait.reaped = reaped;
        self.threads.touch(thread.0);
        self.queues.touch(queue.0);
        sink.event(Event::Wait(wait))
    }

    /// Some requests were made, and the probe could not read what they were.
    pub fn unreadable(
        &mut self,
        event: &RawEvent,
        requests: u64,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let time = self.time_of(event);
        sink.event(self.meter.lost(Gap::new(
            time,
            time,
            requests,
            "a request's details could not be read",
        )))
    }
}

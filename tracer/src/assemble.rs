//! Turns the probes' events, in time order, into a trace's.

use std::collections::VecDeque;

use iotape_traces::{
    Api, Event, Flags, Gap, Op, Queue, QueueId, Request, RequestId, Result, Sink, Thread, ThreadId,
    Update, Wait, limits, text,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::files::Files;
use crate::flight::{Flight, Flying, Key, WorkerCall};
use crate::status::Meter;
use crate::wire::{Name, RawEvent, kind};

const SETUP_IOPOLL: u32 = 1 << 0;
const SETUP_SQPOLL: u32 = 1 << 1;

/// A traced thread, and the call that it is in.
#[derive(Default)]
struct Caller {
    thread: Thread,
    /// Given when it first appears in the trace.
    id: Option<ThreadId>,
    process: u64,
    ignored: bool,
    batch: Option<u64>,
    /// What the current call submitted: each request, its key, and its place in an AIO batch.
    submitted: Vec<(RequestId, Key, Option<u64>)>,
    /// The first place in the AIO batch that the probe could not read.
    unreadable_from: Option<u64>,
    sync_call: Option<SyncCall>,
    wait: Option<OpenWait>,
}

#[derive(Clone, Copy)]
enum SyncCall {
    Own { id: RequestId, submit: u64 },
    ForPosix(Key),
}

#[derive(Clone, Copy)]
struct OpenWait {
    start: u64,
    api: Api,
    queue: u64,
    minimum: u32,
}

#[derive(Default)]
struct KnownQueue {
    id: Option<QueueId>,
    setup_flags: u32,
    /// The minimum of the io_uring wait in progress, or of the last one that asked for any.
    minimum: u32,
    /// Whether anything has called `io_getevents` on it.
    is_waited_on: bool,
}

/// Things that were seen but are no requests, until the caller reports and resets them.
#[derive(Default)]
pub struct Oddities {
    pub refused_sqes: u64,
    pub shared_keys: u64,
    pub delayed_submits: u64,
    pub compat_threads: u64,
}

#[derive(Default)]
pub struct Assembler {
    pub origin: u64,
    pub async_only: bool,
    /// The recording thread, whose own I/O stays out.
    pub own_tid: u32,
    pub files: Files,
    pub meter: Meter,
    pub oddities: Oddities,
    /// Processes first heard of, or renamed, since the caller last emptied this.
    pub new_processes: FxHashSet<u32>,
    callers: FxHashMap<u32, Caller>,
    queues: FxHashMap<u64, KnownQueue>,
    flight: Flight,
    awaiting_worker: FxHashMap<WorkerCall, VecDeque<(Key, RequestId, u32)>>,
    /// Until then events may be missing, so nothing can be paired.
    blind_until: u64,
    last_submit: u64,
    batches: u64,
    thread_count: u32,
    queue_count: u32,
}

fn unseen(id: RequestId) -> Event {
    Event::Update(Update::flagged(id, Flags::END_UNSEEN))
}

impl Assembler {
    pub fn new(origin: u64, async_only: bool) -> Self {
        Self { origin, async_only, ..Self::default() }
    }

    pub fn take(&mut self, event: &RawEvent, sink: &mut impl Sink) -> Result<()> {
        // Never before the last submit, which may itself have been moved up to keep the order.
        let time = event.time.saturating_sub(self.origin);
        let now = time.max(self.last_submit);
        let key = (event.body.queue, event.body.key);
        match event.kind {
            kind::SUBMIT | kind::CALL => self.begin(event, time, sink),
            kind::WAIT => {
                self.begin_wait(event, time);
                Ok(())
            }
            kind::SLEEP => self.accept(event.tid, Some(now), None, sink),
            kind::RETURN | kind::POSIX_RETURN => self.call_returns(event, now, sink),
            kind::CQE_OVERFLOW => self.overflow(event, now, sink),
            kind::KEY_REUSED => {
                self.oddities.refused_sqes +=
                    u64::from(event.body.file == 0 && event.body.value < 0);
                self.forget(key, sink)
            }
            kind::UNREADABLE => self.unreadable(event, now, sink),
            kind::QUEUE_GONE => {
                let stale = self.queues.remove(&event.body.queue).is_some();
                if stale {
                    self.forget_all(|key, _| key.0 == event.body.queue, sink)
                } else {
                    Ok(())
                }
            }
            kind::THREAD_GONE => self.thread_exits(event.tid, sink),
            kind::THREAD => {
                self.name_thread(event);
                Ok(())
            }
            _ => self.news(event, now, sink),
        }
    }

    fn name_thread(&mut self, event: &RawEvent) {
        let name: Name = bytemuck::cast(event.body);
        let mut thread = Thread::default();
        thread.pid = (name.own_pid > 0).then_some(name.own_pid);
        thread.tid = (name.own_tid > 0).then_some(name.own_tid);
        thread.name = text::from_bytes(name.text());
        self.new_processes.extend(thread.pid);
        self.oddities.compat_threads += u64::from(event.op);
        let caller = self.callers.entry(event.tid).or_default();
        if caller.thread != thread {
            let ignored = name.own_tid == self.own_tid;
            *caller = Caller { thread, process: name.process, ignored, ..Caller::default() };
        }
    }

    fn thread_exits(&mut self, tid: u32, sink: &mut impl Sink) -> Result<()> {
        // POSIX AIO's queue is its process, and goes with it.
        let process = self
            .callers
            .remove(&tid)
            .map(|caller| caller.process)
            .filter(|&process| process == u64::from(tid));
        let Some(process) = process.filter(|process| self.queues.remove(process).is_some()) else {
            return Ok(());
        };
        self.awaiting_worker.retain(|call, _| call.process != process);
        self.forget_all(|key, _| key.0 == process, sink)
    }

    fn begin(&mut self, event: &RawEvent, time: u64, sink: &mut impl Sink) -> Result<()> {
        let (body, blind) = (&event.body, time <= self.blind_until);
        let (api, op) = (Api::ALL[usize::from(event.api)], Op::ALL[usize::from(event.op)]);
        let flags = Flags::from_bits_retain(body.flags.into());
        let caller = self.callers.entry(event.tid).or_default();
        if caller.ignored {
            return Ok(());
        }
        let buffer = if api == Api::Posix { body.tag } else { body.key };
        let offset = (!flags.contains(Flags::IMPLIED_OFFSET)).then_some(body.offset);
        let call = WorkerCall { process: caller.process, op, file: body.file, buffer, offset };
        if api == Api::Sync {
            caller.sync_call = claim(&mut self.awaiting_worker, &self.flight, &call, event.tid)
                .map(SyncCall::ForPosix);
            if caller.sync_call.is_some() || self.async_only {
                return Ok(());
            }
        }

        self.oddities.delayed_submits += u64::from(time < self.last_submit);
        let submit = time.max(self.last_submit);
        self.last_submit = submit;
        let thread = thread_id(caller, &mut self.thread_count, sink)?;
        let longest = if op.transfers() { limits::TRANSFER_BYTES } else { i64::MAX as u64 };
        let mut request = Request::new(submit, thread, op, self.files.id(body.file, sink)?)
            .at(body.offset.min(i64::MAX as u64), (body.value as u64).min(longest));
        (request.api, request.flags, request.op_flags) = (api, flags, body.op_flags);
        (request.segments, request.priority) = (body.segments, body.priority);
        request.flags.set(Flags::END_UNSEEN, blind || flags.contains(Flags::SKIP_CQE));

        // No call surrounds what a polling kernel thread picks up.
        let in_call = api != Api::Sync && body.setup_flags & SETUP_SQPOLL == 0 && !blind;
        request.batch = caller.batch.filter(|_| in_call).unwrap_or_else(|| {
            self.batches += 1;
            self.batches - 1
        });
        let (id, key) = (self.meter.next_request(), (body.queue, body.key));
        if in_call {
            caller.batch = Some(request.batch);
            caller.submitted.push((id, key, (api == Api::Aio).then_some(body.tag)));
        }
        if api == Api::Sync {
            caller.sync_call = (!blind).then_some(SyncCall::Own { id, submit });
            return sink.event(Event::Request(request));
        }

        let queue = self.queues.entry(body.queue).or_default();
        queue.setup_flags = body.setup_flags;
        request.queue = Some(queue_id(queue, api, &mut self.queue_count, sink)?);
        if !blind {
            let tag = body.tag;
            let flying =
                Flying { id, submit, api, flags, tag, finished: false, over: false, namesakes: 0 };
            let (displaced, pairable) = self.flight.insert(key, flying);
            displaced.map_or(Ok(()), |old| sink.event(unseen(old)))?;
            self.oddities.shared_keys += u64::from(!pairable);
            request.flags |= if pairable { Flags::empty() } else { Flags::END_UNSEEN };
            if api == Api::Posix {
                self.awaiting_worker.entry(call).or_default().push_back((key, id, event.tid));
            }
        }
        sink.event(Event::Request(request))
    }

    fn begin_wait(&mut self, event: &RawEvent, start: u64) {
        let minimum = event.body.value.clamp(0, u32::MAX.into()) as u32;
        let (api, queue) = (Api::ALL[usize::from(event.api)], event.body.queue);
        if start > self.blind_until {
            self.callers.entry(event.tid).or_default().wait =
                Some(OpenWait { start, api, queue, minimum });
        }
        let known = self.queues.entry(queue).or_default();
        known.is_waited_on = true;
        known.minimum = if minimum > 0 { minimum } else { known.minimum };
    }

    /// The submitting part of a thread's call is over. `result` is the call's, if it has returned.
    fn accept(
        &mut self,
        tid: u32,
        time: Option<u64>,
        result: Option<i64>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(caller) = self.callers.get_mut(&tid) else { return Ok(()) };
        caller.batch = None;
        let taken = result.map_or(u64::MAX, |result| result.max(0) as u64);
        if let Some(missed) = caller.unreadable_from.take().and_then(|from| taken.checked_sub(from))
            && missed > 0
        {
            sink.event(self.meter.lost(unreadable_gap(time.unwrap_or(self.last_submit), missed)))?;
        }
        if let (Some(wait), Some(time), false) =
            (&mut caller.wait, time, caller.submitted.is_empty())
        {
            wait.start = time;
        }
        for (id, key, place) in caller.submitted.drain(..) {
            let mut update = Update::new(id);
            update.accept = time;
            let is_posix =
                || self.flight.requests.get(&key).is_some_and(|flying| flying.api == Api::Posix);
            if place.map_or_else(
                || result.is_some_and(|result| result < 0) && is_posix(),
                |place| place >= taken,
            ) {
                update.flags = Flags::REJECTED;
                self.meter.rejected();
                if let Some(flying) = self.flight.find(key, true) {
                    flying.over = true;
                }
            }
            sink.event(Event::Update(update))?;
        }
        Ok(())
    }

    fn call_returns(&mut self, event: &RawEvent, time: u64, sink: &mut impl Sink) -> Result<()> {
        let Some(caller) = self.callers.get_mut(&event.tid) else { return Ok(()) };
        let result = event.body.value;
        match caller.sync_call.take() {
            Some(SyncCall::Own { id, submit }) => {
                let mut update = Update::reaped(id, time, result);
                update.accept = Some(time);
                self.meter.ended(time - submit);
                return sink.event(Event::Update(update));
            }
            Some(SyncCall::ForPosix(key)) => {
                let body = crate::wire::Body { queue: key.0, key: key.1, ..event.body };
                return self.news(&RawEvent { kind: kind::FINISHED, body, ..*event }, time, sink);
            }
            None => {}
        }

        // A polled ring waits without a tracepoint, so the end of its submitting is not seen.
        let polls = |wait: OpenWait| {
            wait.minimum > 0
                && self
                    .queues
                    .get(&wait.queue)
                    .is_some_and(|queue| queue.setup_flags & SETUP_IOPOLL != 0)
        };
        let accept = (!caller.wait.is_some_and(polls)).then_some(time);
        if !caller.submitted.is_empty() || caller.unreadable_from.is_some() {
            self.accept(event.tid, accept, Some(result), sink)?;
        }

        let Some(caller) = self.callers.get_mut(&event.tid) else { return Ok(()) };
        let Some(open) = caller.wait.take() else { return Ok(()) };
        // A queue that never carried file I/O has no place in the trace.
        let Some(queue) = self.queues.get(&open.queue).and_then(|queue| queue.id) else {
            return Ok(());
        };
        let reaped = (open.api == Api::Aio).then_some(result.max(0) as u32);
        if open.minimum == 0 && reaped.unwrap_or(0) == 0 {
            return Ok(());
        }
        let thread = thread_id(caller, &mut self.thread_count, sink)?;
        let mut wait = Wait::new(open.start, time, thread, queue, open.minimum);
        wait.reaped = reaped;
        sink.event(Event::Wait(wait))
    }

    /// Something happened to a request in flight.
    fn news(&mut self, event: &RawEvent, time: u64, sink: &mut impl Sink) -> Result<()> {
        let key = (event.body.queue, event.body.key);
        let last = matches!(event.kind, kind::CQE | kind::REAPED | kind::RING_REAPED);
        let Some(flying) = self.flight.find(key, last) else { return Ok(()) };
        let mut update = Update::new(flying.id);
        update.result = Some(event.body.value);
        let was_pending = !flying.finished && !flying.over;
        match event.kind {
            kind::IO_WQ => {
                return sink.event(Event::Update(Update::flagged(flying.id, Flags::IO_WQ)));
            }
            kind::FINISHED if flying.over => return Ok(()),
            kind::FINISHED => (update.complete, flying.finished) = (Some(time), true),
            kind::RING_REAPED => {
                flying.over = true;
                // A thread that is returning from `io_getevents` may look the same for a moment.
                let is_waited_on = self.queues.get(&key.0).is_some_and(|queue| queue.is_waited_on);
                update.flags.set(Flags::RING_REAPED, !is_waited_on);
                return sink.event(Event::Update(update));
            }
            kind::CQE => {
                if !flying.finished {
                    (update.complete, update.flags) = (Some(time), Flags::CQE_TIME);
                }
                update.reap_minimum = self.queues.get(&key.0).map_or(0, |queue| queue.minimum);
            }
            _ => {
                // `aio_return` says only -1 where the worker's call gave the error's number.
                update.result = update.result.filter(|&result| result != -1 || !flying.finished);
                update.reap = Some(time);
                let wait = self.callers.get(&event.tid).and_then(|caller| caller.wait);
                update.reap_minimum = wait.map_or(0, |wait| wait.minimum);
            }
        }
        if was_pending {
            self.meter.ended(time - flying.submit);
        }
        if last {
            self.flight.requests.remove(&key);
        }
        sink.event(Event::Update(update))
    }

    /// An overflowed CQE has only its `user_data` to go by, which an unrecorded request may share.
    fn overflow(&mut self, event: &RawEvent, time: u64, sink: &mut impl Sink) -> Result<()> {
        let (queue, user_data) = (event.body.queue, event.body.key);
        let requests = self.flight.requests.iter_mut();
        let mut matches: Vec<_> = requests
            .filter(|(key, flying)| key.0 == queue && flying.tag == user_data && !flying.over)
            .collect();
        if let ([(_, flying)], 0) = (&mut matches[..], event.op) {
            let mut update = Update::flagged(flying.id, Flags::CQE_OVERFLOW);
            update.result = Some(event.body.value);
            if !flying.finished {
                update.complete = Some(time);
                update.flags |= Flags::CQE_TIME;
                self.meter.ended(time - flying.submit);
            }
            flying.over = true;
            return sink.event(Event::Update(update));
        }
        matches.into_iter().try_for_each(|(_, flying)| {
            // It stays pairable by address, but may be over, so must not look stuck.
            flying.flags |= Flags::SKIP_CQE;
            sink.event(unseen(flying.id))
        })
    }

    fn unreadable(&mut self, event: &RawEvent, time: u64, sink: &mut impl Sink) -> Result<()> {
        if event.api == Api::Aio as u8 && event.body.key == 0 {
            // The kernel will most likely refuse it; the call's result will tell.
            self.callers.entry(event.tid).or_default().unreadable_from = Some(event.body.tag);
            return Ok(());
        }
        sink.event(self.meter.lost(unreadable_gap(time, 1)))?;
        self.forget((event.body.queue, event.body.key), sink)
    }

    fn forget(&mut self, key: Key, sink: &mut impl Sink) -> Result<()> {
        self.flight.requests.remove(&key).map_or(Ok(()), |old| sink.event(unseen(old.id)))
    }

    fn forget_all(
        &mut self,
        which: impl Fn(&Key, &Flying) -> bool,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let mut forgotten = self.flight.requests.extract_if(|key, flying| which(key, flying));
        forgotten
            .try_for_each(|(_, old)| if old.over { Ok(()) } else { sink.event(unseen(old.id)) })
    }

    /// Events were lost from now until `until`. A key may have changed hands unseen, so every
    /// request in flight is given up, rather than risk pairing one with another's end.
    pub fn go_blind(&mut self, until: u64, sink: &mut impl Sink) -> Result<()> {
        self.blind_until = self.blind_until.max(until.saturating_sub(self.origin));
        self.awaiting_worker.clear();
        for caller in self.callers.values_mut() {
            (caller.batch, caller.wait, caller.unreadable_from) = (None, None, None);
            caller.submitted.clear();
            if let Some(SyncCall::Own { id, .. }) = caller.sync_call.take() {
                sink.event(unseen(id))?;
            }
        }
        self.forget_all(|_, _| true, sink)
    }

    fn end_is_visible(queues: &FxHashMap<u64, KnownQueue>, key: &Key, flying: &Flying) -> bool {
        flying.api != Api::Aio || queues.get(&key.0).is_some_and(|queue| queue.is_waited_on)
    }

    /// When the oldest request that is known to be in flight was submitted.
    pub fn oldest_in_flight(&self, sees_kernel_completion: bool) -> Option<u64> {
        let queued = self.flight.requests.iter().filter(|(key, flying)| {
            flying.is_pending()
                && (sees_kernel_completion || Self::end_is_visible(&self.queues, key, flying))
        });
        let calls = self.callers.values().filter_map(|caller| match caller.sync_call {
            Some(SyncCall::Own { submit, .. }) => Some(submit),
            _ => None,
        });
        queued.map(|(_, flying)| flying.submit).chain(calls).min()
    }

    /// Ends the recording. Where nothing would have shown a request's end, says so.
    pub fn finish(&mut self, sees_kernel_completion: bool, sink: &mut impl Sink) -> Result<()> {
        let queues = std::mem::take(&mut self.queues);
        self.forget_all(
            |key, flying| !sees_kernel_completion && !Self::end_is_visible(&queues, key, flying),
            sink,
        )
    }
}

fn unreadable_gap(time: u64, events: u64) -> Gap {
    Gap::new(time, time, events, "a request's details could not be read")
}

/// The POSIX request, if any, that a thread's system call is carrying out.
fn claim(
    awaiting: &mut FxHashMap<WorkerCall, VecDeque<(Key, RequestId, u32)>>,
    flight: &Flight,
    call: &WorkerCall,
    tid: u32,
) -> Option<Key> {
    let waiting = awaiting.get_mut(call)?;
    // A cancelled request never reaches a worker.
    waiting.retain(|(key, id, _)| {
        flight.requests.get(key).is_some_and(|flying| flying.id == *id && !flying.over)
    });
    let claimed = waiting.pop_front_if(|(.., submitter)| *submitter != tid);
    if waiting.is_empty() {
        awaiting.remove(call);
    }
    Some(claimed?.0)
}

fn thread_id(caller: &mut Caller, count: &mut u32, sink: &mut impl Sink) -> Result<ThreadId> {
    let id = *caller.id.get_or_insert(ThreadId(*count));
    if id.0 == *count {
        *count += 1;
        sink.event(Event::Thread(id, caller.thread.clone()))?;
    }
    Ok(id)
}

fn queue_id(
    known: &mut KnownQueue,
    api: Api,
    count: &mut u32,
    sink: &mut impl Sink,
) -> Result<QueueId> {
    let id = *known.id.get_or_insert(QueueId(*count));
    if id.0 == *count {
        *count += 1;
        let mut queue = Queue::new(api);
        queue.setup_flags = known.setup_flags;
        sink.event(Event::Queue(id, queue))?;
    }
    Ok(id)
}

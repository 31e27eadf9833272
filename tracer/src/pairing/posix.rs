//! POSIX AIO: handed to the C library, carried out by a worker's system call, and then returned.
//!
//! Only the starts of the library's calls are seen, so a request has no `accept`.

use std::collections::VecDeque;

use iotape_traces::{Event, QueueId, RequestId, Result, Sink, Update};
use rustc_hash::FxHashMap;

use super::in_flight::{Flying, InFlight, Key};
use super::ledger::{Ledger, OpenWait};
use crate::wire::{Kind, RawEvent, flag};

/// A sleep that begins later than this after `aio_suspend` did is no part of it.
const FALLING_ASLEEP_NS: u64 = 1_000_000;

/// What tells a worker's system call from the application's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct WorkerCall {
    process: u64,
    op: u8,
    file: u64,
    buffer: u64,
    /// `None` for an append, whose offset is settled later.
    offset: Option<u64>,
}

impl WorkerCall {
    fn of(event: &RawEvent, process: u64, buffer: u64) -> Self {
        let offset = (event.body.flags & flag::IMPLIED_OFFSET == 0).then_some(event.body.offset);
        Self { process, op: event.op, file: event.body.file, buffer, offset }
    }
}

struct Unclaimed {
    key: Key,
    id: RequestId,
    submitter: u32,
}

/// A submitting call. The requests of a list share its time.
struct Call {
    tid: u32,
    time: u64,
    batch: u64,
}

#[derive(Default)]
pub struct Posix {
    /// By process, which is all the queue that there is.
    queues: FxHashMap<u64, Option<QueueId>>,
    in_flight: InFlight,
    awaiting_worker: FxHashMap<WorkerCall, VecDeque<Unclaimed>>,
    last_call: Option<Call>,
    /// By thread: the `aio_suspend` that it may still be in.
    suspended: FxHashMap<u32, OpenWait>,
}

impl Posix {
    pub fn take(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        self.end_suspension(event.tid, None, ledger, sink)?;
        match event.kind() {
            Kind::Submit => self.submit(event, ledger, sink),
            Kind::Reaped => self.reap(event, ledger, sink),
            Kind::Wait if !ledger.is_blind(event) => {
                let start = ledger.time_of(event);
                let wait = OpenWait { start, queue: event.body.queue, minimum: 1 };
                self.suspended.insert(event.tid, wait);
                Ok(())
            }
            Kind::Unreadable => {
                ledger.unreadable(event, 1, sink)?;
                self.in_flight.forget(event.key(), ledger, sink)
            }
            _ => Ok(()),
        }
    }

    fn submit(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(mut request) = ledger.describe(event, sink)? else { return Ok(()) };
        let process = event.body.queue;
        request.queue =
            Some(ledger.queue_id(self.queues.entry(process).or_default(), event, sink)?);
        let same =
            self.last_call.take().filter(|call| (call.tid, call.time) == (event.tid, event.time));
        let begins_call = same.is_none();
        request.batch = same.map_or_else(|| ledger.new_batch(), |call| call.batch);
        self.last_call = Some(Call { tid: event.tid, time: event.time, batch: request.batch });
        let opened = ledger.open(&mut request, event, begins_call, sink)?;
        ledger.block.accepted(event.tid);
        if opened.is_blind {
            return Ok(());
        }
        let waiting =
            self.awaiting_worker.entry(WorkerCall::of(event, process, event.body.tag)).or_default();
        waiting.push_back(Unclaimed { key: event.key(), id: opened.id, submitter: event.tid });
        self.in_flight.insert(
            event.key(),
            Flying::new(&opened, &request, event, None),
            ledger,
            sink,
        )
    }

    /// A thread's first wake-up ends its `aio_suspend`, if that is where it slept.
    pub fn woken(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let tid = event.body.key as u32;
        let Some(wait) = self.suspended.get(&tid) else { return Ok(()) };
        let asleep_since = event.body.offset.min(event.time).saturating_sub(ledger.origin);
        let slept_there = asleep_since <= wait.start + FALLING_ASLEEP_NS;
        self.end_suspension(tid, slept_there.then(|| ledger.time_of(event)), ledger, sink)
    }

    /// With no `woken_at`, the call found a request over and returned at once.
    pub fn end_suspension(
        &mut self,
        tid: u32,
        woken_at: Option<u64>,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(wait) = self.suspended.remove(&tid) else { return Ok(()) };
        let Some(&Some(queue)) = self.queues.get(&wait.queue) else { return Ok(()) };
        ledger.write_wait(tid, wait, woken_at.unwrap_or(wait.start), queue, None, sink)
    }

    fn reap(&mut self, event: &RawEvent, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        let Some(mut flying) = self.in_flight.requests.remove(&event.key()) else { return Ok(()) };
        let mut update = flying.ends(event, ledger);
        // `aio_return` says only -1 where the worker's call gave the error's number.
        update.result = update.result.filter(|&result| result != -1 || flying.finished.is_none());
        let now = *update.reap.insert(ledger.time_of(event));
        flying.post(event.tid, None, event, ledger);
        if ledger.wake_ups.are_seen {
            ledger.wake_ups.strand(event.tid, now).learn(now);
        }
        sink.event(Event::Update(update))
    }

    /// The request, if any, that a thread's system call is carrying out.
    pub fn claim(&mut self, event: &RawEvent, ledger: &mut Ledger) -> Option<Key> {
        if self.awaiting_worker.is_empty() {
            return None;
        }
        let call = WorkerCall::of(event, ledger.caller(event.tid).process, event.body.key);
        let waiting = self.awaiting_worker.get_mut(&call)?;
        // A cancelled request never reaches a worker.
        waiting.retain(|request| {
            let flying = self.in_flight.requests.get(&request.key);
            flying.is_some_and(|flying| flying.id == request.id && !flying.is_over)
        });
        let claimed = waiting.pop_front_if(|request| request.submitter != event.tid);
        if waiting.is_empty() {
            self.awaiting_worker.remove(&call);
        }
        Some(claimed?.key)
    }

    /// A worker's system call has returned. Gives the news of its request, for the caller to add to.
    pub fn worker_returns(
        &mut self,
        key: Key,
        event: &RawEvent,
        ledger: &mut Ledger,
    ) -> Option<Update> {
        let flying = self.in_flight.requests.get_mut(&key).filter(|flying| !flying.is_over)?;
        let mut update = flying.ends(event, ledger);
        let now = *update.complete.insert(ledger.time_of(event));
        ledger.wake_ups.served(event.tid, flying.anchor(now));
        flying.finished = update.result;
        flying.finished_at = Some(now);
        Some(update)
    }

    pub fn process_exits(
        &mut self,
        process: u64,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if self.queues.remove(&process).is_none() {
            return Ok(());
        }
        self.awaiting_worker.retain(|call, _| call.process != process);
        self.in_flight.forget_queue(process, ledger, sink)
    }

    pub fn id_of(&self, key: Key) -> Option<RequestId> {
        self.in_flight.id_of(key)
    }

    pub fn give_up(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.awaiting_worker.clear();
        self.suspended.clear();
        self.in_flight.give_up(|_| true, sink)
    }

    pub fn queue_ids(&mut self) -> impl Iterator<Item = &mut Option<QueueId>> {
        self.queues.values_mut()
    }

    pub fn oldest(&self) -> Option<u64> {
        self.in_flight.oldest(|_| true)
    }
}

//! POSIX AIO: handed to the C library, carried out by a worker's system call, and then returned.

use std::collections::VecDeque;

use iotape_traces::{Event, Flags, QueueId, RequestId, Result, Sink, Update};
use rustc_hash::FxHashMap;

use super::in_flight::{Flying, InFlight, Key};
use super::ledger::Ledger;
use crate::wire::{Kind, RawEvent, flag};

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

#[derive(Default)]
pub struct Posix {
    /// By process, which is all the queue that there is.
    queues: FxHashMap<u64, Option<QueueId>>,
    in_flight: InFlight,
    awaiting_worker: FxHashMap<WorkerCall, VecDeque<Unclaimed>>,
}

impl Posix {
    pub fn take(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        match event.kind() {
            Kind::Submit => self.submit(event, ledger, sink),
            Kind::Return => self.call_returns(event, ledger, sink),
            Kind::Reaped => self.reap(event, ledger, sink),
            Kind::Wait => {
                ledger.begin_wait(event);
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
        let opened = ledger.open_in_call(&mut request, event, sink)?;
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

    fn call_returns(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        ledger.accept(
            event.tid,
            Some(ledger.time_of(event)),
            sink,
            |ledger, request, update| {
                if let Some(flying) =
                    self.in_flight.requests.get_mut(&request.key).filter(|_| event.body.value < 0)
                {
                    flying.is_over = true;
                    update.flags = Flags::REJECTED;
                    ledger.meter.rejected(true);
                }
            },
        )?;
        ledger.end_wait(event, |process| *self.queues.get(&process)?, None, sink)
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
        update.reap_minimum = ledger.caller(event.tid).wait.map_or(0, |wait| wait.minimum);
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
        self.in_flight.give_up(|_| true, sink)
    }

    pub fn queue_ids(&mut self) -> impl Iterator<Item = &mut Option<QueueId>> {
        self.queues.values_mut()
    }

    pub fn oldest(&self) -> Option<u64> {
        self.in_flight.oldest(|_| true)
    }
}

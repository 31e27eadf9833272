//! POSIX AIO: handed to the C library, carried out by a worker's system call, and then returned.
//!
//! Only the starts of the library's calls are seen, so a request has no `accept`.

use std::collections::VecDeque;

use iotape_traces::{Event, Flags, Op, QueueId, RequestId, Result, Sink, Update};
use rustc_hash::FxHashMap;

use super::in_flight::{Flying, InFlight};
use super::ledger::Ledger;
use super::threads::OpenWait;
use crate::transport::message::{Key, PosixEvent, Stamp, Submission};
use crate::transport::wire::Wake;

/// A sleep that begins later than this after `aio_suspend` did is no part of it.
const FALLING_ASLEEP_NS: u64 = 1_000_000;

/// What tells a worker's system call from the application's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct WorkerCall {
    process: u64,
    op: Op,
    file: u64,
    buffer: u64,
    /// `None` for an append, whose offset is settled later.
    offset: Option<u64>,
}

impl WorkerCall {
    fn of(call: &Submission, process: u64) -> Self {
        let offset = (!call.flags.contains(Flags::IMPLIED_OFFSET)).then_some(call.offset);
        Self { process, op: call.op, file: call.file, buffer: call.tag, offset }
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
        at: Stamp,
        event: PosixEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        self.end_suspension(at.tid, None, ledger, sink)?;
        match event {
            PosixEvent::Submit(submission) => self.submit(at, &submission, ledger, sink),
            PosixEvent::Reaped(key, outcome) => self.reap(at, key, outcome.result, ledger, sink),
            PosixEvent::Suspend { process } => {
                if !ledger.timeline.is_blind(at) {
                    let start = ledger.timeline.time_of(at);
                    self.suspended.insert(at.tid, OpenWait { start, queue: process, minimum: 1 });
                }
                Ok(())
            }
            PosixEvent::Unreadable(key) => {
                ledger.unreadable(at, 1, sink)?;
                self.in_flight.forget(key, ledger, sink)
            }
        }
    }

    fn submit(
        &mut self,
        at: Stamp,
        submission: &Submission,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(mut request) = ledger.describe(at, submission, sink)? else { return Ok(()) };
        let key = submission.key;
        let queue = self.queues.entry(key.queue).or_default();
        request.queue = Some(ledger.queue_id(queue, submission, sink)?);
        let same = self.last_call.take().filter(|call| call.tid == at.tid && call.time == at.time);
        let begins_call = same.is_none();
        request.batch = same.map_or_else(|| ledger.new_batch(), |call| call.batch);
        self.last_call = Some(Call { tid: at.tid, time: at.time, batch: request.batch });
        let opened = ledger.open(at, &mut request, begins_call, sink)?;
        ledger.block.accepted(at.tid);
        if opened.is_blind {
            return Ok(());
        }
        let waiting =
            self.awaiting_worker.entry(WorkerCall::of(submission, key.queue)).or_default();
        waiting.push_back(Unclaimed { key, id: opened.id, submitter: at.tid });
        let flying = Flying::new(at, &opened, &request, submission, None);
        self.in_flight.insert(key, flying, ledger, sink)
    }

    /// A thread's first wake-up ends its `aio_suspend`, if that is where it slept.
    pub fn woken(
        &mut self,
        at: Stamp,
        wake: Wake,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(wait) = self.suspended.get(&wake.woken) else { return Ok(()) };
        let asleep_since = ledger.timeline.place(wake.asleep_since.min(at.time)).unwrap_or(0);
        let slept_there = asleep_since <= wait.start + FALLING_ASLEEP_NS;
        let woken_at = slept_there.then(|| ledger.timeline.time_of(at));
        self.end_suspension(wake.woken, woken_at, ledger, sink)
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

    fn reap(
        &mut self,
        at: Stamp,
        key: Key,
        result: i64,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(mut flying) = self.in_flight.requests.remove(&key) else { return Ok(()) };
        let mut update = flying.ends(at, result, ledger);
        // `aio_return` says only -1 where the worker's call gave the error's number.
        if result == -1 && flying.finished.is_some() {
            update.result = None;
        }
        update.reap = Some(ledger.timeline.time_of(at));
        flying.deliver(at, at.tid, &mut update, ledger);
        sink.event(Event::Update(update))
    }

    /// The request, if any, that a thread's system call is carrying out.
    #[inline]
    pub fn claim(&mut self, at: Stamp, call: &Submission, ledger: &mut Ledger) -> Option<Key> {
        if self.awaiting_worker.is_empty() {
            return None;
        }
        let call = WorkerCall::of(call, ledger.threads.caller(at.tid).process);
        let waiting = self.awaiting_worker.get_mut(&call)?;
        // A cancelled request never reaches a worker.
        waiting.retain(|request| {
            let flying = self.in_flight.requests.get(&request.key);
            flying.is_some_and(|flying| flying.id == request.id && !flying.is_over)
        });
        let claimed = waiting.pop_front_if(|request| request.submitter != at.tid);
        if waiting.is_empty() {
            self.awaiting_worker.remove(&call);
        }
        Some(claimed?.key)
    }

    /// A worker's system call has returned. Gives the news of its request, for the caller to add to.
    pub fn worker_returns(
        &mut self,
        at: Stamp,
        key: Key,
        result: i64,
        ledger: &mut Ledger,
    ) -> Option<Update> {
        let flying = self.in_flight.requests.get_mut(&key).filter(|flying| !flying.is_over)?;
        let mut update = flying.ends(at, result, ledger);
        update.complete = Some(ledger.timeline.time_of(at));
        flying.finished = update.result;
        flying.finished_at = update.complete;
        flying.helper = ledger.threads.receiver(at.tid);
        flying.deliver(at, flying.submitter, &mut update, ledger);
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

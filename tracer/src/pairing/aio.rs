//! Native AIO: submitted, perhaps seen to finish, and then reaped by a call or from the ring.

use iotape_traces::{FileId, Flags, NoteKind, QueueId, RequestId, Result, Sink};
use rustc_hash::FxHashMap;

use super::in_flight::{Flying, InFlight};
use super::ledger::Ledger;
use super::memo_map::MemoMap;
use crate::transport::message::{AioEvent, Key, Outcome, Stamp, Submission};

#[derive(Default)]
struct Context {
    id: Option<QueueId>,
    /// Whether anything has called `io_getevents` on it.
    is_waited_on: bool,
}

#[derive(Default)]
pub struct Aio {
    /// Whether a probe sees the kernel finish every request.
    sees_all: bool,
    contexts: MemoMap<u64, Context>,
    in_flight: InFlight,
    /// By thread: the first place in its batch that the probe could not read.
    unreadable_from: FxHashMap<u32, u64>,
    /// By file: how many requests were finished where no probe could see.
    unhooked: FxHashMap<FileId, u64>,
}

impl Aio {
    pub fn new(sees_all: bool) -> Self {
        Self { sees_all, ..Self::default() }
    }

    #[inline]
    pub fn take(
        &mut self,
        at: Stamp,
        event: AioEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        match event {
            AioEvent::Submit(submission) => self.submit(at, &submission, ledger, sink),
            AioEvent::Return { result } => self.call_returns(at, result, ledger, sink),
            AioEvent::Finished(key, outcome) => self.finished(at, key, outcome, ledger, sink),
            AioEvent::Reaped(key, outcome) => self.reap(at, key, outcome, true, ledger, sink),
            AioEvent::RingReaped(key, outcome) => self.reap(at, key, outcome, false, ledger, sink),
            AioEvent::Wait(call) => {
                ledger.begin_wait(at, call);
                self.contexts.of(call.queue).is_waited_on = true;
                Ok(())
            }
            AioEvent::Unreadable(submission) if submission.key.request == 0 => {
                // The kernel will most likely refuse it; the call's result will tell.
                self.unreadable_from.insert(at.tid, submission.tag);
                Ok(())
            }
            AioEvent::Unreadable(submission) => {
                ledger.unreadable(at, 1, sink)?;
                self.in_flight.forget(submission.key, ledger, sink)
            }
            AioEvent::QueueGone { queue } => match self.contexts.swap_remove(&queue) {
                Some(_) => self.in_flight.forget_queue(queue, ledger, sink),
                None => Ok(()),
            },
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
        let context = self.contexts.of(submission.key.queue);
        request.queue = Some(ledger.queue_id(&mut context.id, submission, sink)?);
        let cursor = ledger.place(at, &mut request, submission);
        // The kernel copies an iocb, so one can be in flight twice. Then neither can be paired.
        let namesake = self.in_flight.requests.get(&submission.key).filter(|old| !old.is_over);
        let namesakes = namesake.map(|old| old.namesakes.unwrap_or(1) + 1);
        if namesakes.is_some() {
            request.flags |= Flags::END_UNSEEN;
            ledger.counts.add(NoteKind::SharedIocbs);
        }
        let opened = ledger.open_in_call(at, &mut request, submission, sink)?;
        if opened.is_blind {
            return Ok(());
        }
        let mut flying = Flying::new(at, &opened, &request, submission, cursor);
        flying.namesakes = namesakes;
        self.in_flight.insert(submission.key, flying, ledger, sink)
    }

    /// Of `io_submit` or of `io_getevents`.
    fn call_returns(
        &mut self,
        at: Stamp,
        result: i64,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let taken = result.max(0) as u64;
        if let Some(missed @ 1..) =
            self.unreadable_from.remove(&at.tid).and_then(|from| taken.checked_sub(from))
        {
            ledger.unreadable(at, missed, sink)?;
        }
        let now = ledger.timeline.time_of(at);
        ledger.accept(at.tid, Some(now), sink, |ledger, request, update| {
            let is_refused = request.place >= taken;
            if is_refused {
                update.flags = Flags::REJECTED;
                ledger.counts.meter.rejected(true);
            }
            if let Some(flying) = self.in_flight.requests.get_mut(&request.key) {
                // An append has its place by the time that the call returns.
                ledger.unplace(flying.cursor.take(), update);
                if is_refused && !flying.outlives_a_namesake() {
                    flying.is_over = true;
                }
            }
        })?;
        ledger.end_wait(at, |queue| self.contexts.find(queue)?.id, Some(taken as u32), sink)
    }

    fn finished(
        &mut self,
        at: Stamp,
        key: Key,
        outcome: Outcome,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if let Some(flying) = self.in_flight.requests.get_mut(&key)
            && flying.namesakes.is_none()
            && let Some(mut update) = flying.finish(at, outcome, ledger)
        {
            if !is_waited_on(&self.contexts, key.queue) {
                flying.deliver(at, flying.submitter, &mut update, ledger);
            }
            sink.take_update(update)?;
        }
        Ok(())
    }

    /// `by_call` says that `io_getevents` returned it. Otherwise it was found behind the ring's head.
    fn reap(
        &mut self,
        at: Stamp,
        key: Key,
        outcome: Outcome,
        by_call: bool,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(flying) = self.in_flight.requests.get_mut(&key) else { return Ok(()) };
        if flying.namesakes.is_some() {
            flying.is_over = !flying.outlives_a_namesake();
            return Ok(());
        }
        let is_first_news = flying.finished.is_none() && !flying.is_over;
        if is_first_news && self.sees_all {
            ledger.counts.add(NoteKind::CompletionProbeSkipped);
        } else if is_first_news {
            *self.unhooked.entry(flying.file).or_default() += 1;
        }
        let mut update = flying.ends(at, outcome.result, ledger);
        ledger.unplace(flying.cursor.take(), &mut update);
        if by_call {
            update.reap = Some(ledger.timeline.time_of(at));
            update.reap_minimum = ledger.threads.caller(at.tid).wait.map_or(0, |wait| wait.minimum);
            flying.deliver(at, at.tid, &mut update, ledger);
            self.in_flight.requests.remove(&key);
        } else {
            if is_first_news {
                flying.deliver(at, at.tid, &mut update, ledger);
            }
            // It stays, as a thread that is returning from `io_getevents` may look the same for a moment.
            flying.is_over = true;
            update.flags.set(Flags::RING_REAPED, !is_waited_on(&self.contexts, key.queue));
        }
        sink.take_update(update)
    }

    pub fn take_unhooked(&mut self) -> FxHashMap<FileId, u64> {
        std::mem::take(&mut self.unhooked)
    }

    pub fn id_of(&self, key: Key) -> Option<RequestId> {
        self.in_flight.id_of(key)
    }

    pub fn give_up(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.unreadable_from.clear();
        self.in_flight.give_up(|_| true, sink)
    }

    pub fn queue_ids(&mut self) -> impl Iterator<Item = &mut Option<QueueId>> {
        self.contexts.values_mut().map(|context| &mut context.id)
    }

    pub fn oldest(&self) -> Option<u64> {
        self.in_flight.oldest(|queue| self.sees_all || is_waited_on(&self.contexts, queue))
    }

    pub fn finish(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.in_flight.give_up(|queue| !self.sees_all && !is_waited_on(&self.contexts, queue), sink)
    }
}

fn is_waited_on(contexts: &MemoMap<u64, Context>, queue: u64) -> bool {
    contexts.get(&queue).is_some_and(|context| context.is_waited_on)
}

impl Flying {
    /// One holder of its key is gone. Says whether any is left.
    fn outlives_a_namesake(&mut self) -> bool {
        self.namesakes = self.namesakes.map(|holders| holders.saturating_sub(1));
        self.namesakes > Some(0)
    }
}

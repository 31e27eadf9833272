//! Native AIO: submitted, perhaps seen to finish, and then reaped by a call or from the ring.

use iotape_traces::{Event, Flags, NoteKind, QueueId, RequestId, Result, Sink};
use rustc_hash::FxHashMap;

use super::in_flight::{Flying, InFlight, Key};
use super::ledger::Ledger;
use crate::wire::{Kind, RawEvent};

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
    contexts: FxHashMap<u64, Context>,
    in_flight: InFlight,
    /// By thread: the first place in its batch that the probe could not read.
    unreadable_from: FxHashMap<u32, u64>,
}

impl Aio {
    pub fn new(sees_all: bool) -> Self {
        Self { sees_all, ..Self::default() }
    }

    pub fn take(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        match event.kind() {
            Kind::Submit => self.submit(event, ledger, sink),
            Kind::Return => self.call_returns(event, ledger, sink),
            Kind::Reaped | Kind::RingReaped => self.reap(event, ledger, sink),
            Kind::Finished => match self.in_flight.requests.get_mut(&event.key()) {
                Some(flying) if flying.namesakes.is_none() => {
                    flying.finish(event, ledger, sink)?;
                    if !flying.is_over && !is_waited_on(&self.contexts, event.body.queue) {
                        flying.post(flying.submitter, flying.finished_at, event, ledger);
                    }
                    Ok(())
                }
                _ => Ok(()),
            },
            Kind::Wait => {
                ledger.begin_wait(event);
                self.contexts.entry(event.body.queue).or_default().is_waited_on = true;
                Ok(())
            }
            Kind::Unreadable if event.body.key == 0 => {
                // The kernel will most likely refuse it; the call's result will tell.
                self.unreadable_from.insert(event.tid, event.body.tag);
                Ok(())
            }
            Kind::Unreadable => {
                ledger.unreadable(event, 1, sink)?;
                self.in_flight.forget(event.key(), ledger, sink)
            }
            Kind::QueueGone if self.contexts.remove(&event.body.queue).is_some() => {
                self.in_flight.forget_queue(event.body.queue, ledger, sink)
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
        let context = self.contexts.entry(event.body.queue).or_default();
        request.queue = Some(ledger.queue_id(&mut context.id, event, sink)?);
        let cursor = ledger.place(&mut request, event, event.body.file);
        // The kernel copies an iocb, so one can be in flight twice. Then neither can be paired.
        let namesake = self.in_flight.requests.get(&event.key()).filter(|old| !old.is_over);
        let namesakes = namesake.map(|old| old.namesakes.unwrap_or(1) + 1);
        if namesakes.is_some() {
            request.flags |= Flags::END_UNSEEN;
            ledger.count(NoteKind::SharedIocbs);
        }
        let opened = ledger.open_in_call(&mut request, event, sink)?;
        if opened.is_blind {
            return Ok(());
        }
        let flying = Flying { namesakes, ..Flying::new(&opened, &request, event, cursor) };
        self.in_flight.insert(event.key(), flying, ledger, sink)
    }

    /// Of `io_submit` or of `io_getevents`.
    fn call_returns(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let taken = event.body.value.max(0) as u64;
        if let Some(missed @ 1..) =
            self.unreadable_from.remove(&event.tid).and_then(|from| taken.checked_sub(from))
        {
            ledger.unreadable(event, missed, sink)?;
        }
        ledger.accept(
            event.tid,
            Some(ledger.time_of(event)),
            sink,
            |ledger, request, update| {
                let is_refused = request.tag >= taken;
                if is_refused {
                    update.flags = Flags::REJECTED;
                    ledger.meter.rejected(true);
                }
                if let Some(flying) = self.in_flight.requests.get_mut(&request.key) {
                    // An append has its place by the time that the call returns.
                    ledger.unplace(flying.cursor.take(), update);
                    if is_refused && !flying.outlives_a_namesake() {
                        flying.is_over = true;
                    }
                }
            },
        )?;
        ledger.end_wait(event, |queue| self.contexts.get(&queue)?.id, Some(taken as u32), sink)
    }

    fn reap(&mut self, event: &RawEvent, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        let Some(flying) = self.in_flight.requests.get_mut(&event.key()) else { return Ok(()) };
        if flying.namesakes.is_some() {
            flying.is_over = !flying.outlives_a_namesake();
            return Ok(());
        }
        if flying.finished.is_none() && !flying.is_over {
            match self.sees_all {
                true => ledger.count(NoteKind::CompletionProbeSkipped),
                false => *ledger.unhooked.entry(flying.file).or_default() += 1,
            }
        }
        let mut update = flying.ends(event, ledger);
        ledger.unplace(flying.cursor.take(), &mut update);
        if event.kind() == Kind::RingReaped {
            // A thread that is returning from `io_getevents` may look the same for a moment.
            if !flying.is_over && flying.finished.is_none() {
                flying.post(event.tid, None, event, ledger);
            }
            flying.is_over = true;
            update.flags.set(Flags::RING_REAPED, !is_waited_on(&self.contexts, event.body.queue));
        } else {
            update.reap = Some(ledger.time_of(event));
            flying.post(event.tid, None, event, ledger);
            update.reap_minimum = ledger.caller(event.tid).wait.map_or(0, |wait| wait.minimum);
            self.in_flight.requests.remove(&event.key());
        }
        sink.event(Event::Update(update))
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

fn is_waited_on(contexts: &FxHashMap<u64, Context>, queue: u64) -> bool {
    contexts.get(&queue).is_some_and(|context| context.is_waited_on)
}

impl Flying {
    /// One holder of its key is gone. Says whether any is left.
    fn outlives_a_namesake(&mut self) -> bool {
        self.namesakes = self.namesakes.map(|holders| holders.saturating_sub(1));
        self.namesakes > Some(0)
    }
}

//! io_uring: prepared, perhaps held behind another request, perhaps seen to finish, and given a CQE.

use iotape_traces::{Event, Flags, NoteKind, QueueId, Request, RequestId, Result, Sink, Update};
use rustc_hash::FxHashMap;

use super::in_flight::{Flying, InFlight, Key};
use super::ledger::Ledger;
use super::user_data::{Holders, Match};
use crate::wire::{Body, Kind, RawEvent, UNRECORDED, flag};

const SETUP_IOPOLL: u32 = 1 << 0;
const SETUP_SQPOLL: u32 = 1 << 1;

#[derive(Default)]
struct Ring {
    id: Option<QueueId>,
    setup_flags: u32,
    /// The minimum of the wait in progress, or of the last one that asked for any.
    minimum: u32,
    /// The thread that last made such a wait.
    waiter: Option<u32>,
    /// The next request, and what it waits for.
    link: Option<(u64, u64)>,
    /// The request that the ring drains for, while it is held.
    draining: Option<u64>,
    holders: Holders,
}

/// A request behind something that is not file I/O, such as a timeout. The wait is none of the
/// storage's doing, so it enters the trace when the kernel picks it up.
struct Held {
    request: Request,
    event: RawEvent,
}

/// How the kernel came to start a request.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    InCall,
    Polled,
    Released,
}

impl Ring {
    /// The thread that will act on a CQE. Only the poller is seen to act on those of a polled ring.
    fn finder(&self, submitter: u32, ledger: &mut Ledger) -> u32 {
        let only_reaps = |&waiter: &u32| {
            waiter != submitter
                && self.setup_flags & SETUP_SQPOLL == 0
                && (ledger.wake_ups.is_waiting(waiter) || !ledger.caller(waiter).has_submitted())
        };
        self.waiter.filter(only_reaps).unwrap_or(submitter)
    }
}

#[derive(Default)]
pub struct Uring {
    /// Whether a CQE comes with its `user_data` alone.
    pub goes_by_user_data: bool,
    rings: FxHashMap<u64, Ring>,
    in_flight: InFlight,
    held: FxHashMap<Key, Held>,
    /// For a request that has a held one behind it, that one's address.
    followers: FxHashMap<Key, u64>,
}

impl Uring {
    pub fn take(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let (queue, address) = event.key();
        match event.kind() {
            Kind::Submit => {
                self.submit(event, ledger, sink)?;
                self.note_user_data(event, ledger, sink)
            }
            Kind::CqeOfData => self.cqe_of_data(event, ledger, sink),
            Kind::Finished | Kind::Cqe | Kind::IoWq => self.news(event, ledger, sink),
            Kind::LinkEnds => self.release_follower(event, ledger, sink),
            Kind::CqeOverflow => self.overflow(event, ledger, sink),
            Kind::Sleep => self.accept(event.tid, Some(ledger.time_of(event)), ledger, sink),
            Kind::Return => self.call_returns(event, ledger, sink),
            Kind::Linked => {
                self.rings.entry(queue).or_default().link =
                    Some((address, event.body.value as u64));
                Ok(())
            }
            Kind::Wait => {
                if let minimum @ 1.. = ledger.begin_wait(event) {
                    let ring = self.rings.entry(queue).or_default();
                    ring.minimum = minimum;
                    ring.waiter = Some(event.tid);
                }
                Ok(())
            }
            Kind::KeyReused | Kind::Unreadable => {
                if event.kind() == Kind::Unreadable {
                    ledger.unreadable(event, 1, sink)?;
                } else if event.body.value < 0 {
                    ledger.count(NoteKind::RefusedSqes);
                }
                if let Some(ring) = self.rings.get_mut(&queue) {
                    ring.link = None;
                }
                self.in_flight.forget(event.key(), ledger, sink)?;
                self.note_user_data(event, ledger, sink)
            }
            Kind::QueueGone if self.rings.remove(&queue).is_some() => {
                self.held.retain(|key, _| key.0 != queue);
                self.followers.retain(|key, _| key.0 != queue);
                self.in_flight.forget_queue(queue, ledger, sink)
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
        let (queue, address) = event.key();
        let ring = self.rings.entry(queue).or_default();
        ring.setup_flags = event.body.setup_flags;
        request.queue = Some(ledger.queue_id(&mut ring.id, event, sink)?);
        request.flags.set(Flags::END_UNSEEN, request.flags.contains(Flags::SKIP_CQE));

        let awaited = ring.link.take().filter(|link| link.0 == address).map(|link| link.1);
        let is_held = match awaited {
            _ if ledger.is_blind(event) => false,
            Some(0) => {
                ring.draining = Some(address);
                true
            }
            Some(before) if self.in_flight.requests.contains_key(&(queue, before)) => {
                request.flags |= Flags::AFTER_LINK;
                false
            }
            Some(before) => {
                request.flags.set(Flags::AFTER_LINK, self.held.contains_key(&(queue, before)));
                self.followers.insert((queue, before & !UNRECORDED), address);
                true
            }
            // The kernel makes whatever follows a drain go to io-wq, once the drain is over.
            None => ring.draining.is_some() && request.flags.contains(Flags::FORCE_ASYNC),
        };
        if is_held {
            self.held.insert(event.key(), Held { request, event: *event });
            return self.in_flight.forget(event.key(), ledger, sink);
        }
        // No call surrounds what a polling kernel thread picks up.
        let start =
            if event.body.setup_flags & SETUP_SQPOLL == 0 { Start::InCall } else { Start::Polled };
        self.start(&mut request, event, start, ledger, sink)
    }

    fn start(
        &mut self,
        request: &mut Request,
        event: &RawEvent,
        start: Start,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        // With no CQE and no return to come, nothing would ever take it off a cursor.
        let cursor = if request.flags.contains(Flags::END_UNSEEN) && start != Start::InCall {
            request
                .flags
                .set(Flags::OFFSET_INFERRED, request.flags.contains(Flags::IMPLIED_OFFSET));
            None
        } else {
            ledger.place(request, event, event.body.file)
        };
        let opened = match start {
            Start::InCall => ledger.open_in_call(request, event, sink)?,
            _ => ledger.open_alone(request, event, start == Start::Polled, sink)?,
        };
        if opened.is_blind {
            return Ok(());
        }
        self.in_flight.insert(
            event.key(),
            Flying::new(&opened, request, event, cursor),
            ledger,
            sink,
        )
    }

    /// Lets a held request go at `time`, with those linked behind it.
    fn release(
        &mut self,
        mut key: Key,
        time: u64,
        flags: Flags,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if let Some(ring) = self.rings.get_mut(&key.0) {
            ring.draining.take_if(|address| *address == key.1);
        }
        while let Some(Held { mut request, event }) = self.held.remove(&key) {
            request.flags |= flags;
            self.start(&mut request, &RawEvent { time, ..event }, Start::Released, ledger, sink)?;
            let Some(follower) = self.followers.remove(&key) else { break };
            key.1 = follower;
        }
        Ok(())
    }

    fn release_follower(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        match self.followers.remove(&event.key()) {
            Some(follower) => {
                self.release((event.body.queue, follower), event.time, Flags::empty(), ledger, sink)
            }
            None => Ok(()),
        }
    }

    fn news(&mut self, event: &RawEvent, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        let key = event.key();
        // What it waited for left no CQE. If this is its end already, it has no known latency.
        let is_untimed = self.held.contains_key(&key) && event.kind() != Kind::IoWq;
        if self.held.contains_key(&key) {
            self.followers.retain(|before, follower| (before.0, *follower) != key);
            self.release(key, event.time, Flags::empty(), ledger, sink)?;
        }
        let Some(flying) = self.in_flight.requests.get_mut(&key) else {
            // A read of a pipe or a socket.
            return if event.kind() == Kind::Cqe {
                self.release_follower(event, ledger, sink)
            } else {
                Ok(())
            };
        };
        match event.kind() {
            Kind::IoWq => {
                return sink.event(Event::Update(Update::flagged(flying.id, Flags::IO_WQ)));
            }
            Kind::Finished if !is_untimed => return flying.finish(event, ledger, sink),
            _ => {}
        }
        let mut update = flying.ends(event, ledger);
        flying.settle_offset(event, &mut update, ledger);
        if is_untimed {
            update.flags |= Flags::END_UNSEEN;
        } else if flying.finished.is_none() {
            update.complete = Some(ledger.time_of(event));
            update.flags |= Flags::CQE_TIME;
        }
        if flying.flags & flag::CHOSEN_BUFFER != 0 && event.kind() == Kind::Cqe {
            update.length = match event.position() {
                Some(_) => Some(event.body.tag.min(iotape_traces::limits::TRANSFER_BYTES)),
                None => u64::try_from(event.body.value).ok(),
            };
        }
        if let Some(ring) = self.rings.get(&key.0) {
            update.reap_minimum = ring.minimum;
            let finder = ring.finder(flying.submitter, ledger);
            flying.post(finder, flying.finished_at, event, ledger);
        }
        self.in_flight.requests.remove(&key);
        sink.event(Event::Update(update))
    }

    fn note_user_data(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if !self.goes_by_user_data || ledger.is_blind(event) {
            return Ok(());
        }
        let (queue, address) = event.key();
        let ring = self.rings.entry(queue).or_default();
        let is_alone = event.body.flags & flag::ALONE != 0;
        let mut orphans = ring.holders.submit(event.body.tag, address, is_alone);
        // Most of Linux 5 fills a polled ring's CQEs without passing the tracepoint.
        if ring.setup_flags & SETUP_IOPOLL != 0 && !ring.holders.has_posted {
            orphans.push(address);
        }
        orphans.into_iter().try_for_each(|old| self.orphan((queue, old), event, ledger, sink))
    }

    fn cqe_of_data(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let (queue, user_data) = event.key();
        match self.rings.get_mut(&queue).and_then(|ring| ring.holders.post(user_data)) {
            Some(Match::Sure(key)) => {
                let body = Body { key, ..event.body };
                self.news(&RawEvent { kind: Kind::Cqe as u8, body, ..*event }, ledger, sink)
            }
            Some(Match::Unsure(address)) => self.orphan((queue, address), event, ledger, sink),
            None => Ok(()),
        }
    }

    /// A request's CQE will not be recognised.
    fn orphan(
        &mut self,
        key: Key,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if self.held.contains_key(&key) {
            // Its start will not be seen either, so no end may be paired with it or its followers.
            let follower = |before: &Key| Some((key.0, *self.followers.get(before)?));
            let chain = std::iter::successors(Some(key), follower).take(self.held.len());
            let chain = Vec::from_iter(chain);
            self.followers.retain(|before, follower| (before.0, *follower) != key);
            self.release(key, event.time, Flags::END_UNSEEN, ledger, sink)?;
            return chain.into_iter().try_for_each(|key| {
                ledger.count(NoteKind::UnpairedCqes);
                self.in_flight.forget(key, ledger, sink)
            });
        }
        match self.in_flight.requests.get_mut(&key) {
            Some(flying) if flying.finished.is_some() => flying.is_over = true,
            Some(flying) if !flying.may_end_unseen => {
                ledger.count(NoteKind::UnpairedCqes);
                flying.doubt_end(ledger, sink)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// An overflowed CQE has only its `user_data` to go by, which an unrecorded request may share.
    fn overflow(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let (queue, user_data) = event.key();
        let requests = self.in_flight.requests.iter_mut();
        let mut matches: Vec<_> = requests
            .filter(|(key, flying)| key.0 == queue && flying.tag == user_data && !flying.is_over)
            .collect();
        let is_mixed = event.op != 0;
        if let ([(_, flying)], false) = (&mut matches[..], is_mixed) {
            let mut update = flying.ends(event, ledger);
            update.flags |= Flags::CQE_OVERFLOW;
            flying.post(flying.submitter, flying.finished_at, event, ledger);
            if flying.finished.is_none() {
                update.complete = Some(ledger.time_of(event));
                update.flags |= Flags::CQE_TIME;
            }
            if flying.flags & flag::CHOSEN_BUFFER != 0 {
                update.length = u64::try_from(event.body.value).ok();
            }
            ledger.unplace(flying.cursor.take(), &mut update);
            flying.is_over = true;
            return sink.event(Event::Update(update));
        }
        matches.into_iter().try_for_each(|(_, flying)| flying.doubt_end(ledger, sink))
    }

    fn accept(
        &mut self,
        tid: u32,
        time: Option<u64>,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        ledger.accept(tid, time, sink, |ledger, request, update| {
            if !ledger.offsets.is_empty()
                && let Some(flying) = self.in_flight.requests.get_mut(&request.key)
                && flying.may_end_unseen
            {
                ledger.unplace(flying.cursor.take(), update);
            }
        })
    }

    fn call_returns(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        // A polled ring waits without a tracepoint, so the end of its submitting is not seen.
        let waited_on = ledger.caller(event.tid).wait.and_then(|wait| self.rings.get(&wait.queue));
        let has_polled = waited_on.is_some_and(|ring| ring.setup_flags & SETUP_IOPOLL != 0);
        let accept = (!has_polled).then(|| ledger.time_of(event));
        self.accept(event.tid, accept, ledger, sink)?;
        ledger.end_wait(event, |queue| self.rings.get(&queue)?.id, None, sink)
    }

    pub fn id_of(&self, key: Key) -> Option<RequestId> {
        self.in_flight.id_of(key)
    }

    pub fn give_up(&mut self, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        self.followers.clear();
        self.rings.values_mut().for_each(|ring| ring.holders = Holders::default());
        let mut held: Vec<_> =
            self.held.iter().map(|(&key, held)| (held.event.time, key)).collect();
        held.sort_unstable();
        for (_, key) in held {
            self.release(key, ledger.latest_time(), Flags::END_UNSEEN, ledger, sink)?;
        }
        self.in_flight.give_up(|_| true, sink)
    }

    /// The requests that have their ids, and are not in the trace yet.
    pub fn held(&self) -> impl Iterator<Item = &Request> {
        self.held.values().map(|held| &held.request)
    }

    pub fn queue_ids(&mut self) -> impl Iterator<Item = &mut Option<QueueId>> {
        self.rings.values_mut().map(|ring| &mut ring.id)
    }

    pub fn oldest(&self) -> Option<u64> {
        self.in_flight.oldest(|_| true)
    }
}

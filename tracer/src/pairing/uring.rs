//! io_uring: prepared, perhaps held behind another request, perhaps seen to finish, and given a CQE.

use iotape_traces::{
    Event, Flags, NoteKind, QueueId, Request, RequestId, Result, Sink, Update, limits,
};
use rustc_hash::FxHashMap;

use super::in_flight::{Flying, InFlight};
use super::ledger::Ledger;
use super::memo_map::MemoMap;
use super::user_data::{Holders, Match};
use crate::transport::message::{Key, Outcome, Stamp, Submission, UringEvent};
use crate::transport::wire::{BareCqe, Link};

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
    link: Option<Link>,
    /// The request that the ring drains for, while it is held.
    draining: Option<u64>,
    holders: Holders,
}

/// A request behind something that is not file I/O, such as a timeout. The wait is none of the
/// storage's doing, so it enters the trace when the kernel picks it up.
struct Held {
    at: Stamp,
    request: Request,
    submission: Submission,
}

impl Ring {
    /// The thread that will act on a CQE. Only the poller is seen to act on those of a polled ring.
    fn receiver(&self, submitter: u32, ledger: &mut Ledger) -> u32 {
        match self.waiter {
            Some(waiter) if waiter != submitter && self.setup_flags & SETUP_SQPOLL == 0 => {
                let caller = ledger.threads.caller(waiter);
                if caller.is_reaping() || !caller.has_submitted { waiter } else { submitter }
            }
            _ => submitter,
        }
    }
}

#[derive(Default)]
pub struct Uring {
    /// Whether a CQE comes with its `user_data` alone.
    has_bare_cqes: bool,
    rings: MemoMap<u64, Ring>,
    in_flight: InFlight,
    held: FxHashMap<Key, Held>,
    /// For a request that has a held one behind it, that one.
    followers: FxHashMap<Key, Key>,
}

impl Uring {
    pub fn new(has_bare_cqes: bool) -> Self {
        Self { has_bare_cqes, ..Self::default() }
    }

    #[inline]
    pub fn take(
        &mut self,
        at: Stamp,
        event: UringEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        match event {
            UringEvent::Submit(submission) => {
                self.submit(at, &submission, ledger, sink)?;
                self.note_user_data(at, &submission, ledger, sink)
            }
            UringEvent::Unreadable(submission) => {
                ledger.unreadable(at, 1, sink)?;
                self.reuse_key(submission.key, ledger, sink)?;
                self.note_user_data(at, &submission, ledger, sink)
            }
            UringEvent::Unrecorded(submission) => {
                self.reuse_key(submission.key, ledger, sink)?;
                self.note_user_data(at, &submission, ledger, sink)
            }
            UringEvent::Refused(key) => {
                ledger.counts.add(NoteKind::RefusedSqes);
                self.reuse_key(key, ledger, sink)
            }
            UringEvent::Linked(link) => {
                self.rings.of(link.queue).link = Some(link);
                Ok(())
            }
            UringEvent::LinkEnds(key) => self.release_follower(at, key, ledger, sink),
            UringEvent::IoWq(key) => {
                self.release_if_held(at, key, Flags::empty(), ledger, sink)?;
                let Some(flying) = self.in_flight.requests.get(&key) else { return Ok(()) };
                sink.event(Event::Update(Update::flagged(flying.id, Flags::IO_WQ)))
            }
            UringEvent::Finished(key, outcome) if self.held.contains_key(&key) => {
                self.end(at, key, outcome, None, ledger, sink)
            }
            UringEvent::Finished(key, outcome) => {
                let Some(flying) = self.in_flight.requests.get_mut(&key) else { return Ok(()) };
                let Some(update) = flying.finish(at, outcome, ledger) else { return Ok(()) };
                sink.take_update(update)
            }
            UringEvent::Cqe(key, outcome, length) => {
                self.end(at, key, outcome, length, ledger, sink)
            }
            UringEvent::BareCqe(cqe) => self.bare_cqe(at, &cqe, ledger, sink),
            UringEvent::Overflow(cqe) => self.overflow(at, &cqe, ledger, sink),
            UringEvent::Wait(call) => {
                if let minimum @ 1.. = ledger.begin_wait(at, call) {
                    let ring = self.rings.of(call.queue);
                    ring.minimum = minimum;
                    ring.waiter = Some(at.tid);
                }
                Ok(())
            }
            UringEvent::Sleep => {
                self.accept(at.tid, Some(ledger.timeline.time_of(at)), ledger, sink)
            }
            UringEvent::Return => self.call_returns(at, ledger, sink),
            UringEvent::QueueGone { queue } => {
                if self.rings.swap_remove(&queue).is_none() {
                    return Ok(());
                }
                self.held.retain(|key, _| key.queue != queue);
                self.followers.retain(|key, _| key.queue != queue);
                self.in_flight.forget_queue(queue, ledger, sink)
            }
        }
    }

    /// A key now belongs to something that is not recorded.
    fn reuse_key(&mut self, key: Key, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        if let Some(ring) = self.rings.find(key.queue) {
            ring.link = None;
        }
        self.in_flight.forget(key, ledger, sink)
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
        let ring = self.rings.of(key.queue);
        ring.setup_flags = submission.setup_flags;
        request.queue = Some(ledger.queue_id(&mut ring.id, submission, sink)?);
        request.flags.set(Flags::END_UNSEEN, request.flags.contains(Flags::SKIP_CQE));

        let is_held = match ring.link.take().filter(|link| link.key == key.request) {
            _ if ledger.timeline.is_blind(at) => false,
            Some(Link { before: 0, .. }) => {
                ring.draining = Some(key.request);
                true
            }
            Some(Link { before, is_before_recorded, .. }) => {
                let before = Key { request: before, ..key };
                let is_in_flight =
                    is_before_recorded && self.in_flight.requests.contains_key(&before);
                if is_in_flight || is_before_recorded && self.held.contains_key(&before) {
                    request.flags |= Flags::AFTER_LINK;
                }
                if !is_in_flight {
                    self.followers.insert(before, key);
                }
                !is_in_flight
            }
            // The kernel makes whatever follows a drain go to io-wq, once the drain is over.
            None => ring.draining.is_some() && request.flags.contains(Flags::FORCE_ASYNC),
        };
        if is_held {
            request.flags |= Flags::HELD_BACK;
            self.held.insert(key, Held { at, request, submission: *submission });
            return self.in_flight.forget(key, ledger, sink);
        }
        self.start(at, &mut request, submission, ledger, sink)
    }

    fn start(
        &mut self,
        at: Stamp,
        request: &mut Request,
        submission: &Submission,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        // No call surrounds what a polling kernel thread picks up, or what was held back.
        let is_in_call =
            submission.setup_flags & SETUP_SQPOLL == 0 && !request.flags.contains(Flags::HELD_BACK);
        // With no CQE and no return to come, nothing would ever take it off a cursor.
        let cursor = if request.flags.contains(Flags::END_UNSEEN) && !is_in_call {
            let is_implied = request.flags.contains(Flags::IMPLIED_OFFSET);
            request.flags.set(Flags::OFFSET_INFERRED, is_implied);
            None
        } else {
            ledger.place(at, request, submission)
        };
        let opened = match is_in_call {
            true => ledger.open_in_call(at, request, submission, sink)?,
            false => ledger.open_alone(at, request, sink)?,
        };
        if opened.is_blind {
            return Ok(());
        }
        let flying = Flying::new(at, &opened, request, submission, cursor);
        self.in_flight.insert(submission.key, flying, ledger, sink)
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
        if let Some(ring) = self.rings.find(key.queue) {
            ring.draining.take_if(|address| *address == key.request);
        }
        while let Some(Held { at, mut request, submission }) = self.held.remove(&key) {
            request.flags |= flags;
            self.start(Stamp { time, ..at }, &mut request, &submission, ledger, sink)?;
            let Some(follower) = self.followers.remove(&key) else { break };
            key = follower;
        }
        Ok(())
    }

    fn release_follower(
        &mut self,
        at: Stamp,
        key: Key,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        match self.followers.remove(&key) {
            Some(follower) => self.release(follower, at.time, Flags::empty(), ledger, sink),
            None => Ok(()),
        }
    }

    /// There is news of a request, so whatever it waited for has ended with no CQE. Says whether it was held.
    #[inline]
    fn release_if_held(
        &mut self,
        at: Stamp,
        key: Key,
        flags: Flags,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<bool> {
        let is_held = self.held.contains_key(&key);
        if is_held {
            self.followers.retain(|_, follower| *follower != key);
            self.release(key, at.time, flags, ledger, sink)?;
        }
        Ok(is_held)
    }

    /// `length` is the one that the kernel used, if that was read.
    fn end(
        &mut self,
        at: Stamp,
        key: Key,
        outcome: Outcome,
        length: Option<u64>,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let is_untimed = self.release_if_held(at, key, Flags::empty(), ledger, sink)?;
        let Some(mut flying) = self.in_flight.requests.remove(&key) else {
            // A read of a pipe or a socket.
            return self.release_follower(at, key, ledger, sink);
        };
        let mut update = flying.ends(at, outcome.result, ledger);
        flying.settle_offset(outcome, &mut update, ledger);
        if is_untimed {
            update.flags |= Flags::END_UNSEEN;
        } else if flying.finished.is_none() {
            update.complete = Some(ledger.timeline.time_of(at));
            update.flags |= Flags::CQE_TIME;
        }
        if flying.has_chosen_buffer {
            let used = outcome.position.and(length).or(u64::try_from(outcome.result).ok());
            update.length = used.map(|length| length.min(limits::TRANSFER_BYTES));
        }
        if let Some(ring) = self.rings.find(key.queue) {
            update.reap_minimum = ring.minimum;
            flying.deliver(at, ring.receiver(flying.submitter, ledger), &mut update, ledger);
        }
        sink.take_update(update)
    }

    #[inline]
    fn note_user_data(
        &mut self,
        at: Stamp,
        submission: &Submission,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if !self.has_bare_cqes || ledger.timeline.is_blind(at) {
            return Ok(());
        }
        let key = submission.key;
        let ring = self.rings.of(key.queue);
        let mut orphans = ring.holders.submit(submission.tag, key.request, submission.is_alone);
        // Most of Linux 5 fills a polled ring's CQEs without passing the tracepoint.
        if ring.setup_flags & SETUP_IOPOLL != 0 && !ring.holders.has_posted {
            orphans.push(key.request);
        }
        for request in orphans {
            self.orphan(at, Key { request, ..key }, ledger, sink)?;
        }
        Ok(())
    }

    fn bare_cqe(
        &mut self,
        at: Stamp,
        cqe: &BareCqe,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let queue = cqe.queue;
        match self.rings.find(queue).and_then(|ring| ring.holders.post(cqe.user_data)) {
            Some(Match::Sure(request)) => {
                let outcome = Outcome { result: cqe.result, position: None };
                self.end(at, Key { queue, request }, outcome, None, ledger, sink)
            }
            Some(Match::Unsure(request)) => self.orphan(at, Key { queue, request }, ledger, sink),
            None => Ok(()),
        }
    }

    /// A request's CQE will not be recognised.
    fn orphan(
        &mut self,
        at: Stamp,
        key: Key,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if self.held.contains_key(&key) {
            // Its start will not be seen either, so no end may be paired with it or its followers.
            let chain = std::iter::successors(Some(key), |key| self.followers.get(key).copied());
            let chain = Vec::from_iter(chain.take(self.held.len()));
            self.release_if_held(at, key, Flags::END_UNSEEN, ledger, sink)?;
            for key in chain {
                ledger.counts.add(NoteKind::UnpairedCqes);
                self.in_flight.forget(key, ledger, sink)?;
            }
            return Ok(());
        }
        match self.in_flight.requests.get_mut(&key) {
            Some(flying) if flying.finished.is_some() => {
                flying.is_over = true;
            }
            Some(flying) if !flying.may_end_unseen => {
                ledger.counts.add(NoteKind::UnpairedCqes);
                flying.lose_sight(ledger, sink)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// An overflowed CQE has only its `user_data` to go by, which an unrecorded request may share.
    fn overflow(
        &mut self,
        at: Stamp,
        cqe: &BareCqe,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let mut matches = Vec::new();
        for (key, flying) in &mut self.in_flight.requests {
            if key.queue == cqe.queue && flying.user_data == cqe.user_data && !flying.is_over {
                matches.push(flying);
            }
        }
        if let ([flying], false) = (&mut matches[..], cqe.is_mixed) {
            let mut update = flying.ends(at, cqe.result, ledger);
            update.flags |= Flags::CQE_OVERFLOW;
            if flying.finished.is_none() {
                update.complete = Some(ledger.timeline.time_of(at));
                update.flags |= Flags::CQE_TIME;
            }
            if flying.has_chosen_buffer {
                update.length = u64::try_from(cqe.result).ok();
            }
            flying.deliver(at, flying.submitter, &mut update, ledger);
            ledger.unplace(flying.cursor.take(), &mut update);
            flying.is_over = true;
            return sink.event(Event::Update(update));
        }
        matches.into_iter().try_for_each(|flying| flying.lose_sight(ledger, sink))
    }

    fn accept(
        &mut self,
        tid: u32,
        time: Option<u64>,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        ledger.accept(tid, time, sink, |ledger, request, update| {
            if ledger.has_placed_any()
                && let Some(flying) = self.in_flight.requests.get_mut(&request.key)
                && flying.may_end_unseen
            {
                ledger.unplace(flying.cursor.take(), update);
            }
        })
    }

    fn call_returns(&mut self, at: Stamp, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        // A polled ring waits without a tracepoint, so the end of its submitting is not seen.
        let waited_on =
            ledger.threads.caller(at.tid).wait.and_then(|wait| self.rings.find(wait.queue));
        let has_polled = waited_on.is_some_and(|ring| ring.setup_flags & SETUP_IOPOLL != 0);
        let accept = (!has_polled).then(|| ledger.timeline.time_of(at));
        self.accept(at.tid, accept, ledger, sink)?;
        ledger.end_wait(at, |queue| self.rings.find(queue)?.id, None, sink)
    }

    pub fn id_of(&self, key: Key) -> Option<RequestId> {
        self.in_flight.id_of(key)
    }

    pub fn give_up(&mut self, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        self.followers.clear();
        for ring in self.rings.values_mut() {
            ring.holders = Holders::default();
        }
        let mut held: Vec<_> = self.held.iter().map(|(&key, held)| (held.at.time, key)).collect();
        held.sort_unstable();
        for (_, key) in held {
            self.release(key, ledger.timeline.last_submit_time(), Flags::END_UNSEEN, ledger, sink)?;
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

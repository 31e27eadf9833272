//! One interface's requests in flight, by the key that their completion will carry.

use iotape_traces::{Event, FileId, Flags, Milestone, Request, RequestId, Result, Sink, Update};
use rustc_hash::FxHashMap;

use super::cache::Pages;
use super::frontier::{Anchor, Stream};
use super::ledger::{Ledger, Opened};
use super::offsets::Cursor;
use crate::wire::{RawEvent, flag};

/// A queue's kernel address, and a request's key within it.
pub type Key = (u64, u64);

#[derive(Clone, Copy, Debug)]
pub struct Flying {
    pub id: RequestId,
    pub submit: u64,
    pub file: FileId,
    pub submitter: u32,
    pub stream: Stream,
    pub pages: Option<Pages>,
    /// The event's flags.
    pub flags: u16,
    /// The event's `tag`: an io_uring request's `user_data`.
    pub tag: u64,
    /// What its offset came from, until the true one is known.
    pub cursor: Option<Cursor>,
    /// The result with which the kernel was seen to finish it.
    pub finished: Option<i64>,
    pub finished_at: Option<u64>,
    /// Whether it may end with no event, and so must not look stuck.
    pub may_end_unseen: bool,
    /// Whether it is known to be over, so that it stays only in case more news comes.
    pub is_over: bool,
    /// Native AIO: how many requests in flight have this key, if it has been shared.
    pub namesakes: Option<u32>,
}

impl Flying {
    pub fn new(
        opened: &Opened,
        request: &Request,
        event: &RawEvent,
        cursor: Option<Cursor>,
    ) -> Self {
        Self {
            id: opened.id,
            submit: opened.submit,
            file: request.file,
            submitter: event.tid,
            stream: match request.queue {
                Some(queue) if request.is_one_of_many() => Stream::Queue(queue.0),
                _ => Stream::Alone,
            },
            pages: opened.pages,
            finished_at: None,
            flags: event.body.flags,
            tag: event.body.tag,
            cursor,
            finished: None,
            may_end_unseen: request.flags.contains(Flags::END_UNSEEN),
            is_over: false,
            namesakes: None,
        }
    }

    /// Starts the news of its end, and times it if this is the first.
    #[inline]
    pub fn ends(&mut self, event: &RawEvent, ledger: &mut Ledger) -> Update {
        if self.finished.is_none() && !self.is_over {
            ledger.meter.ended(ledger.time_of(event) - self.submit);
        }
        let mut update = Update::new(self.id);
        update.result = Some(event.body.value);
        update.flags = ledger.cache.end(self.pages.take(), event.body.value, false);
        update.block = ledger.block.end(self.id, event.time, event.body.value, update.flags);
        update
    }

    /// Its end, at the time that the trace gives for that.
    pub fn anchor(&self, time: u64) -> Anchor {
        Anchor { request: self.id.0, milestone: Milestone::End, time, stream: self.stream }
    }

    /// Its end is now there for a thread to find.
    pub fn post(&self, finder: u32, end: Option<u64>, event: &RawEvent, ledger: &mut Ledger) {
        let now = ledger.time_of(event);
        ledger.wake_ups.post(
            self.submitter,
            finder,
            self.anchor(end.unwrap_or(now)),
            self.finished_at,
            now,
        );
    }

    /// Takes its true offset from the file position that the kernel left, where the event has that.
    pub fn settle_offset(&mut self, event: &RawEvent, update: &mut Update, ledger: &mut Ledger) {
        if self.flags & flag::IMPLIED_OFFSET != 0 {
            let moved = u64::try_from(event.body.value).ok();
            update.offset =
                event.position().zip(moved).and_then(|(end, moved)| end.checked_sub(moved));
            ledger.unplace(self.cursor.take(), update);
        }
    }

    /// The kernel has finished it. A repeat, from a second probe on the same hook, is dropped.
    pub fn finish(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if self.is_over || self.finished == Some(event.body.value) {
            return Ok(());
        }
        let mut update = self.ends(event, ledger);
        update.complete = Some(ledger.time_of(event));
        self.finished = update.result;
        self.finished_at = update.complete;
        self.settle_offset(event, &mut update, ledger);
        sink.event(Event::Update(update))
    }

    /// It stays pairable by address, but may be over without a sign.
    pub fn doubt_end(&mut self, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        self.may_end_unseen = true;
        let mut update = Update::flagged(self.id, Flags::END_UNSEEN);
        // One whose call is still under way keeps its place until that returns.
        if ledger
            .caller(self.submitter)
            .submitted
            .first()
            .is_none_or(|first| first.id.0 > self.id.0)
        {
            ledger.unplace(self.cursor.take(), &mut update);
        }
        sink.event(Event::Update(update))
    }

    /// Its end will never be known.
    pub fn abandon(self, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        let mut update = Update::flagged(self.id, Flags::END_UNSEEN);
        ledger.unplace(self.cursor, &mut update);
        if self.is_over { Ok(()) } else { sink.event(Event::Update(update)) }
    }
}

#[derive(Default)]
pub struct InFlight {
    pub requests: FxHashMap<Key, Flying>,
    sweep_at: usize,
}

impl InFlight {
    /// Starts following a request. One that had its key must have ended unseen.
    pub fn insert(
        &mut self,
        key: Key,
        new: Flying,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if self.requests.len() > self.sweep_at {
            self.requests
                .retain(|_, old| !old.is_over && (!old.may_end_unseen || old.namesakes.is_some()));
            self.sweep_at = 2 * self.requests.len() + (1 << 16);
        }
        self.requests.insert(key, new).map_or(Ok(()), |old| old.abandon(ledger, sink))
    }

    /// The request that has a key, unless it is over or shares it.
    pub fn id_of(&self, key: Key) -> Option<RequestId> {
        let flying = self.requests.get(&key)?;
        (flying.finished.is_none() && !flying.is_over && flying.namesakes.is_none())
            .then_some(flying.id)
    }

    pub fn forget(&mut self, key: Key, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        self.requests.remove(&key).map_or(Ok(()), |old| old.abandon(ledger, sink))
    }

    pub fn forget_queue(
        &mut self,
        queue: u64,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        for (_, old) in self.requests.extract_if(|key, _| key.0 == queue) {
            old.abandon(ledger, sink)?;
        }
        Ok(())
    }

    /// Flags the requests on some queues as having no visible end, and forgets them.
    pub fn give_up(&mut self, on: impl Fn(u64) -> bool, sink: &mut impl Sink) -> Result<()> {
        for (_, old) in self.requests.extract_if(|key, _| on(key.0)).filter(|(_, old)| !old.is_over)
        {
            sink.event(Event::Update(Update::flagged(old.id, Flags::END_UNSEEN)))?;
        }
        Ok(())
    }

    /// The earliest submit of those on some queues that are in flight, as far as anything can show.
    pub fn oldest(&self, on: impl Fn(u64) -> bool) -> Option<u64> {
        let pending = self.requests.iter().filter(|(key, flying)| {
            !flying.is_over && flying.finished.is_none() && !flying.may_end_unseen && on(key.0)
        });
        pending.map(|(_, flying)| flying.submit).min()
    }
}

//! One interface's requests in flight, by the key that their completion will carry.

use iotape_traces::{
    Delivery, Event, FileId, Flags, Request, RequestId, Result, Sink, ThreadId, Update,
};
use rustc_hash::FxHashMap;

use super::cache::Pages;
use super::ledger::{Ledger, Opened};
use super::offsets::Cursor;
use crate::transport::message::{Key, Outcome, Stamp, Submission};

#[derive(Clone, Copy, Debug)]
pub struct Flying {
    pub id: RequestId,
    pub submit: u64,
    pub file: FileId,
    pub submitter: u32,
    /// POSIX AIO: the thread that carried it out.
    pub helper: Option<ThreadId>,
    pub pages: Option<Pages>,
    has_implied_offset: bool,
    /// These two are io_uring's.
    pub has_chosen_buffer: bool,
    pub user_data: u64,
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
    #[inline]
    pub fn new(
        at: Stamp,
        opened: &Opened,
        request: &Request,
        submission: &Submission,
        cursor: Option<Cursor>,
    ) -> Self {
        Self {
            id: opened.id,
            submit: opened.submit,
            file: request.file,
            submitter: at.tid,
            helper: None,
            pages: opened.pages,
            has_implied_offset: request.flags.contains(Flags::IMPLIED_OFFSET),
            has_chosen_buffer: submission.has_chosen_buffer,
            user_data: submission.tag,
            cursor,
            finished: None,
            finished_at: None,
            may_end_unseen: request.flags.contains(Flags::END_UNSEEN),
            is_over: false,
            namesakes: None,
        }
    }

    /// Starts the news of its end, and times it if this is the first.
    #[inline(always)]
    pub fn ends(&mut self, at: Stamp, result: i64, ledger: &mut Ledger) -> Update {
        if self.finished.is_none() && !self.is_over {
            ledger.counts.meter.ended(ledger.timeline.time_of(at) - self.submit);
        }
        ledger.close(at, self.id, self.pages.take(), result, false)
    }

    /// Its end is now there for a thread to find. `update` has its other times already.
    #[inline(always)]
    pub fn deliver(&self, at: Stamp, to: u32, update: &mut Update, ledger: &mut Ledger) {
        let Some(receiver) = ledger.threads.receiver(to) else { return };
        let end = update.reap.or(update.complete).or(self.finished_at).unwrap_or(self.submit);
        let delay_ns = ledger.timeline.time_of(at).saturating_sub(end);
        update.delivery = Some(Delivery::new(receiver, delay_ns).through(self.helper));
    }

    /// Takes its true offset from the file position that the kernel left, where that was read.
    #[inline(always)]
    pub fn settle_offset(&mut self, outcome: Outcome, update: &mut Update, ledger: &mut Ledger) {
        if self.has_implied_offset {
            let moved = u64::try_from(outcome.result).ok();
            update.offset =
                outcome.position.zip(moved).and_then(|(end, moved)| end.checked_sub(moved));
            ledger.unplace(self.cursor.take(), update);
        }
    }

    /// The kernel has finished it. A repeat, from a second probe on the same hook, is no news.
    #[inline(always)]
    pub fn finish(&mut self, at: Stamp, outcome: Outcome, ledger: &mut Ledger) -> Option<Update> {
        if self.is_over || self.finished == Some(outcome.result) {
            return None;
        }
        let mut update = self.ends(at, outcome.result, ledger);
        update.complete = Some(ledger.timeline.time_of(at));
        self.finished = update.result;
        self.finished_at = update.complete;
        self.settle_offset(outcome, &mut update, ledger);
        Some(update)
    }

    /// It stays pairable by address, but may be over without a sign.
    pub fn lose_sight(&mut self, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        self.may_end_unseen = true;
        let mut update = Update::flagged(self.id, Flags::END_UNSEEN);
        // One whose call is still under way keeps its place until that returns.
        let in_call = &ledger.threads.caller(self.submitter).submitted;
        if in_call.first().is_none_or(|first| first.id > self.id) {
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
    #[inline(always)]
    pub fn insert(
        &mut self,
        key: Key,
        new: Flying,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if self.requests.len() > self.sweep_at {
            self.sweep();
        }
        self.requests.insert(key, new).map_or(Ok(()), |old| old.abandon(ledger, sink))
    }

    #[cold]
    fn sweep(&mut self) {
        self.requests
            .retain(|_, old| !old.is_over && (!old.may_end_unseen || old.namesakes.is_some()));
        self.sweep_at = 2 * self.requests.len() + (1 << 16);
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
        for (_, old) in self.requests.extract_if(|key, _| key.queue == queue) {
            old.abandon(ledger, sink)?;
        }
        Ok(())
    }

    /// Flags the requests on some queues as having no visible end, and forgets them.
    pub fn give_up(&mut self, on: impl Fn(u64) -> bool, sink: &mut impl Sink) -> Result<()> {
        for (_, old) in
            self.requests.extract_if(|key, _| on(key.queue)).filter(|(_, old)| !old.is_over)
        {
            sink.event(Event::Update(Update::flagged(old.id, Flags::END_UNSEEN)))?;
        }
        Ok(())
    }

    /// The earliest submit of those on some queues that are in flight, as far as anything can show.
    pub fn oldest(&self, on: impl Fn(u64) -> bool) -> Option<u64> {
        let pending = self.requests.iter().filter(|(key, flying)| {
            !flying.is_over && flying.finished.is_none() && !flying.may_end_unseen && on(key.queue)
        });
        pending.map(|(_, flying)| flying.submit).min()
    }
}

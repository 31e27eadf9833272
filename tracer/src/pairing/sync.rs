//! Synchronous calls: each begins and returns. Some are POSIX AIO's workers, doing its requests.

use iotape_traces::{Event, Flags, NoteKind, RequestId, Result, Sink, Update};
use rustc_hash::FxHashMap;

use super::cache::Pages;
use super::descriptions::Descriptions;
use super::ledger::{Ledger, Opened};
use super::memo_map::MemoMap;
use super::naming::{Naming, Resolver};
use super::offsets::Cursor;
use super::posix::Posix;
use crate::transport::message::{Key, Outcome, Stamp, Submission};

#[derive(Clone, Copy)]
enum Purpose {
    Own {
        id: RequestId,
        submit: u64,
        pages: Option<Pages>,
    },
    /// With the offset that the worker's call is taken to have.
    ForPosix {
        key: Key,
        offset: Option<u64>,
    },
}

struct Call {
    purpose: Purpose,
    cursor: Option<Cursor>,
}

pub struct Synchronous {
    /// Whether only POSIX AIO's workers are of interest.
    async_only: bool,
    naming: Naming,
    /// By thread. One keeps its place between calls, until the next [`tidy`](Self::tidy).
    calls: MemoMap<u32, Option<Call>>,
    /// By thread: when it began a call that names a file, and has been too slow to show which.
    slow_namings: FxHashMap<u32, u64>,
}

impl Synchronous {
    pub fn new(async_only: bool, resolver: Option<Resolver>) -> Self {
        Self {
            async_only,
            naming: Naming::new(resolver),
            calls: MemoMap::default(),
            slow_namings: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn begin(
        &mut self,
        at: Stamp,
        call: &Submission,
        posix: &mut Posix,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if let Some(key) = posix.claim(at, call, ledger) {
            if let Some(id) = posix.id_of(key) {
                ledger.block.works_for(at.tid, id);
            }
            let append = call.appends.then(|| ledger.place_append(at, call, sink)).transpose()?;
            let (cursor, offset) = append.unzip();
            *self.calls.of(at.tid) =
                Some(Call { purpose: Purpose::ForPosix { key, offset }, cursor });
        } else if !self.async_only
            && let Some(mut request) = ledger.describe(at, call, sink)?
        {
            let cursor = ledger.place(at, &mut request, call);
            self.follow(at.tid, &ledger.open_alone(at, &mut request, sink)?, cursor);
        }
        Ok(())
    }

    #[inline]
    fn follow(&mut self, tid: u32, opened: &Opened, cursor: Option<Cursor>) {
        let &Opened { id, submit, pages, is_blind } = opened;
        if !is_blind {
            *self.calls.of(tid) =
                Some(Call { purpose: Purpose::Own { id, submit, pages }, cursor });
        }
    }

    pub fn begin_naming(
        &mut self,
        at: Stamp,
        descriptions: &mut Descriptions,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        match descriptions.take_named(at) {
            _ if ledger.timeline.is_blind(at) => {}
            Some(named) => {
                if let Some(mut request) = self.naming.request(at, &named, ledger, sink)? {
                    self.follow(at.tid, &ledger.open_alone(at, &mut request, sink)?, None);
                }
            }
            None => _ = self.slow_namings.insert(at.tid, ledger.timeline.time_of(at)),
        }
        Ok(())
    }

    /// Takes the return of any call. Later requests are in the trace already, so a slow one that
    /// named a file goes in at its end, with no latency.
    #[inline]
    pub fn end_slow_naming(
        &mut self,
        at: Stamp,
        descriptions: &mut Descriptions,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if !self.slow_namings.is_empty()
            && let Some(began) = self.slow_namings.remove(&at.tid)
            && let Some(named) = descriptions.take_named(at)
            && let Some(mut request) = self.naming.request(at, &named, ledger, sink)?
        {
            request.result = Some(0);
            request.flags |= Flags::END_UNSEEN;
            ledger.counts.add(NoteKind::SlowNaming);
            let now = ledger.timeline.time_of(at);
            ledger.threads.was_in_request(request.thread, began, now, sink)?;
            ledger.open_alone(at, &mut request, sink)?;
        }
        Ok(())
    }

    #[inline]
    pub fn end(
        &mut self,
        at: Stamp,
        outcome: Outcome,
        has_missed: bool,
        posix: &mut Posix,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(Call { purpose, cursor }) = self.calls.of(at.tid).take() else { return Ok(()) };
        let mut likeliest_offset = None;
        let mut update = match purpose {
            Purpose::Own { id, submit, pages } => {
                let time = ledger.timeline.time_of(at);
                ledger.counts.meter.ended(time - submit);
                let mut update = ledger.close(at, id, pages, outcome.result, has_missed);
                update.accept = Some(time);
                update.reap = Some(time);
                update
            }
            Purpose::ForPosix { key, offset } => {
                let Some(update) = posix.worker_returns(at, key, outcome.result, ledger) else {
                    ledger.leave(cursor);
                    return Ok(());
                };
                likeliest_offset = offset;
                update
            }
        };
        update.offset = cursor.and(outcome.position);
        ledger.unplace(cursor, &mut update);
        update.offset = update.offset.or(likeliest_offset);
        sink.take_update(update)
    }

    /// Frees the places of the threads that are in no call.
    pub fn tidy(&mut self) {
        self.calls.retain(|_, call| call.is_some());
    }

    pub fn give_up(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.slow_namings.clear();
        for (_, call) in self.calls.drain(..) {
            if let Some(Call { purpose: Purpose::Own { id, .. }, .. }) = call {
                sink.event(Event::Update(Update::flagged(id, Flags::END_UNSEEN)))?;
            }
        }
        Ok(())
    }

    pub fn oldest(&self) -> Option<u64> {
        let own = self.calls.values().flatten().filter_map(|call| match call.purpose {
            Purpose::Own { submit, .. } => Some(submit),
            Purpose::ForPosix { .. } => None,
        });
        own.min()
    }
}

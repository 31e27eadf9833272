//! Synchronous calls: each begins and returns. Some are POSIX AIO's workers, doing its requests.

use iotape_traces::{Event, Flags, Milestone, NoteKind, RequestId, Result, Sink, Update};
use rustc_hash::FxHashMap;

use super::cache::Pages;
use super::in_flight::Key;
use super::ledger::{Ledger, Opened};
use super::naming::Naming;
use super::offsets::Cursor;
use super::posix::Posix;
use crate::wire::{Kind, RawEvent, flag};

#[derive(Clone, Copy)]
enum Purpose {
    Own {
        id: RequestId,
        submit: u64,
        pages: Option<Pages>,
    },
    /// It names a file, and has been too slow to show which.
    Unknown {
        began: u64,
    },
    /// With the offset that the worker's call is taken to have.
    ForPosix {
        key: Key,
        offset: Option<u64>,
    },
}

#[derive(Default)]
pub struct Synchronous {
    /// Whether only POSIX AIO's workers are of interest.
    async_only: bool,
    pub naming: Naming,
    /// By thread.
    calls: FxHashMap<u32, (Purpose, Option<Cursor>)>,
}

impl Synchronous {
    pub fn new(async_only: bool) -> Self {
        Self { async_only, ..Self::default() }
    }

    pub fn take(
        &mut self,
        event: &RawEvent,
        posix: &mut Posix,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        match event.kind() {
            Kind::Call => self.begin(event, posix, ledger, sink),
            Kind::Naming => self.begin_naming(event, ledger, sink),
            Kind::Return => self.end(event, posix, ledger, sink),
            Kind::Unreadable => ledger.unreadable(event, 1, sink),
            _ => Ok(()),
        }
    }

    fn begin(
        &mut self,
        event: &RawEvent,
        posix: &mut Posix,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if let Some(key) = posix.claim(event, ledger) {
            if let Some(id) = posix.id_of(key) {
                ledger.block.works_for(event.tid, id);
            }
            let mut offset = None;
            let mut cursor = None;
            if event.body.flags & flag::APPENDS != 0 {
                let file = ledger.files.id(event.body.file, sink)?;
                let end = *cursor.insert(Cursor::End(ledger.files.entry(file).inode));
                offset = Some(ledger.offsets.join(
                    end,
                    event.body.offset,
                    event.body.value as u64,
                    Some(event.tid),
                ));
            }
            self.calls.insert(event.tid, (Purpose::ForPosix { key, offset }, cursor));
        } else if !self.async_only
            && let Some(mut request) = ledger.describe(event, sink)?
        {
            let cursor = ledger.place(&mut request, event, event.body.queue);
            self.follow(event.tid, &ledger.open_alone(&mut request, event, true, sink)?, cursor);
        }
        Ok(())
    }

    fn follow(&mut self, tid: u32, opened: &Opened, cursor: Option<Cursor>) {
        let &Opened { id, submit, pages, is_blind } = opened;
        if !is_blind {
            self.calls.insert(tid, (Purpose::Own { id, submit, pages }, cursor));
        }
    }

    fn begin_naming(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let named = ledger.descriptions.take_named(event.tid, event.time);
        match named {
            _ if ledger.is_blind(event) => {}
            Some(named) => {
                if let Some(mut request) = self.naming.request(&named, ledger, sink)? {
                    self.follow(
                        event.tid,
                        &ledger.open_alone(&mut request, event, true, sink)?,
                        None,
                    );
                }
            }
            None => drop(
                self.calls
                    .insert(event.tid, (Purpose::Unknown { began: ledger.time_of(event) }, None)),
            ),
        }
        Ok(())
    }

    /// Later requests are in the trace already, so it goes in at its end, with no latency.
    fn end_slow_naming(
        &mut self,
        began: u64,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(named) = ledger.descriptions.take_named(event.tid, event.time) else {
            return Ok(());
        };
        let Some(mut request) = self.naming.request(&named, ledger, sink)? else { return Ok(()) };
        request.result = Some(0);
        request.flags |= Flags::END_UNSEEN;
        ledger.count(NoteKind::SlowNaming);
        let now = ledger.time_of(event);
        ledger.wake_ups.strand(event.tid, now).frontier.waited(now - began);
        let opened = ledger.open_alone(&mut request, event, true, sink)?;
        ledger.wake_ups.end_call(event.tid, opened.id, Milestone::End, now);
        Ok(())
    }

    fn end(
        &mut self,
        event: &RawEvent,
        posix: &mut Posix,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some((purpose, cursor)) = self.calls.remove(&event.tid) else { return Ok(()) };
        let time = ledger.time_of(event);
        let (news, likeliest) = match purpose {
            Purpose::Unknown { began } => return self.end_slow_naming(began, event, ledger, sink),
            Purpose::Own { id, submit, pages } => {
                ledger.meter.ended(time - submit);
                ledger.wake_ups.end_call(event.tid, id, Milestone::End, time);
                let mut update = Update::reaped(id, time, event.body.value);
                update.accept = Some(time);
                update.flags = ledger.cache.end(pages, event.body.value, event.body.key != 0);
                update.block = ledger.block.end(id, event.time, event.body.value, update.flags);
                (Some(update), None)
            }
            Purpose::ForPosix { key, offset } => (posix.worker_returns(key, event, ledger), offset),
        };
        let Some(mut update) = news else {
            if let Some(cursor) = cursor {
                ledger.offsets.leave(cursor);
            }
            return Ok(());
        };
        update.offset = cursor.and(event.position());
        ledger.unplace(cursor, &mut update);
        update.offset = update.offset.or(likeliest);
        sink.event(Event::Update(update))
    }

    pub fn give_up(&mut self, sink: &mut impl Sink) -> Result<()> {
        for (_, (purpose, _)) in self.calls.drain() {
            if let Purpose::Own { id, .. } = purpose {
                sink.event(Event::Update(Update::flagged(id, Flags::END_UNSEEN)))?;
            }
        }
        Ok(())
    }

    pub fn oldest(&self) -> Option<u64> {
        let own = self.calls.values().filter_map(|(purpose, _)| match *purpose {
            Purpose::Own { submit, .. } => Some(submit),
            _ => None,
        });
        own.min()
    }
}

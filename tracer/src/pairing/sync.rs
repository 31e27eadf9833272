//! Synchronous calls: each begins and returns. Some are POSIX AIO's workers, doing its requests.

use iotape_traces::{Event, Flags, RequestId, Result, Sink, Update};
use rustc_hash::FxHashMap;

use super::in_flight::Key;
use super::ledger::Ledger;
use super::offsets::Cursor;
use super::posix::Posix;
use crate::wire::{Kind, RawEvent, flag};

#[derive(Clone, Copy)]
enum Purpose {
    Own {
        id: RequestId,
        submit: u64,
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
            let mut offset = None;
            let mut cursor = None;
            if event.body.flags & flag::APPENDS != 0 {
                let file = ledger.files.id(event.body.file, sink)?;
                let end = *cursor.insert(Cursor::End(ledger.files.inode(file)));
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
            let opened = ledger.open_alone(request, event, sink)?;
            if !opened.is_blind {
                self.calls.insert(
                    event.tid,
                    (Purpose::Own { id: opened.id, submit: opened.submit }, cursor),
                );
            }
        }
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
            Purpose::Own { id, submit } => {
                ledger.meter.ended(time - submit);
                let mut update = Update::reaped(id, time, event.body.value);
                update.accept = Some(time);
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
            Purpose::ForPosix { .. } => None,
        });
        own.min()
    }
}

//! Page faults on mapped files. One may come in the middle of a call, which then goes on.

use iotape_traces::{Event, Flags, Milestone, Op, RequestId, Result, Sink, Update, limits};
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use crate::wire::{Kind, RawEvent};

struct Fault {
    id: RequestId,
    submit: u64,
    /// The bytes that it dirtied, if it did.
    written: Option<u64>,
}

/// By thread.
#[derive(Default)]
pub struct Faults(FxHashMap<u32, Fault>);

impl Faults {
    pub fn take(
        &mut self,
        event: &RawEvent,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if event.kind() == Kind::FaultEnds {
            return self.end(event, ledger, sink);
        }
        self.abandon(event.tid, sink)?;
        if event.kind() != Kind::Fault || ledger.files.is_library(event.body.file) {
            return Ok(());
        }
        let Some(mut request) = ledger.describe(event, sink)? else { return Ok(()) };
        let written = (request.op == Op::Write).then_some(request.length);
        request.flags.set(Flags::CACHE_MISS, written.is_none());
        request.flags.set(Flags::CACHE_HIT, written.is_some() && event.body.key == 0);
        request.flags.set(Flags::READ_AHEAD, event.body.tag != 0);
        let opened = ledger.open_alone(&mut request, event, true, sink)?;
        if !opened.is_blind {
            self.0.insert(event.tid, Fault { id: opened.id, submit: opened.submit, written });
        }
        Ok(())
    }

    fn end(&mut self, event: &RawEvent, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        let Some(Fault { id, submit, written }) = self.0.remove(&event.tid) else { return Ok(()) };
        let time = ledger.time_of(event);
        let brought_in = (event.body.value as u64).min(limits::TRANSFER_BYTES);
        // The thread's count has the file system's own blocks in it too.
        let result = written.unwrap_or(event.body.tag.min(brought_in)) as i64;
        let mut update = Update::reaped(id, time, result);
        update.accept = Some(time);
        if brought_in > 0 {
            update.offset = event.position();
            update.length = Some(brought_in);
        }
        update.block = ledger.block.end(id, event.time, result, Flags::empty());
        ledger.meter.ended(time - submit);
        ledger.wake_ups.end_call(event.tid, id, Milestone::End, time);
        sink.event(Event::Update(update))
    }

    /// A fault that fails has no event for its end.
    fn abandon(&mut self, tid: u32, sink: &mut impl Sink) -> Result<()> {
        let Some(fault) = self.0.remove(&tid) else { return Ok(()) };
        let mut update = Update::flagged(fault.id, Flags::END_UNSEEN);
        update.result = Some(fault.written.unwrap_or(0) as i64);
        sink.event(Event::Update(update))
    }

    pub fn give_up(&mut self, sink: &mut impl Sink) -> Result<()> {
        Vec::from_iter(self.0.keys().copied())
            .into_iter()
            .try_for_each(|tid| self.abandon(tid, sink))
    }

    pub fn oldest(&self) -> Option<u64> {
        self.0.values().map(|fault| fault.submit).min()
    }
}

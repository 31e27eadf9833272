//! Page faults on mapped files. One may come in the middle of a call, which then goes on.

use iotape_traces::{Event, Flags, Milestone, Op, RequestId, Result, Sink, Update, limits};
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use crate::wire::{Kind, RawEvent};

struct Fault {
    id: RequestId,
    submit: u64,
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
        if event.kind() != Kind::Fault {
            return Ok(());
        }
        let Some(mut request) = ledger.describe(event, sink)? else { return Ok(()) };
        let is_store = request.op == Op::Write;
        request.flags.set(Flags::CACHE_MISS, !is_store);
        request.flags.set(Flags::CACHE_HIT, is_store && event.body.key == 0);
        request.flags.set(Flags::READ_AHEAD, event.body.tag != 0);
        let opened = ledger.open_alone(&mut request, event, true, sink)?;
        if !opened.is_blind {
            self.0.insert(event.tid, Fault { id: opened.id, submit: opened.submit });
        }
        Ok(())
    }

    fn end(&mut self, event: &RawEvent, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        let Some(Fault { id, submit }) = self.0.remove(&event.tid) else { return Ok(()) };
        let time = ledger.time_of(event);
        let spanned = (event.body.value as u64).min(limits::TRANSFER_BYTES);
        // The thread's count has the file system's own blocks in it too.
        let result = event.body.tag.min(spanned) as i64;
        let mut update = Update::new(id);
        update.result = Some(result);
        if spanned > 0 {
            update.offset = event.position();
            update.length = Some(spanned);
        }
        let block = ledger.block.end(id, event.time, result, Flags::empty());
        let was_cut_short = event.op != 0;
        if was_cut_short {
            update.flags = Flags::END_UNSEEN;
        } else {
            update.accept = Some(time);
            update.reap = Some(time);
            update.block = block;
            ledger.meter.ended(time - submit);
            ledger.wake_ups.end_call(event.tid, id, Milestone::End, time);
        }
        sink.event(Event::Update(update))
    }

    fn abandon(&mut self, tid: u32, sink: &mut impl Sink) -> Result<()> {
        let Some(fault) = self.0.remove(&tid) else { return Ok(()) };
        let mut update = Update::flagged(fault.id, Flags::END_UNSEEN);
        update.result = Some(0);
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

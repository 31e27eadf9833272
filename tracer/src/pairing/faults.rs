//! Page faults on mapped files. One may come in the middle of a call, which then goes on.

use iotape_traces::{Api, Event, Flags, Op, Request, RequestId, Result, Sink, Update, limits};
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use crate::transport::message::Stamp;
use crate::transport::wire::{FaultEnd, FaultStart};

struct Fault {
    id: RequestId,
    submit: u64,
}

/// By thread.
#[derive(Default)]
pub struct Faults(FxHashMap<u32, Fault>);

impl Faults {
    pub fn begin(
        &mut self,
        at: Stamp,
        op: Op,
        fault: &FaultStart,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        self.abandon(at.tid, sink)?;
        let Some(thread) = ledger.thread_id(at, sink)? else { return Ok(()) };
        let file = ledger.files.id(fault.file, sink)?;
        let mut request = Request::new(0, thread, op, file)
            .at(fault.span.offset.min(i64::MAX as u64), fault.span.length);
        request.api = Api::Mmap;
        request.op_flags = fault.page;
        let is_store = op == Op::Write;
        request.flags.set(Flags::CACHE_MISS, !is_store);
        request.flags.set(Flags::CACHE_HIT, is_store && !fault.has_brought_in);
        request.flags.set(Flags::READ_AHEAD, fault.is_advice);
        let opened = ledger.open_alone(at, &mut request, sink)?;
        if !opened.is_blind {
            self.0.insert(at.tid, Fault { id: opened.id, submit: opened.submit });
        }
        Ok(())
    }

    pub fn end(
        &mut self,
        at: Stamp,
        end: &FaultEnd,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(Fault { id, submit }) = self.0.remove(&at.tid) else { return Ok(()) };
        let spanned = end.span.length.min(limits::TRANSFER_BYTES);
        // The thread's count has the file system's own blocks in it too.
        let result = end.bytes_moved.min(spanned) as i64;
        let mut update = ledger.close(at, id, None, result, false);
        if spanned > 0 {
            update.offset = Some(end.span.offset.min(i64::MAX as u64));
            update.length = Some(spanned);
        }
        if end.is_cut_short {
            update.flags = Flags::END_UNSEEN;
            update.block = None;
        } else {
            let time = ledger.timeline.time_of(at);
            update.accept = Some(time);
            update.reap = Some(time);
            ledger.counts.meter.ended(time - submit);
        }
        sink.event(Event::Update(update))
    }

    pub fn abandon(&mut self, tid: u32, sink: &mut impl Sink) -> Result<()> {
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

//! Calls that move data from one descriptor to another. Each end that is a file is a row, and the two
//! share their times.

use arrayvec::ArrayVec;
use iotape_traces::{Event, Flags, NoteKind, Op, Request, RequestId, Result, Sink, Update};
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use crate::transport::message::Stamp;
use crate::transport::wire::CopyCall;

/// The errors that are the storage's. Any other is a pipe's or a socket's, or says to copy another way.
const STORAGE_ERRORS: [i32; 4] = [libc::EIO, libc::ENOSPC, libc::EDQUOT, libc::EFBIG];

#[derive(Default)]
struct Copy {
    ends: ArrayVec<(RequestId, Request), 2>,
    /// Whether it has slept on its pipe or socket, so that its time is not the storage's.
    has_waited: bool,
}

/// By thread.
#[derive(Default)]
pub struct Copies(FxHashMap<u32, Copy>);

impl Copies {
    pub fn begin(
        &mut self,
        at: Stamp,
        is_clone: bool,
        call: &CopyCall,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(thread) = ledger.thread_id(at, sink)? else { return Ok(()) };
        // A copy often asks for all that there is, so only its result gives its length.
        let (ops, length) = match is_clone {
            true => ([Op::CloneSource, Op::Clone], call.length.max(0) as u64),
            false => ([Op::Read, Op::Write], 0),
        };
        let batch = ledger.new_batch();
        let mut copy = Copy::default();
        for (op, end) in ops.into_iter().zip([call.from, call.to]) {
            if end.file == 0 {
                continue;
            }
            let file = ledger.files.id(end.file, sink)?;
            let mut request =
                Request::new(0, thread, op, file).at(end.offset.min(i64::MAX as u64), length);
            request.flags = Flags::from_bits_retain(call.flags);
            request.batch = batch;
            let opened = ledger.open(at, &mut request, copy.ends.is_empty(), sink)?;
            copy.ends.push((opened.id, request));
        }
        if !ledger.timeline.is_blind(at) {
            self.0.insert(at.tid, copy);
        }
        Ok(())
    }

    /// The probes tell of a copy's sleeps only where those are on its pipe or socket.
    pub fn woken(&mut self, tid: u32) {
        if let Some(copy) = self.0.get_mut(&tid) {
            copy.has_waited = true;
        }
    }

    /// Takes the return of any synchronous call.
    #[inline]
    pub fn end(
        &mut self,
        at: Stamp,
        result: i64,
        has_missed: bool,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let Some(Copy { ends, has_waited }) = self.0.remove(&at.tid) else { return Ok(()) };
        let time = ledger.timeline.time_of(at);
        let is_refused = result < 0 && !STORAGE_ERRORS.contains(&(-result as i32));
        for &(id, mut request) in &ends {
            let mut update = Update::new(id);
            update.result = Some(result);
            if request.op.transfers() {
                request.length = *update.length.insert(result.max(0) as u64);
                update.flags = ledger.cache_flags_of_copy(&request, has_missed);
            }
            update.block = ledger.block.end(id, at.time, result, update.flags);
            if is_refused {
                update.flags |= Flags::REJECTED;
                ledger.counts.meter.rejected(request.counts());
            } else if has_waited {
                update.flags |= Flags::END_UNSEEN;
                ledger.counts.add(NoteKind::CopiesThatWaited);
            } else {
                update.accept = Some(time);
                update.reap = Some(time);
                ledger.counts.meter.ended(time - request.submit);
            }
            sink.event(Event::Update(update))?;
        }
        Ok(())
    }

    pub fn give_up(&mut self, sink: &mut impl Sink) -> Result<()> {
        for (id, _) in self.0.drain().flat_map(|(_, copy)| copy.ends) {
            sink.event(Event::Update(Update::flagged(id, Flags::END_UNSEEN)))?;
        }
        Ok(())
    }

    /// Of those between two files, as the others may wait for ever on their pipe or socket.
    pub fn oldest(&self) -> Option<u64> {
        self.0.values().filter_map(|copy| Some(copy.ends.get(1)?.1.submit)).min()
    }
}

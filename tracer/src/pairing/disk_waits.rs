//! Waits for the disk outside every request. Each becomes the row that a replay makes in its place.

use iotape_traces::{Event, Flags, Op, Request, RequestId, Result, Sink, Update};
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use crate::transport::message::Stamp;
use crate::transport::wire::DiskWait;

const BLOCK: u64 = 4096;
const LONGEST: u64 = 4 << 20;
/// The stand-ins go round a file of this size.
const SPAN: u64 = 64 << 20;

#[derive(Default)]
pub struct DiskWaits {
    /// By thread, each with the result that it is to have.
    open: FxHashMap<u32, (RequestId, i64)>,
    next_offset: u64,
}

impl DiskWaits {
    pub fn begin(
        &mut self,
        at: Stamp,
        wait: DiskWait,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(thread) = ledger.thread_id(at, sink)? else { return Ok(()) };
        let mut row = match ledger.threads.caller(at.tid).last_dirtied {
            // Some file systems start a rewritten file's write-back as it is closed.
            Some(file) if wait.is_closing && !wait.is_reading => {
                let mut row = Request::new(0, thread, Op::SyncRange, file);
                row.op_flags = libc::SYNC_FILE_RANGE_WRITE;
                row
            }
            _ => {
                let op = if wait.is_reading { Op::Read } else { Op::Write };
                let length = wait.bytes_read.clamp(BLOCK, LONGEST).next_multiple_of(BLOCK);
                let offset = self.next_offset;
                // A block is left between them, or a disk would take them for a stream.
                self.next_offset = (offset + length + BLOCK) % SPAN;
                Request::new(0, thread, op, ledger.files.stand_in(sink)?).at(offset, length)
            }
        };
        row.flags = Flags::STAND_IN;
        let opened = ledger.open_alone(at, &mut row, sink)?;
        if !opened.is_blind {
            self.open.insert(at.tid, (opened.id, row.length as i64));
        }
        Ok(())
    }

    pub fn end(&mut self, at: Stamp, ledger: &mut Ledger, sink: &mut impl Sink) -> Result<()> {
        let Some((id, result)) = self.open.remove(&at.tid) else { return Ok(()) };
        let time = ledger.timeline.time_of(at);
        let mut update = Update::reaped(id, time, result);
        update.accept = Some(time);
        sink.event(Event::Update(update))
    }

    pub fn give_up(&mut self, sink: &mut impl Sink) -> Result<()> {
        for (_, (id, _)) in self.open.drain() {
            sink.event(Event::Update(Update::flagged(id, Flags::END_UNSEEN)))?;
        }
        Ok(())
    }
}

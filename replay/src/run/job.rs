//! A request on its way to a worker.

use std::os::fd::RawFd;

use iotape_traces::{Flags, Op, Request};

use super::cue::Cue;
use super::descriptors::Descriptor;
use super::expected::Expected;
use super::lane::Call;
use crate::buffers::Vectors;
use crate::mechanism::Io;
use crate::plan::schedule::Timing;

/// The places of a ring's two registered buffers.
const FOR_READS: u16 = 0;
const FOR_WRITES: u16 = 1;

pub struct Job {
    /// The result's row, with no times yet and with the recorded batch.
    pub row: Request,
    /// Its queue, or `None` for a synchronous call.
    pub slot: Option<u16>,
    pub descriptor: Descriptor,
    /// Added to the row's offset.
    pub base: u64,
    pub appends: bool,
    pub block_device: bool,
    pub registered_file: Option<u32>,
    /// Whether the recording had it cancelled, as the request that it was linked behind had failed.
    pub was_cancelled: bool,
    /// Whether to ask the page cache about it first.
    pub is_sampled: bool,
    /// For a rename: the target whose name it takes.
    pub replaces: Option<u32>,
    pub expected: Expected,
    pub timing: Timing,
    /// Its part in the order of [sizes](crate::plan::sizes).
    pub size_order: Option<Box<Cue>>,
    pub transfer: Option<Box<Transfer>>,
}

/// For a request that is not made by reading or writing.
#[expect(clippy::large_enum_variant, reason = "a job holds it boxed")]
pub enum Transfer {
    /// It is the source of a copy to this.
    CopiedTo(Job),
    /// It goes through a mapping: the offset that it touches, if any, and the bytes that it is taken to move.
    Mapped { touched: Option<u64>, bytes: u64 },
}

impl Call for Job {
    fn row(&self) -> &Request {
        &self.row
    }

    fn appends(&self) -> bool {
        self.appends
    }

    fn lengthen(&mut self, length: u64) {
        self.row.length = length;
        self.expected = Expected::Bytes(length as u32);
    }
}

impl Job {
    /// The same job, which takes over all that others wait for.
    pub fn split_off(&mut self) -> Self {
        let timing = std::mem::replace(&mut self.timing, Timing::AtOnce);
        Self { timing, size_order: self.size_order.take(), transfer: self.transfer.take(), ..*self }
    }

    /// The other end, if it is the source of a copy.
    pub fn destination(&self) -> Option<&Self> {
        match self.transfer.as_deref() {
            Some(Transfer::CopiedTo(destination)) => Some(destination),
            _ => None,
        }
    }

    /// The request as a mechanism takes it. `vectors` must stay as they are until it is over.
    #[inline]
    pub fn io(&self, token: u32, fd: RawFd, buffer: *mut u8, vectors: &mut Vectors) -> Io {
        let row = &self.row;
        let (vectors, segments) = match row.op {
            Op::Read | Op::Write if row.segments > 0 => {
                vectors.cut(buffer, row.length, row.segments)
            }
            _ => (std::ptr::null(), 0),
        };
        Io {
            token,
            op: row.op,
            fd,
            offset: row.offset + self.base,
            length: row.length,
            buffer,
            vectors,
            segments,
            op_flags: row.op_flags,
            priority: row.priority,
            force_async: row.flags.contains(Flags::FORCE_ASYNC),
            block_device: self.block_device,
            registered_file: self.registered_file,
            registered_buffer: row
                .flags
                .contains(Flags::FIXED_BUFFER)
                .then_some(if row.op == Op::Read { FOR_READS } else { FOR_WRITES }),
            link: None,
        }
    }
}

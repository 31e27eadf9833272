//! What came through mappings.

use serde::Serialize;

use crate::{Api, Flags, Op, Request};

/// The reads and writes of mapped files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Faults {
    /// Page faults that waited for the disk, and advice to read ahead.
    pub reads: u64,
    /// What those brought in.
    pub bytes_read: u64,
    /// The part of that which was around the page touched, and not asked for.
    pub bytes_read_around: u64,
    /// Page faults that dirtied pages.
    pub writes: u64,
}

impl Faults {
    #[inline]
    pub(super) fn add(&mut self, request: &Request) {
        const PAGE: u64 = 4096;
        if request.api != Api::Mmap {
            return;
        }
        self.writes += u64::from(request.op == Op::Write);
        if request.op == Op::Read {
            self.reads += 1;
            self.bytes_read = self.bytes_read.saturating_add(request.bytes());
            if !request.flags.contains(Flags::READ_AHEAD) {
                let around = request.bytes().saturating_sub(PAGE);
                self.bytes_read_around = self.bytes_read_around.saturating_add(around);
            }
        }
    }
}

//! What came through mappings, and what the page cache did for the rest.

use serde::Serialize;

use super::Analysis;
use crate::text::{bytes, plural};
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

impl Analysis {
    /// Sentences on what had to come from the disk: through mappings, and for buffered reads.
    pub fn caching(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let Faults { reads, bytes_read, bytes_read_around, .. } = self.faults;
        if bytes_read > 0 {
            let mut line = format!(
                "{} on mapped files missed the page cache, and read {}",
                plural(reads, "page fault"),
                bytes(bytes_read)
            );
            if bytes_read_around > bytes_read / 2 {
                line +=
                    &format!("; {} of that was the kernel's read-around", bytes(bytes_read_around));
            }
            lines.push(line);
        }
        // Faults that hit are never seen, so where faults do nearly all the reading no share speaks for it.
        if bytes_read <= self.totals.bytes_read / 10 * 9
            && let Some(share) = self.cache_hit_share()
        {
            let mut line = format!("the page cache served {:.1}% of buffered reads", share * 100.0);
            if let Some(before) = self.header.recorded.as_ref().and_then(|own| own.cache_hit_share)
            {
                line += &format!(", against {:.1}% as recorded", before * 100.0);
            }
            lines.push(line);
        }
        lines
    }
}

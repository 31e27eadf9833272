//! An open file, which can be mapped, and asked what the page cache holds of it.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::MmapRaw;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::mapped::Mapping;
use crate::scratch::{Source, is_resident, map_inertly};

/// A quarter of the usual `vm.max_map_count`.
const MOST_MAPPINGS: usize = 16_384;
static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

pub struct OpenFile {
    file: File,
    source: Source,
    /// For the requests that go through one; or why there is none, as a negated `errno`.
    touched: OnceLock<Result<Mapping, i64>>,
    /// Never touched: it is only what `mincore` takes.
    mapping: OnceLock<Option<MmapRaw>>,
}

impl OpenFile {
    pub fn new(file: File, source: Source) -> Self {
        Self { file, source, touched: OnceLock::new(), mapping: OnceLock::new() }
    }

    pub fn mapping(&self) -> Result<&Mapping, i64> {
        let refusal =
            |error: std::io::Error| -i64::from(error.raw_os_error().unwrap_or(libc::ENOMEM));
        let made = self
            .touched
            .get_or_init(|| Mapping::new(&self.file, self.source.span).map_err(refusal));
        made.as_ref().map_err(|error| *error)
    }

    /// A negated `errno`. A fault gives no reason, so the file system is asked for the space itself.
    pub fn why_fault_failed(&self, offset: u64) -> i64 {
        /// A store needs space for all of its folio.
        const LARGEST_FOLIO: u64 = 2 << 20;
        let start = offset - offset % LARGEST_FOLIO;
        let cause = match rustix::fs::fallocate(
            &self.file,
            FallocateFlags::KEEP_SIZE,
            start,
            LARGEST_FOLIO,
        ) {
            Err(full @ (Errno::NOSPC | Errno::DQUOT)) => full,
            _ => Errno::IO,
        };
        -i64::from(cause.raw_os_error())
    }

    pub fn fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// Whether the page cache has all of these bytes, or all that the file has of them.
    pub fn is_cached(&self, bytes: Range<u64>) -> Option<bool> {
        let map = || {
            let has_room = self.source.may_ask
                && self.source.span > 0
                && MAPPINGS.load(Ordering::Relaxed) < MOST_MAPPINGS;
            let mapping = has_room
                .then(|| {
                    map_inertly(self.source.span, |options| options.map_raw_read_only(&self.file))
                })?
                .ok()?;
            MAPPINGS.fetch_add(1, Ordering::Relaxed);
            Some(mapping)
        };
        let mapping = self.mapping.get_or_init(map).as_ref()?;
        if is_resident(mapping, bytes.clone())? {
            return Some(true);
        }
        match self.file.metadata().ok().filter(|found| found.is_file()).map(|found| found.len()) {
            Some(size) if size <= bytes.start => None,
            Some(size) if size < bytes.end => is_resident(mapping, bytes.start..size),
            _ => Some(false),
        }
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if self.mapping.get().is_some_and(Option::is_some) {
            MAPPINGS.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

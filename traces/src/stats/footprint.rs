//! Where in their files the requests fell, and how much of those they touched.

use rustc_hash::FxHashMap;

use super::{Class, scramble};
use crate::{FileId, Request};

const PAGE_BITS: u32 = 12;
/// A region is 64 pages, so that one word says which were touched.
const REGION_BITS: u32 = 6;
/// Beyond this many, only a sample of the regions is followed.
const MOST_REGIONS: usize = 1 << 14;
const MOST_TOUCHES: usize = 1 << 14;
const MOST_PENDING: usize = 512;
const MOST_FILES: usize = 2;

/// Where a trace's reads and writes fell.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Footprint {
    /// The distinct 4 KiB pages that were read or written, in bytes. Over 4 GiB, or 16,384 scattered
    /// places, it is an estimate.
    pub working_set_bytes: u64,
    /// The same by the end of each slice of the timeline.
    pub growth: Vec<u64>,
    /// For the two files with most reads and writes, a sample of those.
    pub files: Vec<(FileId, Vec<Touch>)>,
}

/// One read or write.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Touch {
    /// When it was submitted, in the trace's time.
    pub time_ns: u64,
    /// Where it began.
    pub offset: u64,
    /// Which of the two it was.
    pub class: Class,
}

#[derive(Default)]
pub(super) struct Builder {
    slice_ns: u64,
    slice_end: u64,
    slices: usize,
    growth: Vec<u64>,
    /// By a hash of file and region. Only those whose hash has `region_zeros` leading zeros are kept.
    regions: FxHashMap<u64, u64>,
    region_zeros: u32,
    /// Hashes and pages that are yet to be looked up. In a loop of their own, their cache misses overlap.
    pending: Vec<(u64, u64)>,
    pages: u64,
    /// Likewise by a hash of their number, so that no pattern in the trace falls in step with the sample.
    touches: Vec<(u64, FileId, Touch)>,
    touch_zeros: u32,
    seen: u64,
}

impl Builder {
    pub fn new(start_ns: u64, slice_ns: u64, slices: usize) -> Self {
        Self { slice_ns, slice_end: start_ns + slice_ns, slices, ..Self::default() }
    }

    fn bytes(&self) -> u64 {
        let estimate = self.pages.saturating_mul(1 << (self.region_zeros + PAGE_BITS));
        estimate.max(self.growth.last().copied().unwrap_or(0))
    }

    /// `inode` is the same for every opening of one file.
    #[inline]
    pub fn add(&mut self, request: &Request, inode: usize) {
        let bytes = request.bytes();
        if bytes == 0 {
            return;
        }
        while request.submit >= self.slice_end && self.growth.len() < self.slices {
            self.settle();
            self.growth.push(self.bytes());
            self.slice_end += self.slice_ns;
        }
        let first = request.offset >> PAGE_BITS;
        let last = request.offset.saturating_add(bytes - 1) >> PAGE_BITS;
        for region in first >> REGION_BITS..=last >> REGION_BITS {
            let hash = scramble(region ^ (inode as u64 + 1) << 44);
            if hash.leading_zeros() >= self.region_zeros {
                let base = region << REGION_BITS;
                let (low, high) = (first.saturating_sub(base), (last - base).min(63));
                self.pending.push((hash, u64::MAX >> (63 - high) & u64::MAX << low));
                if self.pending.len() == MOST_PENDING {
                    self.settle();
                }
            }
        }
        self.seen += 1;
        let hash = scramble(self.seen);
        if hash.leading_zeros() >= self.touch_zeros {
            let class = Class::of(request.op);
            let touch = Touch { time_ns: request.submit, offset: request.offset, class };
            self.touches.push((hash, request.file, touch));
            if self.touches.len() > MOST_TOUCHES {
                self.touch_zeros += 1;
                self.touches.retain(|own| own.0.leading_zeros() >= self.touch_zeros);
            }
        }
    }

    fn settle(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        for (hash, pages) in pending.drain(..) {
            if hash.leading_zeros() >= self.region_zeros {
                self.touch(hash, pages);
            }
        }
        self.pending = pending;
    }

    #[inline]
    fn touch(&mut self, hash: u64, pages: u64) {
        let known = self.regions.entry(hash).or_default();
        if pages & !*known == 0 {
            return;
        }
        self.pages += u64::from((pages & !*known).count_ones());
        *known |= pages;
        if self.regions.len() > MOST_REGIONS {
            self.region_zeros += 1;
            self.regions.retain(|hash, _| hash.leading_zeros() >= self.region_zeros);
            self.pages = self.regions.values().map(|pages| u64::from(pages.count_ones())).sum();
        }
    }

    /// `row_of` gives the entry that stands for a file in the tables.
    pub fn finish(mut self, row_of: impl Fn(FileId) -> FileId) -> Footprint {
        self.settle();
        let working_set_bytes = self.bytes();
        self.growth.resize(self.slices, working_set_bytes);
        let mut by_row = FxHashMap::<_, Vec<_>>::default();
        for (_, file, touch) in self.touches {
            by_row.entry(row_of(file)).or_default().push(touch);
        }
        let mut files = Vec::from_iter(by_row);
        files.sort_by_key(|(id, touches)| (std::cmp::Reverse(touches.len()), *id));
        files.truncate(MOST_FILES);
        Footprint { working_set_bytes, growth: self.growth, files }
    }
}

//! The page cache's side of a read: what it has, what it fetches, and what is on its way.

use std::ops::Range;

use iotape_traces::{Flags, Op, Request};

use super::device::{Device, Direction};
use super::inodes::{Inode, Opening, PAGE};
use super::residency::Residency;

#[derive(Clone)]
pub struct PageCache {
    pub residency: Residency,
    /// If not, a request hits or misses as it did, where the trace says.
    is_resized: bool,
    absent: Vec<Range<u64>>,
}

/// A file that is being read, and when.
pub struct Source<'a, 'b> {
    pub now: u64,
    pub opening: &'a mut Opening,
    pub inode: &'a mut Inode,
    pub device: &'a mut Device<'b>,
}

impl Source<'_, '_> {
    /// When those of some pages that are on their way will be there.
    #[inline]
    pub fn arrival(&mut self, pages: &Range<u64>) -> u64 {
        let now = self.now;
        self.inode.arriving.retain(|(_, time)| *time > now);
        let needed = self
            .inode
            .arriving
            .iter()
            .filter(|(own, _)| own.start < pages.end && pages.start < own.end);
        needed.map(|(_, time)| *time).fold(now, u64::max)
    }
}

impl PageCache {
    pub fn new(bytes: Option<u64>) -> Self {
        let residency = Residency::new(bytes.map(|bytes| bytes / PAGE));
        Self { residency, is_resized: bytes.is_some(), absent: Vec::new() }
    }

    /// Finds which of a request's pages are absent, going by the recording where that knows better.
    #[inline]
    fn look_up(&mut self, row: &Request, pages: &Range<u64>, source: &mut Source) {
        let inode = source.opening.inode;
        let verdict = row.flags & (Flags::CACHE_HIT | Flags::CACHE_MISS | Flags::READ_AHEAD);
        self.absent.clear();
        if !self.is_resized && verdict == Flags::CACHE_HIT {
            return;
        }
        // A write's miss may have been of its other end, past the file's.
        let has_missed = verdict == Flags::CACHE_MISS && row.op == Op::Read;
        if !self.is_resized && has_missed && source.arrival(pages) == source.now {
            self.residency.evict(inode, pages.clone());
        }
        let was_there_before = verdict == Flags::CACHE_HIT && !self.residency.has_turned_over;
        self.residency.touch(inode, pages.clone(), true, &mut self.absent);
        if was_there_before {
            self.absent.clear();
        }
    }

    fn fetch_absent(&mut self, source: &mut Source) {
        let Source { now, opening, inode, device } = source;
        let most = (device.model.largest / PAGE).max(1);
        for run in self.absent.drain(..) {
            let run = run.start..run.end.min(inode.size.div_ceil(PAGE));
            if run.is_empty() {
                continue;
            }
            for data in inode.gaps.gaps(&run) {
                for start in data.clone().step_by(most as usize) {
                    let pages = start..data.end.min(start + most);
                    let served = device.transfer(
                        *now,
                        Direction::Read,
                        opening.inode,
                        pages.start * PAGE..pages.end * PAGE,
                    );
                    inode.arriving.push((pages, served.end));
                }
            }
        }
    }

    /// Gives when the pages are there.
    #[inline]
    pub fn read(&mut self, row: &Request, pages: Range<u64>, source: &mut Source) -> u64 {
        self.look_up(row, &pages, source);
        let first_absent = self.absent.first().map(|run| run.start);
        let usual_pages = source.device.model.read_ahead / PAGE;
        if let Some(ahead) = source.opening.read_ahead.follow(&pages, first_absent, usual_pages) {
            let end = source.inode.size.div_ceil(PAGE);
            self.residency.touch(
                source.opening.inode,
                ahead.start.min(end)..ahead.end.min(end),
                false,
                &mut self.absent,
            );
        }
        self.fetch_absent(source);
        source.arrival(&pages)
    }

    /// The same with no read-ahead, for a page fault or a write, whose row says what it read.
    pub fn read_only(&mut self, row: &Request, pages: Range<u64>, source: &mut Source) {
        self.look_up(row, &pages, source);
        self.fetch_absent(source);
    }

    /// Starts to read what it lacks of some pages.
    pub fn prefetch(&mut self, pages: Range<u64>, source: &mut Source) {
        self.absent.clear();
        self.residency.touch(source.opening.inode, pages, false, &mut self.absent);
        self.fetch_absent(source);
    }

    /// Some pages are there from now on. Returns whether they all were.
    #[inline]
    pub fn keep(&mut self, inode: usize, pages: Range<u64>) -> bool {
        self.absent.clear();
        self.residency.touch(inode, pages, true, &mut self.absent);
        self.absent.is_empty()
    }
}

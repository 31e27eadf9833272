//! The files, as a file system knows them.

use std::ops::Range;

use iotape_traces::{Op, Request, Trace};
use rangemap::RangeSet;

use super::journal::Change;
use super::read_ahead::ReadAhead;
use crate::plan::usage::Usage;
use crate::scratch::{Content, Layout, Target};
use crate::{Error, Placement};

pub const PAGE: u64 = 4096;
pub const ALL_PAGES: Range<u64> = 0..u64::MAX / PAGE;
/// Once a file has so many gaps, a write that would split one fills it all.
const MOST_GAPS: usize = 1 << 16;

#[inline]
pub fn pages_of(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / PAGE..bytes.end.div_ceil(PAGE)
}

#[derive(Clone, Default)]
pub struct Inode {
    pub size: u64,
    /// A device has no journal.
    pub is_device: bool,
    pub is_folder: bool,
    /// The pages below its size that hold no data: reading one takes no I/O, and writing one takes the journal.
    pub gaps: RangeSet<u64>,
    pub dirty: RangeSet<u64>,
    /// What writing those will change, if some have no blocks yet or lie past the size that is on the disk.
    pub unplaced: Option<Change>,
    /// When the last of its writes that the disk has been given ends.
    pub written_at: u64,
    /// The pages that are being read, and when each will be there.
    pub arriving: Vec<(Range<u64>, u64)>,
    /// The transactions that `fdatasync` must wait for, and `fsync`.
    pub data_transaction: u64,
    pub transaction: u64,
    /// The tick of the clock at which it was last written to.
    pub stamp: u64,
}

impl Inode {
    fn of(target: &Target, is_device: bool) -> Self {
        let size =
            if target.is_born { 0 } else { target.recorded_size.unwrap_or(target.used.extent) };
        let gaps = target.gaps.split(0..size).filter(|(_, content)| *content != Content::Data);
        let gaps = gaps.map(|(bytes, _)| pages_of(&bytes)).collect();
        Self { size, is_device, is_folder: target.is_folder, gaps, ..Self::default() }
    }

    /// What it gains has no data.
    pub fn resize(&mut self, size: u64) {
        let [before, after] = [self.size, size].map(|bytes| bytes.div_ceil(PAGE));
        self.punch(before..after);
        if after < before {
            self.gaps.remove(after..before);
        }
        self.size = size;
    }

    pub fn punch(&mut self, pages: Range<u64>) {
        if !pages.is_empty() && self.gaps.len() < MOST_GAPS {
            self.gaps.insert(pages);
        }
    }

    /// Some bytes are written. Gives what the file system must then note, if anything.
    #[inline]
    pub fn fill(&mut self, bytes: &Range<u64>) -> Option<Change> {
        let grows = bytes.end > self.size;
        let gains_pages = bytes.end > self.size.next_multiple_of(PAGE);
        if bytes.start > self.size {
            self.resize(bytes.start);
        }
        self.size = self.size.max(bytes.end);
        let pages = pages_of(bytes);
        let is_gap = !self.gaps.is_empty() && self.gaps.overlaps(&pages);
        if is_gap {
            let whole = self
                .gaps
                .get(&pages.start)
                .filter(|gap| gap.end > pages.end && self.gaps.len() >= MOST_GAPS);
            self.gaps.remove(whole.cloned().unwrap_or(pages));
        }
        if gains_pages || is_gap { Some(Change::Blocks) } else { grows.then_some(Change::Inode) }
    }
}

/// One opening of a file.
#[derive(Clone, Default)]
pub struct Opening {
    pub inode: usize,
    flags: i32,
    pub read_ahead: ReadAhead,
}

impl Opening {
    #[inline]
    pub fn is_direct(&self) -> bool {
        self.flags & libc::O_DIRECT != 0
    }

    pub fn appends(&self, write: &Request) -> bool {
        Target::appends(write, self.flags)
    }

    /// The sync that is part of a write.
    pub fn sync_of(&self, write: &Request) -> Option<Op> {
        let asked = write.op_flags as i32;
        if self.flags & libc::O_SYNC == libc::O_SYNC || asked & libc::RWF_SYNC != 0 {
            Some(Op::Fsync)
        } else {
            (self.flags & libc::O_DSYNC != 0 || asked & libc::RWF_DSYNC != 0)
                .then_some(Op::Fdatasync)
        }
    }
}

#[derive(Clone, Default)]
pub struct Files {
    pub inodes: Vec<Inode>,
    /// By the trace's file.
    pub openings: Vec<Opening>,
}

impl Files {
    /// As they are when the trace begins.
    pub fn of(trace: &Trace, usage: &Usage) -> Result<Self, Error> {
        let mut layout = Layout::new(usage, &Placement::under(""))?;
        let with_gaps = usage.extents.values().filter(|extents| extents.count() > 0);
        if let Some(last_survey) = with_gaps.map(|extents| extents.time_ns).max() {
            for row in trace.requests() {
                let row = row?;
                if row.submit >= last_survey {
                    break;
                }
                if let Some(&(target, _)) = layout.files.get(&row.file) {
                    layout.targets[target].gaps.follow(&row);
                }
            }
        }
        let mut files = Self::default();
        let mut are_devices = vec![false; layout.targets.len()];
        for (&id, &(inode, flags)) in &layout.files {
            let place = id.0 as usize;
            files.openings.resize_with(files.openings.len().max(place + 1), Opening::default);
            files.openings[place] = Opening { inode, flags, read_ahead: ReadAhead::default() };
            are_devices[inode] |= usage.catalog[id].block_device;
        }
        for (target, is_device) in layout.targets.iter_mut().zip(are_devices) {
            target.gaps.settle();
            files.inodes.push(Inode::of(target, is_device));
        }
        Ok(files)
    }
}

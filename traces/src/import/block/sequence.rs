//! Finds the gaps in blktrace's sequence numbers, which count for each device and CPU.
//!
//! An event that finds the kernel's buffer full takes no number, so not every loss leaves a gap.

use rustc_hash::FxHashMap;

use crate::NoteKind;
use crate::import::names::Names;

const MOST_STREAMS: usize = 1 << 16;

#[derive(Default)]
pub struct Sequences {
    /// The latest number and its time, by device and CPU.
    latest: FxHashMap<((u32, u32), u64), (u64, u64)>,
    /// How many numbers each CPU has since spent on a device that is not known.
    unplaced: FxHashMap<u64, u64>,
    /// Whether any event had a stage that a filter would not have kept.
    is_unfiltered: bool,
    events: u64,
    gaps: u64,
}

impl Sequences {
    /// Follows an event. If any are missing before it, returns how far back they may be.
    pub fn follow(
        &mut self,
        stream: ((u32, u32), u64),
        (number, time): (u64, u64),
        names: &mut Names,
    ) -> Option<u64> {
        if self.latest.len().max(self.unplaced.len()) > MOST_STREAMS {
            *self = Self::default();
        }
        let unplaced = self.unplaced.get_mut(&stream.1).map_or(0, std::mem::take);
        let (last, since) = self.latest.insert(stream, (number, time))?;
        self.events += 1;
        if number.saturating_sub(last) <= 1 + unplaced {
            return None;
        }
        self.gaps += 1;
        names.count(NoteKind::SequenceJumps);
        // Where only some stages were kept, gaps are the rule and tell nothing.
        (self.is_unfiltered || self.gaps <= 2 || 256 * self.gaps < self.events)
            .then(|| time.saturating_sub(since))
    }

    /// blkparse prints a remap under the device that it leads to, whichever was traced.
    pub fn pass_remap(&mut self, cpu: u64) {
        *self.unplaced.entry(cpu).or_default() += 1;
    }

    /// Notes a "get request" event, which nobody filters for.
    pub fn note_unfiltered(&mut self) {
        self.is_unfiltered = true;
    }
}

//! A write that comes with a flush may complete twice: its data, and later its real end, with no
//! length. An empty flush's end looks the same.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::stretches::Place;
use crate::FileId;
use crate::import::parser::Marks;

const MOST_AWAITED: usize = 256;
/// Each hardware queue flushes by itself, so others' flushes may end before a write's own.
const MOST_FLUSHES_BETWEEN: u64 = 64;

/// A device, and whether a write to it asked for a flush before and after itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Flushed(FileId, bool, bool);

impl Flushed {
    pub fn of(file: FileId, marks: Marks) -> Option<Self> {
        (marks.preflush || marks.fua).then_some(Self(file, marks.preflush, marks.fua))
    }
}

struct Awaited {
    place: Place,
    /// `None` if the capture lacks the write.
    row: Option<u64>,
    flushes: u64,
}

#[derive(Default)]
pub struct Echoes {
    awaited: VecDeque<Awaited>,
    flushes: FxHashMap<FileId, u64>,
    heard: FxHashSet<Flushed>,
}

impl Echoes {
    pub fn data_ended(&mut self, place: Place, row: Option<u64>) {
        let flushes = *self.flushes.entry(place.file).or_default();
        self.awaited.push_front(Awaited { place, row, flushes });
        self.awaited.truncate(MOST_AWAITED);
    }

    pub fn device_flushed(&mut self, file: FileId) {
        *self.flushes.entry(file).or_default() += 1;
    }

    /// If a completion with no length is a write's real end, that write's row.
    pub fn take(&mut self, place: Place, marks: Marks) -> Option<Option<u64>> {
        let index = self.awaited.iter().position(|awaited| awaited.place == place)?;
        let awaited = self.awaited.remove(index)?;
        // The kernel clears FUA where a flush stands in for it. Otherwise none comes between.
        let most = if marks.fua { 0 } else { MOST_FLUSHES_BETWEEN };
        (self.flushes[&place.file] - awaited.flushes <= most).then_some(awaited.row)
    }

    pub fn hear(&mut self, write: Flushed) {
        self.heard.insert(write);
    }

    /// Whether such writes have been seen to complete twice.
    pub fn is_due(&self, write: Flushed) -> bool {
        self.heard.contains(&write)
    }
}

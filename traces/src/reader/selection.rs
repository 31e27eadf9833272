//! Which chunks a reader of some times has to open.

use std::ops::Range;

use crate::Result;
use crate::format::frame::Frame;
use crate::format::index::Index;
use crate::format::outline::Outline;
use crate::format::source::Cursor;

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Everything,
    /// Its gaps, notes and CPU samples, since a part of a trace admits to the faults of the whole.
    Context,
    Nothing,
}

/// By span.
pub fn needs(index: &Index, times: &Range<u64>) -> Vec<Need> {
    let wanted = index.spans_for(times);
    // CPU samples are running totals, so those on either side say what was used in between.
    let has_cpu = |&number: &usize| index.spans[number].has_cpu;
    let before = (0..wanted.start).rfind(has_cpu);
    let after = (wanted.end..index.spans.len()).find(has_cpu);
    let need = |number: usize| {
        let is_neighbour = [before, after].contains(&Some(number));
        match wanted.contains(&number) {
            true => Need::Everything,
            false if is_neighbour || index.spans[number].has_caveats => Need::Context,
            false => Need::Nothing,
        }
    };
    (0..index.spans.len()).map(need).collect()
}

/// A chunk that is to be opened.
pub struct Found {
    pub offset: u64,
    pub frame: Frame,
    pub need: Need,
}

#[derive(Default)]
pub struct Finder {
    /// By span of the index. Empty if everything is needed.
    pub needs: Vec<Need>,
    cursor: Cursor,
}

impl Finder {
    pub fn next(&mut self, outline: &Outline) -> Result<Option<Found>> {
        while let Some(frame) = self.cursor.next(&outline.source)? {
            let offset = self.cursor.offset;
            let span = outline.index.as_ref().and_then(|index| index.find(offset));
            let need = span.and_then(|span| self.needs.get(span).copied());
            if need != Some(Need::Nothing) {
                return Ok(Some(Found { offset, frame, need: need.unwrap_or(Need::Everything) }));
            }
        }
        Ok(None)
    }

    /// How many damaged frames it has passed over since the last call.
    pub fn take_damaged(&mut self) -> u64 {
        std::mem::take(&mut self.cursor.damaged)
    }
}

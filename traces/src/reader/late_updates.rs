//! Updates that were written after their request's chunk, found by reading ahead.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::format::index::{hull, overlap};
use crate::format::outline::Outline;
use crate::format::payload::read_updates;
use crate::format::source::{Cursor, Source};
use crate::{Request, Result, Update};

/// A trace with more than this many is searched again when they run out.
const MOST_HELD: usize = if cfg!(test) { 100 } else { 1 << 17 };

struct UpdateChunk {
    offset: u64,
    /// The unread requests that it may be about. This narrows whenever the chunk is read.
    requests: Range<u64>,
}

pub struct LateUpdates {
    chunks: Vec<UpdateChunk>,
    by_id: BTreeMap<u64, Update>,
    /// Every update of an unread request below this id is in the map.
    covered_below: u64,
    /// Requests from this id on are unlikely to be read, so a search stops there.
    pub wanted_below: u64,
    #[cfg(test)]
    pub chunks_read: usize,
}

impl LateUpdates {
    pub fn of(outline: &Outline) -> Self {
        let indexed = |offset| {
            let index = outline.index.as_ref()?;
            Some(index.spans[index.find(offset)?].updated.clone())
        };
        let chunk =
            |&offset| UpdateChunk { offset, requests: indexed(offset).unwrap_or(0..u64::MAX) };
        Self {
            chunks: outline.update_chunks.iter().map(chunk).collect(),
            by_id: BTreeMap::new(),
            covered_below: 0,
            wanted_below: u64::MAX,
            #[cfg(test)]
            chunks_read: 0,
        }
    }

    pub fn apply(
        &mut self,
        source: &Source,
        first_id: u64,
        requests: &mut [Request],
    ) -> Result<()> {
        let end = first_id.saturating_add(requests.len() as u64);
        let mut from = first_id;
        while from < end {
            if from >= self.covered_below {
                self.search(source, from..end.max(self.wanted_below))?;
            }
            while let Some(entry) = self.by_id.first_entry().filter(|entry| *entry.key() < end) {
                let (id, update) = entry.remove_entry();
                if let Some(index) = id.checked_sub(first_id) {
                    requests[index as usize].apply(&update);
                }
            }
            from = self.covered_below;
        }
        Ok(())
    }

    /// Collects the updates of as many of the first `wanted` as there is room for.
    fn search(&mut self, source: &Source, mut wanted: Range<u64>) -> Result<()> {
        let mut cursor = Cursor::default();
        self.by_id.clear();
        for chunk in &mut self.chunks {
            if !overlap(&chunk.requests, &wanted) {
                continue;
            }
            cursor.seek(chunk.offset);
            let Some(frame) = cursor.next(source)? else { continue };
            #[cfg(test)]
            (self.chunks_read += 1);
            chunk.requests = 0..0;
            for update in cursor.decode(source, &frame, read_updates)?.unwrap_or_default() {
                let id = update.id.0;
                if id >= wanted.start {
                    chunk.requests = hull(&chunk.requests, &(id..id.saturating_add(1)));
                }
                if !wanted.contains(&id) {
                    continue;
                }
                self.by_id.entry(id).or_insert(update).absorb(&update);
                if self.by_id.len() > MOST_HELD
                    && let Some((highest, _)) = self.by_id.pop_last()
                {
                    wanted.end = highest;
                }
            }
        }
        self.covered_below = wanted.end;
        Ok(())
    }
}

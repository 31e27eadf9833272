//! The parts of a file that start with no data.

use std::ops::Range;

use iotape_traces::{Extents, Op, Request};

/// Ranges are kept to whole blocks of this size, which any device can write directly.
const BLOCK: u64 = 4096;
const MOST_EARLY_WRITES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    Data,
    Hole,
    Unwritten,
}

#[derive(Default)]
pub struct Gaps {
    /// In order, once settled.
    ranges: Vec<(Range<u64>, Content)>,
    surveyed_at: u64,
    early_writes: Vec<Range<u64>>,
}

impl Gaps {
    pub fn of(extents: &Extents) -> Self {
        let mut ranges = Vec::new();
        for (own, content) in
            [(&extents.holes, Content::Hole), (&extents.unwritten, Content::Unwritten)]
        {
            let inner =
                |range: &Range<u64>| range.start.next_multiple_of(BLOCK)..range.end / BLOCK * BLOCK;
            ranges.extend(
                own.iter()
                    .map(inner)
                    .filter(|range| !range.is_empty())
                    .map(|range| (range, content)),
            );
        }
        ranges.sort_by_key(|(range, _)| range.start);
        Self { ranges, surveyed_at: extents.time_ns, early_writes: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn follow(&mut self, request: &Request) {
        if request.op != Op::Write || request.submit >= self.surveyed_at {
            return;
        }
        let blocks = request.offset / BLOCK * BLOCK
            ..(request.offset + request.length).next_multiple_of(BLOCK);
        let has_room = self.early_writes.len() < MOST_EARLY_WRITES;
        match self.early_writes.last_mut() {
            Some(last) if (last.start..=last.end).contains(&blocks.start) => {
                last.end = last.end.max(blocks.end)
            }
            _ if has_room => self.early_writes.push(blocks),
            _ => {}
        }
    }

    /// What was written before the file was looked at is taken to have been like the gap beside it.
    pub fn settle(&mut self) {
        self.early_writes.sort_by_key(|range| range.start);
        self.early_writes.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            last.end = if joins { last.end.max(next.end) } else { last.end };
            joins
        });
        let mut filled = Vec::new();
        for written in std::mem::take(&mut self.early_writes) {
            let first = self.ranges.partition_point(|(gap, _)| gap.end < written.start);
            let beside = self.ranges.get(first).filter(|(gap, _)| gap.start <= written.end);
            filled.extend(beside.map(|&(_, content)| (written, content)));
        }
        self.ranges.extend(filled);
        self.ranges.sort_by_key(|(range, _)| range.start);
        let mut reached = 0;
        self.ranges.retain_mut(|(range, _)| {
            range.start = range.start.max(reached);
            reached = reached.max(range.end);
            range.start < range.end
        });
    }

    /// A range, cut wherever its content changes.
    pub fn split(&self, mut range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Content)> {
        std::iter::from_fn(move || {
            let next = self.ranges.partition_point(|(gap, _)| gap.end <= range.start);
            let (end, content) = match self.ranges.get(next) {
                _ if range.is_empty() => return None,
                Some((gap, content)) if gap.start <= range.start => (gap.end, *content),
                Some((gap, _)) => (gap.start, Content::Data),
                None => (range.end, Content::Data),
            };
            let piece = range.start..end.min(range.end);
            range.start = piece.end;
            Some((piece, content))
        })
    }
}

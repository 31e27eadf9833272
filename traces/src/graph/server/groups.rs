//! A log's recorded syncs, each with the writes that its thread made just before it.

use std::ops::Range;

use super::recent::Recent;
use crate::graph::frontier::Frontier;
use crate::graph::profile::{Log, is_durable};
use crate::{Api, Catalog, Flags, Milestone, Op, Request, RequestId, ThreadId};

/// A longer stretch of writes is bulk work, and stays as it is.
pub const LONGEST_WRITE: u64 = 1 << 20;
/// How many rows of other threads may lie between a write and its sync.
const FURTHEST_SYNC: usize = 512;
/// A longer gap between them is no part of one commit.
const LONGEST_GAP_NS: u64 = 1_000_000;

/// The rows of one sync.
pub struct Rows {
    /// Their places in the chunk.
    pub places: Vec<usize>,
    /// The writes, as one.
    pub write: Option<Request>,
    pub sync: Option<Request>,
    pub end: u64,
}

impl Rows {
    /// Those that begin with the row at `first`, if any do.
    pub fn starting_at(rows: &[Request], first: usize, catalog: &Catalog) -> Option<Self> {
        let &Request { thread, file, submit, .. } = &rows[first];
        let mut found = Self { places: Vec::new(), write: None, sync: None, end: submit };
        let later = rows.iter().enumerate().skip(first).take(FURTHEST_SYNC);
        for (place, row) in later.filter(|(_, row)| row.thread == thread) {
            if row.file != file || row.submit > found.end + LONGEST_GAP_NS {
                return None;
            }
            found.places.push(place);
            found.end = row.reap?;
            match row.op {
                Op::Write => found.add_write(row)?,
                _ => found.sync = Some(*row),
            }
            if is_durable(row, catalog) {
                return Some(found);
            } else if row.op != Op::Write {
                return None;
            }
        }
        None
    }

    fn add_write(&mut self, row: &Request) -> Option<()> {
        let before = self.write.unwrap_or(row.at(row.offset, 0));
        let end = before.offset + before.length;
        let length = end.max(row.offset + row.length) - before.offset;
        let is_whole = row.api == Api::Sync
            && row.bytes() == row.length
            && !row.flags.intersects(Flags::COPIES)
            && (before.offset..=end).contains(&row.offset)
            && length <= LONGEST_WRITE;
        let write =
            Request { result: Some(length as i64), segments: 0, ..row.at(before.offset, length) };
        self.write = Some(write);
        is_whole.then_some(())
    }
}

#[derive(Clone)]
pub struct Group {
    pub id: RequestId,
    pub log: Log,
    pub times: Range<u64>,
    pub leader: ThreadId,
    /// The one before it in its lane.
    pub previous: Option<(RequestId, Range<u64>)>,
    /// One of another log, straight after which it was made.
    pub follows: Option<RequestId>,
}

impl Group {
    /// The one before it, if that would have served what was ready at this time.
    pub fn missed_since(&self, ready: u64) -> Option<(RequestId, Range<u64>)> {
        self.previous.clone().filter(|(_, times)| self.log.groups && ready <= times.start)
    }

    /// How long it took to begin, once the log was free and something was `ready`.
    pub fn patience(&self, ready: u64) -> u64 {
        let free_at = self.previous.as_ref().map_or(0, |(_, times)| times.end);
        self.times.start.saturating_sub(ready.max(free_at))
    }
}

#[derive(Default)]
pub struct Groups(Recent<Group, 32>);

impl Groups {
    pub fn add(&mut self, group: Group) {
        self.0.add(group);
    }

    pub fn with_id(&self, id: RequestId) -> Option<&Group> {
        self.latest(|group| group.id == id)
    }

    /// The one whose end a thread has last waited for, if that is what held it back.
    pub fn last_awaited(&self, frontier: &Frontier) -> Option<&Group> {
        let node = frontier.tightest()?.from;
        self.latest(|group| group.id == node.request && node.milestone == Milestone::End)
    }

    pub fn first_within(&self, times: Range<u64>) -> Option<&Group> {
        self.0
            .0
            .iter()
            .find(|group| times.start <= group.times.start && group.times.end <= times.end)
    }

    pub fn latest(&self, is_wanted: impl Fn(&Group) -> bool) -> Option<&Group> {
        self.0.0.iter().rfind(|group| is_wanted(group))
    }
}

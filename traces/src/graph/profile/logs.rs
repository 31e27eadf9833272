//! Finds the logs: files that are written in order, whose syncs never overlap, and that queries wait for.

use std::ops::Range;

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;

use crate::graph::queries::Query;
use crate::{Api, Catalog, FileId, Flags, Op, Request};

const LEAST_SYNCS: u64 = 8;
/// Logs in use at once. The syncs of any more are replayed as they were.
const MOST_LANES: usize = 256;
/// A log's next write may skip this much.
const PADDING_BYTES: u64 = 8 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Log {
    /// Logs that follow one another share this.
    pub lane: usize,
    /// Whether a sync serves all who wait. If not, each has its own in turn.
    pub groups: bool,
    pub is_guess: bool,
    /// Whether every query waits for a sync that is under way, as in an event loop.
    pub holds_up_all: bool,
    /// Whether none waits for its own.
    pub answers_early: bool,
}

/// Whether a row is a call that returns once its file is on stable storage.
pub fn is_durable(row: &Request, catalog: &Catalog) -> bool {
    let syncs_each = || catalog[row.file].syncs_each_write() || row.asks_for_sync();
    row.api == Api::Sync
        && (matches!(row.op, Op::Fsync | Op::Fdatasync) || row.op == Op::Write && syncs_each())
        && row.reap.is_some()
        && !row.failed()
        && !row.flags.intersects(Flags::COPIES)
}

/// Whether an answer came soon enough after a sync to have been waiting for it.
pub fn is_soon_after(sync: &Range<u64>, answered: u64) -> bool {
    (sync.end..=sync.end + ((sync.end - sync.start) / 2).max(1_000_000)).contains(&answered)
}

#[derive(Default)]
struct Flush {
    times: Range<u64>,
    /// The queries that waited through all of it, and were then answered.
    served: u32,
}

#[derive(Default)]
struct Candidate {
    /// Its last write in order. A few others in a row, as when a log wraps, move it.
    tail: Range<u64>,
    strays: u32,
    /// Since its last sync.
    is_in_order: Option<bool>,
    size: u64,
    writes: u64,
    growths: u64,
    is_read: bool,
    times: Range<u64>,
    /// The last few, the newest last.
    recent: ArrayVec<Flush, 3>,
    syncs: u64,
    syncs_in_order: u64,
    overlaps: u64,
    /// Syncs that served a query, and those that served several.
    serving: u64,
    shared: u64,
    /// Queries that waited through two syncs; that waited only for the end of one; and that came and went during one.
    passed_over: u64,
    held_up: u64,
    unmoved: u64,
}

impl Candidate {
    fn write(&mut self, row: &Request) {
        let written = row.offset..row.offset + row.length;
        let next = self.tail.start..=self.tail.end.saturating_add(PADDING_BYTES);
        let follows = row.api == Api::Sync && (self.writes == 0 || next.contains(&row.offset));
        self.is_in_order = Some(follows && self.is_in_order != Some(false));
        self.strays = if follows { 0 } else { self.strays + 1 };
        self.writes += 1;
        self.growths += u64::from(written.end > self.size);
        self.size = self.size.max(written.end);
        if follows || self.strays > 2 {
            self.tail = written;
            self.strays = 0;
        }
    }

    fn sync(&mut self, times: Range<u64>) {
        if self.syncs == 0 {
            self.times = times.clone();
        } else {
            self.overlaps += u64::from(times.start < self.times.end);
            self.times.end = self.times.end.max(times.end);
        }
        self.syncs += 1;
        self.syncs_in_order += u64::from(self.is_in_order.take() == Some(true));
        if self.recent.is_full() {
            self.recent.remove(0);
        }
        self.recent.push(Flush { times, served: 0 });
    }

    fn answered(&mut self, arrived: u64, now: u64) {
        let is_around = |sync: &Flush| sync.times.start < arrived && now < sync.times.end;
        self.unmoved += u64::from(self.recent.last().is_some_and(is_around));
        let Some(last) = self.recent.iter().rposition(|sync| sync.times.end <= now) else { return };
        let waited_through_two = last > 0 && self.recent[last - 1].times.start >= arrived;
        let sync = &mut self.recent[last];
        if sync.times.end <= arrived || !is_soon_after(&sync.times, now) {
            return;
        }
        if sync.times.start < arrived {
            self.held_up += 1;
            return;
        }
        sync.served += 1;
        self.serving += u64::from(sync.served == 1);
        self.shared += u64::from(sync.served == 2);
        self.passed_over += u64::from(waited_through_two);
    }

    fn as_log(&self) -> Option<Log> {
        let is_awaited = self.serving * 3 >= self.syncs;
        let holds_up_all = self.held_up >= 3 && self.held_up >= 5 * self.unmoved;
        let answers_early = !is_awaited && holds_up_all && self.held_up * 20 >= self.syncs;
        // Its readers have to find what the recorded writes had put there by then.
        let is_followed = self.is_read && self.growths * 2 > self.writes;
        let is_log = self.syncs >= LEAST_SYNCS
            && self.overlaps * 50 <= self.syncs
            && self.syncs_in_order * 3 >= self.syncs * 2
            && !is_followed
            && (is_awaited || answers_early);
        let does_group = answers_early || self.shared >= 2 && self.shared * 10 >= self.passed_over;
        let is_guess = !does_group && self.passed_over < 3;
        let groups = does_group || is_guess;
        is_log.then_some(Log { lane: 0, groups, is_guess, holds_up_all, answers_early })
    }
}

#[derive(Default)]
pub struct LogSurvey {
    candidates: FxHashMap<FileId, Candidate>,
    /// Those that were synced last.
    active: ArrayVec<FileId, 8>,
}

impl LogSurvey {
    pub fn request(&mut self, row: &Request, catalog: &Catalog) {
        if row.op == Op::Write {
            let size = catalog[row.file].size.unwrap_or(0);
            let new = || Candidate { size, ..Candidate::default() };
            self.candidates.entry(row.file).or_insert_with(new).write(row);
        }
        let Some(candidate) = self.candidates.get_mut(&row.file) else { return };
        candidate.is_read |= row.op == Op::Read;
        if let Some(end) = row.reap
            && is_durable(row, catalog)
        {
            candidate.sync(row.submit..end);
            self.active.retain(|file| *file != row.file);
            if self.active.is_full() {
                self.active.remove(0);
            }
            self.active.push(row.file);
        }
    }

    pub fn answered(&mut self, query: &Query, now: u64) {
        if query.overlaps {
            return;
        }
        for file in &self.active {
            if let Some(candidate) = self.candidates.get_mut(file) {
                candidate.answered(query.arrived, now);
            }
        }
    }

    pub fn finish(self) -> FxHashMap<FileId, Log> {
        let found = self.candidates.iter();
        let mut found = Vec::from_iter(
            found.filter_map(|(&file, own)| Some((own.times.clone(), file, own.as_log()?))),
        );
        found.sort_by_key(|(times, file, _)| (times.start, *file));
        let mut lanes_free_at = Vec::new();
        let mut logs = FxHashMap::default();
        for (times, file, log) in found {
            let free = lanes_free_at.iter().position(|&free_at| free_at <= times.start);
            let lane = free.unwrap_or(lanes_free_at.len());
            if lane < MOST_LANES {
                lanes_free_at.resize(lanes_free_at.len().max(lane + 1), 0);
                lanes_free_at[lane] = times.end;
                logs.insert(file, Log { lane, ..log });
            }
        }
        logs
    }
}

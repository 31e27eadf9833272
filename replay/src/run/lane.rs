//! Group commit. A log makes one sync at a time, and each serves all who were ready when it began.
//!
//! This is told the time, and does no waiting and no I/O itself.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use iotape_traces::graph::Vertices;
use iotape_traces::stats::Distribution;
use iotape_traces::{FileId, Request};

use super::cue::Marks;
use crate::clock::NEVER;

/// A write or a sync of a log, in the form that its maker needs.
pub trait Call {
    fn row(&self) -> &Request;

    /// Whether it goes to its file's end, whatever its offset.
    fn appends(&self) -> bool;

    /// It has taken in the writes after it.
    fn lengthen(&mut self, length: u64);
}

impl Call for Request {
    fn row(&self) -> &Request {
        self
    }

    fn appends(&self) -> bool {
        self.op_flags & libc::RWF_APPEND as u32 != 0
    }

    fn lengthen(&mut self, length: u64) {
        self.length = length;
        self.result = Some(length as i64);
    }
}

/// See [`iotape_traces::graph::Commit`].
pub struct Commit<C> {
    pub lane: usize,
    pub file: FileId,
    pub is_shared: bool,
    pub patience_ns: u64,
    pub group: Option<u64>,
    pub write: Option<C>,
    pub sync: Option<C>,
    pub replaces: u32,
    pub marks: Arc<Marks>,
}

/// What a sync for these commits takes: their writes, with those that touch or overlap made one, and then the sync.
pub fn calls_for<C: Call>(commits: &mut [Commit<C>]) -> Vec<C> {
    let mut calls = Vec::from_iter(commits.iter_mut().filter_map(|commit| commit.write.take()));
    calls.sort_by_key(|write| write.row().offset);
    calls.dedup_by(|next, so_far| {
        let (next, run) = (next.row(), so_far.row());
        // Parts of one recorded write may have gone with another sync, and a log has no holes.
        let is_near = so_far.appends() || next.offset <= run.offset + run.length + (64 << 10);
        let length = match so_far.appends() {
            true => run.length + next.length,
            false => (next.offset + next.length - run.offset).max(run.length),
        };
        let joins = is_near && length <= Vertices::LONGEST_WRITE;
        if joins {
            so_far.lengthen(length);
        }
        joins
    });
    calls.extend(commits.iter_mut().find_map(|commit| commit.sync.take()));
    calls
}

pub struct Lane<C> {
    /// By when each is ready, and then by id.
    commits: BTreeMap<(u64, u64), Box<Commit<C>>>,
    vacancies: BTreeMap<(u64, u64), Arc<Marks>>,
    last_sync: Range<u64>,
    /// Its station needs no waking for anything that is ready from then on.
    looks_at: Option<u64>,
    /// How many it has made, and how many recorded ones those stand for.
    pub syncs: u64,
    pub recorded_syncs: u64,
    /// When the log would be free had each commit a sync of its own, and how much longer each would have waited.
    ungrouped_free_at: u64,
    pub ungrouped_delays: Distribution,
}

impl<C> Lane<C> {
    pub fn new() -> Self {
        Self {
            commits: BTreeMap::new(),
            vacancies: BTreeMap::new(),
            last_sync: 0..0,
            looks_at: None,
            syncs: 0,
            recorded_syncs: 0,
            ungrouped_free_at: 0,
            ungrouped_delays: Distribution::default(),
        }
    }

    /// Returns whether its station must be woken.
    pub fn enqueue(&mut self, ready: u64, id: u64, commit: Box<Commit<C>>) -> bool {
        self.recorded_syncs += u64::from(commit.replaces > 0);
        self.commits.insert((ready, id), commit);
        self.looks_at.is_none_or(|time| ready < time)
    }

    /// Likewise.
    pub fn await_vacancy(&mut self, ready: u64, id: u64, marks: Arc<Marks>) -> bool {
        self.vacancies.insert((ready, id), marks);
        self.looks_at.is_none_or(|time| ready < time)
    }

    /// Between syncs: the next whose wait for a vacancy is over by `now`, and when it was.
    pub fn next_vacancy(&mut self, now: u64) -> Option<(Arc<Marks>, u64)> {
        let first = self.vacancies.first_entry().filter(|first| first.key().0 <= now)?;
        let ready = first.key().0;
        let was_held_up = self.last_sync.start < ready && ready < self.last_sync.end;
        Some((first.remove(), if was_held_up { self.last_sync.end } else { ready }))
    }

    pub fn sync_is_due_at(&self) -> u64 {
        let mut due = NEVER;
        for (&(ready, _), commit) in &self.commits {
            if ready >= due {
                break;
            }
            due = due.min(ready.max(self.last_sync.end) + commit.patience_ns);
        }
        due
    }

    /// When its station next has something to do, for which it now goes to sleep.
    pub fn rest(&mut self) -> u64 {
        let vacancy = self.vacancies.keys().next().map_or(NEVER, |(ready, _)| *ready);
        *self.looks_at.insert(self.sync_is_due_at().min(vacancy))
    }

    /// A sync begins. Gives those that it serves.
    pub fn begin(&mut self, now: u64) -> Vec<Commit<C>> {
        self.looks_at = Some(0);
        self.syncs += 1;
        let Some(first) = self.commits.values().next() else { return Vec::new() };
        let (file, most) = (first.file, if first.is_shared { usize::MAX } else { 1 });
        let served = self.commits.extract_if(..=(now, u64::MAX), |_, commit| commit.file == file);
        served.take(most).map(|(_, commit)| *commit).collect()
    }

    pub fn end(&mut self, times: Range<u64>, served: usize) {
        for _ in 0..served {
            self.ungrouped_free_at =
                self.ungrouped_free_at.max(times.start) + (times.end - times.start);
            self.ungrouped_delays.record(self.ungrouped_free_at - times.end);
        }
        self.last_sync = times;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size of each group, when a sync takes this long and commits are ready every 10.
    fn groups(sync: u64, is_shared: bool) -> Vec<usize> {
        let mut lane = Lane::<Request>::new();
        for id in 0..6 {
            let commit = Commit {
                lane: 0,
                file: FileId(0),
                is_shared,
                patience_ns: 1,
                group: None,
                write: None,
                sync: None,
                replaces: 0,
                marks: Arc::default(),
            };
            lane.enqueue(10 * id, id, Box::new(commit));
        }
        let mut sizes = Vec::new();
        while lane.sync_is_due_at() != NEVER {
            let now = lane.sync_is_due_at();
            let served = lane.begin(now).len();
            lane.end(now..now + sync, served);
            sizes.push(served);
        }
        sizes
    }

    #[test]
    fn a_sync_serves_all_who_were_ready_when_it_began() {
        assert_eq!(groups(5, true), [1; 6]);
        assert_eq!(groups(25, true), [1, 2, 3]);
        assert_eq!(groups(25, false), [1; 6]);
    }
}

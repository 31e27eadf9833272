//! The parts of a server's graph that no worker makes: its queries' arrivals and answers, and its commits.
//!
//! Each is worked out, by whichever thread lets it go, as soon as all that it waits for is known. Its time
//! may still be to come. Only a commit, work that must be spent, and what may meet an obstacle go on to a [station](super::station).

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::sync::Arc;

use iotape_traces::graph::{Profile, Work};
use iotape_traces::stats::Distribution;
use iotape_traces::{ConnectionId, Milestone, Note, NoteKind, ThreadId, Turn, TurnKind};
use rustc_hash::FxHashMap;

use super::cue::{Awaited, Cue, Marks, Waiter};
use super::lane::{Commit, Lane};
use super::processors::Processors;
use crate::clock::NEVER;

pub struct Point<C> {
    pub id: u64,
    pub cue: Cue,
    pub obstacle: Option<Box<Obstacle>>,
    pub not_before: u64,
    pub thread: ThreadId,
    pub work: Work,
    pub action: Action<C>,
}

/// See [`iotape_traces::graph::Obstacle`].
pub struct Obstacle {
    pub begins: Cue,
    pub ends: Vec<Awaited>,
}

pub enum Action<C> {
    /// `None` if the query is not to be in the result.
    Arrive(Option<ConnectionId>),
    Answer(Option<ConnectionId>),
    Commit(Box<Commit<C>>),
    Group {
        commits: u32,
    },
    Vacancy {
        lane: usize,
    },
}

struct Group {
    marks: Arc<Marks>,
    commits_left: u32,
    began: u64,
    ended: u64,
}

/// A point that has been worked out. It counts as taken, and is in the result, once its time has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Passed {
    pub time: u64,
    pub id: u64,
    thread: ThreadId,
    cpu_ns: u64,
    /// Its connection, and whether it is an answer.
    turn: Option<(ConnectionId, bool)>,
}

impl Passed {
    pub fn turn(&self) -> Option<Turn> {
        let (connection, is_answer) = self.turn?;
        let read = TurnKind::Read { arrived_ns: Some(self.time) };
        Some(Turn::new(
            self.time,
            connection,
            self.thread,
            if is_answer { TurnKind::Sent } else { read },
        ))
    }
}

pub struct Points<C> {
    parked: FxHashMap<u64, Point<C>>,
    groups: FxHashMap<u64, Group>,
    pub lanes: Vec<Lane<C>>,
    /// For each thread that spends work: its points, by when each can begin.
    burners: Vec<BTreeMap<(u64, u64), Point<C>>>,
    /// Those that have obstacles, by when each is ready.
    approaching: BTreeMap<(u64, u64), Point<C>>,
    processors: Option<Arc<Processors>>,
    /// The lanes' posts are numbered from here. The burners' come after them, and then the lookout's.
    first_post: usize,
    passed: BinaryHeap<Reverse<Passed>>,
    /// Those that are to look again. Workers stay here until the caller wakes them.
    roused: Vec<Waiter>,
    pub to_wake: Vec<usize>,
    unfinished: u64,
    pub have_all_come: bool,
}

impl<C> Points<C> {
    pub fn new(
        first_post: usize,
        lanes: usize,
        burners: usize,
        processors: Option<Arc<Processors>>,
    ) -> Self {
        Self {
            parked: FxHashMap::default(),
            groups: FxHashMap::default(),
            lanes: (0..lanes).map(|_| Lane::new()).collect(),
            burners: (0..burners).map(|_| BTreeMap::new()).collect(),
            approaching: BTreeMap::new(),
            processors,
            first_post,
            passed: BinaryHeap::new(),
            roused: Vec::new(),
            to_wake: Vec::new(),
            unfinished: 0,
            have_all_come: false,
        }
    }

    pub fn are_done(&self) -> bool {
        self.have_all_come && !self.has_unfinished()
    }

    pub fn has_unfinished(&self) -> bool {
        self.unfinished > 0
    }

    pub fn add(&mut self, point: Point<C>) {
        self.unfinished += 1;
        self.look_at(point);
        self.settle();
    }

    /// Something has happened that this was waiting for.
    pub fn rouse(&mut self, waiter: Waiter) {
        self.roused.push(waiter);
    }

    /// Works out all that follows from what has happened.
    pub fn settle(&mut self) {
        while let Some(waiter) = self.roused.pop() {
            match waiter {
                Waiter::Worker(worker) => self.to_wake.push(worker),
                Waiter::Point(id) => {
                    if let Some(point) = self.parked.remove(&id) {
                        self.look_at(point);
                    }
                }
            }
        }
        if self.are_done() {
            self.to_wake.extend(self.first_post..=self.lookout());
        }
    }

    fn lookout(&self) -> usize {
        self.first_post + self.lanes.len() + self.burners.len()
    }

    /// Decides for those that are ready by `now` whether their obstacles are in the way. Gives when the next is.
    pub fn meet_obstacles(&mut self, now: u64) -> Option<u64> {
        loop {
            let first = self.approaching.first_entry()?;
            let (ready, _) = *first.key();
            if ready > now {
                return Some(ready);
            }
            let mut point = first.remove();
            if let Some(obstacle) = point.obstacle.take()
                && obstacle.begins.ready(Waiter::Point(point.id)).is_ok_and(|began| began <= ready)
            {
                point.cue.awaited.extend(obstacle.ends);
            }
            self.look_at(point);
            self.settle();
        }
    }

    fn burner_of(&self, thread: ThreadId) -> Option<usize> {
        (thread.0 as usize).checked_rem(self.burners.len())
    }

    fn look_at(&mut self, point: Point<C>) {
        let spared_ns = self.processors.as_ref().map_or(0, |own| own.spared(point.work));
        let Ok(ready) = point.cue.ready_less(spared_ns, Waiter::Point(point.id)) else {
            self.parked.insert(point.id, point);
            return;
        };
        let ready = ready.max(point.not_before);
        if point.obstacle.is_some() {
            self.approaching.insert((ready, point.id), point);
            self.to_wake.push(self.lookout());
            return;
        }
        let must_spend = self.processors.as_ref().is_some_and(|own| own.must_spend(point.work));
        match self.burner_of(point.thread) {
            Some(burner) if must_spend && !matches!(point.action, Action::Group { .. }) => {
                let begins = ready.saturating_sub(point.cue.late_part(point.work.cpu_ns));
                self.burners[burner]
                    .insert((begins, point.id), Point { not_before: ready, ..point });
                self.to_wake.push(self.first_post + self.lanes.len() + burner);
            }
            _ => self.act(point, ready),
        }
    }

    /// A point is ready, and its work is done.
    pub fn act(&mut self, point: Point<C>, time: u64) {
        let Point { id, cue, thread, work, action, .. } = point;
        let mut passed = Passed { time, id, thread, cpu_ns: work.cpu_ns, turn: None };
        match action {
            Action::Arrive(connection) => {
                passed.turn = connection.map(|connection| (connection, false));
                self.finish(&cue.own, time, time);
            }
            Action::Answer(connection) => {
                passed.turn = connection.map(|connection| (connection, true));
                self.finish(&cue.own, time, time);
            }
            Action::Group { commits } => {
                self.groups.insert(
                    id,
                    Group { marks: cue.own, commits_left: commits, began: 0, ended: 0 },
                );
            }
            Action::Commit(commit) => {
                let lane = commit.lane;
                if self.lanes[lane].enqueue(time, id, commit) {
                    self.to_wake.push(self.first_post + lane);
                }
            }
            Action::Vacancy { lane } => {
                if self.lanes[lane].await_vacancy(time, id, cue.own) {
                    self.to_wake.push(self.first_post + lane);
                }
            }
        }
        self.passed.push(Reverse(passed));
    }

    /// A burner's next point, if its work can begin by `now`; or else when that can.
    pub fn next_work(&mut self, burner: usize, now: u64) -> Result<Point<C>, u64> {
        match self.burners[burner].first_entry() {
            Some(first) if first.key().0 <= now => Ok(first.remove()),
            first => Err(first.map_or(NEVER, |first| first.key().0)),
        }
    }

    /// For a log that is between syncs: when the next was due and whom it serves, or else when to look again.
    pub fn next_sync(&mut self, lane: usize, now: u64) -> Result<(u64, Vec<Commit<C>>), u64> {
        while let Some((marks, time)) = self.lanes[lane].next_vacancy(now) {
            self.finish(&marks, time, time);
            self.settle();
        }
        let lane = &mut self.lanes[lane];
        match lane.sync_is_due_at() {
            due if due <= now => Ok((due, lane.begin(now))),
            _ => Err(lane.rest()),
        }
    }

    pub fn end_sync(&mut self, lane: usize, commits: &[Commit<C>], times: Range<u64>) {
        self.lanes[lane].end(times.clone(), commits.len());
        for commit in commits {
            self.finish_commit(commit, times.start, times.end);
        }
    }

    /// What became of the logs' syncs.
    pub fn notes(&self, profile: &Profile) -> Vec<Note> {
        let made = self.lanes.iter().map(|lane| lane.syncs).sum();
        let recorded = self.lanes.iter().map(|lane| lane.recorded_syncs).sum();
        let mut delays = Distribution::default();
        for lane in &self.lanes {
            delays.merge(&lane.ungrouped_delays);
        }
        let mut notes = Vec::new();
        if made > 0 {
            notes.push(NoteKind::Regrouped { recorded, made }.into());
        }
        if profile.guesses_groups()
            && let Some(further_ns @ 1..) = delays.quantile(0.99)
        {
            notes.push(NoteKind::GroupsGuessed { further_ns }.into());
        }
        notes
    }

    fn finish(&mut self, marks: &Marks, began: u64, ended: u64) {
        self.unfinished -= 1;
        for (milestone, time) in Milestone::ALL.into_iter().zip([began, ended, ended]) {
            self.roused.extend(marks.reach(milestone, time));
        }
    }

    fn finish_commit(&mut self, commit: &Commit<C>, began: u64, ended: u64) {
        self.finish(&commit.marks, began, ended);
        let Some(id) = commit.group else { return };
        let Some(group) = self.groups.get_mut(&id) else { return };
        group.began = group.began.max(began);
        group.ended = group.ended.max(ended);
        group.commits_left -= 1;
        if group.commits_left == 0
            && let Some(group) = self.groups.remove(&id)
        {
            self.finish(&group.marks, group.began, group.ended);
        }
    }

    /// When the next is due to pass.
    pub fn next_time(&self) -> Option<u64> {
        self.passed.peek().map(|next| next.0.time)
    }

    /// Gives up those whose time has come by `horizon`, in order.
    pub fn take_passed(&mut self, horizon: u64, taken: &mut Vec<Passed>) {
        while self.next_time().is_some_and(|time| time <= horizon)
            && let Some(Reverse(passed)) = self.passed.pop()
        {
            if let Some(processors) = &self.processors {
                processors.demand(passed.cpu_ns, self.burner_of(passed.thread));
            }
            taken.push(passed);
        }
    }
}

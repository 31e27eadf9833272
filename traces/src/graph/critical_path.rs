//! What the run as a whole waited for: the chain of requests that its last one hung on.
//!
//! Each request hangs on the dependency that let it go last, so the chains form a tree, whose true
//! branch is known only at the end. Dependencies reach only so far back, and the rows beyond that are
//! folded into a tally for each branch that is still alive.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::dependency::{Dependency, Milestone, Step};
use crate::patterns::{self, LEAST_GROUP};
use crate::{Chunk, Op, Reason, Request, limits, text};

/// The parts that a tally keeps apart. Smaller ones are pooled by their kind of file, and failing that by operation.
const MOST_PARTS: usize = 64;
const REACH: usize = limits::REACH as usize;

/// Where the time of the run's critical path went.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CriticalPath {
    /// The share of the run that waited for any request. The rest is computing, timers and clients.
    pub io_share: f64,
    /// The same for each file and operation, the largest first.
    pub parts: Vec<PathPart>,
    /// The largest, in a sentence.
    pub text: String,
}

/// One file's and operation's part of a [`CriticalPath`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PathPart {
    /// The operation.
    pub op: Op,
    /// The file, the pattern of four or more of one kind, or `None` for many that each had little.
    pub path: Option<String>,
    /// How long the run waited for those.
    pub time_ns: u64,
    /// That, as a share of the run from 0 to 1.
    pub share: f64,
    /// What the operation mostly waits for, if one reason has two thirds of its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
}

impl PathPart {
    /// `fdatasync of /db/log`.
    pub fn label(&self) -> String {
        let path = self.path.as_deref().map(|path| text::shortened(path, 80));
        format!("{} of {}", self.op, path.as_deref().unwrap_or("other files"))
    }
}

/// An operation's code, and its path's number.
type Key = (u8, Option<u32>);
type Tally = FxHashMap<Key, u64>;

#[derive(Clone)]
enum Parent {
    /// A row that is still held, by its id, and the time up to which it was waited for.
    Held(u64, u64),
    Folded(Arc<Tally>),
}

struct Vertex {
    key: Key,
    /// By milestone. One that was not seen is at the submit.
    times: [u64; 3],
    parent: Parent,
}

#[derive(Default)]
pub struct Builder {
    window: Range<u64>,
    first_id: u64,
    rows: Vec<Vertex>,
    /// The latest end, and what hangs on that.
    last: Option<(u64, Parent)>,
    has_dependencies: bool,
    /// By file id: the number of its path.
    path_of: Vec<Option<u32>>,
    /// Of paths and of patterns.
    numbers: FxHashMap<String, u32>,
    /// By number: its pattern's, and how many paths it is the pattern of.
    kinds: Vec<(u32, usize)>,
}

/// The one among a row's dependencies that let it go last, and when that reached its milestone.
pub fn last_awaited(
    dependencies: &[Dependency],
    time_of: impl Fn(&Dependency) -> Option<u64>,
) -> Option<(u64, u64)> {
    let freed_at = |own: &Dependency| {
        let time = time_of(own)?;
        Some((time.saturating_add(own.delay_ns), time, own.on.0))
    };
    dependencies.iter().filter_map(freed_at).max().map(|(_, time, on)| (on, time))
}

impl Builder {
    pub fn new(window: Range<u64>) -> Self {
        Self { window, ..Self::default() }
    }

    pub fn take(&mut self, chunk: &Chunk) {
        self.has_dependencies |= chunk.steps.have_dependencies();
        if !self.has_dependencies {
            return;
        }
        for Step { id, row: request, dependencies } in chunk.steps.iter() {
            if !self.window.contains(&request.submit) {
                continue;
            }
            if id.0 != self.first_id + self.rows.len() as u64 {
                self.fold(self.rows.len());
                self.first_id = id.0;
            } else if self.rows.len() == 3 * REACH {
                self.fold(2 * REACH);
            }
            let file = request.file.0 as usize;
            if file >= self.path_of.len() {
                self.path_of.resize(file + 1, None);
            }
            let path = self.path_of[file]
                .unwrap_or_else(|| self.number(&chunk.catalog[request.file].path));
            self.path_of[file] = Some(path);
            self.add(id.0, request, path, dependencies);
        }
    }

    fn number(&mut self, path: &str) -> u32 {
        if let Some(&known) = self.numbers.get(path) {
            return known;
        }
        let [number, pattern] = [path.into(), patterns::file(path)].map(|name| {
            let next = self.numbers.len() as u32;
            *self.numbers.entry(name).or_insert_with(|| {
                self.kinds.push((next, 0));
                next
            })
        });
        self.kinds[number as usize].0 = pattern;
        self.kinds[pattern as usize].1 += 1;
        number
    }

    /// With the files of each kind that has enough taken together.
    fn grouped(&self, tally: &Tally) -> Tally {
        let mut grouped = Tally::default();
        for (&(op, path), &more) in tally {
            let pattern = path.map(|path| self.kinds[path as usize].0);
            let pattern = pattern.filter(|&pattern| self.kinds[pattern as usize].1 >= LEAST_GROUP);
            let time = grouped.entry((op, pattern.or(path))).or_default();
            *time = time.saturating_add(more);
        }
        grouped
    }

    fn row(&self, id: u64) -> Option<&Vertex> {
        self.rows.get(id.checked_sub(self.first_id)? as usize)
    }

    fn add(&mut self, id: u64, request: &Request, path: u32, dependencies: &[Dependency]) {
        let time_of = |own: &Dependency| Some(self.row(own.on.0)?.times[own.milestone as usize]);
        // One with none goes with the row before it, as it does in a replay.
        let parent = match last_awaited(dependencies, time_of) {
            Some((on, time)) => Parent::Held(on, time.min(request.submit)),
            None if self.rows.is_empty() => Parent::Folded(Arc::default()),
            None => Parent::Held(id - 1, 0),
        };
        let times = match request.takes_time() {
            true => [Some(request.submit), request.accept, request.end()],
            false => [None; 3],
        };
        let times = times.map(|time| time.unwrap_or(request.submit).min(self.window.end));
        let end = times[Milestone::End as usize];
        if self.last.as_ref().is_none_or(|last| end >= last.0) {
            self.last = Some((end, Parent::Held(id, end)));
        }
        self.rows.push(Vertex { key: (request.op as u8, Some(path)), times, parent });
    }

    /// The time on the way back from `from`. `known` has that from some rows' submits.
    fn tally(&self, from: &Parent, known: &FxHashMap<u64, Arc<Tally>>) -> Arc<Tally> {
        let mut tally = Tally::default();
        let mut next = from;
        let earlier = loop {
            let (id, until) = match next {
                Parent::Folded(earlier) => break earlier,
                Parent::Held(id, until) => (id, until),
            };
            let row = &self.rows[(id - self.first_id) as usize];
            let time = tally.entry(row.key).or_default();
            *time = time.saturating_add(until.saturating_sub(row.times[0]));
            match known.get(id) {
                Some(earlier) => break earlier,
                None => next = &row.parent,
            }
        };
        for (&key, &more) in earlier.iter() {
            let time = tally.entry(key).or_default();
            *time = time.saturating_add(more);
        }
        if tally.len() > 2 * MOST_PARTS {
            tally = self.grouped(&tally);
        }
        if tally.len() > 2 * MOST_PARTS {
            let parts = ranked(&tally);
            tally = parts[..MOST_PARTS].iter().copied().collect();
            for &((op, _), more) in &parts[MOST_PARTS..] {
                let time = tally.entry((op, None)).or_default();
                *time = time.saturating_add(more);
            }
        }
        Arc::new(tally)
    }

    /// Lets go of the first `count` rows.
    fn fold(&mut self, count: usize) {
        let first_id = self.first_id;
        let boundary = first_id + count as u64;
        let old_row = |parent: &Parent| match parent {
            Parent::Held(id, _) if *id < boundary => Some((id - first_id) as usize),
            _ => None,
        };
        // Branches join, and what lies before a join is added up once.
        let mut visits = vec![0_u8; count];
        let kept = self.rows[count..].iter().map(|row| &row.parent);
        for mut next in kept.chain(self.last.as_ref().map(|last| &last.1)) {
            while let Some(index) = old_row(next) {
                visits[index] = visits[index].saturating_add(1);
                if visits[index] > 1 {
                    break;
                }
                next = &self.rows[index].parent;
            }
        }
        let mut known = FxHashMap::default();
        for index in (0..count).filter(|&index| visits[index] > 1) {
            let tally = self.tally(&self.rows[index].parent, &known);
            known.insert(self.first_id + index as u64, tally);
        }
        let folded = |builder: &Self, parent: &Parent| {
            old_row(parent).map(|_| Parent::Folded(builder.tally(parent, &known)))
        };
        // A tally goes back through old rows alone, so the others can change in place.
        for index in count..self.rows.len() {
            if let Some(parent) = folded(self, &self.rows[index].parent) {
                self.rows[index].parent = parent;
            }
        }
        if let Some((end, parent)) = &self.last
            && let Some(parent) = folded(self, parent)
        {
            self.last = Some((*end, parent));
        }
        self.rows.drain(..count);
        self.first_id = boundary;
    }

    /// `None` for a trace without wake-ups.
    pub fn finish(
        self,
        duration_ns: u64,
        main_reason: impl Fn(Op) -> Option<Reason>,
    ) -> Option<CriticalPath> {
        let tally = self.grouped(&self.tally(&self.last.as_ref()?.1, &FxHashMap::default()));
        let mut paths = vec![None; self.numbers.len()];
        for (path, number) in self.numbers {
            paths[number as usize] = Some(path);
        }
        let whole = tally.values().map(|&time| time as f64).sum::<f64>().max(duration_ns as f64);
        let part = |((op, path), time_ns): (Key, u64)| PathPart {
            op: Op::ALL[usize::from(op)],
            path: path.and_then(|number| paths[number as usize].clone()),
            time_ns,
            share: time_ns as f64 / whole,
            reason: main_reason(Op::ALL[usize::from(op)]),
        };
        let parts = Vec::from_iter(ranked(&tally).into_iter().filter(|own| own.1 > 0).map(part));
        let io_share: f64 = parts.iter().map(|part| part.share).sum();
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        let mut text = match &parts[..] {
            [first, ..] if first.share >= 0.01 => {
                let why = first
                    .reason
                    .map_or_else(String::new, |own| format!(" (mostly {})", own.label()));
                format!("{} of the run waited for {}{why}", percent(first.share), first.label())
            }
            _ => "no file and operation held the run up for 1% of its time".into(),
        };
        for part in parts.iter().skip(1).take(2).filter(|part| part.share >= 0.05) {
            text += &format!(", {} for {}", percent(part.share), part.label());
        }
        text += &format!("; {} of it was not waiting for I/O", percent((1.0 - io_share).max(0.0)));
        Some(CriticalPath { io_share, parts, text })
    }
}

fn ranked(tally: &Tally) -> Vec<(Key, u64)> {
    let mut parts = Vec::from_iter(tally.iter().map(|(&key, &time)| (key, time)));
    parts.sort_by_key(|&(key, time)| (Reverse(time), key));
    parts
}

//! Keeps a graph true where some rows are left out. What waited for one of those waits for what it did,
//! and for as long again as it took.

use std::collections::VecDeque;

use arrayvec::ArrayVec;

use super::dependency::{Dependency, Milestone, Step};
use crate::{RequestId, limits};

/// A dependency on a row that is kept.
#[derive(Clone, Debug)]
pub struct Link<T> {
    /// That row.
    pub on: T,
    /// What of it was waited for.
    pub milestone: Milestone,
    id: u64,
    /// When that milestone was, and when it let the waiting row go.
    time: u64,
    ready_at: u64,
}

impl<T> Link<T> {
    /// See [`Dependency::delay_ns`](crate::Dependency::delay_ns).
    pub fn delay_ns(&self) -> u64 {
        (self.ready_at - self.time).min(limits::TIME_NS)
    }
}

/// Those of one row.
pub type Links<T> = ArrayVec<Link<T>, { limits::DEPENDENCIES }>;

enum Fate<T> {
    Kept(T),
    LeftOut(Box<[Link<T>]>),
}

struct Passed<T> {
    /// By milestone. One that was not seen is at the submit.
    times: [u64; 3],
    fate: Fate<T>,
}

/// Is given every row in turn, to [`keep`](Self::keep) or [`leave_out`](Self::leave_out). `T` is
/// whatever its user knows a kept row by.
pub struct Splice<T> {
    /// The rows that a dependency can still reach.
    recent: VecDeque<Passed<T>>,
    next_id: u64,
}

impl<T> Default for Splice<T> {
    fn default() -> Self {
        Self { recent: VecDeque::new(), next_id: 0 }
    }
}

impl<T: Clone> Splice<T> {
    /// What the next row waits for. There is nothing if it goes with the row before it, and that is kept.
    #[inline]
    pub fn links(&self, step: Step) -> Links<T> {
        let links = self.links_of(step.dependencies);
        let follows_a_gap =
            self.recent.back().is_some_and(|row| matches!(row.fate, Fate::LeftOut(_)));
        if links.is_empty() && follows_a_gap { self.place(step) } else { links }
    }

    /// What some dependencies of the next row or [vertex](super::Vertex) come to.
    #[inline]
    pub fn links_of<'a>(&self, dependencies: impl IntoIterator<Item = &'a Dependency>) -> Links<T> {
        let mut links = Links::new();
        for dependency in dependencies {
            self.follow(dependency.on.0, dependency.milestone, dependency.delay_ns, &mut links);
        }
        links
    }

    /// The same for a row that must wait for something: with no other link, it keeps its distance from the one before.
    #[inline]
    pub fn links_or_place(&self, step: Step) -> Links<T> {
        let links = self.links(step);
        if links.is_empty() { self.place(step) } else { links }
    }

    fn place(&self, step: Step) -> Links<T> {
        let mut links = Links::new();
        if let Some(before) = self.recent.back() {
            let gap = step.row.submit.saturating_sub(before.times[0]);
            self.follow(self.next_id - 1, Milestone::Submit, gap, &mut links);
        }
        links
    }

    /// The next row is kept.
    #[inline]
    pub fn keep(&mut self, step: Step, handle: T) {
        self.remember(step.id, times_of(step), Fate::Kept(handle));
    }

    /// The next is a vertex that is no row, and is kept.
    pub fn keep_vertex(&mut self, id: RequestId, time_ns: u64, handle: T) {
        self.remember(id, [time_ns; 3], Fate::Kept(handle));
    }

    /// The next row is not.
    pub fn leave_out(&mut self, step: Step) {
        let links = self.links_or_place(step);
        self.remember(step.id, times_of(step), Fate::LeftOut(links.into_iter().collect()));
    }

    /// Lets go of the oldest rows, for as long as they are kept and no longer wanted.
    pub fn forget_while(&mut self, is_stale: impl Fn(&T) -> bool) {
        let can_go = |row: &mut Passed<T>| matches!(&row.fate, Fate::Kept(own) if is_stale(own));
        while self.recent.pop_front_if(can_go).is_some() {}
    }

    #[inline]
    fn remember(&mut self, id: RequestId, times: [u64; 3], fate: Fate<T>) {
        if id.0 != self.next_id {
            self.recent.clear();
        } else if self.recent.len() as u64 == limits::REACH {
            self.recent.pop_front();
        }
        self.recent.push_back(Passed { times, fate });
        self.next_id = id.0 + 1;
    }

    #[inline]
    fn follow(&self, id: u64, milestone: Milestone, delay_ns: u64, links: &mut Links<T>) {
        let place = (self.recent.len() as u64 + id).checked_sub(self.next_id);
        let Some(row) = place.and_then(|place| self.recent.get(place as usize)) else { return };
        let time = row.times[milestone as usize];
        match &row.fate {
            Fate::Kept(on) => {
                add(Link { on: on.clone(), milestone, id, time, ready_at: time + delay_ns }, links);
            }
            Fate::LeftOut(its_own) => {
                for link in its_own {
                    let ready_at = link.ready_at.saturating_add(time - row.times[0] + delay_ns);
                    add(Link { ready_at, ..link.clone() }, links);
                }
            }
        }
    }
}

#[inline]
fn times_of(Step { row, .. }: Step) -> [u64; 3] {
    Milestone::ALL.map(|own| own.of(row).unwrap_or(row.submit))
}

/// Keeps those that came closest to holding the row back.
#[inline]
fn add<T>(new: Link<T>, links: &mut Links<T>) {
    let same = links.iter().position(|old| old.id == new.id && old.milestone == new.milestone);
    let rival = match same {
        None if links.is_full() => (0..links.len()).min_by_key(|&index| links[index].ready_at),
        same => same,
    };
    match rival {
        Some(index) if links[index].ready_at < new.ready_at => links[index] = new,
        Some(_) => {}
        None => links.push(new),
    }
}

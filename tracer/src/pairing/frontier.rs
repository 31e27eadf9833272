//! What a thread's present position depends on: a few milestones of earlier requests.
//!
//! Running, or waiting for the outside, takes as long in a replay, so it changes nothing here.
//! Waiting for something that the replay does for itself is *slack* for all that came before.

use arrayvec::ArrayVec;
use iotape_traces::Milestone;

const MOST: usize = 4;
/// A delay this much longer is not worth a dependency of its own.
const TOLERANCE_NS: u64 = 20_000;

/// Milestones that a replay reaches in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// A thread's own calls.
    Thread(u32),
    /// The ends of a queue's reads and writes, which a replay counts.
    Queue(u32),
    Alone,
}

#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    pub request: u64,
    pub milestone: Milestone,
    pub time: u64,
    pub stream: Stream,
}

impl Anchor {
    pub fn rank(&self) -> (u64, u64, Milestone) {
        (self.time, self.request, self.milestone)
    }

    /// Whether a replay that has reached this has reached the other.
    pub fn implies(&self, other: &Self) -> bool {
        (self.request, self.milestone) == (other.request, other.milestone)
            || self.stream == other.stream
                && self.stream != Stream::Alone
                && self.rank() > other.rank()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub anchor: Anchor,
    pub slack: u64,
    /// Whether it only keeps a place among other threads' work.
    pub is_place: bool,
}

impl Entry {
    /// The time from which its delay counts.
    fn base(&self) -> u64 {
        self.anchor.time + self.slack
    }

    pub fn delay(&self, now: u64) -> u64 {
        now.saturating_sub(self.base())
    }

    fn covers(&self, other: &Self) -> bool {
        let tolerance = if self.slack < other.slack { TOLERANCE_NS } else { 0 };
        self.anchor.implies(&other.anchor) && self.base() <= other.base() + tolerance
    }

    /// Whether a replay's thread would wait for this anyway, by making its requests in order.
    pub fn goes_without_saying(&self, own: Stream, now: u64) -> bool {
        self.anchor.stream == own && self.slack > 0 && self.delay(now) < TOLERANCE_NS
    }
}

#[derive(Clone, Debug, Default)]
pub struct Frontier(pub ArrayVec<Entry, MOST>);

impl Frontier {
    /// The thread is at this milestone, which stands for all that led to it.
    #[inline]
    pub fn reset(&mut self, anchor: Anchor) {
        self.0.clear();
        self.0.push(Entry { anchor, slack: 0, is_place: false });
    }

    /// The thread has spent this long on something that a replay does for itself.
    #[inline]
    pub fn waited(&mut self, length: u64) {
        for entry in &mut self.0 {
            entry.slack += length;
        }
    }

    /// When it is full, what was furthest from holding the thread back goes, but never its own last call.
    pub fn add(&mut self, new: Entry, own: Stream) {
        if self.0.iter().any(|old| old.covers(&new)) {
            return;
        }
        self.0.retain(|old| !new.covers(old));
        if self.0.try_push(new).is_err() {
            let last_call = self
                .0
                .iter()
                .filter(|old| old.anchor.stream == own)
                .map(|old| old.anchor.rank())
                .max();
            let others = self.0.iter_mut().filter(|old| Some(old.anchor.rank()) != last_call);
            if let Some(slackest) =
                others.max_by_key(|old| old.slack).filter(|old| old.slack >= new.slack)
            {
                *slackest = new;
            }
        }
    }
}

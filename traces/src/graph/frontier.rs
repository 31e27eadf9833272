//! What a thread's present position depends on: a few milestones of earlier requests.
//!
//! Running, or waiting for the outside, takes as long in a replay, so it changes nothing here.
//! Waiting for something that the replay does for itself is *slack* for all that came before.

use arrayvec::ArrayVec;

use super::dependency::Milestone;
use crate::{QueueId, RequestId, ThreadId};

const MOST_EDGES: usize = 4;
/// A delay this much longer is not worth a dependency of its own.
const TOLERANCE_NS: u64 = 20_000;

/// Milestones that a replay reaches in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chain {
    /// A thread's own calls.
    Thread(ThreadId),
    /// The ends of a queue's reads and writes, which a replay counts.
    Queue(QueueId),
    /// A query's arrival, commit or answer. These imply nothing.
    Query,
    Alone,
}

/// A request's milestone, as the recording reached it.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub request: RequestId,
    pub milestone: Milestone,
    pub time: u64,
    pub chain: Chain,
}

impl Node {
    fn rank(&self) -> (u64, RequestId, Milestone) {
        (self.time, self.request, self.milestone)
    }

    pub fn is(&self, other: &Self) -> bool {
        self.request == other.request && self.milestone == other.milestone
    }

    /// Whether a replay that has reached this has reached the other.
    #[inline]
    pub fn implies(&self, other: &Self) -> bool {
        self.is(other)
            || self.chain == other.chain
                && matches!(self.chain, Chain::Thread(_) | Chain::Queue(_))
                && self.rank() > other.rank()
    }
}

/// From a node to where a thread is now.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub from: Node,
    pub slack: u64,
    /// Whether it only keeps a place among other threads' work.
    pub is_place: bool,
}

impl Edge {
    pub fn place(from: Node) -> Self {
        Self { from, slack: 0, is_place: true }
    }

    /// The time from which its delay counts.
    fn base(&self) -> u64 {
        self.from.time.saturating_add(self.slack)
    }

    pub fn delay(&self, now: u64) -> u64 {
        now.saturating_sub(self.base())
    }

    fn covers(&self, other: &Self) -> bool {
        let tolerance = if self.slack < other.slack { TOLERANCE_NS } else { 0 };
        self.from.implies(&other.from) && self.base().saturating_sub(tolerance) <= other.base()
    }

    /// Whether a replay's thread would wait for this anyway, by making its requests in order.
    pub fn goes_without_saying(&self, own: Chain, now: u64) -> bool {
        self.from.chain == own && self.slack > 0 && self.delay(now) < TOLERANCE_NS
    }
}

#[derive(Clone, Debug, Default)]
pub struct Frontier {
    pub edges: ArrayVec<Edge, MOST_EDGES>,
}

impl Frontier {
    /// The thread is at this node, which stands for all that led to it.
    #[inline]
    pub fn reset(&mut self, node: Node) {
        self.edges.clear();
        self.edges.push(Edge { from: node, slack: 0, is_place: false });
    }

    /// The edge that came closest to holding the thread back.
    pub fn tightest(&self) -> Option<&Edge> {
        self.edges.iter().min_by_key(|edge| (edge.slack, std::cmp::Reverse(edge.from.time)))
    }

    /// The thread has spent this long on something that a replay does for itself.
    #[inline]
    pub fn waited(&mut self, length: u64) {
        for edge in &mut self.edges {
            edge.slack = edge.slack.saturating_add(length);
        }
    }

    /// When it is full, what was furthest from holding the thread back goes, but never its own last call.
    pub fn add(&mut self, new: Edge, own: Chain) {
        if self.edges.iter().any(|old| old.covers(&new)) {
            return;
        }
        self.edges.retain(|old| !new.covers(old));
        if self.edges.try_push(new).is_ok() {
            return;
        }
        let own_calls = self.edges.iter().filter(|old| old.from.chain == own);
        let last_call = own_calls.map(|old| old.from.rank()).max();
        let others = self.edges.iter_mut().filter(|old| Some(old.from.rank()) != last_call);
        if let Some(slackest) = others.max_by_key(|old| old.slack)
            && slackest.slack >= new.slack
        {
            *slackest = new;
        }
    }
}

//! A query that has been read, and where it stands.
//!
//! It takes its position from its thread whenever that turns away from it. So its answer does not hang on
//! the other queries that the same thread happened to serve.

use super::scene::{Awaited, only};
use crate::graph::frontier::{Chain, Edge, Frontier, Node};
use crate::graph::vertex::Work;
use crate::{RequestId, ThreadId};

/// Where a query stood at some time.
#[derive(Clone)]
pub struct Position {
    pub frontier: Frontier,
    pub time: u64,
}

impl Position {
    pub fn at(node: Node, slack: u64, time: u64) -> Self {
        let edges = [Edge { from: node, slack, is_place: false }].into_iter().collect();
        Self { frontier: Frontier { edges }, time }
    }

    pub fn has(&self, node: &Node) -> bool {
        self.frontier.edges.iter().any(|edge| edge.from.is(node))
    }
}

pub struct Open {
    pub arrival: Node,
    /// Its latest vertex of its own; or at first, the request that its thread had to finish before it.
    base: Option<RequestId>,
    pub reader: ThreadId,
    /// How many of its connection's queries in a row that thread had read before.
    pub reads_before: u32,
    /// Whether that thread has turned to no other query, and nothing has been sent.
    pub is_sole: bool,
    pub is_answered: bool,
    /// At its thread's first pause after its last request; and at the latest pause of any kind.
    pub settled: Position,
    pub latest: Position,
    pub has_paused: bool,
    /// When it was read or last sent on, or its last request ended.
    pub worked_until: u64,
    /// The last group that it joined, and its own commit there.
    pub commit: Option<(RequestId, Node)>,
    pub work: Work,
}

impl Open {
    pub fn new(arrival: Node, reader: ThreadId, reads_before: u32, position: Position) -> Self {
        Self {
            arrival,
            base: position.frontier.edges.last().map(|edge| edge.from.request),
            reader,
            reads_before,
            is_sole: true,
            is_answered: false,
            worked_until: position.time,
            settled: position.clone(),
            latest: position,
            has_paused: false,
            commit: None,
            work: Work::default(),
        }
    }

    /// What bears on it in a thread's frontier, with the delays to `now`.
    pub fn awaited(&self, frontier: &Frontier, now: u64) -> Awaited {
        let is_own = |edge: &&Edge| {
            edge.from.is(&self.arrival)
                || self.base == Some(edge.from.request)
                || edge.from.chain != Chain::Query && edge.from.time > self.arrival.time
        };
        let own = || frontier.edges.iter().filter(is_own);
        let Some(least_slack) = own().map(|edge| edge.slack).min() else {
            return only(self.arrival, now.saturating_sub(self.arrival.time));
        };
        // A wait for what is left out is taken as fixed time.
        let unexplained = least_slack - frontier.tightest().map_or(0, |edge| edge.slack);
        let with_delay = |edge: &Edge| {
            let node = match self.commit {
                Some((group, commit)) if group == edge.from.request => commit,
                _ => edge.from,
            };
            (node, Edge { slack: edge.slack - unexplained, ..*edge }.delay(now))
        };
        own().map(with_delay).collect()
    }

    /// Where it stood when it began to wait for a sync that started at this time.
    pub fn position_by(&self, start: u64) -> &Position {
        if self.is_sole && self.latest.time <= start { &self.latest } else { &self.settled }
    }

    /// It has reached a vertex of its own.
    pub fn move_to(&mut self, node: Node) {
        self.settled = Position::at(node, 0, node.time);
        self.latest = self.settled.clone();
        self.base = Some(node.request);
        self.worked_until = node.time;
        self.has_paused = false;
    }
}

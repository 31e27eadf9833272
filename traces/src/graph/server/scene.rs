//! What the rules for queries have to hand at one moment.

use arrayvec::ArrayVec;

use crate::graph::frontier::{Chain, Frontier, Node};
use crate::graph::held::Held;
use crate::graph::rules::Rules;
use crate::graph::vertex::{Kind, Vertex, Work};
use crate::{ConnectionId, Dependency, Milestone, ThreadId, limits};

/// How much work a query may cause beyond what it waits for.
const BETWEEN_QUERIES_NS: u64 = 200_000;

/// Nodes, each with the delay from it.
pub type Awaited = ArrayVec<(Node, u64), { limits::DEPENDENCIES }>;

pub fn only(node: Node, delay_ns: u64) -> Awaited {
    [(node, delay_ns)].into_iter().collect()
}

pub struct Scene<'a> {
    pub rules: &'a mut Rules,
    pub held: &'a mut Held,
    pub thread: ThreadId,
    pub now: u64,
}

impl Scene<'_> {
    /// The thread's.
    pub(super) fn frontier(&mut self) -> Frontier {
        let thread = self.rules.thread(self.thread, self.now);
        thread.find_completions(self.now);
        thread.frontier.clone()
    }

    /// Adds a vertex that was over at `time`.
    pub(super) fn add(
        &mut self,
        kind: Kind,
        connection: Option<ConnectionId>,
        time: u64,
        awaited: &Awaited,
        work: Work,
    ) -> Node {
        let id = self.held.next_id();
        let dependency =
            |&(node, delay): &(Node, u64)| Dependency::new(id, node.request, node.milestone, delay);
        let dependencies = awaited.iter().map(dependency).collect();
        // A thread may have done much that was for no query.
        let most_ns =
            awaited.iter().map(|(_, delay)| *delay).max().unwrap_or(0) + BETWEEN_QUERIES_NS;
        let work = Work { cpu_ns: work.cpu_ns.min(most_ns), ..work };
        self.held.push(Vertex {
            id,
            time_ns: time,
            thread: self.thread,
            connection,
            dependencies,
            obstacle: None,
            work,
            kind,
        });
        Node { request: id, milestone: Milestone::End, time, chain: Chain::Query }
    }
}

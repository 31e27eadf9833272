//! The latest calls that waited for the disk. A query's wait that nothing else explains was for one of them.

use std::ops::Range;

use super::recent::Recent;
use crate::graph::frontier::{Chain, Node};
use crate::graph::profile::is_soon_after;
use crate::graph::vertex::Obstacle;
use crate::{Dependency, FileId, Milestone, Request, RequestId, ThreadId};

const SLOW_NS: u64 = 100_000;
/// Calls of one thread, or on one file, are one run unless they are further apart.
const GAP_NS: u64 = 1_000_000;
/// A run that begins within this of a query's arrival may be that query's own.
const PROMPT_NS: u64 = 500_000;

#[derive(Clone, Copy)]
pub struct SlowCall {
    pub start: u64,
    pub end: Node,
    thread: ThreadId,
    file: FileId,
    /// The first of its run, and when that began.
    first: (RequestId, u64),
}

impl SlowCall {
    pub fn was_just_before(&self, time: u64) -> bool {
        is_soon_after(&(self.start..self.end.time), time)
    }

    /// Whether it was under way, and for something else, when a query was ready to go on.
    pub fn was_in_the_way(&self, arrived: u64, ready: u64) -> bool {
        self.first.1 < ready && !(arrived..arrived + PROMPT_NS).contains(&self.first.1)
    }

    pub fn as_obstacle(&self, to: RequestId, delay_ns: u64) -> Obstacle {
        Obstacle {
            begins: Dependency::new(to, self.first.0, Milestone::Submit, 0),
            ends: Dependency::new(to, self.end.request, Milestone::End, delay_ns),
        }
    }
}

#[derive(Default)]
pub struct SlowCalls(Recent<SlowCall, 64>);

impl SlowCalls {
    /// Takes any row.
    pub fn add(&mut self, request: RequestId, row: &Request) {
        let &Request { submit: start, thread, file, .. } = row;
        let Some(time) = row.reap.filter(|&end| row.api.is_synchronous() && end >= start + SLOW_NS)
        else {
            return;
        };
        let leads_to_it = |earlier: &&SlowCall| {
            (earlier.thread == thread || earlier.file == file)
                && (earlier.end.time..earlier.end.time + GAP_NS).contains(&start)
        };
        let first = self.0.0.iter().rfind(leads_to_it).map_or((request, start), |own| own.first);
        let end = Node { request, milestone: Milestone::End, time, chain: Chain::Alone };
        self.0.add(SlowCall { start, end, thread, file, first });
    }

    /// The last to end within some times.
    pub fn last_within(&self, times: Range<u64>) -> Option<SlowCall> {
        let within = self.0.0.iter().filter(|call| times.contains(&call.end.time));
        within.max_by_key(|call| call.end.time).copied()
    }
}

//! Counts how many of one worker's asynchronous requests the application had reaped at each point.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use iotape_traces::{Request, limits};

#[derive(Clone, Default)]
pub struct Reaping {
    reaped: u64,
    /// The times of those that it has yet to.
    to_come: BinaryHeap<Reverse<u64>>,
    has_unseen: bool,
}

impl Reaping {
    /// How many were reaped before this request went, if all the reaps were seen.
    pub fn next(&mut self, request: &Request) -> Option<u64> {
        while self.to_come.peek().is_some_and(|first| first.0 <= request.submit) {
            self.to_come.pop();
            self.reaped += 1;
        }
        if request.queue.is_some() && !self.has_unseen {
            self.has_unseen = request.reap.is_none() || self.to_come.len() >= limits::IN_FLIGHT;
            self.to_come.extend(request.reap.map(Reverse));
        }
        (!self.has_unseen).then_some(self.reaped)
    }
}

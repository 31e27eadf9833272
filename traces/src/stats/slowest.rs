//! The requests that took longest.

use crate::Request;

const MOST: usize = 10;

/// Each with its latency, the slowest first.
#[derive(Default)]
pub(super) struct Slowest {
    pub requests: Vec<(u64, Request)>,
    /// The latency that it takes to get in.
    bar: u64,
}

impl Slowest {
    #[inline]
    pub fn add(&mut self, request: &Request, latency: u64) {
        if latency <= self.bar {
            return;
        }
        let place = self.requests.partition_point(|own| own.0 >= latency);
        self.requests.insert(place, (latency, *request));
        self.requests.truncate(MOST);
        self.bar = self.requests.get(MOST - 1).map_or(0, |last| last.0);
    }
}

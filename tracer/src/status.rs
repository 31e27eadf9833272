//! Running figures, for a status line or a trigger.

use std::time::Duration;

use iotape_traces::stats::Distribution;
use iotape_traces::{Event, Gap, RequestId};

/// How a recording is going.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// How much time the events so far cover.
    pub elapsed: Duration,
    /// Requests so far.
    pub requests: u64,
    /// Events lost so far.
    pub lost_events: u64,
    /// Those of them that found the buffer full, and that a larger one might have held.
    pub overflowed_events: u64,
    /// Requests a second, over the last whole second.
    pub rate: f64,
    /// The 99th percentile of the time to completion, over that second.
    pub p99: Option<Duration>,
    /// The longest that a request took, of those that ended since the last poll.
    pub slowest: Duration,
    /// The longest that a query waited for its answer to begin, likewise.
    pub slowest_query: Duration,
    /// How long the oldest request in flight has been so.
    pub oldest_in_flight: Duration,
    /// Events that the probes have sent. A request takes two or more.
    pub events: u64,
    /// An estimate of the CPU time that those took in the kernel, from a trial when they were attached.
    pub probe_time: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Meter {
    status: Status,
    next_id: u64,
    slowest_ns: u64,
    slowest_query_ns: u64,
    latencies: Distribution,
    /// When the current second began, and the count of requests then.
    second: (u64, u64),
}

impl Meter {
    pub fn next_id(&self) -> RequestId {
        RequestId(self.next_id)
    }

    pub fn drained(&mut self, events: u64) {
        self.status.events += events;
    }

    pub fn overflowed(&mut self, events: u64) {
        self.status.overflowed_events += events;
    }

    pub fn next_request(&mut self, counts: bool) -> RequestId {
        self.status.requests += u64::from(counts);
        self.next_id += 1;
        RequestId(self.next_id - 1)
    }

    pub fn rejected(&mut self, counts: bool) {
        self.status.requests -= u64::from(counts);
    }

    pub fn ended(&mut self, latency_ns: u64) {
        self.slowest_ns = self.slowest_ns.max(latency_ns);
        self.latencies.record(latency_ns);
    }

    pub fn answered(&mut self, latency_ns: u64) {
        self.slowest_query_ns = self.slowest_query_ns.max(latency_ns);
    }

    pub fn lost(&mut self, gap: Gap) -> Event {
        self.status.lost_events += gap.events;
        Event::Gap(gap)
    }

    pub fn read(&mut self, now_ns: u64, oldest_submit: Option<u64>) -> Status {
        let (start_ns, requests_then) = self.second;
        if now_ns >= start_ns + 1_000_000_000 {
            let requests = self.status.requests.saturating_sub(requests_then);
            self.status.rate = requests as f64 * 1e9 / (now_ns - start_ns) as f64;
            self.status.p99 =
                std::mem::take(&mut self.latencies).quantile(0.99).map(Duration::from_nanos);
            self.second = (now_ns, self.status.requests);
        }
        Status {
            elapsed: Duration::from_nanos(now_ns),
            slowest: Duration::from_nanos(std::mem::take(&mut self.slowest_ns)),
            slowest_query: Duration::from_nanos(std::mem::take(&mut self.slowest_query_ns)),
            oldest_in_flight: Duration::from_nanos(
                oldest_submit.map_or(0, |submit| now_ns.saturating_sub(submit)),
            ),
            ..self.status
        }
    }
}

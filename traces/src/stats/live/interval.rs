use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::stats::json::{figures, with_totals};
use crate::stats::{Distribution, Totals, Waited};
use crate::{Neighbour, Op, Reason};

const MOST_LISTED: usize = 20;

/// What ended in a stretch of a recording. It serializes as the object that `iotape top --json` prints.
///
/// The latency of an asynchronous request ends when the kernel finished it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Interval {
    /// When it ended, by the wall clock.
    pub unix_ns: Option<u64>,
    /// Its length.
    pub duration_ns: u64,
    /// The latencies of the queries that were answered, unless most did not take their turn.
    pub queries: Distribution,
    /// Those that have no latency, as their connections had several under way.
    pub overlapped_queries: u64,
    /// All requests together.
    pub totals: Totals,
    /// By operation.
    pub by_op: Vec<(Op, Totals)>,
    /// By path, the busiest first.
    pub by_file: Vec<(String, Totals)>,
    /// The long waits, added up over all threads.
    pub waited: Waited,
    /// The busiest other processes on the disks that are probed.
    pub neighbours: Vec<Neighbour>,
    /// Events that were lost.
    pub lost_events: u64,
}

impl Interval {
    /// A count of the interval's, as a rate.
    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 * 1e9 / self.duration_ns.max(1) as f64
    }

    /// Each reason that had any time, with that time and its share of the long waits. The largest comes first.
    pub fn reasons(&self) -> Vec<(Reason, u64, f64)> {
        let each = Reason::ALL.iter().map(|&reason| (reason, self.waited.of(reason)));
        let mut reasons =
            Vec::from_iter(each.filter(|&(_, time_ns)| time_ns > 0).map(|(reason, time_ns)| {
                (reason, time_ns, time_ns as f64 / self.waited.total() as f64)
            }));
        reasons.sort_by_key(|&(_, time_ns, _)| std::cmp::Reverse(time_ns));
        reasons
    }
}

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let queries = self.queries.percentiles().map(|latency| {
            json!({
                "count": self.queries.count(),
                "rate": self.per_second(self.queries.count()),
                "latency_ns": figures(Some(latency)),
            })
        });
        let by_op = self.by_op.iter().map(|(op, own)| with_totals(json!({ "op": op }), own));
        let by_file = self.by_file.iter().take(MOST_LISTED);
        let by_file = by_file.map(|(path, own)| with_totals(json!({ "path": path }), own));
        let reasons = self.reasons().into_iter();
        let reasons =
            reasons.map(|(reason, time_ns, _)| json!({ "reason": reason, "time_ns": time_ns }));
        let object = json!({
            "schema": crate::JSON_SCHEMA,
            "unix_ns": self.unix_ns,
            "duration_ns": self.duration_ns,
            "iops": self.per_second(self.totals.requests),
            "queries": queries,
            "overlapped_queries": self.overlapped_queries,
            "by_op": by_op.collect::<Value>(),
            "by_file": by_file.collect::<Value>(),
            "reasons": reasons.collect::<Value>(),
            "neighbours": &self.neighbours[..self.neighbours.len().min(MOST_LISTED)],
            "lost_events": self.lost_events,
        });
        with_totals(object, &self.totals).serialize(serializer)
    }
}

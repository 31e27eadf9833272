//! The loads that were tried, always the lightest first.

use serde::Serialize;

/// What stood in the way of more load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// Requests took too long once they were sent.
    Storage,
    /// The replayer could not send the requests fast enough.
    Replayer,
    /// Requests waited their turn in the threads and queues that were recorded.
    Threads,
    /// The application ran short of CPU.
    Cpu,
}

/// One load that was tried.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Point {
    /// As a multiple of the recorded load.
    pub factor: f64,
    /// The median over its runs.
    pub iops: f64,
    /// Likewise the queries a second, if the limit is on those.
    pub query_rate: Option<f64>,
    /// The response time of the median run, or its queries' latency.
    pub p50_ns: u64,
    /// Likewise.
    pub p99_ns: u64,
    /// How often it ran.
    pub runs: usize,
    /// How many of those runs kept the limit.
    pub runs_within: usize,
    /// Whether the median run did.
    pub within: bool,
    /// Whether its times are only backlog.
    pub behind: bool,
    #[serde(skip)]
    pub(super) mean_ns: f64,
    #[serde(skip)]
    pub(super) place: usize,
}

/// The heaviest load that kept the limit, and the next above it.
pub fn bracket(points: &[Point]) -> (Option<&Point>, Option<&Point>) {
    let kept = points.iter().rposition(|point| point.within);
    (kept.map(|at| &points[at]), points.get(kept.map_or(0, |at| at + 1)))
}

/// The heaviest load up to which every run kept the limit, and the lightest from which none did.
pub fn uncertainty(points: &[Point]) -> [Option<f64>; 2] {
    let sure = points.iter().take_while(|point| point.runs_within == point.runs);
    let hopeless = points.iter().rev().take_while(|point| point.runs_within == 0);
    [sure.last(), hopeless.last()].map(|point| point.map(|point| point.factor))
}

/// Whether a still lighter load might be quicker.
pub fn is_falling(points: &[Point]) -> bool {
    match points {
        [lightest, next, ..] => lightest.behind || lightest.p99_ns < next.p99_ns / 10 * 9,
        _ => true,
    }
}

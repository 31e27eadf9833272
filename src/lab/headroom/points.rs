//! The loads that were tried, always the lightest first.

use serde::Serialize;

/// What stood in the way of more load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Storage,
    /// It could not send the requests fast enough.
    Replayer,
    /// Requests waited their turn in the threads and queues that were recorded.
    Threads,
}

/// One load that was tried.
#[derive(Clone, Serialize)]
pub struct Point {
    pub factor: f64,
    pub iops: f64,
    /// Of the median run.
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub runs: usize,
    pub runs_within: usize,
    pub within: bool,
    /// Whether its times are only backlog.
    pub behind: bool,
    #[serde(skip)]
    pub mean_ns: f64,
    #[serde(skip)]
    pub place: usize,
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
        [lightest, next, ..] => lightest.p99_ns < next.p99_ns / 10 * 9,
        _ => true,
    }
}

//! How two sides' runs lay in time, which decides what a drifting machine can have done to them.

use serde::Serialize;

use super::run::Run;

/// How two sides' runs were spread over time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Schedule {
    /// Each run has a neighbour from the other side, and is compared with that.
    Paired,
    /// The sides are shuffled together, or their traces do not say when they ran.
    Mixed,
    /// One side ran after the other, or on another machine, so drift may pass for a change.
    Apart,
}

impl Schedule {
    /// Each side must be in the order that it ran.
    pub(super) fn of(baseline: &[&Run], candidate: &[&Run]) -> Self {
        let mut starts = Vec::new();
        for (side, runs) in [baseline, candidate].into_iter().enumerate() {
            for run in runs {
                let Some(start) = run.started_unix_ns else { return Self::Mixed };
                starts.push((start, side, &run.host));
            }
        }
        starts.sort_unstable();
        let turns = starts.chunk_by(|a, b| a.1 == b.1).count();
        if starts.windows(2).any(|pair| pair[0].2 != pair[1].2) {
            Self::Apart
        } else if starts.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            // One machine cannot start two runs at once, so these times tell no order.
            Self::Mixed
        } else if starts.chunks(2).all(|pair| matches!(pair, [a, b] if a.1 != b.1)) {
            Self::Paired
        } else if turns > 3 {
            Self::Mixed
        } else {
            Self::Apart
        }
    }
}

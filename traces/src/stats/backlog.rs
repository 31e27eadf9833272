//! An open loop that fell so far behind that its response times say nothing of the storage.

use serde::Serialize;

use super::Analysis;
use super::episodes::NOTABLE_NS;
use crate::text;

/// What is wrong with such a replay.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Backlog {
    /// Its length over its schedule's.
    pub overrun: f64,
    /// That and the remedy, in a sentence.
    pub text: String,
}

impl Analysis {
    /// Whether this replay ran a quarter longer than its schedule, with most requests in the backlog.
    pub fn backlog(&self) -> Option<Backlog> {
        let replay = self.header.replay.as_ref().filter(|replay| replay.is_open_loop())?;
        let scheduled = self.due_ns.map(|(first, last)| last - first).filter(|&span| span > 0)?;
        let overrun = self.duration_ns as f64 / scheduled as f64;
        let median = self.response.quantile(0.5)?;
        // One stall near the end makes a run long too, and leaves the median alone.
        let is_behind = overrun >= 1.25
            && self.response.count() >= 50
            && median >= NOTABLE_NS.max(self.duration_ns.saturating_sub(scheduled) / 5);
        let text = format!(
            "the replay fell hopelessly behind, taking {}× as long as its schedule, so its response times are only backlog; replay at the causal pace, or at a speed of {} or less",
            text::number(overrun),
            text::number((0.7 * replay.speed / overrun).max(0.001))
        );
        is_behind.then_some(Backlog { overrun, text })
    }
}

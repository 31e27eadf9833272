//! What to tell first of a trace.

use super::{Analysis, Class, Finding, FindingKind};
use crate::Op;
use crate::text::duration;

/// Findings that say why come before those that only say what.
const TELLING: [FindingKind; 8] = [
    FindingKind::Errors,
    FindingKind::Capped,
    FindingKind::Slowdown,
    FindingKind::Waiting,
    FindingKind::Stall,
    FindingKind::BlockedSubmit,
    FindingKind::NeverFinished,
    FindingKind::SlowRequest,
];

impl Analysis {
    /// The operation whose requests took most time in all.
    fn leading_op(&self) -> Option<(Op, super::Percentiles)> {
        let timed = self
            .by_op
            .iter()
            .filter_map(|(op, totals)| Some((*op, totals.percentiles()?, totals.requests)));
        let (op, latency, _) =
            timed.max_by_key(|(_, latency, count)| latency.mean.saturating_mul(*count))?;
        Some((op, latency))
    }

    fn longest(&self, kind: FindingKind) -> Option<&Finding> {
        let found = self.findings.iter().filter(|finding| finding.kind == kind);
        found.rev().max_by_key(|finding| finding.duration_ns)
    }

    /// The class of the operation that its answer is about.
    pub fn leading_class(&self) -> Option<Class> {
        let slowed =
            self.longest(FindingKind::Slowdown).and_then(|own| Some(own.slowdown.as_ref()?.op));
        Class::timing(slowed.or(self.leading_op().map(|own| own.0))?)
    }

    /// The one sentence that matters most: a prediction, a finding, or what it waited for.
    pub fn answer(&self) -> Option<String> {
        if let Some(prediction) = self.prediction() {
            return Some(prediction.text);
        }
        if let Some(finding) = TELLING.into_iter().find_map(|kind| self.longest(kind)) {
            return Some(finding.text.clone());
        }
        let (op, latency) = self.leading_op()?;
        let explained = self.explanations.iter().find(|own| own.op.is_none_or(|other| other == op));
        Some(explained.map(|own| own.text.clone()).unwrap_or_else(|| {
            let [p50, p99] = [latency.p50, latency.p99].map(duration);
            format!("{op} took most of the requests' time, with a p50 of {p50} and a p99 of {p99}")
        }))
    }
}

//! Which of the kernel's reasons for waiting grew.

use super::breakdown::Change;
use super::run::Run;
use crate::Reason;
use crate::text::duration;

/// The mean time that a request waited for a reason. `None` unless every run has reasons.
fn each_ns(runs: &[Run], reason: Reason) -> Option<u64> {
    let of = |run: &Run| {
        let time_ns = run.reasons.as_ref()?.get(&reason).copied().unwrap_or(0);
        Some(time_ns as f64 / run.counts.get("requests").map_or(1.0, |&count| count.max(1) as f64))
    };
    let sum = runs.iter().map(of).sum::<Option<f64>>()?;
    (!runs.is_empty()).then(|| (sum / runs.len() as f64) as u64)
}

/// For each request, the one that grew most first; and a clause on that, if it has half of what latency gained.
pub fn between(baseline: &[Run], candidate: &[Run]) -> (Vec<Change>, Option<String>) {
    let change = |&reason: &Reason| {
        let times = [each_ns(baseline, reason)?, each_ns(candidate, reason)?];
        (times != [0; 2]).then(|| (reason, Change::new(reason.name(), times)))
    };
    let mut changes = Vec::from_iter(Reason::ALL.iter().filter_map(change));
    changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.gain_ns()));
    let mean_ns = |runs: &[Run]| {
        runs.iter().filter_map(|run| run.latency).map(|own| own.mean as f64).sum::<f64>()
            / runs.len() as f64
    };
    let least_ns = (mean_ns(candidate) - mean_ns(baseline)).max(mean_ns(baseline) / 5.0) / 2.0;
    let grown = changes.first().filter(|(_, change)| change.gain_ns() as f64 >= least_ns);
    let clause = grown.map(|(reason, change)| {
        let [before, after] = [change.baseline_ns, change.candidate_ns].map(duration);
        format!("waiting for {} grew from {before} to {after} a request", reason.label())
    });
    (changes.into_iter().map(|(_, change)| change).collect(), clause)
}

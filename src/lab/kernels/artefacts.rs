//! What changes under the counted clock, and would not on a real machine.

use iotape_traces::compare::{Comparison, Figure, Verdict};

use super::copying::copies_for_programs;
use super::profile::Profile;
use super::subsystem::Subsystem;

/// A run's time in the pretend disk's own code, and in copying for programs.
fn artefact_ns(profile: &Profile) -> f64 {
    let disk_ns = profile.by_subsystem().get(&Subsystem::NullBlk).copied().unwrap_or(0.0);
    let copies = profile.functions.iter().filter(|(name, _)| copies_for_programs(name));
    (disk_ns + copies.map(|(_, own)| own.own_ns as f64).sum::<f64>()) / profile.runs as f64
}

/// Takes back a verdict that may rest on those alone.
pub fn allow_for(comparison: &mut Comparison, baseline: &Profile, candidate: &Profile) {
    if comparison.breakdown.is_none() {
        return;
    }
    // No request can feel it more than the busy part of the run does.
    let busy_ns = baseline.latency_ns.min(baseline.duration_ns).max(baseline.kernel_ns());
    let gain_ns = artefact_ns(candidate) - artefact_ns(baseline);
    let share = gain_ns * baseline.runs as f64 / busy_ns as f64;
    if share.abs() < comparison.threshold / 4.0 {
        return;
    }
    let cause = format!(
        "null_blk's own code and the way of copying memory made {:+.1}% of the time, which a real machine would not show",
        100.0 * share
    );
    let verdict = comparison.verdict;
    let is_its_way =
        verdict == if share > 0.0 { Verdict::Regression } else { Verdict::Improvement };
    let agreeing = comparison.rows().filter(|row| row.decides && row.verdict == verdict);
    let greatest = agreeing.map(|row| (row.ratio - 1.0).abs()).reduce(f64::max);
    let is_by_figures =
        comparison.decided_by.iter().any(|name| Figure::ALL.iter().any(|own| own.name() == name));
    if is_its_way
        && is_by_figures
        && greatest.is_some_and(|change| change - share.abs() <= comparison.threshold)
    {
        let reason = format!("{}; but {cause}", comparison.reason);
        comparison.overrule(Verdict::Inconclusive, None, reason);
    } else {
        comparison.warnings.push(cause);
    }
}

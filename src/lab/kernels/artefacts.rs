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

/// Takes back a verdict that may rest on those.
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
    let deciding = comparison.rows().filter(|row| row.decides && row.verdict == verdict);
    // How much longer each figure would have been without them.
    let mut rest = deciding.map(|row| match row.figure {
        Figure::Throughput | Figure::QueryRate => 1.0 / row.ratio - 1.0 - share,
        _ => row.ratio - 1.0 - share,
    });
    let is_by_figures =
        comparison.decided_by.iter().any(|name| Figure::ALL.iter().any(|own| own.name() == name));
    let threshold = comparison.threshold;
    let stands = match verdict {
        Verdict::Regression => !is_by_figures || rest.any(|change| change > threshold),
        Verdict::Improvement => rest.any(|change| -change / (1.0 + change) > threshold),
        Verdict::Same => rest.all(|change| change.abs() <= threshold),
        Verdict::Inconclusive => true,
    };
    drop(rest);
    if !stands {
        let reason = format!("{}; but {cause}", comparison.reason);
        comparison.overrule(Verdict::Inconclusive, None, reason);
    } else if share.abs() >= 0.01 {
        comparison.warnings.push(cause);
    }
}

#[cfg(test)]
mod tests {
    use iotape_traces::compare::{Options, Run};

    use super::super::changes;
    use super::super::profile::Function;
    use super::*;

    /// The verdict on a run that went from 1,000 ns to 1,200, with so much of that in null_blk.
    fn verdict(in_null_blk_ns: u64) -> Verdict {
        let profile = |disk_ns: u64, rest_ns: u64| {
            let function =
                |own_ns, subsystem| Function { own_ns, subsystem, ..Function::default() };
            let functions = [
                ("null_queue_rq".into(), function(disk_ns, Subsystem::NullBlk)),
                ("submit_bio".into(), function(rest_ns, Subsystem::Block)),
            ];
            Profile { runs: 1, functions: functions.into(), ..Profile::default() }
        };
        let runs = |iops: f64| {
            let mut run = Run::default();
            run.iops = Some(iops);
            vec![run; 5]
        };
        let mut options = Options::default();
        options.by = Some(vec![Figure::Throughput]);
        let mut comparison = Comparison::new(&runs(1200.0), &runs(1000.0), &options);
        let sides = [profile(300, 700), profile(300 + in_null_blk_ns, 900 - in_null_blk_ns)];
        comparison.breakdown = changes::between(&sides[0], &sides[1]);
        allow_for(&mut comparison, &sides[0], &sides[1]);
        comparison.verdict
    }

    #[test]
    fn a_regression_that_is_the_pretend_disks_own_is_taken_back() {
        assert_eq!(
            [0, 40, 150].map(verdict),
            [Verdict::Regression, Verdict::Regression, Verdict::Inconclusive]
        );
    }
}

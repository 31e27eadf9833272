//! What outranks the figures: sides that cannot be compared, and trouble that is new.

use super::run::Run;
use crate::text;

const LONG_STALL_NS: u64 = 1_000_000_000;
/// Percentiles of the rest say too little when a larger share of requests has no latency.
const MOST_UNOBSERVED: f64 = 0.05;

/// Why the figures cannot be trusted, if they cannot.
pub fn obstacle(baseline: &[Run], candidate: &[Run], is_by_work: bool) -> Option<String> {
    for (name, runs) in [("baseline", baseline), ("candidate", candidate)] {
        if runs.is_empty() {
            return Some(format!("the {name} has no runs"));
        }
        if let Some(loss) = runs.iter().flat_map(|run| &run.losses).next() {
            return Some(format!("in the {name}, {loss}"));
        }
        if let Some(run) = runs
            .iter()
            .find(|run| !is_by_work && run.latency.is_some() && run.unobserved > MOST_UNOBSERVED)
        {
            return Some(format!(
                "in the {name}, {:.0}% of requests have no observed end",
                run.unobserved * 100.0
            ));
        }
    }
    let counted = baseline.iter().chain(candidate).filter(|run| run.counted).count();
    if !is_by_work && (1..baseline.len() + candidate.len()).contains(&counted) {
        return Some(
            "some runs' clocks counted instructions, and others' did not; give all the same clock"
                .into(),
        );
    }
    let mut ends =
        baseline.iter().chain(candidate).filter_map(|run| run.latency_end).filter(|_| !is_by_work);
    let first = ends.next()?;
    let other = ends.find(|&end| end != first)?;
    Some(format!(
        "latency ends at different points ({} and {}); observe the replay, and end both at the kernel's completion",
        first.name(),
        other.name()
    ))
}

/// The sentence on a side most of whose runs fell hopelessly behind.
pub fn backlog(runs: &[Run]) -> Option<&str> {
    let behind = Vec::from_iter(runs.iter().filter_map(|run| run.backlog.as_deref()));
    behind.first().copied().filter(|_| 2 * behind.len() > runs.len())
}

pub fn new_trouble(
    baseline: &[Run],
    candidate: &[Run],
    is_by_work: bool,
) -> Option<(&'static str, String)> {
    let most_errors = |runs: &[Run]| runs.iter().map(|run| run.errors).max().unwrap_or(0);
    let (before, after) = (most_errors(baseline), most_errors(candidate));
    // Where the baseline's own count varies, as with RWF_NOWAIT, one higher run is not news.
    let is_steady = baseline.iter().all(|run| run.errors == before);
    if after > before && (is_steady || candidate.iter().all(|run| run.errors > before)) {
        return Some((
            "errors",
            format!(
                "the candidate has up to {} in a run, against {before}",
                text::plural(after, "I/O error")
            ),
        ));
    }
    let stuck =
        |runs: &[Run]| runs.iter().map(|run| run.never_finished).fold(0, u64::saturating_add);
    if let (0, stuck @ 1..) = (stuck(baseline), stuck(candidate)) {
        let requests = text::plural(stuck, "request");
        return Some(("never_finished", format!("{requests} of the candidate's never finished")));
    }
    let reason = new_stall(baseline, candidate).filter(|_| !is_by_work)?;
    (2 * stalled_runs(candidate) >= candidate.len()).then_some(("stall", reason))
}

fn stalled_runs(runs: &[Run]) -> usize {
    runs.iter().filter(|run| run.longest_stall_ns > LONG_STALL_NS).count()
}

pub fn new_stall(baseline: &[Run], candidate: &[Run]) -> Option<String> {
    let longest = candidate.iter().map(|run| run.longest_stall_ns).max()?;
    (stalled_runs(baseline) == 0 && longest > LONG_STALL_NS).then(|| {
        format!(
            "the candidate stalls for up to {} in {} of {}, and the baseline never for a second",
            text::duration(longest),
            stalled_runs(candidate),
            text::plural(candidate.len() as u64, "run")
        )
    })
}

pub fn differences(baseline: &[Run], candidate: &[Run], is_by_work: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    // Counts are there to show that the work differs, and mean the same on any machine.
    if is_by_work {
        return warnings;
    }
    let differing = |a: &Run, b: &Run| -> Vec<String> {
        a.conditions
            .iter()
            .zip(&b.conditions)
            .filter(|(a, b)| a != b)
            .map(|(a, _)| a.0.clone())
            .collect()
    };
    if let (Some(a), Some(b)) = (baseline.first(), candidate.first()) {
        // Group commit gives the same queries other writes and syncs.
        let alike = if a.queries.and(b.queries).is_some() { 1 } else { a.workload.len() };
        if a.workload
            .iter()
            .zip(b.workload)
            .take(alike)
            .any(|(&a, b)| a.abs_diff(b) > a.max(b) / 50)
        {
            let describe = |[reads, writes, syncs, bytes]: [u64; 4]| {
                let counts = [(reads, "read"), (writes, "write"), (syncs, "sync")]
                    .map(|(count, noun)| text::plural(count, noun));
                format!("{}, {}", counts.join(", "), text::bytes(bytes))
            };
            warnings.push(format!(
                "the workloads differ: {} against {}",
                describe(a.workload),
                describe(b.workload)
            ));
        }
        if let things @ [_, _, ..] = &differing(a, b)[..] {
            warnings
                .push(format!("the sides differ in more than one thing: {}", things.join(", ")));
        }
    }
    for (name, runs) in [("baseline", baseline), ("candidate", candidate)] {
        if let Some(things) =
            runs.iter().map(|run| differing(&runs[0], run)).find(|things| !things.is_empty())
        {
            warnings.push(format!("the {name}'s own runs differ in {}", things.join(", ")));
        }
        let unreached = runs.iter().take(1).flat_map(|run| &run.unreached);
        warnings.extend(unreached.map(|note| format!("in the {name}, {note}")));
    }
    warnings
}

use super::interval::Contrast;
use super::*;
use crate::stats::{LatencyEnd, Percentiles};

/// A factor whose logarithm is normal, with this deviation.
fn noise(rng: &mut fastrand::Rng, deviation: f64) -> f64 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    (deviation * normal).exp()
}

/// Closed-loop runs whose three deciding figures each have 5% of independent noise.
fn runs(rng: &mut fastrand::Rng, count: usize, slowdown: f64) -> Vec<Run> {
    let mut noisy = |value: f64| value * noise(rng, 0.05);
    let run = |_| {
        let (p50, p99) = (noisy(1e5 * slowdown) as u64, noisy(4e5 * slowdown) as u64);
        let latency = Some(Percentiles { mean: p50, p50, p99, p999: p99, max: p99 });
        Run {
            latency,
            iops: Some(noisy(1e4 / slowdown)),
            context_switches: Some(noisy(1.0)),
            ..Run::default()
        }
    };
    (0..count).map(run).collect()
}

fn share(count: usize, slowdown: f64, verdicts: &[Verdict]) -> f64 {
    let mut rng = fastrand::Rng::with_seed(5);
    let trial = |_: &i32| {
        verdicts.contains(&verdict(&runs(&mut rng, count, 1.0), &runs(&mut rng, count, slowdown)))
    };
    let share = (0..500).filter(trial).count() as f64 / 500.0;
    println!("{count} runs, {slowdown}×: {verdicts:?} in {:.1}%", share * 100.0);
    share
}

fn verdict(baseline: &[Run], candidate: &[Run]) -> Verdict {
    Comparison::new(baseline, candidate, &Options::default()).verdict
}

#[test]
fn simulated_noise_raises_few_false_alarms_and_hides_few_slowdowns() {
    assert!(share(5, 1.0, &[Verdict::Regression, Verdict::Improvement]) <= 0.05);
    assert!(share(5, 1.25, &[Verdict::Regression]) >= 0.9);
    assert!(share(10, 1.0, &[Verdict::Same]) >= 0.8);
}

#[test]
fn the_interval_matches_a_worked_example() {
    // Logarithms 1, 2, 3 against 3, 4, 5: a standard error of √(2/3), and t(4) = 2.776.
    let [a, b] = [[1.0, 2.0, 3.0], [3.0, 4.0, 5.0]].map(|logs| logs.map(f64::exp));
    assert!(
        (Contrast::new(&a, &b, Schedule::Mixed).margin(0.95, 0).unwrap() - 2.267).abs() < 0.001
    );
}

#[test]
fn single_runs_show_only_gross_changes() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let baseline = runs(rng, 1, 1.0);
    assert_eq!(
        [3.0, 7.0, 0.1].map(|slowdown| verdict(&baseline, &runs(rng, 1, slowdown))),
        [Verdict::Inconclusive, Verdict::Regression, Verdict::Improvement]
    );
    assert_eq!(
        verdict(&baseline, &[Run { longest_stall_ns: 1_100_000_000, ..baseline[0].clone() }]),
        Verdict::Regression
    );
}

#[test]
fn errors_outrank_an_improvement_and_losses_outrank_everything() {
    let rng = &mut fastrand::Rng::with_seed(2);
    let (mut baseline, mut candidate) = (runs(rng, 5, 1.0), runs(rng, 5, 0.5));
    assert_eq!(verdict(&baseline, &candidate), Verdict::Improvement);
    candidate[3].errors = 1;
    assert_eq!(Comparison::new(&baseline, &candidate, &Options::default()).decided_by, ["errors"]);
    (baseline[0].latency_end, candidate[0].latency_end) =
        (Some(LatencyEnd::Complete), Some(LatencyEnd::Reap));
    assert_eq!(verdict(&baseline, &candidate), Verdict::Inconclusive);
    (baseline[0].latency_end, baseline[1].losses) = (None, vec!["lost".into()]);
    assert_eq!(verdict(&baseline, &candidate), Verdict::Inconclusive);
}

#[test]
fn equal_percentiles_hide_no_hang_stall_or_blindness() {
    let baseline = vec![runs(&mut fastrand::Rng::with_seed(6), 1, 1.0).remove(0); 5];
    let spoiled = |count: usize, spoil: fn(&mut Run)| {
        let mut candidate = baseline.clone();
        candidate.iter_mut().take(count).for_each(spoil);
        verdict(&baseline, &candidate)
    };
    let stall = |run: &mut Run| run.longest_stall_ns = 8_000_000_000;
    assert_eq!(
        [0, 2, 3].map(|count| spoiled(count, stall)),
        [Verdict::Same, Verdict::Inconclusive, Verdict::Regression]
    );
    assert_eq!(spoiled(1, |run| run.never_finished = 1), Verdict::Regression);
    assert_eq!(spoiled(1, |run| run.unobserved = 0.18), Verdict::Inconclusive);
    assert_eq!(spoiled(5, |run| run.iops = run.iops.map(|iops| iops * 0.906)), Verdict::Same);
    assert_eq!(spoiled(5, |run| run.iops = run.iops.map(|iops| iops * 0.89)), Verdict::Regression);
}

#[test]
fn emulated_times_decide_only_when_asked_for() {
    let rng = &mut fastrand::Rng::with_seed(3);
    let (mut baseline, slower) = (runs(rng, 10, 1.0), runs(rng, 10, 5.0));
    baseline[0].emulated = true;
    assert_eq!(
        [verdict(&baseline, &baseline), verdict(&baseline, &slower)],
        [Verdict::Inconclusive; 2]
    );
    let with_times = Options { emulated_times: true, ..Options::default() };
    assert_eq!(Comparison::new(&baseline, &slower, &with_times).verdict, Verdict::Regression);
}

#[test]
fn an_inconclusive_verdict_says_what_would_help() {
    let rng = &mut fastrand::Rng::with_seed(4);
    let strict = Options { threshold: 0.05, ..Options::default() };
    let comparison = Comparison::new(&runs(rng, 3, 1.0), &runs(rng, 3, 1.0), &strict);
    assert_eq!(comparison.verdict, Verdict::Inconclusive);
    assert!(comparison.smallest_detectable > Some(0.05) && comparison.more_runs > Some(0));
}

fn started(mut runs: Vec<Run>, first: u64, step: u64) -> Vec<Run> {
    for (index, run) in (0..).zip(&mut runs) {
        run.started_unix_ns = Some(first + index * step);
    }
    runs
}

#[test]
fn drift_between_sets_is_no_change_and_a_gross_change_still_shows() {
    let rng = &mut fastrand::Rng::with_seed(7);
    let mut count = |slowdown: f64, wanted: &[Verdict]| {
        let trial = |_: &u32| {
            let [before, after] = [(0, 1.0), (100, slowdown)].map(|(first, slowdown)| {
                let drifted = slowdown * noise(rng, 0.07);
                started(runs(rng, 5, drifted), first, 1)
            });
            wanted.contains(&verdict(&before, &after))
        };
        (0..400).filter(trial).count()
    };
    assert!(count(1.0, &[Verdict::Regression, Verdict::Improvement]) <= 20);
    assert!(count(2.0, &[Verdict::Regression]) >= 390);
}

#[test]
fn runs_made_in_turn_are_paired_so_that_drift_cancels() {
    let rng = &mut fastrand::Rng::with_seed(8);
    let mut side = |slowdown: f64, first| {
        let drifting = (0..8).flat_map(|round| runs(rng, 1, slowdown * 1.3_f64.powi(round)));
        started(drifting.collect(), first, 10)
    };
    let (before, after) = (side(1.0, 0), side(1.25, 5));
    let paired = Comparison::new(&before, &after, &Options::default());
    assert_eq!((paired.schedule, paired.verdict), (Schedule::Paired, Verdict::Regression));
    for (after, schedule) in [
        (started(after.clone(), 35, 3), Schedule::Mixed),
        (started(after, 100, 1), Schedule::Apart),
    ] {
        let unpaired = Comparison::new(&before, &after, &Options::default());
        assert_eq!((unpaired.schedule, unpaired.verdict), (schedule, Verdict::Inconclusive));
        assert_eq!(unpaired.reason.contains("made in turn"), schedule == Schedule::Apart);
    }
}

#[test]
fn a_better_median_is_no_improvement_while_the_tail_may_be_worse() {
    let rng = &mut fastrand::Rng::with_seed(9);
    let (baseline, mut candidate) = (runs(rng, 5, 1.0), runs(rng, 5, 0.7));
    assert_eq!(verdict(&baseline, &candidate), Verdict::Improvement);
    for (run, factor) in candidate.iter_mut().zip([1, 2, 10, 40, 200]) {
        run.latency.as_mut().unwrap().p99 *= factor;
    }
    let doubted = Comparison::new(&baseline, &candidate, &Options::default());
    assert!(
        doubted.verdict == Verdict::Inconclusive && doubted.reason.contains("but p99 is"),
        "{doubted:?}"
    );
    candidate[4].latency.as_mut().unwrap().p50 /= 10;
    assert_eq!(verdict(&baseline[4..], &candidate[4..]), Verdict::Inconclusive);
}

#[test]
fn an_emulated_count_below_its_threshold_is_shown_beside_that_threshold() {
    let mut baseline = runs(&mut fastrand::Rng::with_seed(10), 5, 1.0);
    baseline[0].emulated = true;
    let fewer = |run: &Run| Run {
        context_switches: run.context_switches.map(|each| each * 0.7),
        ..run.clone()
    };
    let candidate: Vec<_> = baseline.iter().map(fewer).collect();
    let reason = Comparison::new(&baseline, &candidate, &Options::default()).reason;
    assert!(reason.contains("0.70×") && reason.contains("over 50%"), "{reason}");
}

#[test]
fn many_comparisons_of_equal_settings_seldom_name_an_effect() {
    let rng = &mut fastrand::Rng::with_seed(11);
    let mut named = |effect: f64| {
        let trial = |_: &u32| {
            (0..6).any(|_| {
                let drift = [0; 3].map(|_| noise(rng, 0.2));
                let mut setting = |level: f64| {
                    drift.iter().map(|drift| level * drift * noise(rng, 0.08)).collect()
                };
                let rounds = Rounds::new([1.0, 1.0, 1.0, 1.0, effect].map(&mut setting).into(), 24);
                (1..5).any(|other| rounds.change(0, other).is_some())
            })
        };
        (0..300).filter(trial).count()
    };
    assert!(named(1.0) <= 15);
    assert!(named(1.6) >= 295);
    assert_eq!(Rounds::new(vec![vec![1.0], vec![9.0]], 1).change(0, 1), None);
    assert_eq!(Rounds::new(vec![vec![1.0; 3], vec![9.0; 3], vec![]], 1).change(0, 2), None);
}

#[test]
fn looking_after_every_pair_raises_few_false_alarms_even_with_wild_runs() {
    let rng = &mut fastrand::Rng::with_seed(9);
    let options = Options { is_watched: true, ..Options::default() };
    let mut outcome = |slowdown: f64, deviation: f64| {
        let [mut baseline, mut candidate] = [Vec::new(), Vec::new()];
        for _ in 0..60 {
            for (side, slowdown) in [(&mut baseline, 1.0), (&mut candidate, slowdown)] {
                let wild = if rng.f64() < 0.05 { 5.0 } else { 1.0 };
                let slowdown = slowdown * wild * noise(rng, deviation);
                side.extend(runs(rng, 1, slowdown));
            }
            let comparison = Comparison::new(&baseline, &candidate, &options);
            if !comparison.is_open() {
                return comparison.verdict;
            }
        }
        Verdict::Inconclusive
    };
    let mut count = |slowdown, deviation, verdicts: &[Verdict]| {
        (0..40).filter(|_| verdicts.contains(&outcome(slowdown, deviation))).count()
    };
    assert!(count(1.0, 0.5, &[Verdict::Regression, Verdict::Improvement]) <= 2);
    assert!(count(1.0, 0.03, &[Verdict::Same]) >= 32);
    assert!(count(1.25, 0.03, &[Verdict::Regression]) >= 38);
}

#[test]
fn a_microsecond_in_cached_reads_does_not_outvote_a_faster_disk() {
    let side = |read_ns: u64, sync_ns: u64| {
        let groups = [("reads", read_ns), ("syncs", sync_ns)].map(|(name, ns)| {
            let latency = Some(Percentiles { mean: ns, p50: ns, p99: ns, p999: ns, max: ns });
            (name.into(), super::run::GroupTimes { latency, response: None, time_ns: ns as f64 })
        });
        vec![Run { groups: groups.into(), iops: Some(1e3), ..Run::default() }; 5]
    };
    let old = side(2_400, 9_000_000);
    assert_eq!(verdict(&old, &side(3_500, 3_000_000)), Verdict::Improvement);
    assert_eq!(verdict(&old, &side(24_000, 3_000_000)), Verdict::Regression);
    assert_eq!(verdict(&side(2_400, 9_000), &side(3_500, 3_000)), Verdict::Regression);
}

#[test]
fn one_early_stall_does_not_end_watched_runs() {
    let steady = runs(&mut fastrand::Rng::with_seed(6), 1, 1.0).remove(0);
    let stalled = Run { longest_stall_ns: 1_100_000_000, ..steady.clone() };
    let options = Options { is_watched: true, ..Options::default() };
    let after = |pairs| {
        Comparison::new(&vec![steady.clone(); pairs], &vec![stalled.clone(); pairs], &options)
    };
    assert!(after(2).is_open() && after(6).verdict == Verdict::Regression);
}

#[test]
fn under_the_counted_clock_times_decide_and_a_tail_can_only_object() {
    let rng = &mut fastrand::Rng::with_seed(7);
    let mut counted = |slowdown: f64, p50: f64, p99: f64, is_crowded: bool| {
        let run = |_| {
            let p50 = (1e5 * p50 * noise(rng, 0.002)) as u64;
            let p99 = (4e5 * p99 * noise(rng, 0.05)) as u64;
            Run {
                latency: Some(Percentiles { mean: p50, p50, p99, p999: p99, max: p99 }),
                iops: Some(1e4 / slowdown * noise(rng, 0.002)),
                emulated: true,
                counted: true,
                is_crowded,
                ..Run::default()
            }
        };
        Vec::from_iter((0..5).map(run))
    };
    let options = Options { threshold: 0.02, ..Options::default() };
    for (slowdown, p50, p99, is_crowded, expected) in [
        (1.0, 1.0, 1.0, false, Verdict::Same),
        (1.05, 1.0, 1.0, true, Verdict::Regression),
        (1.0, 1.05, 1.0, false, Verdict::Regression),
        (1.0, 1.0, 1.3, false, Verdict::Regression),
        (0.9, 1.3, 1.3, true, Verdict::Improvement),
        (1.0, 1.0, 2.0, true, Verdict::Regression),
    ] {
        let baseline = counted(1.0, 1.0, 1.0, is_crowded);
        let comparison =
            Comparison::new(&baseline, &counted(slowdown, p50, p99, is_crowded), &options);
        assert_eq!(comparison.verdict, expected, "{}", comparison.reason);
    }

    let mixed = Comparison::new(&counted(1.0, 1.0, 1.0, false), &runs(rng, 5, 3.0), &options);
    assert!(mixed.verdict == Verdict::Inconclusive && mixed.reason.contains("the same clock"));
}

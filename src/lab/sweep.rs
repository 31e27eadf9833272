//! Replays one trace under many settings, and finds the best.

use std::path::Path;

use iotape_plot::{Panel, Unit};
use iotape_replay::{Options, Replayer};
use iotape_traces::compare::{self, Comparison, Figure, Run, Verdict};
use serde_json::json;

use super::experiment::{CPU, IOPS, Measure, Runner, SWITCHES};
use super::{Candidate, Experiment, Result, Watcher};

const LATENCY: [Measure; 2] = [
    Measure {
        heading: "p50 latency",
        unit: Unit::Time,
        read: |run| Some(run.totals.percentiles()?.p50 as f64),
    },
    Measure {
        heading: "p99 latency",
        unit: Unit::Time,
        read: |run| Some(run.totals.percentiles()?.p99 as f64),
    },
];
const RESPONSE: [Measure; 2] = [
    Measure {
        heading: "p50 response",
        unit: Unit::Time,
        read: |run| Some(run.response.quantile(0.5)? as f64),
    },
    Measure {
        heading: "p99 response",
        unit: Unit::Time,
        read: |run| Some(run.response.quantile(0.99)? as f64),
    },
];

/// What to sweep over.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sweep {
    /// Each setting's name and options.
    pub settings: Vec<(String, Options)>,
    /// How often to run each.
    pub runs: u32,
    /// Whether to run the tracer beside each replay.
    pub observe: bool,
}

impl Sweep {
    /// Three runs of each setting.
    pub fn new(settings: Vec<(String, Options)>) -> Self {
        Self { settings, runs: 3, observe: false }
    }

    /// Runs the sweep, with its traces under `out`. The details hold `frontier`, the names of the
    /// settings that nothing beats on both p99 and CPU; `leaders`, the best and those tied with
    /// it; and `recommended`, the leader if there is only one.
    pub fn run(
        &self,
        replayer: &mut Replayer,
        out: &Path,
        watcher: &Watcher,
    ) -> Result<Experiment> {
        let mut runner = Runner { observe: self.observe, ..Runner::new(out, self.runs, watcher) };
        let settings = runner.admit(replayer, self.settings.clone())?;
        runner.interleave(replayer, &settings)?;
        let mut experiment = runner.finish()?;
        let mut runs = experiment.candidates.iter().flat_map(|candidate| &candidate.runs);
        let [p50, p99] = if runs.all(|run| run.is_open_loop()) { RESPONSE } else { LATENCY };
        experiment.tabulate(&[p50, p99, IOPS, CPU, SWITCHES]);
        experiment.annotate();
        conclude(&mut experiment, p99);
        Ok(experiment)
    }
}

fn conclude(experiment: &mut Experiment, p99: Measure) {
    // `null` shows the replayer's own cost, and is nothing that an application could use.
    let does_io = |candidate: &&Candidate| {
        candidate
            .runs
            .iter()
            .all(|run| run.header.replay.as_ref().is_some_and(|replay| replay.mechanism != "null"))
    };
    let real: Vec<_> = experiment.candidates.iter().filter(does_io).collect();
    let place = |candidate: &Candidate| (candidate.median(p99), candidate.median(CPU));
    let beats = |a: (f64, f64), b: (f64, f64)| a.0 <= b.0 && a.1 <= b.1 && a != b;
    let is_unbeaten = |candidate: &Candidate| {
        does_io(&candidate) && !real.iter().any(|other| beats(place(other), place(candidate)))
    };
    let product = |candidate: &Candidate| place(candidate).0 * place(candidate).1;
    let best = real.iter().min_by(|a, b| product(a).total_cmp(&product(b)));

    let mut options = compare::Options::default();
    options.by = Some(vec![Figure::P99, Figure::Cpu]);
    let runs = |candidate: &Candidate| candidate.runs.iter().map(Run::from).collect::<Vec<_>>();
    let is_tied = |other: &Candidate| {
        best.is_some_and(|best| {
            best.name != other.name
                && Comparison::new(&runs(best), &runs(other), &options).verdict
                    != Verdict::Regression
        })
    };
    let leaders: Vec<_> = best
        .into_iter()
        .chain(real.iter().filter(|other| is_tied(other)))
        .map(|candidate| candidate.name.as_str())
        .collect();

    experiment.sheet.conclusion = match best {
        None => "Only `null` ran, so there is nothing to recommend.".into(),
        Some(best) => {
            let figures = format!(
                "p99 {} and {} of CPU a request",
                p99.unit.format(place(best).0),
                CPU.unit.format(place(best).1)
            );
            match leaders.len() - 1 {
                0 => format!(
                    "Recommended: {}, with {figures}; no other setting has a lower product of the two.",
                    best.name
                ),
                tied => {
                    let rest =
                        if tied > 3 { format!(" and {} more", tied - 3) } else { String::new() };
                    format!(
                        "The leaders are tied: these runs cannot tell {} ({figures}) from {}{rest}. More --runs may part them.",
                        best.name,
                        leaders[1..=tied.min(3)].join("; ")
                    )
                }
            }
        }
    };
    let point = |candidate: &Candidate| {
        Some((
            candidate.name.clone(),
            candidate.spread(CPU)?,
            candidate.spread(p99)?,
            is_unbeaten(candidate),
        ))
    };
    experiment.sheet.title = "Sweep: p99 against CPU".into();
    let title = format!("{}; rings mark the settings that nothing beats on both", p99.heading);
    experiment.sheet.panels = vec![Panel::scatter(
        title,
        p99.unit,
        ("CPU time for each request", CPU.unit),
        experiment.candidates.iter().filter_map(point).collect(),
    )];
    let marks = ["unbeaten"].into_iter().chain(
        experiment
            .candidates
            .iter()
            .map(|candidate| if is_unbeaten(candidate) { "yes" } else { "" }),
    );
    experiment.table.iter_mut().zip(marks).for_each(|(row, mark)| row.push(mark.into()));
    let frontier: Vec<_> = real
        .iter()
        .filter(|candidate| is_unbeaten(candidate))
        .map(|candidate| &candidate.name)
        .collect();
    let recommended = leaders.first().filter(|_| leaders.len() == 1);
    experiment.details.extend([
        ("frontier".into(), json!(frontier)),
        ("leaders".into(), json!(leaders)),
        ("recommended".into(), json!(recommended)),
    ]);
}

//! Replays one trace under many settings, and finds the best.

use std::path::Path;

use iotape_plot::{Panel, Unit};
use iotape_replay::{Mechanism, Options, Replayer, Setting};
use iotape_traces::Note;
use serde_json::json;

use super::experiment::{CPU, IOPS, Measure, SWITCHES, pairs_among, rounds};
use super::grid::spell;
use super::runner::Runner;
use super::{Candidate, Experiment, Result, Watcher};

/// p50, p99, and what settings are ranked by: p99 times the CPU that a request takes.
macro_rules! measures {
    ($name:literal, |$run:ident| $times:expr) => {
        [
            Measure {
                heading: concat!("p50 ", $name),
                unit: Unit::Time,
                read: |$run| Some($times?.p50 as f64),
            },
            Measure {
                heading: concat!("p99 ", $name),
                unit: Unit::Time,
                read: |$run| Some($times?.p99 as f64),
            },
            Measure {
                heading: "",
                unit: Unit::Count,
                read: |$run| Some($times?.p99 as f64 * (CPU.read)($run)?),
            },
        ]
    };
}

const LATENCY: [Measure; 3] = measures!("latency", |run| run.totals.percentiles());
const RESPONSE: [Measure; 3] = measures!("response", |run| run.response.percentiles());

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
    /// it, or none if the settings reached too few requests; and `recommended`, a sole leader.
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
        let [p50, p99, product] =
            if runs.all(|run| run.is_open_loop()) { RESPONSE } else { LATENCY };
        experiment.tabulate(&[p50, p99, IOPS, CPU, SWITCHES]);
        experiment.annotate();

        let mut field = Field { entrants: Vec::new(), replayer, p99, product };
        // `null` shows the replayer's own cost, and is nothing that an application could use.
        let all = experiment.candidates.iter().zip(settings.iter().map(|(_, options)| options));
        field.entrants.extend(all.filter(|(_, options)| options.mechanism != Mechanism::Null));
        // Requests that fail can be very quick.
        let errors =
            |candidate: &Candidate| candidate.runs.iter().map(|run| run.totals.errors).min();
        let fewest = field.entrants.iter().map(|(candidate, _)| errors(candidate)).min();
        field.entrants.retain(|(candidate, _)| Some(errors(candidate)) == fewest);
        let (leaders, conclusion) = field.conclude();
        let frontier = field.frontier();

        experiment.sheet.conclusion = conclusion;
        draw(&mut experiment, p99, &frontier);
        let recommended = leaders.first().filter(|_| leaders.len() == 1);
        experiment.details.extend([
            ("frontier".into(), json!(frontier)),
            ("leaders".into(), json!(leaders)),
            ("recommended".into(), json!(recommended)),
        ]);
        Ok(experiment)
    }
}

/// The settings that could be recommended.
struct Field<'a> {
    entrants: Vec<(&'a Candidate, &'a Options)>,
    replayer: &'a Replayer,
    p99: Measure,
    product: Measure,
}

impl Field<'_> {
    fn place(&self, candidate: &Candidate) -> [f64; 2] {
        [candidate.median(self.p99), candidate.median(CPU)]
    }

    fn frontier(&self) -> Vec<String> {
        let beats = |a: [f64; 2], b: [f64; 2]| a[0] <= b[0] && a[1] <= b[1] && a != b;
        let candidates = || self.entrants.iter().map(|entrant| entrant.0);
        let is_unbeaten =
            |own: &&Candidate| !candidates().any(|other| beats(self.place(other), self.place(own)));
        candidates().filter(is_unbeaten).map(|candidate| candidate.name.clone()).collect()
    }

    /// If two settings differ only in what reached few requests, a warning for each such thing.
    fn idle_differences(&self, a: &Options, b: &Options) -> Option<Vec<Note>> {
        let differing =
            Setting::ALL.iter().filter(|&&setting| spell(setting, a) != spell(setting, b));
        differing
            .map(|&setting| {
                self.replayer.shortfall(setting, b).and(self.replayer.shortfall(setting, a))
            })
            .collect()
    }

    /// The names of the best and of those tied with it, and a sentence on them.
    fn conclude(&self) -> (Vec<String>, String) {
        let score = |index: &usize| self.place(self.entrants[*index].0).iter().product::<f64>();
        let Some(best) = (0..self.entrants.len()).min_by(|a, b| score(a).total_cmp(&score(b)))
        else {
            return (Vec::new(), "Only `null` ran, so there is nothing to recommend.".into());
        };
        let (winner, its_options) = self.entrants[best];
        let candidates = self.entrants.iter().map(|entrant| entrant.0);
        let rounds = rounds(candidates, self.product, pairs_among(self.entrants.len()));
        let mut tied = Vec::new();
        let mut alike = 0;
        let mut idle = Vec::new();
        for (index, (candidate, options)) in
            self.entrants.iter().enumerate().filter(|(index, _)| *index != best)
        {
            let warnings = self.idle_differences(its_options, options);
            if warnings.is_some() || rounds.change(best, index).is_none_or(|ratio| ratio < 1.0) {
                tied.push(candidate.name.clone());
            }
            alike += usize::from(warnings.is_some());
            for warning in warnings.into_iter().flatten().map(|note| format!(" {note}.")) {
                if !idle.contains(&warning) {
                    idle.push(warning);
                }
            }
        }
        let idle = idle.concat();
        if alike > 0 && alike + 1 == self.entrants.len() {
            return (Vec::new(), format!("There is nothing to recommend.{idle}"));
        }
        let [p99, cpu] = self.place(winner).map(|time| Unit::Time.format(time));
        let figures = format!("p99 {p99} and {cpu} of CPU a request");
        let sentence = match tied.len() {
            0 => format!(
                "Recommended: {}, with {figures}; no other setting has a lower product of the two.",
                winner.name
            ),
            count => format!(
                "The leaders are tied: these runs cannot tell {} ({figures}) from {}{}.{}{idle}",
                winner.name,
                tied[..count.min(3)].join("; "),
                if count > 3 { format!(" and {} more", count - 3) } else { String::new() },
                if count > alike { " More --runs may part them." } else { "" },
            ),
        };
        tied.insert(0, winner.name.clone());
        (tied, sentence)
    }
}

fn draw(experiment: &mut Experiment, p99: Measure, frontier: &[String]) {
    let point = |candidate: &Candidate| {
        let is_unbeaten = frontier.contains(&candidate.name);
        Some((candidate.name.clone(), candidate.spread(CPU)?, candidate.spread(p99)?, is_unbeaten))
    };
    experiment.sheet.title = "Sweep: p99 against CPU".into();
    let title = format!("{}; rings mark the settings that nothing beats on both", p99.heading);
    let points = experiment.candidates.iter().filter_map(point).collect();
    experiment.sheet.panels =
        vec![Panel::scatter(title, p99.unit, ("CPU time for each request", CPU.unit), points)];
    experiment.table[0].push("unbeaten".into());
    for (row, candidate) in experiment.table[1..].iter_mut().zip(&experiment.candidates) {
        row.push(if frontier.contains(&candidate.name) { "yes" } else { "" }.into());
    }
}

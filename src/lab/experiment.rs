//! What sweeps and studies share: settings' runs, and a table of their figures.

use std::path::PathBuf;

use iotape_plot::{Sheet, Spread, Unit};
use iotape_traces::compare::Rounds;
use iotape_traces::stats::Analysis;
use iotape_traces::{Cost, text};
use serde::Serialize;

/// One setting, and its runs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// Its name.
    pub name: String,
    /// The folder that holds its traces.
    pub folder: PathBuf,
    /// Each run's figures.
    pub runs: Vec<Analysis>,
    /// Further runs with the cycle soaker, which count only for its figure.
    pub soak_runs: Vec<Analysis>,
}

/// The runs of a sweep, a search for headroom or a study, and how to show them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Experiment {
    /// The settings that ran.
    pub candidates: Vec<Candidate>,
    /// Those that could not, each with the reason.
    pub skipped: Vec<(String, String)>,
    /// A row of headings, and then a row for each setting.
    pub table: Vec<Vec<String>>,
    /// The picture. Its conclusion is computed from the figures.
    pub sheet: Sheet,
}

/// A figure that can be read off a run.
#[derive(Clone, Copy)]
pub(super) struct Measure {
    pub heading: &'static str,
    pub unit: Unit,
    pub read: fn(&Analysis) -> Option<f64>,
}

pub(super) fn each(run: &Analysis, total: u64) -> f64 {
    total as f64 / run.totals.requests.max(1) as f64
}

/// A run's cost, if it spans enough of the kernel's ticks to be split into user and system time.
pub(super) fn sampled(run: &Analysis) -> Option<&Cost> {
    run.cpu.as_ref().filter(|cost| cost.user_ns + cost.system_ns >= 40_000_000)
}

pub(super) const IOPS: Measure =
    Measure { heading: "IOPS", unit: Unit::Count, read: Analysis::iops };
pub(super) const QUERY_P50: Measure = Measure {
    heading: "query p50",
    unit: Unit::Time,
    read: |run| Some(run.queries.as_ref()?.latency.quantile(0.5)? as f64),
};
/// A server that could not keep up has none.
pub(super) const QUERY_P99: Measure = Measure {
    heading: "query p99",
    unit: Unit::Time,
    read: |run| match run.keeps_up() {
        Some(false) => None,
        _ => Some(run.queries.as_ref()?.latency.quantile(0.99)? as f64),
    },
};
pub(super) const QUERY_RATE: Measure =
    Measure { heading: "queries/s", unit: Unit::Count, read: |run| run.queries.as_ref()?.rate() };
pub(super) const CPU: Measure = Measure {
    heading: "CPU/req",
    unit: Unit::Time,
    read: |run| Some(each(run, run.cpu.as_ref()?.working_ns())),
};
pub(super) const SYSTEM: Measure = Measure {
    heading: "system/req",
    unit: Unit::Time,
    read: |run| Some(each(run, sampled(run)?.system_ns)),
};
pub(super) const SWITCHES: Measure = Measure {
    heading: "switches/req",
    unit: Unit::Count,
    read: |run| Some(each(run, run.cpu.as_ref()?.context_switches)),
};
pub(super) const SOAKED: Measure = Measure {
    heading: "soaker/req",
    unit: Unit::Time,
    read: |run| Some(each(run, run.cpu.as_ref()?.soak?.lost_ns)),
};
const DRIFT: Measure = Measure {
    heading: "most drift",
    unit: Unit::Share,
    read: |run| Some(run.cpu.as_ref()?.soak?.drift.abs()),
};
const STEAL: Measure = Measure {
    heading: "most steal",
    unit: Unit::Time,
    read: |run| Some(run.cpu.as_ref()?.soak?.steal_ns as f64),
};

impl Candidate {
    fn values(&self, measure: Measure) -> Vec<f64> {
        let plain: Vec<_> = self.runs.iter().filter_map(measure.read).collect();
        if plain.is_empty() {
            self.soak_runs.iter().filter_map(measure.read).collect()
        } else {
            plain
        }
    }

    pub(super) fn spread(&self, measure: Measure) -> Option<Spread> {
        Spread::of(self.values(measure))
    }

    pub(super) fn median(&self, measure: Measure) -> f64 {
        self.spread(measure).map_or(f64::NAN, |spread| spread.middle)
    }
}

/// One figure of settings that ran in turn, as one of an experiment's `comparisons`.
pub(super) fn rounds<'a>(
    candidates: impl IntoIterator<Item = &'a Candidate>,
    measure: Measure,
    comparisons: usize,
) -> Rounds {
    Rounds::new(
        candidates.into_iter().map(|candidate| candidate.values(measure)).collect(),
        comparisons,
    )
}

/// How many comparisons it takes to rank this many settings.
pub(super) fn pairs_among(settings: usize) -> usize {
    settings * settings.saturating_sub(1) / 2
}

/// The median, and half the range as a share of it.
pub(super) fn cell(spread: Option<Spread>, unit: Unit) -> String {
    match spread {
        None => "-".into(),
        Some(spread) if spread.middle == 0.0 || spread.low == spread.high => {
            unit.format(spread.middle)
        }
        Some(spread) if unit == Unit::Share => {
            format!("{} ±{:.1}", unit.format(spread.middle), 50.0 * (spread.high - spread.low))
        }
        Some(spread) => format!(
            "{} ±{:.0}%",
            unit.format(spread.middle),
            50.0 * (spread.high - spread.low) / spread.middle
        ),
    }
}

impl Experiment {
    pub(super) fn tabulate(&mut self, measures: &[Measure]) {
        self.table = vec![vec!["setting".into()]];
        self.table.extend(self.candidates.iter().map(|candidate| vec![candidate.name.clone()]));
        for &measure in measures {
            self.add_measure(measure);
        }
    }

    fn add_measure(&mut self, measure: Measure) {
        let spreads: Vec<_> =
            self.candidates.iter().map(|candidate| candidate.spread(measure)).collect();
        self.add_column(measure.heading, measure.unit, &spreads);
    }

    /// Adds a column of each setting's highest value, and returns the highest of those.
    fn add_worst(&mut self, measure: Measure) -> String {
        let worst =
            |candidate: &Candidate| Spread::of(candidate.spread(measure).map(|runs| runs.high));
        let spreads: Vec<_> = self.candidates.iter().map(worst).collect();
        self.add_column(measure.heading, measure.unit, &spreads);
        measure.unit.format(spreads.iter().flatten().map(|spread| spread.high).fold(0.0, f64::max))
    }

    pub(super) fn add_column(&mut self, heading: &str, unit: Unit, spreads: &[Option<Spread>]) {
        let cells =
            [heading.into()].into_iter().chain(spreads.iter().map(|&spread| cell(spread, unit)));
        for (row, cell) in self.table.iter_mut().zip(cells) {
            row.push(cell);
        }
    }

    /// Adds the soaker's columns, and says on the sheet where and how the figures were taken.
    pub(super) fn annotate(&mut self) {
        let Some(first) = self.candidates.first().map(|candidate| &candidate.runs) else { return };
        let place = first.first().map(|run| {
            run.description()
                .into_iter()
                .take(1)
                .chain(run.storage())
                .collect::<Vec<_>>()
                .join(" · ")
        });
        self.sheet.notes.extend(place.map(|place| {
            let runs = text::plural(first.len() as u64, "run");
            format!("{place} · medians of {runs}; whiskers span the lowest and the highest")
        }));
        if self.candidates.iter().any(|candidate| !candidate.soak_runs.is_empty()) {
            self.add_measure(SOAKED);
            let [drift, steal] = [DRIFT, STEAL].map(|measure| self.add_worst(measure));
            self.sheet.notes.push(format!(
                "the soaker's idle load drifted by up to {drift} of a CPU in a run, and a hypervisor took up to {steal}"
            ));
        }
        self.sheet.notes.extend(
            self.skipped.iter().take(4).map(|(name, reason)| format!("skipped {name}: {reason}")),
        );
    }
}

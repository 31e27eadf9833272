//! A verdict, and the figures behind it.

use serde::Serialize;

use super::breakdown::{Breakdown, Change};
use super::run::{Figure, Run};
use super::schedule::Schedule;

/// The answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The candidate is worse.
    Regression,
    /// It is better, and shown to be in nothing worse.
    Improvement,
    /// It is within the threshold.
    Same,
    /// These runs cannot tell.
    Inconclusive,
}

impl Verdict {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The one that speaks for several: a regression before a doubt, and a doubt before good news.
    pub fn gravest(verdicts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let order = [Self::Regression, Self::Inconclusive, Self::Improvement, Self::Same];
        verdicts.into_iter().min_by_key(|own| order.iter().position(|other| other == own))
    }
}

/// One figure, compared.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Which figure.
    pub figure: Figure,
    /// The requests that a percentile is of, if they are of one kind: `reads`, `writes`, `syncs`, or
    /// the name of another operation.
    pub op: Option<&'static str>,
    /// The geometric mean over the baseline's runs. Where runs went on until a verdict, it is the figure
    /// of the pair with the median ratio.
    pub baseline: f64,
    /// Likewise for the candidate.
    pub candidate: f64,
    /// Candidate over baseline.
    pub ratio: f64,
    /// The ratio's 95% interval, widened for the number of deciding figures.
    pub interval: Option<(f64, f64)>,
    /// Whether it has a say in the verdict.
    pub decides: bool,
    /// For the baseline and the candidate: whether the figure is only the backlog of a replay that
    /// fell hopelessly behind.
    pub is_backlog: [bool; 2],
    /// What it would say alone.
    pub verdict: Verdict,
    /// Each of the baseline's runs.
    pub baseline_runs: Vec<f64>,
    /// Each of the candidate's.
    pub candidate_runs: Vec<f64>,
}

/// The worst of one side's runs.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Side {
    /// How many runs it has.
    pub runs: usize,
    /// The slowest request in any.
    pub max_ns: Option<u64>,
    /// Stalls in all.
    pub stalls: u64,
    /// The longest.
    pub longest_stall_ns: u64,
    /// Failed requests in all.
    pub errors: u64,
    /// Requests in all that never finished.
    pub never_finished: u64,
}

/// A verdict, and all that it rests on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The answer.
    pub verdict: Verdict,
    /// The figures behind it, or `errors`, `never_finished`, `stall`, `hang` or `panic`. Empty if
    /// it is inconclusive.
    pub decided_by: Vec<String>,
    /// The operations whose percentiles were among those figures.
    pub decided_by_op: Vec<&'static str>,
    /// Why, in a sentence.
    pub reason: String,
    /// The threshold that was applied.
    pub threshold: f64,
    /// `response` or `latency`: what the percentiles are of.
    pub measure: &'static str,
    /// Whether a side ran on an emulated CPU.
    pub emulated: bool,
    /// Whether that CPU's clock counted its instructions.
    pub counted: bool,
    /// How the runs were spread over time.
    pub schedule: Schedule,
    /// Each figure that both sides have, of all requests together.
    pub figures: Vec<Difference>,
    /// The percentiles of each operation, if there are several. These then decide, and not those above.
    pub by_op: Vec<Difference>,
    /// The time that a request waited for each of the kernel's reasons, the one that grew most first.
    pub reasons: Vec<Change>,
    /// The baseline's worst.
    pub baseline: Side,
    /// The candidate's worst.
    pub candidate: Side,
    /// If inconclusive: the smallest change that these runs could have shown, 0.1 for 10%.
    pub smallest_detectable: Option<f64>,
    /// If inconclusive: how many more runs a side would likely settle it.
    pub more_runs: Option<u32>,
    #[serde(skip)]
    pub(super) wants_runs: bool,
    /// Ways in which the sides are not alike.
    pub warnings: Vec<String>,
    /// Where in the kernel the time changed, for whoever has measured that to fill in.
    #[serde(skip)]
    pub breakdown: Option<Breakdown>,
}

impl Difference {
    /// The baseline's and the candidate's values, with their unit.
    pub fn shown(&self) -> [String; 2] {
        let values = [self.baseline, self.candidate];
        [0, 1].map(|side| match self.is_backlog[side] {
            true => "behind".into(),
            false => self.figure.format(values[side]),
        })
    }

    /// Its name in a table: `p99 of syncs`.
    pub fn label(&self) -> String {
        match self.op {
            Some(op) => format!("{} of {op}", self.figure.label()),
            None => self.figure.label().into(),
        }
    }
}

impl Comparison {
    /// Every row: those of each operation, and then those of all requests together.
    pub fn rows(&self) -> impl Iterator<Item = &Difference> {
        self.by_op.iter().chain(&self.figures)
    }

    /// What its times leave out, if a side's CPU was not a real one.
    pub fn clock_caveat(&self) -> Option<&'static str> {
        crate::model::host::clock_caveat(self.emulated, self.counted)
    }

    /// Replaces the verdict, for something that the runs' figures cannot show, such as a panic.
    pub fn overrule(&mut self, verdict: Verdict, cause: Option<&str>, reason: String) {
        self.verdict = verdict;
        self.reason = reason;
        self.smallest_detectable = None;
        self.more_runs = None;
        self.wants_runs = false;
        self.decided_by = cause.map(str::to_owned).into_iter().collect();
        self.decided_by_op.clear();
    }
}

impl Side {
    pub(super) fn of(runs: &[Run], response: bool) -> Self {
        Self {
            runs: runs.len(),
            max_ns: runs
                .iter()
                .filter_map(|run| Some(run.response.filter(|_| response).or(run.latency)?.max))
                .max(),
            stalls: runs.iter().map(|run| run.stalls).fold(0, u64::saturating_add),
            longest_stall_ns: runs.iter().map(|run| run.longest_stall_ns).max().unwrap_or(0),
            errors: runs.iter().map(|run| run.errors).fold(0, u64::saturating_add),
            never_finished: runs.iter().map(|run| run.never_finished).fold(0, u64::saturating_add),
        }
    }
}

//! Says whether a candidate is worse than a baseline. The run is the unit, not the request.
//!
//! `docs/reports.md` states the rules.

mod checks;
mod interval;
mod run;

use serde::Serialize;

use self::checks::{differences, new_stall, new_trouble, obstacle};
use self::interval::Contrast;
pub use self::run::{Figure, Run};
use crate::text;

const CONFIDENCE: f64 = 0.95;
const SAME_CONFIDENCE: f64 = 0.90;
const FEWEST_RUNS: usize = 3;
/// What counts with fewer runs than that.
const GROSS_RATIO: f64 = 5.0;
/// Under emulation even counts move with the host's load.
const EMULATED_THRESHOLD: f64 = 0.5;

/// How to decide.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The smallest change that matters: 0.1 for 10%.
    pub threshold: f64,
    /// The figures that decide. By default p50, p99 and, in a closed loop, throughput.
    pub by: Option<Vec<Figure>>,
    /// Lets times decide even though a side ran on an emulated CPU.
    pub emulated_times: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { threshold: 0.1, by: None, emulated_times: false }
    }
}

/// The answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The candidate is worse.
    Regression,
    /// It is better, and in nothing worse.
    Improvement,
    /// It is within the threshold.
    Same,
    /// These runs cannot tell.
    Inconclusive,
}

impl Verdict {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        ["regression", "improvement", "same", "inconclusive"][self as usize]
    }
}

/// One figure, compared.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// Which figure.
    pub figure: Figure,
    /// The geometric mean over the baseline's runs.
    pub baseline: f64,
    /// Likewise for the candidate.
    pub candidate: f64,
    /// Candidate over baseline.
    pub ratio: f64,
    /// The ratio's 95% interval, widened for the number of deciding figures.
    pub interval: Option<(f64, f64)>,
    /// Whether it has a say in the verdict.
    pub decides: bool,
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
    /// Why, in a sentence.
    pub reason: String,
    /// The threshold that was applied.
    pub threshold: f64,
    /// `response` or `latency`: what the percentiles are of.
    pub measure: &'static str,
    /// Whether a side ran on an emulated CPU.
    pub emulated: bool,
    /// Each figure that both sides have.
    pub figures: Vec<Row>,
    /// The baseline's worst.
    pub baseline: Side,
    /// The candidate's worst.
    pub candidate: Side,
    /// If inconclusive: the smallest change that these runs could have shown, 0.1 for 10%.
    pub smallest_detectable: Option<f64>,
    /// If inconclusive: how many more runs a side would likely settle it.
    pub more_runs: Option<u32>,
    /// Ways in which the sides are not alike.
    pub warnings: Vec<String>,
}

/// The rule that one figure is held to.
#[derive(Clone, Copy)]
struct Rule {
    confidence: f64,
    threshold: f64,
    has_few_runs: bool,
}

impl Rule {
    fn judge(self, figure: Figure, contrast: &Contrast, more: u32) -> Verdict {
        let size = contrast.log_ratio().abs();
        let is_worse = (contrast.log_ratio() > 0.0) != (figure == Figure::Throughput);
        let changed = if is_worse { Verdict::Regression } else { Verdict::Improvement };
        if self.has_few_runs {
            let is_gross =
                matches!(figure, Figure::P50 | Figure::Throughput) && size >= GROSS_RATIO.ln();
            return if is_gross { changed } else { Verdict::Inconclusive };
        }
        let margin = |confidence| contrast.margin(confidence, more).unwrap_or(f64::INFINITY);
        let is_within = |margin: f64| {
            [-margin, margin]
                .iter()
                .all(|end| (contrast.log_ratio() + end).exp_m1().abs() <= self.threshold)
        };
        if !is_within(0.0) && size > margin(self.confidence) {
            changed
        } else if is_within(margin(SAME_CONFIDENCE)) {
            Verdict::Same
        } else {
            Verdict::Inconclusive
        }
    }
}

impl Comparison {
    /// Compares two sets of runs.
    pub fn new(baseline: &[Run], candidate: &[Run], options: &Options) -> Self {
        let all = || baseline.iter().chain(candidate);
        let (is_open, emulated) = (all().all(|run| run.open_loop), all().any(|run| run.emulated));
        let asks_for_times =
            options.emulated_times || options.by.iter().flatten().any(|figure| figure.is_a_time());
        let counts_only = emulated && !asks_for_times;
        let deciding = options.by.clone().unwrap_or_else(|| {
            match (counts_only, all().any(|run| run.open_loop)) {
                (true, _) => vec![Figure::ContextSwitches],
                (_, true) => vec![Figure::P50, Figure::P99],
                (_, false) => vec![Figure::P50, Figure::P99, Figure::Throughput],
            }
        });
        let threshold =
            if counts_only { options.threshold.max(EMULATED_THRESHOLD) } else { options.threshold };
        let rule = Rule {
            confidence: 1.0 - (1.0 - CONFIDENCE) / deciding.len().max(1) as f64,
            threshold,
            has_few_runs: baseline.len().min(candidate.len()) < FEWEST_RUNS,
        };

        let row = |&figure: &Figure| {
            let values = |runs: &[Run]| {
                runs.iter()
                    .map(|run| run.value(figure, is_open))
                    .collect::<Option<Vec<_>>>()
                    .filter(|values| !values.is_empty())
            };
            let (baseline_runs, candidate_runs) = (values(baseline)?, values(candidate)?);
            let contrast = Contrast::new(&baseline_runs, &candidate_runs);
            let ([baseline, candidate], ratio) = (contrast.centres(), contrast.log_ratio().exp());
            let (interval, verdict) =
                (contrast.interval(rule.confidence), rule.judge(figure, &contrast, 0));
            Some(Row {
                figure,
                baseline,
                candidate,
                ratio,
                interval,
                decides: deciding.contains(&figure),
                verdict,
                baseline_runs,
                candidate_runs,
            })
        };
        let mut comparison = Self {
            verdict: Verdict::Inconclusive,
            decided_by: Vec::new(),
            reason: String::new(),
            threshold,
            measure: if is_open { "response" } else { "latency" },
            emulated,
            figures: Figure::ALL.iter().filter_map(row).collect(),
            baseline: Side::of(baseline, is_open),
            candidate: Side::of(candidate, is_open),
            smallest_detectable: None,
            more_runs: None,
            warnings: differences(baseline, candidate),
        };
        if let Some(reason) = obstacle(baseline, candidate) {
            comparison.reason = reason;
        } else if let Some((cause, reason)) = new_trouble(baseline, candidate) {
            comparison.overrule(Verdict::Regression, Some(cause), reason);
        } else {
            comparison.decide(&deciding, rule, counts_only);
            if let Some(reason) =
                new_stall(baseline, candidate).filter(|_| comparison.verdict != Verdict::Regression)
            {
                comparison.overrule(
                    Verdict::Inconclusive,
                    None,
                    reason + "; more runs would show whether that is chance",
                );
            }
        }
        comparison
    }

    /// Replaces the verdict, for something that the runs' figures cannot show, such as a panic.
    pub fn overrule(&mut self, verdict: Verdict, cause: Option<&str>, reason: String) {
        (self.verdict, self.reason, self.smallest_detectable, self.more_runs) =
            (verdict, reason, None, None);
        self.decided_by = cause.map(str::to_owned).into_iter().collect();
    }

    fn decide(&mut self, deciding: &[Figure], rule: Rule, counts_only: bool) {
        let rows: Vec<_> = self.figures.iter().filter(|row| row.decides).cloned().collect();
        let missing = deciding.iter().find(|&&figure| rows.iter().all(|row| row.figure != figure));
        let saying = |verdict| rows.iter().filter(move |row| row.verdict == verdict);
        let percent = format!("{}%", (self.threshold * 1000.0).round() / 10.0);

        if let Some(verdict) = [Verdict::Regression, Verdict::Improvement]
            .into_iter()
            .find(|&verdict| saying(verdict).count() > 0)
        {
            let changes = saying(verdict).map(|row| {
                format!("{} is {}× the baseline's", row.figure.label(), text::number(row.ratio))
            });
            (self.verdict, self.reason) = (verdict, changes.collect::<Vec<_>>().join(", and "));
            self.decided_by = saying(verdict).map(|row| row.figure.name().into()).collect();
        } else if let Some(figure) = missing {
            self.reason = format!("not every run has a figure for {}", figure.label());
        } else if counts_only && !rule.has_few_runs {
            self.reason = "no change shows in counts, errors or stalls, and emulated times decide nothing unless asked for with --times".into();
        } else if rule.has_few_runs {
            let more = FEWEST_RUNS - self.baseline.runs.min(self.candidate.runs);
            (self.smallest_detectable, self.more_runs) =
                (Some(GROSS_RATIO - 1.0), Some(more as u32));
            self.reason = format!(
                "with fewer than three runs a side only a fivefold change shows; make at least {more} more with --runs"
            );
        } else if saying(Verdict::Same).count() == rows.len() {
            (self.verdict, self.reason) =
                (Verdict::Same, format!("every deciding figure is within {percent}"));
            self.decided_by = rows.iter().map(|row| row.figure.name().into()).collect();
        } else {
            let open: Vec<_> = saying(Verdict::Inconclusive)
                .map(|row| (row.figure, Contrast::new(&row.baseline_runs, &row.candidate_runs)))
                .collect();
            let margins = open.iter().filter_map(|(figure, contrast)| {
                Some((contrast.margin(rule.confidence, 0)?, *figure))
            });
            let (margin, noisiest) =
                margins.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((0.0, Figure::P50));
            let smallest = *self.smallest_detectable.insert(margin.exp_m1().max(rule.threshold));
            let smallest = match smallest {
                ..1.0 => format!("{:.0}%", smallest * 100.0),
                _ => format!("{}×", text::number(smallest + 1.0)),
            };
            let settles = |more| {
                let verdicts =
                    || open.iter().map(|(figure, contrast)| rule.judge(*figure, contrast, more));
                verdicts().all(|verdict| verdict == Verdict::Same)
                    || verdicts().any(|verdict| {
                        matches!(verdict, Verdict::Regression | Verdict::Improvement)
                    })
            };
            self.more_runs = [1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 200, 500]
                .into_iter()
                .find(|&more| settles(more));
            let advice = self.more_runs.map_or(
                "even 500 more runs would not settle it; try longer runs or a wider --threshold"
                    .into(),
                |more| format!("about {} a side would help", text::plural(more.into(), "more run")),
            );
            self.reason = format!(
                "{} may or may not be within {percent}: the smallest change that these runs could show is {smallest}; {advice}",
                noisiest.label()
            );
        }
    }
}

impl Side {
    fn of(runs: &[Run], response: bool) -> Self {
        Self {
            runs: runs.len(),
            max_ns: runs
                .iter()
                .filter_map(|run| Some(run.response.filter(|_| response).or(run.latency)?.max))
                .max(),
            stalls: runs.iter().map(|run| run.stalls).sum(),
            longest_stall_ns: runs.iter().map(|run| run.longest_stall_ns).max().unwrap_or(0),
            errors: runs.iter().map(|run| run.errors).sum(),
            never_finished: runs.iter().map(|run| run.never_finished).sum(),
        }
    }
}

#[cfg(test)]
mod tests;

//! From two sets of runs to a verdict.

use super::checks::{differences, new_stall, new_trouble, obstacle};
use super::interval::Contrast;
use super::outcome::{Comparison, Row, Side, Verdict};
use super::run::{Figure, GROUPS, MAIN_GROUPS, Run};
use super::schedule::Schedule;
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
    /// How many candidates are set against this baseline. Intervals widen to allow for them all.
    pub candidates: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { threshold: 0.1, by: None, emulated_times: false, candidates: 1 }
    }
}

/// The rule that each figure is held to.
#[derive(Clone, Copy)]
struct Rule {
    confidence: f64,
    threshold: f64,
    has_few_runs: bool,
    /// Whether times are kept out, as the CPU was emulated.
    counts_only: bool,
    schedule: Schedule,
}

impl Rule {
    fn contrast(self, row: &Row) -> Contrast {
        Contrast::new(&row.baseline_runs, &row.candidate_runs, self.schedule)
    }

    /// The least and the greatest change that cannot be ruled out, as shares: 0.1 for 10% more.
    fn bounds(self, contrast: &Contrast, more: u32) -> [f64; 2] {
        let margin = match self.has_few_runs {
            true => 0.0,
            false => contrast.margin(SAME_CONFIDENCE, more).unwrap_or(f64::INFINITY),
        };
        [-margin, margin].map(|end| (contrast.log_ratio() + end).exp_m1())
    }

    /// What a figure would say alone, had each side `more` further runs.
    fn judge(self, figure: Figure, contrast: &Contrast, more: u32) -> Verdict {
        let size = contrast.log_ratio().abs();
        let is_worse = (contrast.log_ratio() > 0.0) != (figure == Figure::Throughput);
        let changed = if is_worse { Verdict::Regression } else { Verdict::Improvement };
        if self.has_few_runs {
            let is_gross =
                matches!(figure, Figure::P50 | Figure::Throughput) && size >= GROSS_RATIO.ln();
            return if is_gross { changed } else { Verdict::Inconclusive };
        }
        let matters = contrast.log_ratio().exp_m1().abs() > self.threshold;
        if matters && contrast.margin(self.confidence, more).is_some_and(|margin| size > margin) {
            changed
        } else if self.bounds(contrast, more).iter().all(|end| end.abs() <= self.threshold) {
            Verdict::Same
        } else {
            Verdict::Inconclusive
        }
    }

    fn may_be_worse(self, row: &Row, more: u32) -> bool {
        let [least, most] = self.bounds(&self.contrast(row), more);
        let worst = if row.figure == Figure::Throughput { -least } else { most };
        worst > self.threshold
    }

    /// What the deciding figures would say together.
    fn judge_all(self, rows: &[Row], more: u32) -> Verdict {
        let verdicts: Vec<_> =
            rows.iter().map(|row| self.judge(row.figure, &self.contrast(row), more)).collect();
        if verdicts.contains(&Verdict::Regression) {
            Verdict::Regression
        } else if verdicts.iter().all(|&verdict| verdict == Verdict::Same) {
            Verdict::Same
        } else if verdicts.contains(&Verdict::Improvement)
            && !rows.iter().any(|row| self.may_be_worse(row, more))
        {
            Verdict::Improvement
        } else {
            Verdict::Inconclusive
        }
    }

    fn percent(self) -> String {
        format!("{}%", (self.threshold * 1000.0).round() / 10.0)
    }
}

/// The two sides, each in the order that it ran.
struct Sides<'a> {
    runs: [Vec<&'a Run>; 2],
    by_response: bool,
    rule: Rule,
}

impl Sides<'_> {
    /// One figure of all requests, or of one of the [`GROUPS`], if every run has it.
    fn row(&self, figure: Figure, group: Option<usize>) -> Option<Row> {
        let value = |run: &&Run| match group {
            Some(group) => run.group_value(group, figure, self.by_response),
            None => run.value(figure, self.by_response),
        };
        let values = |runs: &[&Run]| {
            runs.iter().map(value).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
        };
        let baseline_runs = values(&self.runs[0])?;
        let candidate_runs = values(&self.runs[1])?;
        let contrast = Contrast::new(&baseline_runs, &candidate_runs, self.rule.schedule);
        let [baseline, candidate] = contrast.centres();
        Some(Row {
            figure,
            op: group.map(|group| GROUPS[group].0),
            baseline,
            candidate,
            ratio: contrast.log_ratio().exp(),
            interval: contrast.interval(self.rule.confidence),
            decides: false,
            verdict: self.rule.judge(figure, &contrast, 0),
            baseline_runs,
            candidate_runs,
        })
    }
}

impl Comparison {
    /// Compares two sets of runs.
    pub fn new(baseline: &[Run], candidate: &[Run], options: &Options) -> Self {
        let all = || baseline.iter().chain(candidate);
        let by_response = all().all(|run| run.open_loop);
        let emulated = all().any(|run| run.emulated);
        let asks_for_times =
            options.emulated_times || options.by.iter().flatten().any(|figure| figure.is_a_time());
        let counts_only = emulated && !asks_for_times;
        let deciding = match &options.by {
            Some(figures) => &figures[..],
            None if counts_only => &[Figure::ContextSwitches],
            None if all().any(|run| run.open_loop) => &[Figure::P50, Figure::P99],
            None => &[Figure::P50, Figure::P99, Figure::Throughput],
        };
        let groups: Vec<_> = (0..GROUPS.len())
            .filter(|&group| all().any(|run| run.groups[group].is_some()))
            .collect();
        let tests: usize = deciding
            .iter()
            .map(|figure| if figure.is_a_percentile() { groups.len().max(1) } else { 1 })
            .sum();

        let runs = [baseline, candidate].map(|side| {
            let mut runs = Vec::from_iter(side);
            runs.sort_by_key(|run| run.started_unix_ns);
            runs
        });
        let rule = Rule {
            confidence: 1.0 - (1.0 - CONFIDENCE) / (tests * options.candidates).max(1) as f64,
            threshold: options.threshold.max(if counts_only { EMULATED_THRESHOLD } else { 0.0 }),
            has_few_runs: baseline.len().min(candidate.len()) < FEWEST_RUNS,
            counts_only,
            schedule: Schedule::of(&runs[0], &runs[1]),
        };
        let mut comparison = Self {
            verdict: Verdict::Inconclusive,
            decided_by: Vec::new(),
            decided_by_op: Vec::new(),
            reason: String::new(),
            threshold: rule.threshold,
            measure: if by_response { "response" } else { "latency" },
            emulated,
            schedule: rule.schedule,
            figures: Vec::new(),
            by_op: Vec::new(),
            baseline: Side::of(baseline, by_response),
            candidate: Side::of(candidate, by_response),
            smallest_detectable: None,
            more_runs: None,
            warnings: differences(baseline, candidate),
        };
        let missing = comparison.add_rows(&Sides { runs, by_response, rule }, deciding, &groups);
        if let Some(reason) = obstacle(baseline, candidate) {
            comparison.reason = reason;
        } else if let Some((cause, reason)) = new_trouble(baseline, candidate) {
            comparison.overrule(Verdict::Regression, Some(cause), reason);
        } else {
            comparison.decide(rule, missing);
            if comparison.verdict != Verdict::Regression
                && let Some(stall) = new_stall(baseline, candidate)
            {
                let reason = stall + "; more runs would show whether that is chance";
                comparison.overrule(Verdict::Inconclusive, None, reason);
            }
        }
        comparison
    }

    /// Returns the name of a deciding figure that some run lacks, if there is one.
    fn add_rows(&mut self, sides: &Sides, deciding: &[Figure], groups: &[usize]) -> Option<String> {
        let is_split = groups.len() > 1;
        let mut missing = None;
        for &figure in Figure::ALL {
            let decides = deciding.contains(&figure) && !(is_split && figure.is_a_percentile());
            let only_group = groups.first().filter(|_| !is_split && figure.is_a_percentile());
            match sides.row(figure, None) {
                Some(row) => self.figures.push(Row {
                    decides,
                    op: only_group.map(|&group| GROUPS[group].0),
                    ..row
                }),
                None if decides => missing = Some(figure.label().into()),
                None => {}
            }
        }
        let has_main = groups.iter().any(|&group| group < MAIN_GROUPS);
        for &group in groups.iter().filter(|_| is_split) {
            // The rarer operations are too noisy ever to be shown level, so they can only object.
            let is_main = group < MAIN_GROUPS || !has_main;
            for &figure in deciding.iter().filter(|figure| figure.is_a_percentile()) {
                match sides.row(figure, Some(group)) {
                    Some(row) => self.by_op.push(Row {
                        decides: is_main || row.verdict == Verdict::Regression,
                        ..row
                    }),
                    None if is_main => {
                        missing = Some(format!("{} of {}", figure.label(), GROUPS[group].0))
                    }
                    None => {}
                }
            }
        }
        missing
    }

    fn decide(&mut self, rule: Rule, missing: Option<String>) {
        let rows: Vec<_> = self.rows().filter(|row| row.decides).cloned().collect();
        let verdict = rule.judge_all(&rows, 0);
        if verdict != Verdict::Regression
            && let Some(figure) = missing
        {
            self.reason = format!("not every run has a figure for {figure}");
        } else if matches!(verdict, Verdict::Regression | Verdict::Improvement) {
            self.settle(verdict, changes(&rows, verdict), &rows);
        } else if rule.has_few_runs {
            self.ask_for_three_runs(rule, &rows);
        } else if rule.counts_only {
            let counts: Vec<_> = rows.iter().map(describe).collect();
            self.reason = format!(
                "{}, and under emulation a count must clearly change by over {} to decide; there are no new errors or stalls, and emulated times decide nothing unless asked for with --times",
                counts.join(", and "),
                rule.percent()
            );
        } else if verdict == Verdict::Same {
            self.settle(
                verdict,
                format!("every deciding figure is within {}", rule.percent()),
                &rows,
            );
        } else {
            self.explain_doubt(rule, &rows);
        }
    }

    fn settle(&mut self, verdict: Verdict, reason: String, rows: &[Row]) {
        self.verdict = verdict;
        self.reason = reason;
        let agreeing = || rows.iter().filter(|row| row.verdict == verdict);
        let figures =
            Figure::ALL.iter().filter(|&&figure| agreeing().any(|row| row.figure == figure));
        self.decided_by = figures.map(|figure| figure.name().into()).collect();
        self.decided_by_op = agreeing().filter_map(|row| row.op).collect();
        self.decided_by_op.dedup();
    }

    fn ask_for_three_runs(&mut self, rule: Rule, rows: &[Row]) {
        let more = FEWEST_RUNS - self.baseline.runs.min(self.candidate.runs);
        self.smallest_detectable = Some(GROSS_RATIO - 1.0);
        self.more_runs = Some(more as u32);
        let gains = changes(rows, Verdict::Improvement);
        let doubt = match rows.iter().find(|row| rule.may_be_worse(row, 0)) {
            Some(worse) if !gains.is_empty() => format!("{gains}, but {}", describe(worse)),
            _ => "with fewer than three runs a side only a fivefold change shows".into(),
        };
        self.reason = format!("{doubt}; make at least {more} more with --runs");
    }

    fn explain_doubt(&mut self, rule: Rule, rows: &[Row]) {
        let gains = changes(rows, Verdict::Improvement);
        let is_open = |row: &&Row| {
            row.verdict == Verdict::Inconclusive && (gains.is_empty() || rule.may_be_worse(row, 0))
        };
        let margin = |row: &Row| rule.contrast(row).margin(rule.confidence, 0).unwrap_or(0.0);
        let Some(noisiest) =
            rows.iter().filter(is_open).max_by(|a, b| margin(a).total_cmp(&margin(b)))
        else {
            return;
        };
        let smallest =
            match *self.smallest_detectable.insert(margin(noisiest).exp_m1().max(rule.threshold)) {
                share @ ..1.0 => format!("{:.0}%", share * 100.0),
                share => format!("{}×", text::number(share + 1.0)),
            };
        // More runs of a side that stands apart cannot tell drift from change; runs in turn can.
        let is_apart = rule.schedule == Schedule::Apart;
        let further =
            Rule { schedule: if is_apart { Schedule::Mixed } else { rule.schedule }, ..rule };
        let settles = |&more: &u32| further.judge_all(rows, more) != Verdict::Inconclusive;
        self.more_runs =
            [1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 200, 500].into_iter().find(settles);
        let advice = match self.more_runs {
            Some(more) if is_apart => format!(
                "the sides did not run in turn on one machine, so drift may pass for a change; about {} runs a side, made in turn, would help",
                self.baseline.runs.min(self.candidate.runs) + more as usize
            ),
            Some(more) => {
                format!("about {} a side would help", text::plural(more.into(), "more run"))
            }
            None => {
                "even 500 more runs would not settle it; try longer runs or a wider --threshold"
                    .into()
            }
        };
        self.reason = format!(
            "{gains}{}{}, and may or may not be within {}: the smallest change that these runs could show is {smallest}; {advice}",
            if gains.is_empty() { "" } else { ", but " },
            describe(noisiest),
            rule.percent()
        );
    }
}

fn describe(row: &Row) -> String {
    format!("{} is {}× the baseline's", row.label(), text::number(row.ratio))
}

fn changes(rows: &[Row], verdict: Verdict) -> String {
    let changed: Vec<_> = rows.iter().filter(|row| row.verdict == verdict).map(describe).collect();
    changed.join(", and ")
}

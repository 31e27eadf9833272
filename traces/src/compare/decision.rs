//! From two sets of runs to a verdict.

use super::checks::{backlog, differences, new_stall, new_trouble, obstacle};
use super::outcome::{Comparison, Difference, Side, Verdict};
use super::rule::{GROSS_RATIO, Rule};
use super::run::{Figure, GROUPS, MAIN_GROUPS, Run};
use super::schedule::Schedule;
use crate::text;

const CONFIDENCE: f64 = 0.95;
const FEWEST_RUNS: usize = 3;
/// Where every pair is looked at, the first stall or error would otherwise end the runs.
const PAIRS_FOR_TROUBLE: usize = 6;
const TOO_FEW_RUNS: &str =
    "there were too few runs to tell anything; raise the budget, or use a shorter trace";
/// Under emulation even counts move with the host's load.
const EMULATED_THRESHOLD: f64 = 0.5;

/// How much worse a percentile must clearly be, where requests queued for a guest's one CPU.
const CROWDED_THRESHOLD: f64 = 0.5;

/// How to decide.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The smallest change that matters: 0.1 for 10%.
    pub threshold: f64,
    /// The figures that decide. By default the queries' p50 and p99, and in a replay their rate; where there
    /// are none, the requests' p50, p99 and, in a closed loop, throughput.
    pub by: Option<Vec<Figure>>,
    /// Lets times decide even though a side ran on an emulated CPU with a real clock.
    pub emulated_times: bool,
    /// How many candidates are set against this baseline. Intervals widen to allow for them all.
    pub candidates: usize,
    /// Whether runs go on, in pairs, until there is a verdict. Intervals then hold at every look.
    pub is_watched: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { threshold: 0.1, by: None, emulated_times: false, candidates: 1, is_watched: false }
    }
}

/// The two sides, each in the order that it ran.
struct Sides<'a> {
    runs: [Vec<&'a Run>; 2],
    by_response: bool,
    /// Whether most of each one's runs fell hopelessly behind.
    behind: [bool; 2],
    rule: Rule,
}

impl Sides<'_> {
    /// Whether a group is slight in most runs of each side.
    fn is_slight(&self, group: usize) -> bool {
        let slight = |runs: &[&Run]| runs.iter().filter(|run| run.is_slight(group)).count();
        self.runs.iter().all(|runs| 2 * slight(runs) > runs.len())
    }

    /// One figure of all requests, or of one of the [`GROUPS`], if every run has it.
    fn row(&self, figure: Figure, group: Option<usize>) -> Option<Difference> {
        let value = |run: &&Run| match group {
            Some(group) => run.group_value(group, figure, self.by_response),
            None => run.value(figure, self.by_response),
        };
        let values = |runs: &[&Run]| {
            runs.iter().map(value).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
        };
        let baseline_runs = values(&self.runs[0])?;
        let candidate_runs = values(&self.runs[1])?;
        let contrast = self.rule.contrast(figure, &baseline_runs, &candidate_runs);
        let [baseline, candidate] = contrast.centres();
        Some(Difference {
            figure,
            op: group.map(|group| GROUPS[group].0),
            baseline,
            candidate,
            ratio: contrast.log_ratio().exp(),
            interval: contrast.interval(self.rule.confidence),
            decides: false,
            is_backlog: self
                .behind
                .map(|is_behind| is_behind && self.by_response && figure.is_a_percentile()),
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
        let backlogs = [baseline, candidate].map(backlog);
        let behind = backlogs.map(|own| own.is_some());
        // Two such sides were in effect closed loops, and have only their throughput to show.
        let are_both_behind = behind == [true; 2] && options.by.is_none();
        let by_response = all().all(|run| run.open_loop);
        let is_by_work =
            options.by.as_ref().is_some_and(|by| by.iter().all(|figure| figure.is_work()));
        let emulated = all().any(|run| run.emulated);
        let counted = all().any(|run| run.counted);
        let asks_for_times =
            options.emulated_times || options.by.iter().flatten().any(|figure| figure.is_a_time());
        let counts_only = emulated && !counted && !asks_for_times && !is_by_work;
        let deciding = match &options.by {
            Some(figures) => &figures[..],
            None if counts_only => &[Figure::ContextSwitches],
            None if all().all(|run| run.queries.is_some() && run.is_replay) => {
                &[Figure::QueryP50, Figure::QueryP99, Figure::QueryRate]
            }
            // A recording's rate is its clients' affair.
            None if all().all(|run| run.queries.is_some()) => &[Figure::QueryP50, Figure::QueryP99],
            None if are_both_behind => &[Figure::Throughput],
            None if all().any(|run| run.open_loop) => &[Figure::P50, Figure::P99],
            None => &[Figure::P50, Figure::P99, Figure::Throughput],
        };
        let groups: Vec<_> = (0..GROUPS.len())
            .filter(|&group| all().any(|run| run.groups.contains_key(GROUPS[group].0)))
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
            is_exact: all().all(|run| run.is_modelled),
            counts_only,
            is_watched: options.is_watched,
            // A counted clock does not drift.
            schedule: if counted { Schedule::Mixed } else { Schedule::of(&runs[0], &runs[1]) },
        };
        let (reasons, grown) = super::reasons::between(baseline, candidate);
        let mut comparison = Self {
            verdict: Verdict::Inconclusive,
            decided_by: Vec::new(),
            decided_by_op: Vec::new(),
            reason: String::new(),
            threshold: rule.threshold,
            measure: if by_response { "response" } else { "latency" },
            emulated,
            counted,
            schedule: rule.schedule,
            figures: Vec::new(),
            by_op: Vec::new(),
            reasons,
            baseline: Side::of(baseline, by_response),
            candidate: Side::of(candidate, by_response),
            smallest_detectable: None,
            more_runs: None,
            wants_runs: false,
            breakdown: None,
            warnings: differences(baseline, candidate, is_by_work),
        };
        let missing =
            comparison.add_rows(&Sides { runs, by_response, behind, rule }, deciding, &groups);
        if counted && options.by.is_none() {
            comparison.demote_for_one_cpu(all().any(|run| run.is_crowded), deciding);
        }
        if let Some(reason) = obstacle(baseline, candidate, is_by_work) {
            comparison.reason = reason;
        } else if let Some((cause, reason)) = new_trouble(baseline, candidate, is_by_work) {
            if rule.is_watched && candidate.len() < PAIRS_FOR_TROUBLE {
                comparison.reason = reason + "; more runs would show whether that is chance";
                comparison.wants_runs = true;
            } else {
                comparison.overrule(Verdict::Regression, Some(cause), reason);
            }
        } else {
            comparison.decide(rule, missing);
            if comparison.verdict != Verdict::Regression
                && !is_by_work
                && let Some(stall) = new_stall(baseline, candidate)
            {
                let reason = stall + "; more runs would show whether that is chance";
                comparison.overrule(Verdict::Inconclusive, None, reason);
                comparison.wants_runs = true;
            }
        }
        if matches!(comparison.verdict, Verdict::Regression | Verdict::Inconclusive) && !is_by_work
        {
            comparison.reason.extend(grown.map(|clause| format!("; {clause}")));
        }
        match backlogs {
            _ if is_by_work => {}
            [Some(_), Some(why)] => comparison.reason += &format!("; on both sides {why}"),
            [Some(why), None] => comparison.reason += &format!("; in the baseline {why}"),
            [None, Some(why)] => comparison.reason += &format!("; in the candidate {why}"),
            [None, None] => {}
        }
        comparison
    }

    /// Whether more runs could still change the verdict.
    pub fn is_open(&self) -> bool {
        self.verdict == Verdict::Inconclusive && self.wants_runs
    }

    /// Returns the name of a deciding figure that some run lacks, if there is one.
    fn add_rows(&mut self, sides: &Sides, deciding: &[Figure], groups: &[usize]) -> Option<String> {
        let is_split = groups.len() > 1;
        let mut missing = None;
        for &figure in Figure::ALL.iter().filter(|own| !own.is_work() || deciding.contains(own)) {
            let decides = deciding.contains(&figure) && !(is_split && figure.is_a_percentile());
            let only_group = groups.first().filter(|_| !is_split && figure.is_a_percentile());
            match sides.row(figure, None) {
                Some(row) => self.figures.push(Difference {
                    decides,
                    op: only_group.map(|&group| GROUPS[group].0),
                    ..row
                }),
                None if decides => missing = Some(figure.label().into()),
                None => {}
            }
        }
        let has_main = groups.iter().any(|&group| group < MAIN_GROUPS && !sides.is_slight(group));
        for &group in groups.iter().filter(|_| is_split) {
            // The rarer operations are too noisy ever to be shown level, so they can only object. A slight
            // one needs a gross change even for that, or a microsecond would outvote a faster disk.
            let is_slight = sides.is_slight(group);
            let is_main = !is_slight && (group < MAIN_GROUPS || !has_main);
            let objects = |row: &Difference| {
                row.verdict == Verdict::Regression && (!is_slight || row.ratio >= GROSS_RATIO)
            };
            if deciding.contains(&Figure::QueryP99)
                && !deciding.iter().any(|own| own.is_a_percentile())
            {
                self.by_op.extend(
                    [Figure::P50, Figure::P99]
                        .into_iter()
                        .filter_map(|own| sides.row(own, Some(group))),
                );
            }
            for &figure in deciding.iter().filter(|figure| figure.is_a_percentile()) {
                match sides.row(figure, Some(group)) {
                    Some(row) => {
                        self.by_op.push(Difference { decides: is_main || objects(&row), ..row })
                    }
                    None if is_main => {
                        missing = Some(format!("{} of {}", figure.label(), GROUPS[group].0))
                    }
                    None => {}
                }
            }
        }
        missing
    }

    /// On a guest's one CPU, a tail is made by which request met the timer's tick; and where requests queue for
    /// that CPU, each one's latency by the order in which it took them. Such figures can only object.
    fn demote_for_one_cpu(&mut self, is_crowded: bool, deciding: &[Figure]) {
        let has_throughput = deciding.contains(&Figure::Throughput);
        let least = 1.0 + self.threshold.max(if is_crowded { CROWDED_THRESHOLD } else { 0.0 });
        for row in self.by_op.iter_mut().chain(&mut self.figures) {
            let is_tail = matches!(row.figure, Figure::P99 | Figure::QueryP99);
            if is_tail || row.figure == Figure::P50 && is_crowded && has_throughput {
                let lowest = row.interval.map_or(row.ratio, |(low, _)| low);
                row.decides &= row.verdict == Verdict::Regression && lowest > least;
            }
        }
    }

    fn decide(&mut self, rule: Rule, missing: Option<String>) {
        let rows: Vec<_> = self.rows().filter(|row| row.decides).cloned().collect();
        let verdict = rule.judge_all(&rows, 0);
        self.wants_runs = verdict == Verdict::Inconclusive && missing.is_none();
        if verdict != Verdict::Regression
            && let Some(figure) = missing
        {
            self.reason = format!("not every run has a figure for {figure}");
        } else if matches!(verdict, Verdict::Regression | Verdict::Improvement) {
            self.settle(verdict, changes(&rows, verdict), &rows);
        } else if rule.is_exact && verdict != Verdict::Same {
            self.reason =
                "no deciding figure is clearly worse, and some are neither better nor the same"
                    .into();
            self.wants_runs = false;
        } else if rule.has_few_runs && rule.is_watched && verdict != Verdict::Same {
            self.reason = TOO_FEW_RUNS.into();
        } else if rule.has_few_runs && verdict != Verdict::Same {
            self.ask_for_three_runs(rule, &rows);
        } else if rule.counts_only {
            let counts: Vec<_> = rows.iter().map(describe).collect();
            self.reason = format!(
                "{}, and under emulation a count must clearly change by over {} to decide; there are no new errors or stalls, and emulated times decide nothing unless times are asked for",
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

    fn settle(&mut self, verdict: Verdict, reason: String, rows: &[Difference]) {
        self.verdict = verdict;
        self.reason = reason;
        let agreeing = || rows.iter().filter(|row| row.verdict == verdict);
        let figures =
            Figure::ALL.iter().filter(|&&figure| agreeing().any(|row| row.figure == figure));
        self.decided_by = figures.map(|figure| figure.name().into()).collect();
        self.decided_by_op = agreeing().filter_map(|row| row.op).collect();
        self.decided_by_op.dedup();
    }

    fn ask_for_three_runs(&mut self, rule: Rule, rows: &[Difference]) {
        let more = FEWEST_RUNS - self.baseline.runs.min(self.candidate.runs);
        self.smallest_detectable = Some(GROSS_RATIO - 1.0);
        self.more_runs = Some(more as u32);
        let gains = changes(rows, Verdict::Improvement);
        let doubt = match rows.iter().find(|row| rule.may_be_worse(row, 0)) {
            Some(worse) if !gains.is_empty() => format!("{gains}, but {}", describe(worse)),
            _ => "with fewer than three runs a side only a fivefold change shows".into(),
        };
        self.reason = format!("{doubt}; make at least {more} more");
    }

    fn explain_doubt(&mut self, rule: Rule, rows: &[Difference]) {
        let gains = changes(rows, Verdict::Improvement);
        let is_open = |row: &&Difference| {
            row.verdict == Verdict::Inconclusive && (gains.is_empty() || rule.may_be_worse(row, 0))
        };
        let margin = |row: &Difference| rule.margin(row).unwrap_or(f64::INFINITY);
        let Some(noisiest) =
            rows.iter().filter(is_open).max_by(|a, b| margin(a).total_cmp(&margin(b)))
        else {
            return;
        };
        if margin(noisiest).is_infinite() {
            self.reason = TOO_FEW_RUNS.into();
            return;
        }
        let smallest =
            match *self.smallest_detectable.insert(margin(noisiest).exp_m1().max(rule.threshold)) {
                share @ ..1.0 => format!("{:.0}%", share * 100.0),
                share => format!("{}×", text::number(share + 1.0)),
            };
        // More runs of a side that stands apart cannot tell drift from change; runs in turn can.
        let is_apart =
            rule.schedule == Schedule::Apart && !rule.is_watched && !noisiest.figure.is_work();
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
            None => "even 500 more runs would not settle it; try longer runs or a wider threshold"
                .into(),
        };
        self.reason = format!(
            "{gains}{}{}, and may or may not be within {}: the smallest change that these runs could show is {smallest}; {advice}",
            if gains.is_empty() { "" } else { ", but " },
            describe(noisiest),
            rule.percent()
        );
    }
}

fn describe(row: &Difference) -> String {
    let [before, after] = row.shown();
    if row.figure.is_work() {
        format!("{} went from {before} to {after}", row.label())
    } else if row.is_backlog.contains(&true) {
        format!("{} is {}", row.label(), if row.ratio > 1.0 { "worse" } else { "better" })
    } else {
        format!("{} is {}× the baseline's", row.label(), text::number(row.ratio))
    }
}

fn changes(rows: &[Difference], verdict: Verdict) -> String {
    let changed: Vec<_> = rows.iter().filter(|row| row.verdict == verdict).map(describe).collect();
    changed.join(", and ")
}

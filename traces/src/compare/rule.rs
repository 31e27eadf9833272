//! The rule that each figure is held to.

use super::interval::Contrast;
use super::outcome::{Difference, Verdict};
use super::run::Figure;
use super::schedule::Schedule;

const SAME_CONFIDENCE: f64 = 0.90;
/// What counts with too few runs for an interval.
pub const GROSS_RATIO: f64 = 5.0;

#[derive(Clone, Copy)]
pub struct Rule {
    pub confidence: f64,
    pub threshold: f64,
    pub has_few_runs: bool,
    /// Whether all are modelled, and so have no noise.
    pub is_exact: bool,
    /// Whether times are kept out, as the CPU was emulated.
    pub counts_only: bool,
    pub is_watched: bool,
    pub schedule: Schedule,
}

impl Rule {
    pub fn contrast(self, figure: Figure, baseline: &[f64], candidate: &[f64]) -> Contrast {
        match self.schedule {
            // What a program asks for does not drift with the machine.
            _ if figure.is_work() => Contrast::new(baseline, candidate, Schedule::Mixed),
            _ if self.is_watched => Contrast::watched(baseline, candidate),
            schedule => Contrast::new(baseline, candidate, schedule),
        }
    }

    fn contrast_of(self, row: &Difference) -> Contrast {
        self.contrast(row.figure, &row.baseline_runs, &row.candidate_runs)
    }

    /// The least and the greatest change that cannot be ruled out, as shares: 0.1 for 10% more.
    fn bounds(self, contrast: &Contrast, more: u32) -> [f64; 2] {
        let ends = match self.has_few_runs || self.is_exact {
            true => [contrast.log_ratio(); 2],
            false => contrast.ends(SAME_CONFIDENCE, more).unwrap_or([f64::MIN, f64::MAX]),
        };
        ends.map(f64::exp_m1)
    }

    /// Half the width of a row's interval, in logarithms.
    pub fn margin(self, row: &Difference) -> Option<f64> {
        self.contrast_of(row).ends(self.confidence, 0).map(|[low, high]| (high - low) / 2.0)
    }

    /// What a figure would say alone, had each side `more` further runs.
    pub fn judge(self, figure: Figure, contrast: &Contrast, more: u32) -> Verdict {
        let change = contrast.log_ratio();
        let is_worse = (change > 0.0) != figure.is_a_rate();
        let changed = if is_worse { Verdict::Regression } else { Verdict::Improvement };
        let matters = change.exp_m1().abs() > self.threshold;
        let is_clear = |[low, high]: [f64; 2]| if change > 0.0 { low > 0.0 } else { high < 0.0 };
        if self.is_exact || self.has_few_runs && figure.is_work() {
            if matters { changed } else { Verdict::Same }
        } else if self.has_few_runs {
            let is_gross = (matches!(figure, Figure::P50 | Figure::QueryP50) || figure.is_a_rate())
                && change.abs() >= GROSS_RATIO.ln();
            if is_gross && !self.is_watched { changed } else { Verdict::Inconclusive }
        } else if matters && contrast.ends(self.confidence, more).is_some_and(is_clear) {
            changed
        } else if self.bounds(contrast, more).iter().all(|end| end.abs() <= self.threshold) {
            Verdict::Same
        } else {
            Verdict::Inconclusive
        }
    }

    pub fn may_be_worse(self, row: &Difference, more: u32) -> bool {
        let [least, most] = self.bounds(&self.contrast_of(row), more);
        let worst = if row.figure.is_a_rate() { -least } else { most };
        worst > self.threshold
    }

    /// What the deciding figures would say together.
    pub fn judge_all(self, rows: &[Difference], more: u32) -> Verdict {
        let verdicts: Vec<_> =
            rows.iter().map(|row| self.judge(row.figure, &self.contrast_of(row), more)).collect();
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

    pub fn percent(self) -> String {
        format!("{}%", (self.threshold * 1000.0).round() / 10.0)
    }
}

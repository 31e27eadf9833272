//! Student's t intervals on the logarithms of the runs' figures, so that they bound a ratio.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use super::schedule::Schedule;
use super::sequence;

/// Figures come from histograms, and runs that land in one bucket still differ a little.
const LEAST_DEVIATION: f64 = 0.002;
/// How far a whole set of runs is taken to have drifted: this many times the deviation within it,
/// and no less than the second figure. `docs/benchmarks.md` measures how well that holds.
const DRIFT: (f64, f64) = (1.25, 0.03);

/// The multiple of a standard error that an interval with this confidence reaches each way.
pub fn reach(confidence: f64, freedom: f64) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(0.5 + confidence / 2.0))
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub runs: f64,
    pub mean: f64,
    pub variance: f64,
}

impl Sample {
    pub fn of(logs: impl Iterator<Item = f64> + Clone) -> Self {
        let variance = logs.clone().variance().max(LEAST_DEVIATION.powi(2));
        Self { runs: logs.clone().count() as f64, mean: logs.mean(), variance }
    }

    pub fn of_ratios(before: &[f64], after: &[f64]) -> Self {
        Self::of(before.iter().zip(after).map(|(before, after)| (after / before).ln()))
    }
}

/// One figure of two sides.
#[derive(Clone)]
pub struct Contrast {
    sides: [Sample; 2],
    pairs: Sample,
    schedule: Schedule,
    /// Each pair's log ratio, if the runs were looked at as they came.
    watched: Option<Vec<f64>>,
    /// The logarithms of the two sides' typical figures, whose ratio is the one that is given.
    centres: [f64; 2],
}

impl Contrast {
    pub fn new(baseline: &[f64], candidate: &[f64], schedule: Schedule) -> Self {
        let sides =
            [baseline, candidate].map(|values| Sample::of(values.iter().map(|value| value.ln())));
        let centres = sides.map(|side| side.mean);
        Self {
            sides,
            pairs: Sample::of_ratios(baseline, candidate),
            schedule,
            watched: None,
            centres,
        }
    }

    /// The same for runs that went on until there was a verdict. The median pair speaks for them.
    pub fn watched(baseline: &[f64], candidate: &[f64]) -> Self {
        let mut pairs = Vec::from_iter(
            baseline.iter().zip(candidate).map(|(before, after)| [before.ln(), after.ln()]),
        );
        let ratio = |[before, after]: &[f64; 2]| after - before;
        let ratios = pairs.iter().map(ratio).collect();
        pairs.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
        let middle =
            pairs.get(pairs.len().saturating_sub(1) / 2..=pairs.len() / 2).unwrap_or_default();
        let centres = [0, 1].map(|side| middle.iter().map(|pair| pair[side]).mean());
        Self { watched: Some(ratios), centres, ..Self::new(baseline, candidate, Schedule::Paired) }
    }

    pub fn centres(&self) -> [f64; 2] {
        self.centres.map(f64::exp)
    }

    pub fn log_ratio(&self) -> f64 {
        self.centres[1] - self.centres[0]
    }

    /// The ends of the interval of the log ratio, had each side `more` further runs like these.
    pub fn ends(&self, confidence: f64, more: u32) -> Option<[f64; 2]> {
        if let Some(ratios) = &self.watched {
            return sequence::bounds(ratios, confidence, more);
        }
        let margin = self.margin(confidence, more)?;
        Some([self.log_ratio() - margin, self.log_ratio() + margin])
    }

    /// Half the width of Student's interval.
    pub fn margin(&self, confidence: f64, more: u32) -> Option<f64> {
        if self.sides.iter().any(|side| side.runs < 2.0) {
            return None;
        }
        if self.schedule == Schedule::Paired {
            let pairs = self.pairs.runs + f64::from(more);
            return Some(reach(confidence, pairs - 1.0)? * (self.pairs.variance / pairs).sqrt());
        }
        // Welch's interval. Drift moves all of a set together, so more runs do not shrink it.
        let mut variance = 0.0;
        let mut uncertainty = 0.0;
        for side in self.sides {
            let runs = side.runs + f64::from(more);
            let mut own = side.variance / runs;
            if self.schedule == Schedule::Apart {
                own += (DRIFT.0 * side.variance.sqrt()).max(DRIFT.1).powi(2);
            }
            variance += own;
            uncertainty += own * own / (runs - 1.0);
        }
        Some(reach(confidence, variance * variance / uncertainty)? * variance.sqrt())
    }

    pub fn interval(&self, confidence: f64) -> Option<(f64, f64)> {
        self.ends(confidence, 0).map(|[low, high]| (low.exp(), high.exp()))
    }
}

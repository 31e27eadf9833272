//! Tells which of several settings really differ, when each ran once in every round.

use super::interval::{Sample, reach};

/// The chance, over all the comparisons of one experiment, of naming a difference that is not there.
const FALSE_ALARMS: f64 = 0.05;
/// Where a setting comes in its round can move it by a little, in every round alike.
const LEAST_CHANGE: f64 = 0.05;

/// One figure of several settings that were run in turn.
///
/// Settings are compared round by round, so that drift cancels. A few rounds say little about
/// noise, so it is taken from all the settings together, or from the two at hand if that is more.
#[derive(Clone, Debug)]
pub struct Rounds {
    settings: Vec<Vec<f64>>,
    /// Of the ratio between two settings in one round.
    variance: f64,
    /// The multiple of a standard error that counts as a difference.
    reach: Option<f64>,
}

impl Rounds {
    /// `settings` has each one's figure for each round. `comparisons` is how many the whole
    /// experiment could report on, counting all that a choice of the best or worst implies.
    pub fn new(settings: Vec<Vec<f64>>, comparisons: usize) -> Self {
        let rounds = settings.iter().map(Vec::len).max().unwrap_or(0);
        let is_whole =
            |values: &Vec<f64>| values.len() == rounds && values.iter().all(|&value| value > 0.0);
        let settings: Vec<_> = settings
            .into_iter()
            .map(|values| if is_whole(&values) { values } else { Vec::new() })
            .collect();
        let whole: Vec<_> = settings.iter().filter(|values| !values.is_empty()).collect();
        let mut variances = Vec::new();
        for (index, first) in whole.iter().enumerate() {
            variances.extend(
                whole[..index].iter().map(|second| Sample::of_ratios(first, second).variance),
            );
        }
        let freedom = whole.len().saturating_sub(1) * rounds.saturating_sub(1);
        Self {
            variance: variances.iter().sum::<f64>() / variances.len() as f64,
            reach: reach(1.0 - FALSE_ALARMS / comparisons.max(1) as f64, freedom as f64),
            settings,
        }
    }

    /// The figure of setting `after` over that of `before`, if these rounds show that they differ.
    pub fn change(&self, before: usize, after: usize) -> Option<f64> {
        let pairs = Sample::of_ratios(self.settings.get(before)?, self.settings.get(after)?);
        let margin = self.reach? * (self.variance.max(pairs.variance) / pairs.runs).sqrt();
        (pairs.mean.abs() > margin.max(LEAST_CHANGE.ln_1p())).then(|| pairs.mean.exp())
    }
}

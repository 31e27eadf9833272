//! Welch's t interval on the logarithms of the runs' figures, so that it bounds a ratio.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

#[derive(Clone, Copy)]
struct Side {
    runs: f64,
    mean: f64,
    variance: f64,
}

#[derive(Clone, Copy)]
pub struct Contrast([Side; 2]);

impl Contrast {
    pub fn new(baseline: &[f64], candidate: &[f64]) -> Self {
        Self([baseline, candidate].map(|values| {
            let logs: Vec<_> = values.iter().map(|value| value.ln()).collect();
            // Figures come from histograms, and runs that land in one bucket still differ a little.
            Side {
                runs: logs.len() as f64,
                mean: logs.iter().mean(),
                variance: logs.iter().variance().max(0.002_f64.powi(2)),
            }
        }))
    }

    /// The geometric means of the two sides.
    pub fn centres(&self) -> [f64; 2] {
        self.0.map(|side| side.mean.exp())
    }

    pub fn log_ratio(&self) -> f64 {
        self.0[1].mean - self.0[0].mean
    }

    /// Half the width of the interval, had each side `more` further runs like these.
    pub fn margin(&self, confidence: f64, more: u32) -> Option<f64> {
        let runs = self.0.map(|side| side.runs + f64::from(more));
        let [a, b] = [0, 1].map(|side| self.0[side].variance / runs[side]);
        let freedom = (a + b).powi(2) / (a * a / (runs[0] - 1.0) + b * b / (runs[1] - 1.0));
        let student = StudentsT::new(0.0, 1.0, freedom)
            .ok()
            .filter(|_| self.0.iter().all(|side| side.runs >= 2.0))?;
        Some(student.inverse_cdf(0.5 + confidence / 2.0) * (a + b).sqrt())
    }

    pub fn interval(&self, confidence: f64) -> Option<(f64, f64)> {
        let margin = self.margin(confidence, 0)?;
        Some(((self.log_ratio() - margin).exp(), (self.log_ratio() + margin).exp()))
    }
}

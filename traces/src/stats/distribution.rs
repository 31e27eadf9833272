use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Many values in little memory. The mean and maximum are exact; quantiles are within 0.5%.
#[derive(Clone, Debug)]
pub struct Distribution {
    histogram: Histogram<u64>,
    sum: u128,
    min: u64,
    max: u64,
}

/// The usual figures of a [`Distribution`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Percentiles {
    /// The mean.
    pub mean: u64,
    /// The median.
    pub p50: u64,
    /// The 99th percentile.
    pub p99: u64,
    /// The 99.9th percentile.
    pub p999: u64,
    /// The largest value.
    pub max: u64,
}

impl Default for Distribution {
    fn default() -> Self {
        let histogram = Histogram::new(2).expect("two significant digits are allowed");
        Self { histogram, sum: 0, min: u64::MAX, max: 0 }
    }
}

impl Distribution {
    /// Adds a value. Those beyond [`limits::TIME_NS`](crate::limits::TIME_NS) count as that.
    #[inline]
    pub fn record(&mut self, value: u64) {
        let value = value.min(crate::limits::TIME_NS);
        // The histogram grows by itself, and far enough for any value up to the limit.
        let _ = self.histogram.record(value);
        self.sum += u128::from(value);
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
    }

    /// Adds all of another's values.
    pub fn merge(&mut self, other: &Self) {
        let _ = self.histogram.add(&other.histogram);
        self.sum += other.sum;
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
    }

    /// How many values it holds.
    pub fn count(&self) -> u64 {
        self.histogram.len()
    }

    /// Their mean, if there are any.
    pub fn mean(&self) -> Option<f64> {
        (self.count() > 0).then(|| self.sum as f64 / self.count() as f64)
    }

    /// The smallest value that at least this share, from 0 to 1, do not exceed.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let top = self.histogram.value_at_quantile(share);
        (self.count() > 0).then(|| if top >= self.max { self.max } else { self.middle_of(top) })
    }

    /// The usual figures, if there are any values.
    pub fn percentiles(&self) -> Option<Percentiles> {
        Some(Percentiles {
            mean: self.mean()?.round() as u64,
            p50: self.quantile(0.5)?,
            p99: self.quantile(0.99)?,
            p999: self.quantile(0.999)?,
            max: self.max,
        })
    }

    /// Each distinct value, as closely as it is known, and how often it occurred, smallest first.
    pub fn values(&self) -> impl Iterator<Item = (u64, u64)> {
        let buckets = self.histogram.iter_recorded();
        buckets.map(|bucket| (self.middle_of(bucket.value_iterated_to()), bucket.count_at_value()))
    }

    fn middle_of(&self, bucket: u64) -> u64 {
        self.histogram.median_equivalent(bucket).clamp(self.min, self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_one_percent_of_exact() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut values: Vec<u64> = (0..5000).map(|_| (rng.f64() * 25.0).exp() as u64).collect();
            let mut distribution = Distribution::default();
            values.iter().for_each(|&value| distribution.record(value));
            values.sort_unstable();
            for share in [0.5, 0.9, 0.99, 0.999, 1.0] {
                let exact = values[(share * 5000.0_f64).ceil() as usize - 1];
                let error = distribution.quantile(share).unwrap().abs_diff(exact);
                assert!(error * 100 <= exact, "seed {seed}, {share}");
            }
        }
    }
}

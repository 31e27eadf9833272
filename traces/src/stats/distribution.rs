use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Many values in little memory. The mean and maximum are exact; quantiles are within 0.5%.
#[derive(Clone, Debug)]
pub struct Distribution {
    /// By bucket. They are HdrHistogram's at two digits, whose crate took a sixth of a report's time.
    counts: Vec<u64>,
    count: u64,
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

/// Each doubling of a value has `1 << BITS` buckets.
const BITS: u32 = 7;

#[inline]
fn bucket_of(value: u64) -> usize {
    let shift = (value | 1 << BITS).ilog2() - BITS;
    ((shift as usize) << BITS) + (value >> shift) as usize
}

fn values_in(bucket: usize) -> RangeInclusive<u64> {
    let shift = (bucket >> BITS).saturating_sub(1);
    let lowest = ((bucket - (shift << BITS)) as u64) << shift;
    lowest..=lowest + (1 << shift) - 1
}

impl Default for Distribution {
    fn default() -> Self {
        Self { counts: Vec::new(), count: 0, sum: 0, min: u64::MAX, max: 0 }
    }
}

impl Distribution {
    /// Adds a value. Those beyond [`limits::TIME_NS`](crate::limits::TIME_NS) count as that.
    #[inline(always)]
    pub fn record(&mut self, mut value: u64) {
        if value < self.min || value > self.max {
            value = self.stretch_to(value);
        }
        self.counts[bucket_of(value)] += 1;
        self.count += 1;
        self.sum += u128::from(value);
    }

    #[cold]
    fn stretch_to(&mut self, value: u64) -> u64 {
        let value = value.min(crate::limits::TIME_NS);
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        let buckets = (bucket_of(self.max) + 1).next_multiple_of(1 << BITS);
        self.counts.reserve_exact(buckets - self.counts.len());
        self.counts.resize(buckets, 0);
        value
    }

    /// Adds all of another's values.
    pub fn merge(&mut self, other: &Self) {
        self.counts.resize(self.counts.len().max(other.counts.len()), 0);
        for (own, more) in self.counts.iter_mut().zip(&other.counts) {
            *own += more;
        }
        self.count += other.count;
        self.sum += other.sum;
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
    }

    /// How many values it holds.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their mean, if there are any.
    pub fn mean(&self) -> Option<f64> {
        (self.count() > 0).then(|| self.sum as f64 / self.count() as f64)
    }

    /// The smallest value that at least this share, from 0 to 1, do not exceed.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let rank = ((share.min(1.0) * self.count as f64).ceil() as u64).max(1);
        let mut reached = 0;
        let bucket = self.counts.iter().position(|count| {
            reached += count;
            reached >= rank
        })?;
        Some(if bucket == bucket_of(self.max) { self.max } else { self.middle_of(bucket) })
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
        let used = self.counts.iter().enumerate().filter(|&(_, &count)| count > 0);
        used.map(|(bucket, &count)| (self.middle_of(bucket), count))
    }

    fn middle_of(&self, bucket: usize) -> u64 {
        let (lowest, highest) = values_in(bucket).into_inner();
        (lowest + highest).div_ceil(2).clamp(self.min, self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buckets_are_those_of_hdrhistogram() {
        let (peer, mut rng) =
            (hdrhistogram::Histogram::<u64>::new(2).unwrap(), fastrand::Rng::with_seed(1));
        for value in (0..2000).chain((0..9999).map(|_| rng.u64(..) >> rng.u32(4..64))) {
            let expected = peer.lowest_equivalent(value)..=peer.highest_equivalent(value);
            assert_eq!(values_in(bucket_of(value)), expected);
        }
    }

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

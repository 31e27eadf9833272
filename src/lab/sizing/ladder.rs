//! The settings that are worth trying of one thing, the least first.

use std::ops::RangeInclusive;

use crate::lab::Result;

/// Round numbers, about a tenth apart.
const DIGITS: [u64; 26] = [
    10, 11, 12, 13, 14, 15, 16, 18, 20, 22, 24, 26, 28, 30, 33, 36, 40, 45, 50, 55, 60, 65, 70, 75,
    80, 90,
];

pub struct Ladder(pub Vec<u64>);

impl Ladder {
    /// Round multiples of `unit`, and both ends.
    pub fn over(range: &RangeInclusive<u64>, unit: u64) -> Self {
        let round =
            (0..8).flat_map(|power| DIGITS.map(|digits| digits * 10_u64.pow(power) / 10 * unit));
        let mut steps = vec![*range.start()];
        steps.extend(round.filter(|step| range.contains(step)).chain([*range.end()]));
        steps.dedup();
        Self(steps)
    }

    pub fn most(&self) -> u64 {
        self.0[self.0.len() - 1]
    }

    /// The first that is no less, or else the last.
    pub fn reaching(&self, value: f64) -> u64 {
        self.0.iter().copied().find(|&step| step as f64 >= value).unwrap_or(self.most())
    }

    /// The least that will do, given that the last does.
    pub fn least(&self, mut will_do: impl FnMut(u64) -> Result<bool>) -> Result<u64> {
        let (mut low, mut high) = (0, self.0.len() - 1);
        while low < high {
            let middle = low.midpoint(high);
            if will_do(self.0[middle])? { high = middle } else { low = middle + 1 }
        }
        Ok(self.0[low])
    }

    /// About `count` of those within a range, evenly spread.
    pub fn sample(&self, from: f64, to: f64, count: usize) -> Vec<u64> {
        let range = self.reaching(from)..=self.reaching(to);
        let within = Vec::from_iter(self.0.iter().copied().filter(|step| range.contains(step)));
        within.iter().rev().step_by(within.len().div_ceil(count).max(1)).rev().copied().collect()
    }
}

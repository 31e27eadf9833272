//! The ranges of each file that a trace touches, in bounded memory.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// Past this many words, the granule doubles.
const MOST_WORDS: usize = 1 << 18;

/// A bit for each granule, in words of 64 that are kept by file and position.
pub struct Ranges {
    words: FxHashMap<(usize, u64), u64>,
    shift: u32,
}

impl Default for Ranges {
    fn default() -> Self {
        // Smaller granules would fragment the file, and leave holes for read-ahead to meet.
        Self { words: FxHashMap::default(), shift: 16 }
    }
}

impl Ranges {
    pub fn add(&mut self, file: usize, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        for (word, bits) in words(range.start >> self.shift..((range.end - 1) >> self.shift) + 1) {
            *self.words.entry((file, word)).or_default() |= bits;
        }
        // Each file needs a word of its own, however coarse the granule.
        while self.words.len() > MOST_WORDS + file && self.shift < 40 {
            self.shift += 1;
            for ((file, word), bits) in std::mem::take(&mut self.words) {
                let halved = (0..32)
                    .filter(|pair| bits >> (2 * pair) & 3 != 0)
                    .fold(0, |all, pair| all | 1_u64 << pair);
                *self.words.entry((file, word / 2)).or_default() |= halved << (32 * (word % 2));
            }
        }
    }

    /// Every touched range, by file and then by offset.
    pub fn sorted(&self) -> impl Iterator<Item = (usize, Range<u64>)> {
        runs(self.words.iter().map(|(&key, &bits)| (key, bits)).collect(), self.shift)
    }
}

/// The words that some granules lie in, each with their bits.
pub fn words(granules: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    (granules.start / 64..granules.end.div_ceil(64)).map(move |word| {
        let low = granules.start.saturating_sub(word * 64);
        let high = (granules.end - word * 64).min(64);
        (word, u64::MAX << low & u64::MAX >> (64 - high))
    })
}

/// The bytes of each run of set bits, by file and then by offset.
pub fn runs(
    mut words: Vec<((usize, u64), u64)>,
    shift: u32,
) -> impl Iterator<Item = (usize, Range<u64>)> {
    words.sort_unstable();
    words.into_iter().flat_map(move |((file, word), mut bits)| {
        std::iter::from_fn(move || {
            let low = std::num::NonZeroU64::new(bits)?.trailing_zeros();
            let high = low + (bits >> low).trailing_ones();
            bits &= u64::MAX.checked_shl(high).unwrap_or(0);
            let byte = |bit: u32| (word * 64 + u64::from(bit)).saturating_mul(1 << shift);
            Some((file, byte(low)..byte(high)))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_touched_byte_stays_covered_as_the_granule_grows() {
        let mut rng = fastrand::Rng::with_seed(1);
        let touched: Vec<_> = (0..300_000).map(|_| rng.u64(..1 << 44)).collect();
        let mut ranges = Ranges::default();
        touched.iter().for_each(|&offset| ranges.add(0, offset..offset + 100_000));
        assert!(ranges.shift > 16 && ranges.words.len() <= MOST_WORDS);
        let sorted: Vec<_> = ranges.sorted().map(|(_, range)| range).collect();
        for byte in touched.iter().flat_map(|&offset| [offset, offset + 99_999]) {
            assert!(sorted[sorted.partition_point(|range| range.end <= byte)].contains(&byte));
        }
    }
}

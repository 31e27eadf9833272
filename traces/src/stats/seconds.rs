//! A disk's work in each second, which is what it is provisioned by.

use std::ops::Range;

use serde::Serialize;

use super::Distribution;
use crate::Work;

const SECOND_NS: u64 = 1_000_000_000;
/// A sample that is longer stands for this many of its seconds.
const MOST_SECONDS: u64 = 3600;

/// The most that a disk did in one second, and the p99 of its seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Peaks {
    /// Requests.
    pub peak_iops: u64,
    /// Likewise.
    pub p99_iops: u64,
    /// Bytes.
    pub peak_bandwidth: u64,
    /// Likewise.
    pub p99_bandwidth: u64,
}

#[derive(Default)]
pub(super) struct Seconds {
    current: u64,
    /// Requests and bytes: in the current second, and in each before it that had any.
    so_far: [f64; 2],
    earlier: [Distribution; 2],
}

impl Seconds {
    fn move_to(&mut self, second: u64) {
        if second > self.current {
            self.current = second;
            for (earlier, count) in self.earlier.iter_mut().zip(std::mem::take(&mut self.so_far)) {
                earlier.record(count.round() as u64);
            }
        }
    }

    /// Samples come in order of time.
    pub fn add(&mut self, times: Range<u64>, work: &Work) {
        for second in
            (times.start / SECOND_NS..times.end.div_ceil(SECOND_NS)).take(MOST_SECONDS as usize)
        {
            self.move_to(second);
            let inside =
                times.end.min((second + 1) * SECOND_NS) - times.start.max(second * SECOND_NS);
            let share = inside as f64 / (times.end - times.start).max(1) as f64;
            self.so_far[0] += share * work.requests as f64;
            self.so_far[1] += share * work.bytes() as f64;
        }
    }

    /// `None` if less than a second was seen.
    pub fn finish(mut self, length_ns: u64) -> Option<Peaks> {
        self.move_to(u64::MAX);
        let seconds = length_ns / SECOND_NS;
        // Idle seconds have no sample.
        let share = 1.0 - 0.01 * (seconds as f64 / self.earlier[0].count() as f64).max(1.0);
        let [[peak_iops, p99_iops], [peak_bandwidth, p99_bandwidth]] = self.earlier.map(|own| {
            [own.quantile(1.0), if share > 0.0 { own.quantile(share) } else { None }]
                .map(|count| count.unwrap_or(0))
        });
        (seconds > 0).then_some(Peaks { peak_iops, p99_iops, peak_bandwidth, p99_bandwidth })
    }
}

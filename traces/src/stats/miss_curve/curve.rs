use serde::Serialize;

use crate::text::bytes;

/// With no more first touches than this among its last reads, a trace has shown its working set.
const SETTLED: f64 = 0.05;

/// One point of a [`MissCurve`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Miss {
    /// The size of a cache.
    pub cache_bytes: u64,
    /// The share of the pages read that it would miss.
    pub miss_share: f64,
}

/// What an LRU cache of 4 KiB pages would miss, if it started empty and all reads and writes went through it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MissCurve {
    /// The smallest first, up to one that holds everything. There are none if nothing was read.
    pub points: Vec<Miss>,
    /// The share of the last quarter of the reads whose pages had not been touched before.
    pub late_first_touches: f64,
}

impl MissCurve {
    /// Whether the trace is long enough to say what a cache of any size would do.
    pub fn is_settled(&self) -> Option<bool> {
        (!self.points.is_empty()).then_some(self.late_first_touches <= SETTLED)
    }

    /// The least cache that gains nearly all that any can, and what one a quarter as large would miss.
    pub fn text(&self) -> Option<String> {
        let least = self.points.last()?.miss_share;
        let enough = self.points.iter().find(|point| point.miss_share <= least + 0.01)?;
        let smaller = self.points.iter().rfind(|point| point.cache_bytes <= enough.cache_bytes / 4);
        let percent = |share: f64| format!("{:.0}%", 100.0 * share);
        let mut text = format!(
            "a cache of {} would miss {} of the reads",
            bytes(enough.cache_bytes),
            percent(enough.miss_share)
        );
        if let Some(smaller) = smaller {
            text += &format!(
                ", and one of {} {}",
                bytes(smaller.cache_bytes),
                percent(smaller.miss_share)
            );
        }
        Some(match self.is_settled()? {
            true => text + "; a larger one would gain little",
            false => format!(
                "{text}; the trace is too short to tell what a larger one would gain, as {} of its last reads were of pages that it had not touched before",
                percent(self.late_first_touches)
            ),
        })
    }
}

//! What a report is of, and the charts that it can have.

use iotape_traces::stats::Analysis;

use crate::color::Color;

/// Between columns.
pub const GAP: f32 = 22.0;

/// One of the report's charts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Chart {
    /// A server's queries: their latency over time, and how many came a second.
    Queries,
    /// The requests' latency over time, as heat maps.
    Latency,
    /// What they waited for in the kernel.
    Reasons,
    /// Requests a second.
    Iops,
    /// Bytes a second.
    Bandwidth,
    /// Requests in flight.
    Depth,
    /// A replay's CPU use.
    Cpu,
    /// How late a replay's requests were sent.
    Lag,
    /// Latency by percentile.
    Percentiles,
    /// Where the time went.
    Phases,
    /// Batch sizes.
    Batches,
    /// The load on the disks, with the trace's own inside it.
    Device,
    /// Offset over time, for the busiest files.
    Offsets,
    /// The distinct bytes touched so far.
    WorkingSet,
    /// The share of the reads that a cache of each size would miss.
    MissCurve,
    /// What the run as a whole waited for.
    CriticalPath,
    /// The slowest requests.
    Slowest,
}

impl Chart {
    /// Every chart.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub name: &'a str,
    pub analysis: &'a Analysis,
    pub color: Color,
}

//! Everything that one pass over a trace can say: totals, percentiles, a timeline and findings.

mod amplification;
mod analysis;
mod answer;
mod backlog;
mod batches;
mod by_file;
mod caching;
mod ceiling;
mod devices;
mod distribution;
mod episodes;
mod faults;
mod findings;
mod flow;
mod footprint;
mod groups;
mod in_flight;
mod json;
mod layers;
mod live;
mod miss_curve;
mod parties;
mod prediction;
mod queries;
mod query_time;
mod range;
mod reasons;
mod scope;
mod seconds;
mod single_pass;
mod slowdown;
mod slowest;
mod timeline;
mod timings;
mod totals;

pub use crate::graph::critical_path::{CriticalPath, PathPart};
pub use amplification::{Amplification, Moved};
pub use analysis::{Analysis, LatencyEnd, Phases};
pub use backlog::Backlog;
pub use devices::{DeviceStep, DeviceUse};
pub use distribution::{Distribution, Percentiles};
pub use faults::Faults;
pub use findings::{Cause, Finding, FindingKind, Slowdown};
pub use footprint::{Footprint, Touch};
pub use groups::Group;
pub use layers::{Layers, Place, TimeSpent};
pub use live::{Interval, Monitor};
pub use miss_curve::{Miss, MissCurve};
pub use prediction::{Prediction, Survey};
pub use queries::{OtherWaits, Queries};
pub use query_time::QueryTime;
pub use reasons::{Explanation, ReasonShare, Reasons, Waited};
pub use scope::Options;
pub use seconds::Peaks;
pub use timeline::{Band, Slice, Timeline};
pub use totals::{Class, Totals};

/// A time or a size. Those fit a signed integer, which x86 converts in one instruction and not five.
#[inline]
fn float(value: u64) -> f64 {
    value as i64 as f64
}

/// The finalizer of SplitMix64.
#[inline]
fn scramble(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

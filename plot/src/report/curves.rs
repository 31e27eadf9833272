//! A trace's figures over time, as points to draw.

use iotape_traces::stats::{Analysis, Slice};

use super::subject::Chart;

/// A rate is averaged over enough slices to hold about this many requests.
const SMOOTH_REQUESTS: f64 = 40.0;
const WIDEST_REACH: usize = 8;

/// Each slice that the trace reaches, with the time of its start.
pub fn slices(analysis: &Analysis) -> impl Iterator<Item = (f64, &Slice)> {
    let timeline = &analysis.timeline;
    let is_used = |slice: &Slice| {
        slice.ended > 0
            || slice.busy > 0.0
            || slice.queries.percentiles.is_some()
            || slice.latency.iter().any(|band| band.percentiles.is_some())
    };
    let used = match analysis.zoom_ns {
        // Within a longer trace, a slice with nothing in it is a true zero.
        Some((from, to)) => (to - from).div_ceil(timeline.slice_ns.max(1)) as usize,
        None => timeline.slices.iter().rposition(is_used).map_or(0, |last| last + 1),
    };
    let start = timeline.start_ns.saturating_sub(analysis.origin_ns) as f64;
    (0_u32..)
        .zip(timeline.slices.iter().take(used))
        .map(move |(index, slice)| (start + f64::from(index) * timeline.slice_ns as f64, slice))
}

/// How many slices on each side go into a rate. With few requests in a slice, whether one more falls
/// into it would otherwise show as a sawtooth.
fn reach(slices: &[(f64, &Slice)]) -> usize {
    let counts = slices.iter().map(|(_, slice)| slice.ended as f64);
    let each = counts.sum::<f64>() / slices.len() as f64;
    ((SMOOTH_REQUESTS / each / 2.0) as usize).min(WIDEST_REACH).min(slices.len() / 16)
}

pub fn values(chart: Chart, analysis: &Analysis) -> Vec<Option<(f64, f64)>> {
    let length = analysis.timeline.slice_ns as f64;
    let mut slices = Vec::from_iter(slices(analysis));
    // The last slice is only partly covered, and would look like a fall.
    if slices.len() > 10 && analysis.totals.requests > 10 && chart != Chart::WorkingSet {
        slices.pop();
    }
    let reach = reach(&slices);
    let value = |index: usize| {
        let smooth = |figure: fn(&Slice) -> f64| {
            let near = index.saturating_sub(reach)..slices.len().min(index + reach + 1);
            let weight = |other: usize| (reach + 1 - other.abs_diff(index)) as f64;
            let sum: f64 = near.clone().map(|at| weight(at) * figure(slices[at].1)).sum();
            sum / near.map(weight).sum::<f64>()
        };
        let (start, slice) = slices[index];
        let value = match chart {
            Chart::Iops => analysis.iops().map(|_| smooth(|own| own.ended as f64) * 1e9 / length),
            Chart::Bandwidth => {
                analysis.iops().map(|_| smooth(|own| own.bytes as f64) * 1e9 / length)
            }
            Chart::Depth => analysis.mean_depth.map(|_| smooth(|own| own.depth)),
            Chart::Queries => analysis
                .queries
                .as_ref()
                .map(|_| smooth(|own| own.queries.count() as f64) * 1e9 / length),
            Chart::Cpu => slice.cpu,
            Chart::WorkingSet => analysis.footprint.growth.get(index).map(|&bytes| bytes as f64),
            _ => slice.lag.map(|lag| lag.p99.max(100) as f64),
        };
        Some((start + length / 2.0, value?))
    };
    (0..slices.len()).map(value).collect()
}

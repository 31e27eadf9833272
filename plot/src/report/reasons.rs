//! What requests waited for, over time.

use iotape_traces::Reason;
use iotape_traces::stats::Analysis;

use super::curves::slices;
use crate::axis::Axis;
use crate::color::{Color, rgb};
use crate::frame::Frame;
use crate::unit::Unit;

/// By reason. Paul Tol's, which stay apart under colour blindness.
const COLORS: [u32; 12] = [
    0x88ccee, 0xcc6677, 0x332288, 0xddcc77, 0xee7733, 0xaa4499, 0x117733, 0x882255, 0x44aa99,
    0x999933, 0x555555, 0xbbbbbb,
];

/// Each slice's start, and the mean number that were waiting in it for each reason.
fn columns(analysis: &Analysis) -> impl Iterator<Item = (f64, Vec<(Reason, f64)>)> {
    let length = analysis.timeline.slice_ns as f64;
    let over_time = analysis.reasons.iter().flat_map(|reasons| &reasons.over_time);
    let first = slices(analysis).next().map_or(0.0, |(start, _)| start);
    (0_u32..).zip(over_time).map(move |(index, classes)| {
        let waiting = |&reason: &Reason| {
            (reason, classes.iter().map(|own| own.of(reason) as f64).sum::<f64>() / length)
        };
        (first + f64::from(index) * length, Reason::ALL.iter().map(waiting).collect())
    })
}

/// `None` if there is nothing to draw.
pub fn axis<'a>(analyses: impl Iterator<Item = &'a Analysis>) -> Option<Axis> {
    let heights =
        analyses.flat_map(columns).map(|(_, parts)| parts.iter().map(|part| part.1).sum::<f64>());
    let heights = Vec::from_iter(heights);
    heights.iter().any(|&height| height > 0.0).then(|| Axis::linear(heights, Unit::Count))
}

pub fn draw(frame: &mut Frame, analysis: &Analysis) {
    if analysis.reasons.is_none() {
        return frame.excuse("not known for this trace");
    }
    let length = analysis.timeline.slice_ns as f64;
    for (start, parts) in columns(analysis) {
        let mut sum = 0.0;
        for (reason, waiting) in parts.into_iter().filter(|part| part.1 > 0.0) {
            frame.rectangle(
                [(start, sum), (start + length, sum + waiting)],
                rgb(COLORS[reason as usize]),
            );
            sum += waiting;
        }
    }
}

/// The reasons that are tall enough to be seen, the largest first.
pub fn key<'a>(analyses: impl Iterator<Item = &'a Analysis>) -> Vec<(&'static str, Color)> {
    let parts = Vec::from_iter(analyses.flat_map(columns).flat_map(|(_, parts)| parts));
    let tallest = parts.iter().map(|part| part.1).fold(0.0, f64::max);
    let heights =
        |reason: Reason| parts.iter().filter(move |part| part.0 == reason).map(|part| part.1);
    let is_seen = |&reason: &Reason| heights(reason).any(|height| height > tallest / 200.0);
    let mut seen = Vec::from_iter(Reason::ALL.iter().copied().filter(is_seen));
    seen.sort_by(|&a, &b| heights(b).sum::<f64>().total_cmp(&heights(a).sum()));
    seen.into_iter().map(|reason| (reason.label(), rgb(COLORS[reason as usize]))).collect()
}

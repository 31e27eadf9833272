//! Where a candidate's time changed, as bars to each side of no change.

use iotape_traces::compare::Breakdown;

use crate::canvas::{Canvas, MARGIN};
use crate::color::{ALARM, CALM, GRID, INK, MUTED};
use crate::font::{BODY, HEADING, SMALL};
use crate::shapes::Area;

const ROW: f32 = 21.0;
/// The widths of the columns before the last.
const NAMES: f32 = 270.0;
const BARS: f32 = 300.0;
const GAINS: f32 = 90.0;
const TIMES: f32 = 170.0;

/// Gives the bottom of what it drew.
pub fn draw(canvas: &Canvas, top: f32, width: f32, breakdown: &Breakdown) -> f32 {
    canvas.text((MARGIN, top + 12.0), "Where the time changed, for each request", HEADING);
    let lists = breakdown.highlights();
    let all = lists.iter().flat_map(|(_, changes)| *changes);
    // One scale for all, on which a change of a hundredth of the run stays short.
    let length_ns: u64 = breakdown.parts.iter().map(|part| part.baseline_ns).sum();
    let greatest = all.map(|own| own.gain_ns().unsigned_abs()).fold(length_ns / 20 + 1, u64::max);
    let middle = MARGIN + NAMES + BARS / 2.0;
    let mut y = top + 26.0;
    for (heading, changes) in lists.into_iter().filter(|(_, changes)| !changes.is_empty()) {
        canvas.text((MARGIN, y + ROW / 2.0), &format!("By {heading}"), SMALL);
        y += ROW;
        for change in changes {
            let level = y + ROW / 2.0;
            canvas.fill(Area::new(MARGIN, y, width, 1.0), GRID);
            canvas.text((MARGIN, level), &BODY.fit(&change.name, NAMES - 8.0), BODY);
            let reach = change.gain_ns() as f32 / greatest as f32 * BARS / 2.0;
            let bar = Area::new(middle + reach.min(0.0), y + 4.0, reach.abs(), ROW - 7.0);
            canvas.fill(bar, if reach > 0.0 { ALARM } else { CALM });
            canvas.fill(Area::new(middle - 0.5, y, 1.0, ROW), INK);
            let [before, after, gain] = breakdown.shown(change);
            let left = MARGIN + NAMES + BARS + 16.0;
            let muted = BODY.colored(MUTED);
            canvas.text((left, level), &gain, BODY);
            canvas.text((left + GAINS, level), &format!("{before} → {after}"), muted);
            let room = MARGIN + width - left - GAINS - TIMES;
            canvas.text((left + GAINS + TIMES, level), &muted.fit(&change.remark(), room), muted);
            y += ROW;
        }
        y += 4.0;
    }
    let caption = "Bars to the right are time that the candidate added. Waiting is the time in which the CPU was idle. A function's time leaves out those that it calls.";
    canvas.paragraph((MARGIN, y + 4.0), width, caption, SMALL)
}

//! The critical path and the slowest requests, at the foot of the page.

use super::subject::{Chart, GAP, Subject};
use crate::axis::Axis;
use crate::canvas::{Canvas, MARGIN};
use crate::color::{MUTED, faded};
use crate::font::{BODY, HEADING, SMALL};
use crate::frame::{Frame, LABELS_HEIGHT};
use crate::shapes::Point;
use crate::unit::Unit;

const MOST_ROWS: usize = 5;
/// With more traces than this, they are drawn only when asked for.
const MOST_SUBJECTS: usize = 3;

pub fn draw(canvas: &Canvas, top: f32, subjects: &[Subject], charts: &[Chart]) -> f32 {
    type Draw = fn(&Canvas, Point, f32, &Subject, &str) -> f32;
    let mut panels: Vec<(Draw, &Subject)> = Vec::new();
    for subject in subjects {
        let analysis = subject.analysis;
        let each: [(Chart, Draw, bool); 2] = [
            (Chart::CriticalPath, critical_path, analysis.telling_path().is_some()),
            (Chart::Slowest, slowest, !analysis.slowest.is_empty()),
        ];
        for (chart, draw, has_data) in each {
            let fits = has_data && charts.contains(&chart) && subjects.len() <= MOST_SUBJECTS;
            panels.extend((charts == [chart] || fits).then_some((draw, subject)));
        }
    }
    let columns = panels.len().clamp(1, 2) as f32;
    let step = (canvas.width - 2.0 * MARGIN + 1.5 * GAP) / columns;
    let mut y = top;
    for row in panels.chunks(2) {
        let top = y + 10.0;
        for (x, (draw, subject)) in [MARGIN, MARGIN + step].into_iter().zip(row) {
            let of = if subjects.len() > 1 { format!(": {}", subject.name) } else { String::new() };
            y = y.max(draw(canvas, (x, top), step - 1.5 * GAP, subject, &of));
        }
    }
    y
}

fn critical_path(canvas: &Canvas, corner: Point, width: f32, subject: &Subject, of: &str) -> f32 {
    let mut rows = Vec::new();
    if let Some(path) = &subject.analysis.critical_path {
        let shown = path.parts.iter().take(MOST_ROWS).take_while(|part| part.share >= 0.005);
        rows.extend(shown.map(|part| (part.label(), part.share, subject.color)));
        let rest = path.io_share - rows.iter().map(|row| row.1).sum::<f64>();
        rows.extend((rest >= 0.005).then(|| ("other I/O".into(), rest, subject.color)));
        rows.push(("computing, timers and clients".into(), 1.0 - path.io_share, MUTED));
    }
    let labels = Vec::from_iter(rows.iter().map(|row| row.0.as_str()));
    let axis = Axis::linear(rows.iter().map(|row| row.1 * 1.1), Unit::Share);
    let title = format!("What the run waited for{of}");
    let frame = Frame::rows(canvas, corner, width, &title, &labels, 22.0, axis);
    for (index, &(_, share, color)) in rows.iter().enumerate() {
        let row = Frame::row(index);
        frame.rectangle([(0.0, row - 0.32), (share, row + 0.32)], faded(color, 0.75));
        let (x, y) = frame.at((share, row));
        canvas.text((x + 6.0, y), &format!("{:.0}%", share.max(0.0) * 100.0), SMALL);
    }
    if rows.is_empty() {
        frame.excuse("the trace has no wake-ups");
    }
    frame.area.bottom() + LABELS_HEIGHT
}

fn slowest(canvas: &Canvas, (left, top): Point, width: f32, subject: &Subject, of: &str) -> f32 {
    canvas.text(
        (left, top + 12.0),
        &HEADING.fit(&format!("The slowest requests{of}"), width),
        HEADING,
    );
    let table = subject.analysis.slowest_table();
    let flexible = width - 290.0;
    // Of the table's columns, all but the offset; and the reason in place of the thread, if there are reasons.
    let last = table[0].len() - 1;
    let columns =
        [(0, 72.0), (1, 72.0), (2, 78.0), (5, 68.0), (3, flexible * 0.55), (last, flexible * 0.45)];
    let mut y = top + 34.0;
    for (index, row) in table.iter().take(MOST_ROWS + 1).enumerate() {
        let style = if index == 0 { SMALL } else { BODY };
        let mut x = left;
        for (cell, room) in columns {
            canvas.text((x, y), &style.fit(&row[cell], room - 8.0), style);
            x += room;
        }
        y += BODY.line_height();
    }
    y
}

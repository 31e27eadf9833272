//! Where the time went: a bar for each operation, or with many traces for each trace.

use iotape_traces::stats::{Analysis, Place, TimeSpent};

use super::subject::Subject;
use crate::axis::Axis;
use crate::canvas::Canvas;
use crate::color::{Color, rgb};
use crate::font::SMALL;
use crate::frame::{Frame, LABELS_HEIGHT};
use crate::shapes::Area;
use crate::unit::Unit;

const MOST_ROWS: usize = 9;

fn describe(place: Place) -> (&'static str, Color) {
    let (name, color) = match place {
        Place::SubmitCall => ("in the submit call", 0x882255),
        Place::PageCache => ("served by the page cache", 0x88ccee),
        Place::FileSystem => ("in the file system", 0x117733),
        Place::Queue => ("queued", 0xcc6677),
        Place::Device => ("at the device", 0x332288),
        Place::Kernel => ("in the kernel and device", 0x44aa99),
        Place::AwaitingReap => ("waiting to be reaped", 0xddcc77),
        _ => ("kernel or reap, not told apart", 0xbbbbbb),
    };
    (name, rgb(color))
}

/// Up to `most` rows, the last of which stands for all that are left.
fn rows_of(analysis: &Analysis, most: usize) -> Vec<(&'static str, TimeSpent)> {
    let each = analysis.by_op.iter().map(|(op, _)| (op.name(), analysis.time_spent(*op)));
    let mut rows = Vec::from_iter(each.filter(|(_, spent)| spent.total() > 0.0));
    rows.sort_by(|a, b| b.1.total().total_cmp(&a.1.total()));
    if rows.len() > most {
        let mut rest = TimeSpent::default();
        for (_, spent) in rows.drain(most - 1..) {
            rest.merge(&spent);
        }
        rows.push((if most == 1 { "all" } else { "the rest" }, rest));
    }
    rows
}

pub fn draw(canvas: &Canvas, area: Area, subjects: &[Subject]) -> f32 {
    let mut rows = Vec::new();
    for subject in subjects {
        let own = rows_of(subject.analysis, (MOST_ROWS / subjects.len()).max(1));
        let whole: f64 = own.iter().map(|(_, spent)| spent.total()).sum();
        if own.is_empty() {
            rows.push((subject.name.to_owned(), TimeSpent::default(), "not known".to_owned()));
        }
        for (op, spent) in own {
            let label =
                if subjects.len() == 1 { op.into() } else { format!("{op}: {}", subject.name) };
            let size = format!(
                "{}, {:.0}%",
                Unit::Time.format(spent.total()),
                100.0 * spent.total() / whole
            );
            rows.push((label, spent, size));
        }
    }
    let labels = Vec::from_iter(rows.iter().map(|row| row.0.as_str()));
    let row_height = ((area.height - 24.0) / labels.len().max(1) as f32).max(16.0);
    let axis = Axis::linear(rows.iter().map(|row| row.1.total() * 1.5), Unit::Time);
    let title = "Where the time went, over all requests";
    let frame = Frame::rows(canvas, (area.x, area.y), area.width, title, &labels, row_height, axis);
    let half = f64::from((18.0 / row_height).min(0.33));
    for (index, (_, spent, size)) in rows.iter().enumerate() {
        let row = Frame::row(index);
        let mut sum = 0.0;
        for &place in Place::ALL.iter().filter(|&&place| spent.at(place) > 0.0) {
            frame.rectangle(
                [(sum, row - half), (sum + spent.at(place), row + half)],
                describe(place).1,
            );
            sum += spent.at(place);
        }
        let (x, y) = frame.at((sum, row));
        canvas.text((x + 6.0, y), size, SMALL);
    }
    let used = Place::ALL.iter().filter(|&&place| rows.iter().any(|row| row.1.at(place) > 0.0));
    canvas.key(
        (area.x, frame.area.bottom() + LABELS_HEIGHT),
        area.width,
        used.map(|&place| describe(place)),
    )
}

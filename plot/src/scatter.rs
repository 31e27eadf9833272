//! Named points. Where the names do not all fit, the points are numbered and a key is added.

use crate::axis::{Axis, Unit};
use crate::color::{Color, WHITE};
use crate::font::{BODY, SMALL, Style};
use crate::frame::Frame;
use crate::page::{Area, Page, Point};
use crate::sheet::Spread;

const RING: f32 = 6.5;
const KEY_COLUMNS: usize = 3;

#[derive(Clone, Debug)]
pub struct Spot {
    pub name: String,
    pub x: Spread,
    pub y: Spread,
    pub stands_out: bool,
}

impl Spot {
    fn centre(&self, frame: &Frame) -> Point {
        frame.at(self.x.middle, self.y.middle)
    }

    fn color(&self) -> Color {
        Color::series(if self.stands_out { 5 } else { 0 })
    }

    fn style(&self) -> Style {
        if self.stands_out { BODY.colored(self.color()) } else { SMALL }
    }
}

/// The axes suit the medians, so that one wild run does not squeeze them together.
pub fn open(page: &mut Page, area: Area, title: &str, units: [Unit; 2], spots: &[Spot]) -> Frame {
    let axis = |unit, pick: fn(&Spot) -> Spread| {
        let reach = |at: Spread| [at.low.max(at.middle / 1.1), at.high.min(at.middle * 1.1)];
        Axis::log_spanning(1.3, spots.iter().map(pick).flat_map(reach), unit)
    };
    let frame = Frame::open(
        page,
        area,
        title,
        axis(units[0], |spot| spot.x),
        axis(units[1], |spot| spot.y),
    );
    frame.mark_x(page, true);
    frame
}

/// Returns the spots in the order of their numbers, or none if they bear their names.
pub fn draw<'a>(page: &mut Page, frame: &Frame, spots: &'a [Spot]) -> Vec<&'a Spot> {
    let mut spots: Vec<_> = spots.iter().collect();
    spots.sort_by(|a, b| b.stands_out.cmp(&a.stands_out).then(a.x.middle.total_cmp(&b.x.middle)));
    let leaders = spots.iter().filter(|spot| spot.stands_out).map(|spot| spot.centre(frame));
    page.line(leaders.collect(), 1.5, Color::series(5).faded(0.6));
    for spot in spots.iter().rev() {
        let (Spot { x, y, .. }, faint) = (spot, spot.color().faded(0.25));
        page.line(vec![frame.at(x.low, y.middle), frame.at(x.high, y.middle)], 1.0, faint);
        page.line(vec![frame.at(x.middle, y.low), frame.at(x.middle, y.high)], 1.0, faint);
        page.dot(spot.centre(frame), if spot.stands_out { RING } else { 3.5 }, spot.color());
        page.dot(spot.centre(frame), if spot.stands_out { 2.5 } else { 0.0 }, WHITE);
    }

    let unlabelled = page.clone();
    if spots.iter().all(|spot| label(page, frame, spot, &spot.name, &spots)) {
        return Vec::new();
    }
    *page = unlabelled;
    for (number, spot) in (1..).zip(&spots) {
        label(page, frame, spot, &number.to_string(), &spots);
    }
    spots
}

/// Writes `text` beside a spot, unless every place there touches other text or another spot.
fn label(page: &mut Page, frame: &Frame, spot: &Spot, text: &str, all: &[&Spot]) -> bool {
    let ((x, y), style) = (spot.centre(frame), spot.style());
    let width = style.width(&style.drawable(text));
    let is_clear = |at: Area| {
        let around = |(x, y): Point| Area::new(x - RING, y - RING, 2.0 * RING, 2.0 * RING);
        all.iter().all(|other| !around(other.centre(frame)).overlaps(at))
    };
    let (right, left, centred) = (RING + 2.0, -RING - 2.0 - width, -width / 2.0);
    let places =
        [(right, -8.0), (right, 9.0), (left, -8.0), (left, 9.0), (centred, -14.0), (centred, 14.0)];
    places.into_iter().any(|(across, down)| {
        is_clear(Area::new(x + across, y + down - style.size / 2.0, width, style.size))
            && page.text_if_room((x + across, y + down), 0.0, text, style)
    })
}

/// Lists numbered spots from `top` down, and returns where that ends.
pub fn draw_key(page: &mut Page, (left, top): Point, width: f32, spots: &[&Spot]) -> f32 {
    let (rows, column_width) = (spots.len().div_ceil(KEY_COLUMNS), width / KEY_COLUMNS as f32);
    for (index, spot) in spots.iter().enumerate() {
        let (x, y) = (
            left + (index / rows) as f32 * column_width,
            top + ((index % rows) as f32 + 0.8) * BODY.line_height(),
        );
        let text = spot.style().fit(&format!("{}  {}", index + 1, spot.name), column_width - 8.0);
        page.text((x, y), 0.0, &text, spot.style());
    }
    top + (rows as f32 + 0.5) * BODY.line_height()
}

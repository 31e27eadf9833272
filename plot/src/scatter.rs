//! Named points. Where the names do not all fit, the points are numbered and a key is added.

use crate::axis::Axis;
use crate::canvas::Canvas;
use crate::color::{self, Color, WHITE, faded};
use crate::font::{BODY, SMALL, Style};
use crate::frame::{Across, Frame, Value};
use crate::shapes::{Area, Point};
use crate::spread::Spread;
use crate::unit::Unit;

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
    fn centre(&self) -> Value {
        (self.x.middle, self.y.middle)
    }

    fn color(&self) -> Color {
        color::series(if self.stands_out { 5 } else { 0 })
    }

    fn style(&self) -> Style {
        if self.stands_out { BODY.colored(self.color()) } else { SMALL }
    }
}

/// The axes suit the medians, so that one wild run does not squeeze them together.
pub fn open<'a>(
    canvas: &'a Canvas,
    area: Area,
    title: &str,
    units: [Unit; 2],
    spots: &[Spot],
) -> Frame<'a> {
    let axis = |unit, pick: fn(&Spot) -> Spread| {
        let reach = |at: Spread| [at.low.max(at.middle / 1.1), at.high.min(at.middle * 1.1)];
        Axis::log_spanning(1.3, spots.iter().map(pick).flat_map(reach), unit)
    };
    Frame::open(
        canvas,
        area,
        title,
        axis(units[0], |spot| spot.x),
        axis(units[1], |spot| spot.y),
        Across::Labelled,
    )
}

/// Returns the spots in the order of their numbers, or none if they bear their names.
pub fn draw<'a>(canvas: &Canvas, frame: &mut Frame, spots: &'a [Spot]) -> Vec<&'a Spot> {
    let mut spots: Vec<_> = spots.iter().collect();
    spots.sort_by(|a, b| b.stands_out.cmp(&a.stands_out).then(a.x.middle.total_cmp(&b.x.middle)));
    let leaders = spots.iter().filter(|spot| spot.stands_out).map(|spot| spot.centre());
    frame.line(leaders, 1.5, faded(color::series(5), 0.6));
    for spot in spots.iter().rev() {
        let Spot { x, y, .. } = spot;
        let faint = faded(spot.color(), 0.25);
        frame.line([(x.low, y.middle), (x.high, y.middle)], 1.0, faint);
        frame.line([(x.middle, y.low), (x.middle, y.high)], 1.0, faint);
        frame.dot(spot.centre(), if spot.stands_out { RING } else { 3.5 }, spot.color());
        if spot.stands_out {
            frame.dot(spot.centre(), 2.5, WHITE);
        }
    }

    if canvas.attempt(|| spots.iter().all(|spot| label(canvas, frame, spot, &spot.name, &spots))) {
        return Vec::new();
    }
    for (number, spot) in (1..).zip(&spots) {
        label(canvas, frame, spot, &number.to_string(), &spots);
    }
    spots
}

/// Writes `text` beside a spot, unless every place there touches other text or another spot.
fn label(canvas: &Canvas, frame: &Frame, spot: &Spot, text: &str, all: &[&Spot]) -> bool {
    let (x, y) = frame.at(spot.centre());
    let style = spot.style();
    let width = style.width(&style.drawable(text));
    let is_clear = |&(x, y): &Point| {
        let taken = Area::new(x, y - style.size / 2.0, width, style.size);
        let around = |(x, y): Point| Area::new(x - RING, y - RING, 2.0 * RING, 2.0 * RING);
        all.iter().all(|other| !around(frame.at(other.centre())).overlaps(taken))
            && canvas.has_room(Area { x: x - 3.0, width: width + 6.0, ..taken })
    };
    let [right, left, centred] = [x + RING + 2.0, x - RING - 2.0 - width, x - width / 2.0];
    let places = [
        (right, y - 8.0),
        (right, y + 9.0),
        (left, y - 8.0),
        (left, y + 9.0),
        (centred, y - 14.0),
        (centred, y + 14.0),
    ];
    places.into_iter().find(is_clear).map(|place| canvas.text(place, text, style)).is_some()
}

/// Lists numbered spots from `top` down, and returns where that ends.
pub fn draw_key(canvas: &Canvas, (left, top): Point, width: f32, spots: &[&Spot]) -> f32 {
    let (rows, column_width) = (spots.len().div_ceil(KEY_COLUMNS), width / KEY_COLUMNS as f32);
    for (index, spot) in spots.iter().enumerate() {
        let (x, y) = (
            left + (index / rows) as f32 * column_width,
            top + ((index % rows) as f32 + 0.8) * BODY.line_height(),
        );
        let text = spot.style().fit(&format!("{}  {}", index + 1, spot.name), column_width - 8.0);
        canvas.text((x, y), &text, spot.style());
    }
    top + (rows as f32 + 0.5) * BODY.line_height()
}

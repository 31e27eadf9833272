//! A page while it is being drawn: what lies around the charts, placed in pixels.

use std::cell::RefCell;
use std::rc::Rc;

use plotters::coord::Shift;
use plotters::prelude::{Color as _, Cross, DrawingArea, Rectangle};
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::color::Color;
use crate::font::{SMALL, Style};
use crate::page::Page;
use crate::shapes::{Area, Point, Shape, Shapes, to_units};

pub const MARGIN: f32 = 24.0;

/// Takes the result of drawing, which on a list of shapes with a registered font is never an error.
pub fn drawn<T>(result: Result<T, impl std::fmt::Debug>) -> T {
    result.expect("drawing on a list cannot fail")
}

pub struct Canvas {
    pub width: f32,
    shapes: Rc<RefCell<Shapes>>,
    root: DrawingArea<Shapes, Shift>,
}

fn at((x, y): Point) -> (i32, i32) {
    (to_units(x), to_units(y))
}

impl Canvas {
    pub fn new(width: f32) -> Self {
        let shapes = Rc::default();
        Self { width, root: DrawingArea::from(&shapes), shapes }
    }

    pub fn ending_at(self, y: f32) -> Page {
        Page { width: self.width, height: (y + MARGIN / 2.0).ceil(), shapes: self.shapes.take().0 }
    }

    pub fn part(&self, area: Area) -> DrawingArea<Shapes, Shift> {
        self.root.clone().shrink(at((area.x, area.y)), at((area.width, area.height)))
    }

    /// Keeps what `draw` draws only if it returns true.
    pub fn attempt(&self, draw: impl FnOnce() -> bool) -> bool {
        let before = self.shapes.borrow().0.len();
        let is_kept = draw();
        if !is_kept {
            self.shapes.borrow_mut().0.truncate(before);
        }
        is_kept
    }

    pub fn fill(&self, area: Area, color: Color) {
        drawn(self.root.draw(&Rectangle::new(
            [(area.x, area.y), (area.right(), area.bottom())].map(at),
            color.filled(),
        )));
    }

    pub fn cross(&self, centre: Point, color: Color) {
        drawn(self.root.draw(&Cross::new(
            at(centre),
            to_units(4.0),
            color.stroke_width(to_units(2.2) as u32),
        )));
    }

    /// Writes one line that starts at `x` and is centred on `y`. Returns where it ends.
    pub fn text(&self, (x, y): Point, text: &str, style: Style) -> f32 {
        let text = style.drawable(text);
        let font = style.for_plotters().pos(Pos::new(HPos::Left, VPos::Center));
        drawn(self.root.draw_text(&text, &font, at((x, y))));
        x + style.width(&text)
    }

    /// The same, in the middle of an area and no wider than that.
    pub fn centred(&self, area: Area, text: &str, style: Style) {
        let text = style.fit(text, area.width);
        self.text(
            (area.x + (area.width - style.width(&text)) / 2.0, area.y + area.height / 2.0),
            &text,
            style,
        );
    }

    /// Whether an area is on the page, and clear of its text.
    pub fn has_room(&self, area: Area) -> bool {
        let is_in_the_way =
            |shape: &Shape| matches!(shape, Shape::Text(other, ..) if other.overlaps(area));
        area.x >= 0.0
            && area.right() <= self.width
            && !self.shapes.borrow().0.iter().any(is_in_the_way)
    }

    /// Writes wrapped text from `y` down, and returns where it ends.
    pub fn paragraph(&self, (x, mut y): Point, width: f32, text: &str, style: Style) -> f32 {
        for line in style.wrap(text, width) {
            self.text((x, y + style.line_height() / 2.0), &line, style);
            y += style.line_height();
        }
        y
    }

    /// Writes a key of colours from `y` down, and returns where it ends.
    pub fn key<'a>(
        &self,
        (left, mut y): Point,
        width: f32,
        entries: impl IntoIterator<Item = (&'a str, Color)>,
    ) -> f32 {
        let mut x = left;
        for (name, color) in entries {
            let name = SMALL.fit(name, width.min(320.0) - 20.0);
            if x > left && x + 16.0 + SMALL.width(&name) > left + width {
                x = left;
                y += SMALL.line_height();
            }
            self.fill(Area::new(x, y + 3.0, 11.0, 10.0), color);
            x = self.text((x + 16.0, y + 8.0), &name, SMALL) + 16.0;
        }
        y + SMALL.line_height()
    }
}

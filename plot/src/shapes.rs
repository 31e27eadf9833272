//! A plotters back end that only keeps a list of what is drawn.
//!
//! A page's height is known when it is finished, and it may become a PNG or an SVG after that.

use std::convert::Infallible;

use plotters::style::RGBAColor;
use plotters_backend::text_anchor::{HPos, VPos};
use plotters_backend::{
    BackendColor, BackendCoord, BackendStyle, BackendTextStyle, DrawingBackend, DrawingErrorKind,
    FontStyle,
};

use crate::color::Color;
use crate::font::{Style, UNITS};

/// In pixels.
pub type Point = (f32, f32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Area {
    pub x: f32,
    pub y: f32,
    pub width: f32,
    pub height: f32,
}

impl Area {
    pub fn new(x: f32, y: f32, width: f32, height: f32) -> Self {
        Self { x, y, width, height }
    }

    pub fn right(self) -> f32 {
        self.x + self.width
    }

    pub fn bottom(self) -> f32 {
        self.y + self.height
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.x < other.right()
            && other.x < self.right()
            && self.y < other.bottom()
            && other.y < self.bottom()
    }
}

#[derive(Clone, Debug)]
pub enum Shape {
    Fill(Area, Color),
    Line(Vec<Point>, f32, Color),
    Dot(Point, f32, Color),
    /// Its baseline is 0.8 of the way down its area.
    Text(Area, String, Style),
}

pub fn to_units(pixels: f32) -> i32 {
    (pixels * UNITS).round() as i32
}

pub fn to_pixels((x, y): BackendCoord) -> Point {
    (x as f32 / UNITS, y as f32 / UNITS)
}

fn color_of(BackendColor { rgb, alpha }: BackendColor) -> Color {
    RGBAColor(rgb.0, rgb.1, rgb.2, alpha)
}

#[derive(Default)]
pub struct Shapes(pub Vec<Shape>);

type Drawn = Result<(), DrawingErrorKind<Infallible>>;

impl Shapes {
    /// Snapped to whole pixels, and at least one each way.
    fn fill(&mut self, from: Point, to: Point, color: Color) {
        let [left, right] = [from.0.min(to.0), from.0.max(to.0)].map(f32::round);
        let [top, bottom] = [from.1.min(to.1), from.1.max(to.1)].map(f32::round);
        self.0.push(Shape::Fill(
            Area::new(left, top, (right - left).max(1.0), (bottom - top).max(1.0)),
            color,
        ));
    }
}

impl DrawingBackend for Shapes {
    type ErrorType = Infallible;

    /// Larger than any page.
    fn get_size(&self) -> (u32, u32) {
        (1 << 20, 1 << 24)
    }

    fn ensure_prepared(&mut self) -> Drawn {
        Ok(())
    }

    fn present(&mut self) -> Drawn {
        Ok(())
    }

    fn draw_pixel(&mut self, at: BackendCoord, color: BackendColor) -> Drawn {
        self.draw_rect(at, at, &color, true)
    }

    fn draw_rect<S: BackendStyle>(
        &mut self,
        from: BackendCoord,
        to: BackendCoord,
        style: &S,
        _: bool,
    ) -> Drawn {
        self.fill(to_pixels(from), to_pixels(to), color_of(style.color()));
        Ok(())
    }

    fn draw_line<S: BackendStyle>(
        &mut self,
        from: BackendCoord,
        to: BackendCoord,
        style: &S,
    ) -> Drawn {
        self.draw_path([from, to], style)
    }

    fn draw_path<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(
        &mut self,
        path: I,
        style: &S,
    ) -> Drawn {
        let points: Vec<_> = path.into_iter().map(to_pixels).collect();
        let width = style.stroke_width() as f32 / UNITS;
        let color = color_of(style.color());
        match points[..] {
            [] => {}
            [only] => self.0.push(Shape::Dot(only, width, color)),
            // Grids and axes are sharp.
            [from, to] if width == 1.0 && (from.0 == to.0 || from.1 == to.1) => {
                self.fill(from, to, color)
            }
            _ => self.0.push(Shape::Line(points, width, color)),
        }
        Ok(())
    }

    fn draw_circle<S: BackendStyle>(
        &mut self,
        centre: BackendCoord,
        radius: u32,
        style: &S,
        _: bool,
    ) -> Drawn {
        self.0.push(Shape::Dot(to_pixels(centre), radius as f32 / UNITS, color_of(style.color())));
        Ok(())
    }

    fn draw_text<S: BackendTextStyle>(&mut self, text: &str, font: &S, at: BackendCoord) -> Drawn {
        let bold = matches!(font.style(), FontStyle::Bold);
        let style =
            Style { size: Style::size_of(font.size()), bold, color: color_of(font.color()) };
        let (x, y) = to_pixels(at);
        let width = style.width(text);
        let left = match font.anchor().h_pos {
            HPos::Left => x,
            HPos::Center => x - width / 2.0,
            HPos::Right => x - width,
        };
        let top = match font.anchor().v_pos {
            VPos::Top => y,
            VPos::Center => y - style.size / 2.0,
            VPos::Bottom => y - style.size,
        };
        if !text.is_empty() {
            self.0.push(Shape::Text(
                Area::new(left.round(), top, width, style.size),
                text.into(),
                style,
            ));
        }
        Ok(())
    }
}

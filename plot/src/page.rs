use crate::color::Color;
use crate::font::{SMALL, Style};

pub(crate) const MARGIN: f32 = 24.0;
pub(crate) type Point = (f32, f32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Area {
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
pub(crate) enum Shape {
    Fill(Area, Color),
    Line(Vec<Point>, f32, Color),
    Dot(Point, f32, Color),
    /// Its baseline is 0.8 of the way down its area.
    Text(Area, String, Style),
}

/// A finished drawing.
#[derive(Clone, Debug)]
pub struct Page {
    pub(crate) width: f32,
    pub(crate) height: f32,
    pub(crate) shapes: Vec<Shape>,
}

impl Page {
    /// The page as a PNG file.
    pub fn png(&self) -> std::io::Result<Vec<u8>> {
        crate::png::render(self)
    }

    /// The page as an SVG file.
    pub fn svg(&self) -> String {
        crate::svg::render(self)
    }

    pub(crate) fn new(width: f32) -> Self {
        Self { width, height: 0.0, shapes: Vec::new() }
    }

    pub(crate) fn ending_at(self, y: f32) -> Self {
        Self { height: (y + MARGIN / 2.0).ceil(), ..self }
    }

    /// Snapped to whole pixels, and at least one each way.
    pub(crate) fn fill(&mut self, area: Area, color: Color) {
        let (x, y) = (area.x.round(), area.y.round());
        self.shapes.push(Shape::Fill(
            Area::new(
                x,
                y,
                (area.right().round() - x).max(1.0),
                (area.bottom().round() - y).max(1.0),
            ),
            color,
        ));
    }

    pub(crate) fn line(&mut self, points: Vec<Point>, width: f32, color: Color) {
        match points[..] {
            [] => {}
            [only] => self.dot(only, width, color),
            _ => self.shapes.push(Shape::Line(points, width, color)),
        }
    }

    pub(crate) fn dot(&mut self, centre: Point, radius: f32, color: Color) {
        self.shapes.push(Shape::Dot(centre, radius, color));
    }

    pub(crate) fn cross(&mut self, (x, y): Point, color: Color) {
        for slope in [-4.0, 4.0] {
            self.line(vec![(x - 4.0, y - slope), (x + 4.0, y + slope)], 2.2, color);
        }
    }

    /// Writes one line centred on `y`. `anchor` is 0 to start at `x`, 0.5 to centre and 1 to end there.
    pub(crate) fn text(&mut self, (x, y): Point, anchor: f32, text: &str, style: Style) -> Area {
        let (area, text) = Self::place((x, y), anchor, text, style);
        self.shapes.push(Shape::Text(area, text, style));
        area
    }

    /// The same, unless it would touch other text or leave the page.
    pub(crate) fn text_if_room(
        &mut self,
        at: Point,
        anchor: f32,
        text: &str,
        style: Style,
    ) -> bool {
        let (area, text) = Self::place(at, anchor, text, style);
        let padded = Area::new(area.x - 3.0, area.y, area.width + 6.0, area.height);
        let has_room = padded.x >= 0.0
            && padded.right() <= self.width
            && !self.texts().any(|(other, _)| other.overlaps(padded));
        self.shapes.extend(has_room.then_some(Shape::Text(area, text, style)));
        has_room
    }

    fn place((x, y): Point, anchor: f32, text: &str, style: Style) -> (Area, String) {
        let text = style.drawable(text);
        let width = style.width(&text);
        (Area::new((x - anchor * width).round(), y - style.size / 2.0, width, style.size), text)
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = (Area, &str)> {
        self.shapes.iter().filter_map(|shape| {
            if let Shape::Text(area, text, _) = shape { Some((*area, text.as_str())) } else { None }
        })
    }

    /// Writes wrapped text from `y` down, and returns where it ends.
    pub(crate) fn paragraph(&mut self, (x, y): Point, width: f32, text: &str, style: Style) -> f32 {
        style.wrap(text, width).iter().fold(y, |y, line| {
            self.text((x, y + style.line_height() / 2.0), 0.0, line, style);
            y + style.line_height()
        })
    }

    /// Writes a key of colours from `y` down, and returns where it ends.
    pub(crate) fn key<'a>(
        &mut self,
        (left, mut y): Point,
        width: f32,
        entries: impl IntoIterator<Item = (&'a str, Color)>,
    ) -> f32 {
        let mut x = left;
        for (name, color) in entries {
            let name = SMALL.fit(name, width.min(320.0) - 20.0);
            if x > left && x + 16.0 + SMALL.width(&name) > left + width {
                (x, y) = (left, y + SMALL.line_height());
            }
            self.fill(Area::new(x, y + 3.0, 11.0, 10.0), color);
            x = self.text((x + 16.0, y + 8.0), 0.0, &name, SMALL).right() + 16.0;
        }
        y + SMALL.line_height()
    }
}

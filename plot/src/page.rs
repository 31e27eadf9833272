//! A finished drawing, and the files that it can become.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::font::UNITS;
use crate::shapes::{Point, Shape, to_units};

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
        crate::png::render(self.width as u32, self.height as u32, &self.shapes)
    }

    /// The page as an SVG file.
    pub fn svg(&self) -> String {
        let [width, height] = [self.width, self.height].map(|pixels| to_units(pixels) as u32);
        let mut svg = String::new();
        let root = SVGBackend::with_string(&mut svg, (width, height)).into_drawing_area();
        let drawn = root
            .fill(&WHITE)
            .and_then(|()| self.shapes.iter().try_for_each(|shape| redraw(shape, &root)));
        drawn.expect("writing to a string cannot fail");
        drop(root);
        // Its view box stays in plotters' units, and its size becomes the page's.
        let size = |width, height| format!("width=\"{width}\" height=\"{height}\"");
        let rounded = size(self.width as u32, self.height as u32)
            + " stroke-linejoin=\"round\" stroke-linecap=\"round\"";
        svg.replacen(&size(width, height), &rounded, 1)
    }
}

fn redraw<B: DrawingBackend>(
    shape: &Shape,
    root: &DrawingArea<B, plotters::coord::Shift>,
) -> DrawResult<(), B> {
    let at = |&(x, y): &Point| (to_units(x), to_units(y));
    match shape {
        Shape::Fill(area, color) => root.draw(&Rectangle::new(
            [(area.x, area.y), (area.right(), area.bottom())].each_ref().map(at),
            color.filled(),
        )),
        Shape::Line(points, width, color) => root.draw(&PathElement::new(
            Vec::from_iter(points.iter().map(at)),
            color.stroke_width(to_units(*width) as u32),
        )),
        Shape::Dot(centre, radius, color) => {
            root.draw(&Circle::new(at(centre), to_units(*radius), color.filled()))
        }
        Shape::Text(area, text, style) => {
            let mut font = style.for_plotters().pos(Pos::new(HPos::Left, VPos::Top));
            // Its SVG back end takes a line of any font to be 1.24 ems.
            font.font = font.font.resize((style.size * UNITS * 1.24).into());
            root.draw_text(text, &font, at(&(area.x, area.y)))
        }
    }
}

use std::io;

use ab_glyph::{Font, OutlineCurve};
use tiny_skia::{
    FillRule, LineCap, LineJoin, Paint, Path, PathBuilder, Pixmap, Rect, Stroke, Transform,
};

use crate::color::Color;
use crate::font::Style;
use crate::page::{Area, Page, Shape};

fn paint(Color(rgb, opacity): Color) -> Paint<'static> {
    let ([_, red, green, blue], mut paint) = (rgb.to_be_bytes(), Paint::default());
    paint.set_color_rgba8(red, green, blue, (opacity * 255.0) as u8);
    paint
}

fn outline(area: Area, text: &str, style: Style) -> Option<Path> {
    let (mut path, mut left, baseline) =
        (PathBuilder::new(), area.x, (area.y + 0.8 * area.height).round());
    for character in text.chars() {
        let place = |point: ab_glyph::Point| {
            (left + point.x * style.scale(), baseline - point.y * style.scale())
        };
        let mut pen = None;
        for curve in style
            .face()
            .outline(style.face().glyph_id(character))
            .into_iter()
            .flat_map(|outline| outline.curves)
        {
            let [from, first, second, to] = match curve {
                OutlineCurve::Line(from, to) => [from, from, to, to],
                OutlineCurve::Quad(from, control, to) => [from, control, control, to],
                OutlineCurve::Cubic(from, first, second, to) => [from, first, second, to],
            }
            .map(place);
            if pen.replace(to) != Some(from) {
                path.move_to(from.0, from.1);
            }
            match curve {
                OutlineCurve::Line(..) => path.line_to(to.0, to.1),
                OutlineCurve::Quad(..) => path.quad_to(first.0, first.1, to.0, to.1),
                OutlineCurve::Cubic(..) => {
                    path.cubic_to(first.0, first.1, second.0, second.1, to.0, to.1)
                }
            }
        }
        left += style.advance(character);
    }
    path.finish()
}

fn draw(pixels: &mut Pixmap, shape: &Shape) -> Option<()> {
    let unmoved = Transform::identity();
    let (path, color) = match shape {
        Shape::Fill(area, color) => {
            let sharp = Paint { anti_alias: false, ..paint(*color) };
            pixels.fill_rect(
                Rect::from_xywh(area.x, area.y, area.width, area.height)?,
                &sharp,
                unmoved,
                None,
            );
            return Some(());
        }
        Shape::Line(points, width, color) => {
            let mut path = PathBuilder::new();
            path.move_to(points.first()?.0, points.first()?.1);
            points.iter().skip(1).for_each(|&(x, y)| path.line_to(x, y));
            let stroke = Stroke {
                width: *width,
                line_cap: LineCap::Round,
                line_join: LineJoin::Round,
                ..Stroke::default()
            };
            pixels.stroke_path(&path.finish()?, &paint(*color), &stroke, unmoved, None);
            return Some(());
        }
        Shape::Dot((x, y), radius, color) => (PathBuilder::from_circle(*x, *y, *radius)?, *color),
        Shape::Text(area, text, style) => (outline(*area, text, *style)?, style.color),
    };
    pixels.fill_path(&path, &paint(color), FillRule::Winding, unmoved, None);
    Some(())
}

pub fn render(page: &Page) -> io::Result<Vec<u8>> {
    let mut pixels = Pixmap::new(page.width as u32, page.height as u32)
        .ok_or_else(|| io::Error::other("the page is too large"))?;
    pixels.fill(tiny_skia::Color::WHITE);
    for shape in &page.shapes {
        // A shape with no extent, such as a space, has nothing to draw.
        let _ = draw(&mut pixels, shape);
    }
    pixels.encode_png().map_err(io::Error::other)
}

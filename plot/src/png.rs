//! Paints shapes. plotters' own bitmaps have no smooth thick lines, and space small letters unevenly.

use std::io;

use ab_glyph::{Font, ScaleFont};
use tiny_skia::{FillRule, LineCap, LineJoin, Paint, PathBuilder, Pixmap, Rect, Stroke, Transform};

use crate::color::Color;
use crate::font::Style;
use crate::shapes::{Area, Shape};

fn paint(color: Color) -> Paint<'static> {
    let mut paint = Paint::default();
    paint.set_color_rgba8(color.0, color.1, color.2, (color.3 * 255.0) as u8);
    paint
}

fn write(pixels: &mut Pixmap, area: Area, text: &str, style: Style) {
    let own = style.face().as_scaled(style.line_pixels());
    let mut pen = ab_glyph::point(area.x, (area.y + 0.8 * area.height).round());
    let mut previous = None;
    for character in text.chars() {
        if let Some(other) = style.other_face(character) {
            previous = None;
            let font = other.as_scaled(style.scale_of(&*other));
            pen.x += stamp(pixels, font, character, pen, style.color);
        } else {
            let id = own.glyph_id(character);
            pen.x += previous.replace(id).map_or(0.0, |before| own.kern(before, id));
            pen.x += stamp(pixels, own, character, pen, style.color);
        }
    }
}

/// Paints one character, and gives its width.
fn stamp<F: Font>(
    pixels: &mut Pixmap,
    font: impl ScaleFont<F>,
    character: char,
    pen: ab_glyph::Point,
    color: Color,
) -> f32 {
    let id = font.glyph_id(character);
    let width = pixels.width() as usize;
    let (pixels, _) = pixels.data_mut().as_chunks_mut::<4>();
    if let Some(glyph) = font.outline_glyph(id.with_scale_and_position(font.scale(), pen)) {
        let corner = glyph.px_bounds().min;
        glyph.draw(|x, y, coverage| {
            let index = (corner.y as usize + y as usize) * width + corner.x as usize + x as usize;
            let ink = [color.0, color.1, color.2];
            for (channel, ink) in pixels.get_mut(index).into_iter().flatten().zip(ink) {
                *channel = (f32::from(*channel)
                    + (f32::from(ink) - f32::from(*channel)) * coverage.min(1.0))
                    as u8;
            }
        });
    }
    font.h_advance(id)
}

/// `None` for a shape with no extent.
fn draw(pixels: &mut Pixmap, shape: &Shape) -> Option<()> {
    let unmoved = Transform::identity();
    match shape {
        Shape::Fill(area, color) => {
            let sharp = Paint { anti_alias: false, ..paint(*color) };
            pixels.fill_rect(
                Rect::from_xywh(area.x, area.y, area.width, area.height)?,
                &sharp,
                unmoved,
                None,
            );
        }
        Shape::Line(points, width, color) => {
            let mut path = PathBuilder::new();
            let (first, rest) = points.split_first()?;
            path.move_to(first.0, first.1);
            for &(x, y) in rest {
                path.line_to(x, y);
            }
            let stroke = Stroke {
                width: *width,
                line_cap: LineCap::Round,
                line_join: LineJoin::Round,
                ..Stroke::default()
            };
            pixels.stroke_path(&path.finish()?, &paint(*color), &stroke, unmoved, None);
        }
        Shape::Dot((x, y), radius, color) => {
            let circle = PathBuilder::from_circle(*x, *y, *radius)?;
            pixels.fill_path(&circle, &paint(*color), FillRule::Winding, unmoved, None);
        }
        Shape::Text(area, text, style) => write(pixels, *area, text, *style),
    }
    Some(())
}

pub fn render(width: u32, height: u32, shapes: &[Shape]) -> io::Result<Vec<u8>> {
    let mut pixels =
        Pixmap::new(width, height).ok_or_else(|| io::Error::other("the page is too large"))?;
    pixels.fill(tiny_skia::Color::WHITE);
    for shape in shapes {
        let _ = draw(&mut pixels, shape);
    }
    pixels.encode_png().map_err(io::Error::other)
}

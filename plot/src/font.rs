//! The embedded font, DejaVu Sans, and fitting text to a width.

use std::sync::{Arc, LazyLock};

use ab_glyph::{Font, FontRef, FontVec, ScaleFont};
use iotape_traces::text::shortened;
use plotters::style::{FontDesc, FontStyle, TextStyle, register_font};

use crate::color::{Color, INK, MUTED};

/// plotters works in whole numbers, so it is given this many to a pixel.
pub const UNITS: f32 = 10.0;
/// Its font sizes are the height of a line, which in this font is this many ems.
const LINE_EMS: f32 = 2384.0 / 2048.0;
/// An SVG viewer falls back on the others. Verdana is as wide.
pub const FAMILY: &str = "DejaVu Sans, Verdana, sans-serif";

/// Regular and bold. plotters learns of them here too.
static FACES: LazyLock<[FontRef<'static>; 2]> = LazyLock::new(|| {
    [(FontStyle::Normal, dejavu::sans::regular()), (FontStyle::Bold, dejavu::sans::bold())].map(
        |(style, bytes)| {
            let registered = register_font(FAMILY, style, bytes).ok();
            registered.and(FontRef::try_from_slice(bytes).ok()).expect("the embedded font is valid")
        },
    )
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Style {
    /// Pixels to the em.
    pub size: f32,
    pub bold: bool,
    pub color: Color,
}

pub const TITLE: Style = Style { size: 19.0, bold: true, color: INK };
pub const ANSWER: Style = Style { size: 22.0, bold: true, color: INK };
pub const HEADING: Style = Style { size: 13.0, bold: true, color: INK };
pub const BODY: Style = Style { size: 12.5, bold: false, color: INK };
pub const SMALL: Style = Style { size: 11.0, bold: false, color: MUTED };

impl Style {
    pub fn colored(self, color: Color) -> Self {
        Self { color, ..self }
    }

    pub fn sized(self, size: f32) -> Self {
        Self { size, ..self }
    }

    pub fn face(self) -> &'static FontRef<'static> {
        &FACES[usize::from(self.bold)]
    }

    /// The size of a font that plotters describes.
    pub fn size_of(line_units: f64) -> f32 {
        line_units as f32 / UNITS / LINE_EMS
    }

    /// The height that ab_glyph scales a font to.
    pub fn line_pixels(self) -> f32 {
        self.size * LINE_EMS
    }

    pub fn for_plotters(self) -> TextStyle<'static> {
        LazyLock::force(&FACES);
        let weight = if self.bold { FontStyle::Bold } else { FontStyle::Normal };
        FontDesc::new(FAMILY.into(), (self.line_pixels() * UNITS).into(), weight).color(&self.color)
    }

    pub fn width(self, text: &str) -> f32 {
        let own = |text: &str| {
            self.for_plotters().font.box_size(text).map_or(0.0, |(width, _)| width as f32 / UNITS)
        };
        let foreign = text.chars().filter_map(|character| {
            let font = self.other_face(character)?;
            Some(font.as_scaled(self.scale_of(&*font)).h_advance(font.glyph_id(character)))
        });
        text.split(|character| self.lacks(character)).map(own).chain(foreign).sum()
    }

    fn lacks(self, character: char) -> bool {
        self.face().glyph_id(character).0 == 0
    }

    /// The system's font for a character that the embedded one lacks.
    pub fn other_face(self, character: char) -> Option<Arc<FontVec>> {
        self.lacks(character).then(|| crate::other_scripts::font_for(character))?
    }

    /// The height that ab_glyph must scale a font to, for its em to be of this size.
    pub fn scale_of(self, font: &impl Font) -> f32 {
        self.size * font.height_unscaled() / font.units_per_em().unwrap_or(1000.0)
    }

    pub fn line_height(self) -> f32 {
        (self.size * 1.42).round()
    }

    /// `text` with control characters, and those that no font has, spelled out.
    pub fn drawable(self, text: &str) -> String {
        let mut drawable = String::new();
        for character in shortened(text, 2000).chars() {
            if self.lacks(character) && self.other_face(character).is_none() {
                drawable.extend(character.escape_unicode())
            } else {
                drawable.push(character)
            }
        }
        drawable
    }

    /// Drawable text no wider than `width`, with its middle left out if need be.
    pub fn fit(self, text: &str, width: f32) -> String {
        let text = shortened(text, 2000);
        let most = text.chars().count().min((width / 2.0) as usize);
        let mut shorter =
            (0..=most).rev().map(|characters| self.drawable(&shortened(&text, characters)));
        shorter.find(|shorter| self.width(shorter) <= width).unwrap_or_default()
    }

    /// Drawable lines no wider than `width`.
    pub fn wrap(self, text: &str, width: f32) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        let text = self.drawable(text);
        // A phrase between dots stays on one line, if it fits.
        let words = text.split_inclusive(" · ").map(str::trim_end).flat_map(|phrase| {
            let most = if self.width(phrase) <= width / 2.0 { 1 } else { usize::MAX };
            phrase.splitn(most, ' ')
        });
        for word in words {
            match lines.last_mut().filter(|line| self.width(&format!("{line} {word}")) <= width) {
                Some(line) => line.extend([" ", word]),
                None => lines.push(self.fit(word, width)),
            }
        }
        lines
    }
}

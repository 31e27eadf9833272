//! Colours that readers with any common colour blindness can tell apart.

use plotters::prelude::{ColorMap, DerivedColorMap, RGBAColor, RGBColor};

pub type Color = RGBAColor;

pub const fn rgb(hex: u32) -> Color {
    let [_, red, green, blue] = hex.to_be_bytes();
    RGBAColor(red, green, blue, 1.0)
}

pub const fn faded(color: Color, opacity: f64) -> Color {
    RGBAColor(color.0, color.1, color.2, opacity)
}

pub const INK: Color = rgb(0x1a1a1a);
pub const MUTED: Color = rgb(0x5f6368);
pub const GRID: Color = rgb(0xe8e8e8);
pub const BORDER: Color = rgb(0xb0b0b0);
pub const WHITE: Color = rgb(0xffffff);
pub const ALARM: Color = rgb(0xb83c00);
pub const CALM: Color = rgb(0x00795a);

/// Okabe and Ito's palette, with the pale yellow darkened to show on white.
pub fn series(index: usize) -> Color {
    const SERIES: [u32; 8] =
        [0x0072b2, 0xe69f00, 0x009e73, 0xcc79a7, 0x56b4e9, 0xd55e00, 0x000000, 0x999933];
    rgb(SERIES[index % SERIES.len()])
}

/// From few requests, at 0, to many, at 1. Lightness falls all the way, so it reads in grey too.
pub fn heat(share: f64) -> Color {
    let stops = [0xb5dcc4, 0x6cc0c8, 0x3f8fc4, 0x3b4ba8]
        .map(rgb)
        .map(|stop| RGBColor(stop.0, stop.1, stop.2));
    DerivedColorMap::new(&stops).get_color(share.clamp(0.0, 1.0)).into()
}

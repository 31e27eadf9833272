//! Colours that readers with any common colour blindness can tell apart.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Color(pub u32, pub f32);

pub const INK: Color = Color(0x1a1a1a, 1.0);
pub const MUTED: Color = Color(0x5f6368, 1.0);
pub const GRID: Color = Color(0xe6e6e6, 1.0);
pub const BORDER: Color = Color(0xb0b0b0, 1.0);
pub const WHITE: Color = Color(0xffffff, 1.0);
pub const ALARM: Color = Color(0xb83c00, 1.0);
pub const CALM: Color = Color(0x00795a, 1.0);

/// Okabe and Ito's palette, with the pale yellow darkened to show on white.
const SERIES: [u32; 8] =
    [0x0072b2, 0xe69f00, 0x009e73, 0xcc79a7, 0x56b4e9, 0xd55e00, 0x000000, 0x999933];
/// From few requests to many. Lightness falls all the way, so it reads in grey too.
const HEAT: [u32; 4] = [0xb5dcc4, 0x6cc0c8, 0x3f8fc4, 0x3b4ba8];

impl Color {
    pub fn series(index: usize) -> Self {
        Self(SERIES[index % SERIES.len()], 1.0)
    }

    /// `share` runs from 0 to 1.
    pub fn heat(share: f64) -> Self {
        let position = share.clamp(0.0, 0.9999) * (HEAT.len() - 1) as f64;
        let [from, to] =
            [HEAT[position as usize], HEAT[position as usize + 1]].map(u32::to_be_bytes);
        let blend = |channel: usize| {
            (f64::from(from[channel])
                + (f64::from(to[channel]) - f64::from(from[channel])) * position.fract())
                as u8
        };
        Self(u32::from_be_bytes([0, 1, 2, 3].map(blend)), 1.0)
    }

    pub fn faded(self, opacity: f32) -> Self {
        Self(self.0, opacity)
    }
}

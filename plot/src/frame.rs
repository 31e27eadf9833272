//! A chart's box, with its grid and labels.

use crate::axis::Axis;
use crate::color::{BORDER, Color, GRID};
use crate::font::{BODY, HEADING, SMALL};
use crate::page::{Area, Page, Point};

/// Room for the labels of a vertical axis.
pub const GUTTER: f32 = 70.0;
/// Room for a chart's title above it, and for its horizontal labels below.
pub const TITLE_HEIGHT: f32 = 24.0;
pub const LABELS_HEIGHT: f32 = 24.0;

#[derive(Clone, Copy)]
pub struct Frame {
    pub area: Area,
    pub x: Axis,
    pub y: Axis,
}

impl Frame {
    /// Draws the title and the vertical axis. `outer` includes the gutter and the title.
    pub fn open(page: &mut Page, outer: Area, title: &str, x: Axis, y: Axis) -> Self {
        let area = Area::new(
            outer.x + GUTTER,
            outer.y + TITLE_HEIGHT,
            outer.width - GUTTER,
            outer.height - TITLE_HEIGHT,
        );
        page.text((area.x, outer.y + 12.0), 0.0, &HEADING.fit(title, area.width), HEADING);
        let frame = Self { area, x, y };
        for (value, label) in y.ticks((area.height / 24.0) as usize) {
            let (_, y) = frame.at(0.0, value);
            page.fill(Area::new(area.x, y, area.width, 1.0), GRID);
            page.text_if_room((area.x - 6.0, y), 1.0, &label, SMALL);
        }
        page.fill(Area::new(area.x, area.y, 1.0, area.height), BORDER);
        page.fill(Area::new(area.x, area.bottom(), area.width, 1.0), BORDER);
        frame
    }

    /// Draws a title and a row for each label, and returns the frame and the rows' centres.
    pub fn rows(
        page: &mut Page,
        (left, top): Point,
        width: f32,
        title: &str,
        labels: &[&str],
        row_height: f32,
        x: Axis,
    ) -> (Self, Vec<f32>) {
        let gutter = labels
            .iter()
            .map(|label| BODY.width(&BODY.drawable(label)))
            .fold(0.0, f32::max)
            .min(width * 0.42)
            + 10.0;
        let area = Area::new(
            left + gutter,
            top + TITLE_HEIGHT,
            width - gutter,
            row_height * labels.len() as f32,
        );
        page.text((left, top + 12.0), 0.0, &HEADING.fit(title, width), HEADING);
        let centres: Vec<_> =
            (0..labels.len()).map(|row| area.y + row_height * (row as f32 + 0.5)).collect();
        for (label, &y) in labels.iter().zip(&centres) {
            page.text((area.x - 8.0, y), 1.0, &BODY.fit(label, gutter - 9.0), BODY);
        }
        page.fill(Area::new(area.x, area.bottom(), area.width, 1.0), BORDER);
        (Self { area, x, y: x }, centres)
    }

    pub fn at(&self, x: f64, y: f64) -> Point {
        (
            self.area.x + self.x.share(x) * self.area.width,
            self.area.bottom() - self.y.share(y) * self.area.height,
        )
    }

    /// Draws the horizontal axis's grid lines, and its labels if asked.
    pub fn mark_x(&self, page: &mut Page, labelled: bool) {
        self.mark_x_at(page, self.x.ticks((self.area.width / 75.0) as usize), labelled);
    }

    pub fn mark_x_at(&self, page: &mut Page, ticks: Vec<(f64, String)>, labelled: bool) {
        for (value, label) in ticks {
            let (x, _) = self.at(value, 0.0);
            page.fill(Area::new(x, self.area.y, 1.0, self.area.height), GRID.faded(0.7));
            if labelled {
                page.text_if_room((x, self.area.bottom() + 13.0), 0.5, &label, SMALL);
            }
        }
    }

    /// Joins the points, and breaks the line wherever one is missing.
    pub fn curve(
        &self,
        page: &mut Page,
        points: impl IntoIterator<Item = Option<(f64, f64)>>,
        width: f32,
        color: Color,
    ) {
        let points: Vec<_> = points.into_iter().collect();
        for stretch in points.split(Option::is_none) {
            page.line(
                stretch.iter().flatten().map(|&(x, y)| self.at(x, y)).collect(),
                width,
                color,
            );
        }
    }

    /// Says why there is nothing to see.
    pub fn excuse(&self, page: &mut Page, text: &str) {
        page.text(
            (self.area.x + self.area.width / 2.0, self.area.y + self.area.height / 2.0),
            0.5,
            &SMALL.fit(text, self.area.width),
            SMALL,
        );
    }
}

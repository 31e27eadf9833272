//! One chart: plotters' context, with the grid and labels that all of iotape's charts have.

use plotters::coord::cartesian::Cartesian2d;
use plotters::prelude::{ChartBuilder, ChartContext, Circle, Color as _, LineSeries, Rectangle};

use crate::axis::Axis;
use crate::canvas::{Canvas, drawn};
use crate::color::{BORDER, Color, GRID};
use crate::font::{BODY, HEADING, SMALL, Style};
use crate::shapes::{Area, Point, Shapes, to_pixels, to_units};

/// Room for the labels of a vertical axis.
pub const GUTTER: f32 = 70.0;
/// Room for a chart's title above it, and for its horizontal labels below.
const TITLE_HEIGHT: f32 = 24.0;
pub const LABELS_HEIGHT: f32 = 24.0;

/// A value on each axis.
pub type Value = (f64, f64);

/// What the horizontal axis shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Across {
    Labelled,
    /// Its grid alone, as the chart beneath has the labels.
    Unlabelled,
    /// The labels of categories, with no grid.
    Named,
}

pub struct Frame<'a> {
    canvas: &'a Canvas,
    /// Where the data goes.
    pub area: Area,
    chart: ChartContext<'a, Shapes, Cartesian2d<Axis, Axis>>,
}

impl<'a> Frame<'a> {
    /// Draws the title and the axes. `outer` includes the gutter and the title.
    pub fn open(
        canvas: &'a Canvas,
        outer: Area,
        title: &str,
        x: Axis,
        y: Axis,
        across: Across,
    ) -> Self {
        let area = Area::new(
            outer.x + GUTTER,
            outer.y + TITLE_HEIGHT,
            outer.width - GUTTER,
            outer.height - TITLE_HEIGHT,
        );
        canvas.text((area.x, outer.y + 12.0), &HEADING.fit(title, area.width), HEADING);
        let mut frame = Self::new(canvas, area, GUTTER, x, y.fitted(area.height, |_| 22.0));
        frame.draw_mesh(across, true, SMALL);
        frame
    }

    /// Draws a title and a row for each label, whose middle is [`Self::row`].
    pub fn rows(
        canvas: &'a Canvas,
        (left, top): Point,
        width: f32,
        title: &str,
        labels: &[&str],
        row_height: f32,
        x: Axis,
    ) -> Self {
        let widest =
            labels.iter().map(|label| BODY.width(&BODY.drawable(label))).fold(0.0, f32::max);
        let gutter = widest.min(width * 0.42) + 10.0;
        let area = Area::new(
            left + gutter,
            top + TITLE_HEIGHT,
            width - gutter,
            row_height * labels.len().max(1) as f32,
        );
        canvas.text((left, top + 12.0), &HEADING.fit(title, width), HEADING);
        let marks = labels
            .iter()
            .enumerate()
            .map(|(index, label)| (Self::row(index), BODY.fit(label, gutter - 9.0)));
        let y = Axis::between(-(labels.len().max(1) as f64), 0.0, crate::Unit::Count)
            .marked(marks.collect());
        let mut frame = Self::new(canvas, area, gutter, x, y);
        frame.draw_mesh(Across::Labelled, false, BODY);
        frame
    }

    /// The vertical value of a row's middle. The first is at the top.
    pub fn row(index: usize) -> f64 {
        -0.5 - index as f64
    }

    fn new(canvas: &'a Canvas, area: Area, gutter: f32, x: Axis, y: Axis) -> Self {
        // A name that is left out cannot be guessed, and a round number can.
        let is_marked = x.is_marked();
        let room = |label: &str| match is_marked {
            true => SMALL.width(label) + 2.0,
            false => (SMALL.width(label) + 16.0).max(72.0),
        };
        let with_labels = canvas.part(Area::new(
            area.x - gutter,
            area.y,
            area.width + gutter,
            area.height + LABELS_HEIGHT,
        ));
        let chart = ChartBuilder::on(&with_labels)
            .y_label_area_size(to_units(gutter))
            .x_label_area_size(to_units(LABELS_HEIGHT))
            .build_cartesian_2d(x.fitted(area.width, room), y);
        Self { canvas, area, chart: drawn(chart) }
    }

    fn draw_mesh(&mut self, across: Across, has_level_lines: bool, y_labels: Style) {
        let hairline = to_units(1.0) as u32;
        let mut mesh = self.chart.configure_mesh();
        mesh.bold_line_style(GRID.stroke_width(hairline))
            .axis_style(BORDER.stroke_width(hairline))
            .set_all_tick_mark_size(to_units(3.5))
            .x_label_style(SMALL.for_plotters())
            .y_label_style(y_labels.for_plotters());
        match across {
            Across::Labelled => &mut mesh,
            Across::Unlabelled => mesh.x_label_formatter(&|_| String::new()),
            Across::Named => mesh.disable_x_mesh(),
        };
        if !has_level_lines {
            mesh.disable_y_mesh();
        }
        drawn(mesh.draw());
    }

    pub fn at(&self, value: Value) -> Point {
        to_pixels(self.chart.backend_coord(&value))
    }

    pub fn line(&mut self, points: impl IntoIterator<Item = Value>, width: f32, color: Color) {
        drawn(
            self.chart
                .draw_series(LineSeries::new(points, color.stroke_width(to_units(width) as u32))),
        );
    }

    /// Joins the points, and breaks the line wherever one is missing.
    pub fn curve(
        &mut self,
        points: impl IntoIterator<Item = Option<Value>>,
        width: f32,
        color: Color,
    ) {
        for stretch in Vec::from_iter(points).split(Option::is_none) {
            self.line(stretch.iter().flatten().copied(), width, color);
        }
    }

    pub fn dot(&self, centre: Value, radius: f32, color: Color) {
        drawn(self.chart.plotting_area().draw(&Circle::new(
            centre,
            to_units(radius),
            color.filled(),
        )));
    }

    pub fn rectangle(&self, corners: [Value; 2], color: Color) {
        drawn(self.chart.plotting_area().draw(&Rectangle::new(corners, color.filled())));
    }

    /// Shades the chart's whole height between two horizontal values.
    pub fn band(&self, from: f64, to: f64, color: Color) {
        self.rectangle([(from, f64::MIN), (to, f64::MAX)], color);
    }

    /// Says why there is nothing to see.
    pub fn excuse(&self, text: &str) {
        self.canvas.centred(self.area, text, SMALL);
    }
}

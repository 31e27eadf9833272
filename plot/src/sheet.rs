//! Pages of small charts, for experiments.

use crate::axis::Axis;
use crate::canvas::{Canvas, MARGIN};
use crate::color::{self, ALARM, INK, MUTED, faded};
use crate::font::{BODY, SMALL, TITLE};
use crate::frame::{Across, Frame, GUTTER, LABELS_HEIGHT};
use crate::page::Page;
use crate::scatter::{self, Spot};
use crate::shapes::Area;
use crate::spread::Spread;
use crate::unit::Unit;

const WIDTH: f32 = 1280.0;
const GAP: f32 = 28.0;

/// Named points, which are drawn in one colour.
#[derive(Clone, Debug)]
pub struct Series {
    name: String,
    points: Vec<(f64, Spread)>,
}

impl Series {
    /// A line through `points`, in their order.
    pub fn new(name: impl Into<String>, points: Vec<(f64, Spread)>) -> Self {
        Self { name: name.into(), points }
    }
}

#[derive(Clone, Debug)]
enum Content {
    Bars(Vec<(String, Spread)>),
    Lines(Vec<Series>),
    Curves(Vec<Series>, Vec<(String, f64)>, (String, f64)),
    Scatter(Vec<Spot>),
}

/// One chart of a [`Sheet`].
#[derive(Clone, Debug)]
pub struct Panel {
    title: String,
    unit: Unit,
    across: (String, Unit),
    content: Content,
}

impl Panel {
    /// A named bar for each figure.
    pub fn bars(title: impl Into<String>, unit: Unit, bars: Vec<(String, Spread)>) -> Self {
        Self {
            title: title.into(),
            unit,
            across: (String::new(), unit),
            content: Content::Bars(bars),
        }
    }

    /// Lines over a logarithmic horizontal axis, whose name and unit are `across`.
    pub fn lines(
        title: impl Into<String>,
        unit: Unit,
        across: (&str, Unit),
        series: Vec<Series>,
    ) -> Self {
        Self {
            title: title.into(),
            unit,
            across: (across.0.into(), across.1),
            content: Content::Lines(series),
        }
    }

    /// Lines over an axis from zero, against a logarithmic one. `marks` names some places along the
    /// first, and `level` one up the second.
    pub fn curves(
        title: impl Into<String>,
        unit: Unit,
        across: (&str, Unit),
        series: Vec<Series>,
        marks: Vec<(String, f64)>,
        level: (String, f64),
    ) -> Self {
        let content = Content::Curves(series, marks, level);
        Self { title: title.into(), unit, across: (across.0.into(), across.1), content }
    }

    /// Named points on logarithmic axes: across, up, and whether each stands out.
    pub fn scatter(
        title: impl Into<String>,
        unit: Unit,
        across: (&str, Unit),
        points: Vec<(String, Spread, Spread, bool)>,
    ) -> Self {
        Self {
            title: title.into(),
            unit,
            across: (across.0.into(), across.1),
            content: Content::Scatter(
                points
                    .into_iter()
                    .map(|(name, x, y, stands_out)| Spot { name, x, y, stands_out })
                    .collect(),
            ),
        }
    }

    /// Draws it from the top of `area`, and returns where it ends.
    fn draw(&self, canvas: &Canvas, area: Area) -> f32 {
        let mut numbered = Vec::new();
        let frame = match &self.content {
            Content::Bars(bars) => return self.draw_bars(canvas, area, bars),
            Content::Lines(series) => self.draw_lines(canvas, area, series),
            Content::Curves(series, marks, level) => {
                self.draw_curves(canvas, area, series, marks, level)
            }
            Content::Scatter(spots) => {
                let mut frame =
                    scatter::open(canvas, area, &self.title, [self.across.1, self.unit], spots);
                numbered = scatter::draw(canvas, &mut frame, spots);
                frame
            }
        };
        let y = frame.area.bottom() + LABELS_HEIGHT;
        canvas.centred(Area { y, height: 12.0, ..frame.area }, &self.across.0, SMALL);
        let (Content::Lines(series) | Content::Curves(series, ..)) = &self.content else {
            return scatter::draw_key(
                canvas,
                (frame.area.x, y + 18.0),
                frame.area.width,
                &numbered,
            );
        };
        canvas.key(
            (area.x + GUTTER, y + 18.0),
            frame.area.width,
            (0..).zip(series).map(|(index, series)| (series.name.as_str(), color::series(index))),
        )
    }

    fn draw_bars(&self, canvas: &Canvas, area: Area, bars: &[(String, Spread)]) -> f32 {
        let labels: Vec<_> = bars.iter().map(|(name, _)| name.as_str()).collect();
        let axis = Axis::linear(bars.iter().map(|(_, spread)| spread.high * 1.2), self.unit);
        let mut frame =
            Frame::rows(canvas, (area.x, area.y), area.width, &self.title, &labels, 22.0, axis);
        for (index, (_, spread)) in bars.iter().enumerate() {
            let row = Frame::row(index);
            frame.rectangle(
                [(0.0, row - 0.32), (spread.middle, row + 0.32)],
                faded(color::series(0), 0.75),
            );
            frame.line([(spread.low, row), (spread.high, row)], 1.5, INK);
            let (x, y) = frame.at((spread.high, row));
            canvas.text((x + 6.0, y), &self.unit.format(spread.middle), SMALL);
        }
        frame.area.bottom() + LABELS_HEIGHT
    }

    fn draw_lines<'a>(&self, canvas: &'a Canvas, area: Area, all: &[Series]) -> Frame<'a> {
        let points = || all.iter().flat_map(|series| &series.points);
        let heights = || points().flat_map(|(_, spread)| [spread.low, spread.high]);
        let (least, most) =
            (heights().fold(f64::INFINITY, f64::min), heights().fold(0.0, f64::max));
        let up = if least > 0.0 && most > 20.0 * least {
            Axis::log(heights(), self.unit)
        } else {
            Axis::linear(heights(), self.unit)
        };
        let mut places: Vec<_> = points().map(|point| point.0).collect();
        places.sort_by(f64::total_cmp);
        places.dedup();
        let label = |place: f64| {
            if self.across.1 == Unit::Count {
                place.to_string()
            } else {
                self.across.1.format(place)
            }
        };
        let across = Axis::log(places.iter().copied(), self.across.1);
        let across = across.marked(places.into_iter().map(|place| (place, label(place))).collect());
        let mut frame = Frame::open(canvas, area, &self.title, across, up, Across::Labelled);
        join(&mut frame, all);
        frame
    }

    fn draw_curves<'a>(
        &self,
        canvas: &'a Canvas,
        area: Area,
        all: &[Series],
        marks: &[(String, f64)],
        (level_name, level): &(String, f64),
    ) -> Frame<'a> {
        let points = || all.iter().flat_map(|series| &series.points);
        let heights = points().flat_map(|(_, spread)| [spread.low, spread.high]);
        let up = Axis::log(heights.chain([*level]), self.unit);
        let places = points().map(|point| point.0).chain(marks.iter().map(|mark| mark.1));
        let across = Axis::linear(places, self.across.1);
        let mut frame = Frame::open(canvas, area, &self.title, across, up, Across::Labelled);
        frame.line([(f64::MIN, *level), (f64::MAX, *level)], 1.5, ALARM);
        let (x, y) = frame.at((0.0, *level));
        let label = format!("{level_name}, {}", self.unit.format(*level));
        canvas.text((x + 6.0, y + 11.0), &label, BODY.colored(ALARM));
        for (row, (name, place)) in (0_u8..).zip(marks) {
            frame.band(*place, *place, MUTED);
            let label = format!("{name}, {}", self.across.1.format(*place));
            let x = frame.at((*place, *level)).0;
            let fits = x + BODY.width(&label) + 6.0 < frame.area.right();
            let x = if fits { x + 6.0 } else { x - BODY.width(&label) - 6.0 };
            canvas.text((x, frame.area.y + 12.0 + 18.0 * f32::from(row)), &label, BODY);
        }
        join(&mut frame, all);
        frame
    }
}

fn join(frame: &mut Frame, all: &[Series]) {
    for (series, color) in all.iter().zip((0..).map(color::series)) {
        frame.line(series.points.iter().map(|(x, spread)| (*x, spread.middle)), 1.8, color);
        for &(x, spread) in &series.points {
            frame.line([(x, spread.low), (x, spread.high)], 1.2, faded(color, 0.6));
            frame.dot((x, spread.middle), 3.0, color);
        }
    }
}

/// A title, a few lines of text, and charts in two columns.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sheet {
    /// The title.
    pub title: String,
    /// What the charts show, in a sentence.
    pub conclusion: String,
    /// Smaller lines beneath that: the machine, the method.
    pub notes: Vec<String>,
    /// The charts. A single one takes the whole width.
    pub panels: Vec<Panel>,
}

impl Sheet {
    /// Lays it out.
    pub fn page(&self) -> Page {
        let canvas = Canvas::new(WIDTH);
        let inner = WIDTH - 2.0 * MARGIN;
        let mut y = canvas.paragraph((MARGIN, MARGIN * 0.75), inner, &self.title, TITLE) + 2.0;
        y = canvas.paragraph((MARGIN, y), inner, &self.conclusion, BODY);
        y = self
            .notes
            .iter()
            .fold(y, |y, note| canvas.paragraph((MARGIN, y), inner, note, SMALL.colored(MUTED)));
        let (width, height) =
            if self.panels.len() == 1 { (inner, 560.0) } else { ((inner - GAP) / 2.0, 240.0) };
        for row in self.panels.chunks(2) {
            let top = y + 12.0;
            y = [MARGIN, MARGIN + width + GAP]
                .into_iter()
                .zip(row)
                .map(|(x, panel)| panel.draw(&canvas, Area::new(x, top, width, height)))
                .fold(y, f32::max);
        }
        canvas.ending_at(y)
    }
}

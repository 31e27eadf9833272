//! Pages of small charts, for experiments.

use crate::axis::{Axis, Unit};
use crate::color::{Color, INK, MUTED};
use crate::font::{BODY, SMALL, TITLE};
use crate::frame::{Frame, GUTTER, LABELS_HEIGHT};
use crate::page::{Area, MARGIN, Page};
use crate::scatter::{self, Spot};

const WIDTH: f32 = 1280.0;
const GAP: f32 = 28.0;

/// A figure from repeated runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// The lowest.
    pub low: f64,
    /// The median.
    pub middle: f64,
    /// The highest.
    pub high: f64,
}

impl Spread {
    /// The spread of some values, if there are any.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
        values.sort_by(f64::total_cmp);
        let (low, high) = (*values.first()?, *values.last()?);
        Some(Self {
            low,
            middle: f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2]),
            high,
        })
    }
}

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
    fn draw(&self, page: &mut Page, area: Area) -> f32 {
        let mut numbered = Vec::new();
        let frame = match &self.content {
            Content::Bars(bars) => return self.draw_bars(page, area, bars),
            Content::Lines(series) => self.draw_lines(page, area, series),
            Content::Scatter(spots) => {
                let frame =
                    scatter::open(page, area, &self.title, [self.across.1, self.unit], spots);
                numbered = scatter::draw(page, &frame, spots);
                frame
            }
        };
        let y = frame.area.bottom() + LABELS_HEIGHT;
        page.text(
            (frame.area.x + frame.area.width / 2.0, y + 6.0),
            0.5,
            &SMALL.fit(&self.across.0, frame.area.width),
            SMALL,
        );
        let Content::Lines(series) = &self.content else {
            return scatter::draw_key(page, (frame.area.x, y + 18.0), frame.area.width, &numbered);
        };
        page.key(
            (area.x + GUTTER, y + 18.0),
            frame.area.width,
            (0..).zip(series).map(|(index, series)| (series.name.as_str(), Color::series(index))),
        )
    }

    fn draw_bars(&self, page: &mut Page, area: Area, bars: &[(String, Spread)]) -> f32 {
        let labels: Vec<_> = bars.iter().map(|(name, _)| name.as_str()).collect();
        let axis = Axis::linear(bars.iter().map(|(_, spread)| spread.high * 1.15), self.unit);
        let (frame, centres) =
            Frame::rows(page, (area.x, area.y), area.width, &self.title, &labels, 22.0, axis);
        frame.mark_x(page, true);
        for ((_, spread), y) in bars.iter().zip(centres) {
            let [low, middle, high] =
                [spread.low, spread.middle, spread.high].map(|value| frame.at(value, 0.0).0);
            page.fill(
                Area::new(frame.area.x, y - 7.0, middle - frame.area.x, 14.0),
                Color::series(0).faded(0.75),
            );
            page.line(vec![(low, y), (high, y)], 1.5, INK);
            page.text_if_room((high + 6.0, y), 0.0, &self.unit.format(spread.middle), SMALL);
        }
        frame.area.bottom() + LABELS_HEIGHT
    }

    fn draw_lines(&self, page: &mut Page, area: Area, all: &[Series]) -> Frame {
        let points = || all.iter().flat_map(|series| &series.points);
        let heights = || points().flat_map(|(_, spread)| [spread.low, spread.high]);
        let (least, most) =
            (heights().fold(f64::INFINITY, f64::min), heights().fold(0.0, f64::max));
        let up = if least > 0.0 && most > 20.0 * least {
            Axis::log(heights(), self.unit)
        } else {
            Axis::linear(heights(), self.unit)
        };
        let frame = Frame::open(
            page,
            area,
            &self.title,
            Axis::log(points().map(|point| point.0), self.across.1),
            up,
        );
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
        frame.mark_x_at(
            page,
            places.into_iter().map(|place| (place, label(place))).collect(),
            true,
        );
        for (series, color) in all.iter().zip((0..).map(Color::series)) {
            frame.curve(
                page,
                series.points.iter().map(|(x, spread)| Some((*x, spread.middle))),
                1.8,
                color,
            );
            for (x, spread) in &series.points {
                page.line(
                    vec![frame.at(*x, spread.low), frame.at(*x, spread.high)],
                    1.2,
                    color.faded(0.6),
                );
                page.dot(frame.at(*x, spread.middle), 3.0, color);
            }
        }
        frame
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
        let (mut page, inner) = (Page::new(WIDTH), WIDTH - 2.0 * MARGIN);
        let mut y = page.paragraph((MARGIN, MARGIN * 0.75), inner, &self.title, TITLE) + 2.0;
        y = page.paragraph((MARGIN, y), inner, &self.conclusion, BODY);
        y = self
            .notes
            .iter()
            .fold(y, |y, note| page.paragraph((MARGIN, y), inner, note, SMALL.colored(MUTED)));
        let (width, height) =
            if self.panels.len() == 1 { (inner, 560.0) } else { ((inner - GAP) / 2.0, 240.0) };
        for row in self.panels.chunks(2) {
            let top = y + 12.0;
            y = [MARGIN, MARGIN + width + GAP]
                .into_iter()
                .zip(row)
                .map(|(x, panel)| panel.draw(&mut page, Area::new(x, top, width, height)))
                .fold(y, f32::max);
        }
        page.ending_at(y)
    }
}

//! The charts that share the time axis.

use iotape_traces::stats::{Analysis, Band, Class, Percentiles, Slice, Touch};
use iotape_traces::text;

use super::curves::{slices, values};
use super::devices::{self, MOST_DISKS, Measure};
use super::subject::{Chart, Subject};
use super::{marks, reasons};
use crate::axis::Axis;
use crate::canvas::{Canvas, MARGIN};
use crate::color::{self, ALARM, Color, INK, faded, rgb};
use crate::font::SMALL;
use crate::frame::{Across, Frame, GUTTER, LABELS_HEIGHT};
use crate::shapes::Area;
use crate::unit::Unit;

const P99: Color = rgb(0xe69f00);
const MAX: Color = rgb(0xc2185b);
/// The dots of reads and of writes.
const TOUCHES: [(&str, Color); 2] = [("read", rgb(0x0072b2)), ("written", rgb(0xd55e00))];
/// What the charts of a page that fits one screen share.
const BRIEF_HEIGHT: f32 = 480.0;
const MOST_DOTS: usize = 4000;

/// Whose latencies a heat map has.
#[derive(Clone, Copy)]
enum Timed {
    Queries,
    Requests(Class),
}

impl Timed {
    fn name(self) -> &'static str {
        match self {
            Self::Queries => "queries",
            Self::Requests(class) => class.name(),
        }
    }

    fn band(self, slice: &Slice) -> &Band {
        match self {
            Self::Queries => &slice.queries,
            Self::Requests(class) => &slice.latency[class as usize],
        }
    }
}

#[derive(Clone, Copy)]
enum Strip {
    Heat(Timed),
    Line(Chart),
    Reasons,
    /// With the disk's place among its trace's.
    Device(usize, Measure),
    /// With the file's place among its trace's.
    Offsets(usize),
}

/// What every column has in common.
pub struct Scales {
    time: Axis,
    rows: Vec<(Strip, Axis)>,
    /// The most requests in any cell of a heat map.
    densest: u64,
    has_unfinished: bool,
    /// The kinds of shading in use, and the colours of the disks' load.
    shades: Vec<(&'static str, Color)>,
    reasons: Vec<(&'static str, Color)>,
    /// Whether it all has to fit one screen.
    is_brief: bool,
}

fn touches(analysis: &Analysis, place: usize) -> &[Touch] {
    analysis.footprint.files.get(place).map_or(&[], |file| &file.1)
}

fn row_start(row: u16) -> f64 {
    10_f64.powf(f64::from(row) / Band::ROWS_PER_DECADE)
}

impl Scales {
    pub fn new(subjects: &[Subject], charts: &[Chart], is_brief: bool) -> Self {
        let analyses = || subjects.iter().map(|subject| subject.analysis);
        let bands =
            |timed: Timed| analyses().flat_map(slices).map(move |(_, slice)| timed.band(slice));
        let classes = Class::ALL.map(Timed::Requests);
        let all_bands = || classes.into_iter().flat_map(bands);
        let extremes = |band: &Band| {
            [
                band.rows.first().map(|row| row_start(row.0)),
                band.percentiles.map(|figures| figures.max.max(1) as f64),
                band.unfinished_ns.map(|age| age as f64),
            ]
        };

        let mut rows = Vec::new();
        for &chart in charts {
            let found = || {
                analyses()
                    .flat_map(|analysis| values(chart, analysis))
                    .flatten()
                    .map(|(_, value)| value)
            };
            let axis = match chart {
                Chart::Queries => {
                    if charts.len() > 1 && analyses().all(|analysis| analysis.queries.is_none()) {
                        continue;
                    }
                    let axis =
                        Axis::log(bands(Timed::Queries).flat_map(extremes).flatten(), Unit::Time);
                    rows.push((Strip::Heat(Timed::Queries), axis));
                    if is_brief {
                        continue;
                    }
                    Axis::linear(found(), Unit::Count)
                }
                Chart::Latency => {
                    let classes = classes.into_iter().filter(|&class| {
                        bands(class)
                            .any(|band| !band.rows.is_empty() || band.unfinished_ns.is_some())
                    });
                    let mut classes = Vec::from_iter(classes);
                    // Beside the queries and the reasons there is room for one.
                    let others = usize::from(!rows.is_empty())
                        + usize::from(reasons::axis(analyses()).is_some());
                    if is_brief
                        && classes.len() + others > 3
                        && let Some(leading) = analyses().find_map(Analysis::leading_class)
                    {
                        classes = vec![Timed::Requests(leading)];
                    }
                    let latency = Axis::log(
                        classes.iter().copied().flat_map(bands).flat_map(extremes).flatten(),
                        Unit::Time,
                    );
                    rows.extend(
                        classes.into_iter().map(|class| (Strip::Heat(class), latency.clone())),
                    );
                    rows.extend(
                        (rows.is_empty() && charts.len() == 1).then_some((
                            Strip::Heat(Timed::Requests(Class::Read)),
                            latency.clone(),
                        )),
                    );
                    continue;
                }
                Chart::Reasons => {
                    let nothing = (charts.len() == 1).then(|| Axis::linear([], Unit::Count));
                    rows.extend(
                        reasons::axis(analyses()).or(nothing).map(|axis| (Strip::Reasons, axis)),
                    );
                    continue;
                }
                Chart::Device => {
                    for (place, measure) in (0..MOST_DISKS)
                        .flat_map(|place| Measure::ALL.map(|measure| (place, measure)))
                    {
                        let axis = measure
                            .axis(analyses().filter_map(|analysis| analysis.devices.get(place)));
                        rows.extend(axis.map(|axis| (Strip::Device(place, measure), axis)));
                    }
                    let nothing =
                        (Strip::Device(0, Measure::Bandwidth), Axis::linear([], Unit::ByteRate));
                    rows.extend((rows.is_empty() && charts.len() == 1).then_some(nothing));
                    continue;
                }
                Chart::Offsets => {
                    for place in 0..2 {
                        let all = analyses().flat_map(|analysis| touches(analysis, place));
                        let offsets = Vec::from_iter(all.map(|touch| touch.offset as f64));
                        let is_wanted = offsets.iter().any(|&offset| offset > 0.0)
                            || place == 0 && charts.len() == 1;
                        let axis = Axis::linear(offsets, Unit::Bytes);
                        rows.extend(is_wanted.then_some((Strip::Offsets(place), axis)));
                    }
                    continue;
                }
                Chart::WorkingSet => Axis::linear(found(), Unit::Bytes),
                Chart::Iops | Chart::Depth => Axis::linear(found(), Unit::Count),
                Chart::Bandwidth => Axis::linear(found(), Unit::ByteRate),
                Chart::Cpu => Axis::linear(found(), Unit::Share),
                Chart::Lag => Axis::log(found(), Unit::Time),
                _ => continue,
            };
            rows.extend(
                (charts.len() == 1 || found().any(|value| value > 0.0))
                    .then_some((Strip::Line(chart), axis)),
            );
        }
        let has_reasons = rows.iter().any(|(row, _)| matches!(row, Strip::Reasons));
        let has_devices = rows.iter().any(|(row, _)| matches!(row, Strip::Device(..)));
        let starts = || {
            analyses().flat_map(|analysis| {
                slices(analysis)
                    .map(|(start, _)| (start, start + analysis.timeline.slice_ns as f64))
            })
        };
        let steps = analyses().flat_map(|analysis| &analysis.devices).flat_map(|disk| &disk.steps);
        // A trace with no requests still has its disks' times.
        let steps = steps
            .filter(|_| starts().next().is_none())
            .map(|step| (step.at_ns as f64, (step.at_ns + step.duration_ns) as f64));
        let zooms = analyses().filter_map(|analysis| analysis.zoom_ns);
        let zooms = zooms.map(|(from, to)| (from as f64, to as f64));
        let has_offsets = rows.iter().any(|(row, _)| matches!(row, Strip::Offsets(_)));
        let (first, last) = starts()
            .chain(steps)
            .chain(zooms)
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .unwrap_or((0.0, 1e9));
        Self {
            time: Axis::between(first, last.max(first + 10.0), Unit::Time),
            rows,
            densest: all_bands()
                .chain(bands(Timed::Queries))
                .flat_map(|band| &band.rows)
                .map(|&(_, count)| count)
                .max()
                .unwrap_or(1),
            reasons: if has_reasons { reasons::key(analyses()) } else { Vec::new() },
            is_brief,
            has_unfinished: all_bands().any(|band| band.unfinished_ns.is_some()),
            shades: marks::SHADES
                .into_iter()
                .filter(|shade| analyses().flat_map(marks::shaded).any(|used| used.2 == *shade))
                .chain(TOUCHES.into_iter().filter(|_| has_offsets))
                .chain(devices::key(analyses().filter(|_| has_devices)))
                .collect(),
        }
    }

    /// Draws one trace's column from the top of `column`, and returns where it ends.
    pub fn draw(&self, canvas: &Canvas, column: Area, subject: &Subject) -> f32 {
        let analysis = subject.analysis;
        let mut y = column.y;
        let heat_maps = self.rows.iter().filter(|(row, _)| matches!(row, Strip::Heat(_))).count();
        let last_heat_map = self.rows.iter().rposition(|(row, _)| matches!(row, Strip::Heat(_)));
        for (index, &(row, ref axis)) in self.rows.iter().enumerate() {
            let (title, height) = match row {
                Strip::Heat(class) => (
                    format!("Latency of {}", class.name()),
                    [300.0, 220.0, 190.0, 170.0][heat_maps - 1],
                ),
                Strip::Reasons => (
                    "Why they waited: how many at once, for each reason".into(),
                    if self.rows.len() == 1 { 300.0 } else { 150.0 },
                ),
                Strip::Line(chart) => {
                    let title = match chart {
                        Chart::Queries => "Queries a second",
                        Chart::Iops => "IOPS",
                        Chart::Bandwidth => "Bandwidth",
                        Chart::Depth => "Requests in flight",
                        Chart::Cpu => "CPU, where one CPU is 100%",
                        Chart::WorkingSet => "Working set: the distinct bytes touched so far",
                        Chart::Lag => "Lag behind the schedule, p99",
                        _ => "",
                    };
                    (title.into(), if self.rows.len() == 1 { 300.0 } else { 100.0 })
                }
                Strip::Device(place, measure) => {
                    (measure.title(analysis.devices.get(place)), 100.0)
                }
                Strip::Offsets(place) => {
                    let file = analysis.footprint.files.get(place);
                    let path = file.map_or("a file", |file| &analysis.catalog[file.0].path);
                    (format!("Offsets in {path}"), if self.rows.len() <= 2 { 300.0 } else { 120.0 })
                }
            };
            let height = if self.is_brief {
                (BRIEF_HEIGHT / self.rows.len() as f32).min(320.0)
            } else {
                height
            };
            let is_labelled =
                index + 1 == self.rows.len() || !self.is_brief && Some(index) == last_heat_map;
            let across = if is_labelled { Across::Labelled } else { Across::Unlabelled };
            let outer = Area { y, height, ..column };
            let mut frame =
                Frame::open(canvas, outer, &title, self.time.clone(), axis.clone(), across);
            for (from, to, (_, color)) in marks::shaded(analysis) {
                frame.band(from, to, color);
            }
            match row {
                Strip::Heat(class) => self.heat_map(canvas, &mut frame, analysis, class),
                Strip::Reasons => reasons::draw(&mut frame, analysis),
                Strip::Line(chart) if values(chart, analysis).iter().all(Option::is_none) => {
                    frame.excuse("not known for this trace")
                }
                Strip::Line(chart) => frame.curve(values(chart, analysis), 1.5, subject.color),
                Strip::Device(place, measure) => match analysis.devices.get(place) {
                    Some(disk) => measure.draw(&mut frame, disk),
                    None => frame.excuse("not known for this trace"),
                },
                Strip::Offsets(place) => {
                    let all = touches(analysis, place);
                    for touch in all.iter().step_by(all.len().div_ceil(MOST_DOTS).max(1)) {
                        let time = touch.time_ns.saturating_sub(analysis.origin_ns) as f64;
                        let color = TOUCHES[usize::from(touch.class != Class::Read)].1;
                        frame.dot((time, touch.offset as f64), 1.1, faded(color, 0.6));
                    }
                }
            }
            if index == 0 {
                marks::label(canvas, &frame, analysis);
            }
            y += height + if is_labelled { LABELS_HEIGHT } else { 6.0 };
        }
        y
    }

    fn heat_map(&self, canvas: &Canvas, frame: &mut Frame, analysis: &Analysis, class: Timed) {
        let length = analysis.timeline.slice_ns as f64;
        let bands = || slices(analysis).map(|(start, slice)| (start, class.band(slice)));
        for (start, band) in bands() {
            for &(row, count) in &band.rows {
                frame.rectangle(
                    [(start, row_start(row)), (start + length, row_start(row + 1))],
                    self.heat(count),
                );
            }
        }
        let line = |pick: fn(Percentiles) -> u64| {
            bands().map(move |(start, band)| {
                Some((start + length / 2.0, pick(band.percentiles?).max(1) as f64))
            })
        };
        frame.curve(line(|figures| figures.max), 0.8, faded(MAX, 0.75));
        frame.curve(line(|figures| figures.p99), 1.1, P99);
        frame.curve(line(|figures| figures.p50), 1.3, INK);
        // A lone slow request has no line to show it, so it gets a dot.
        let slowest = line(|figures| figures.max).flatten().max_by(|a, b| a.1.total_cmp(&b.1));
        if let Some(slowest) = slowest {
            frame.dot(slowest, 3.0, MAX);
        }
        let mut marks = 0;
        for (start, age) in bands().filter_map(|(start, band)| Some((start, band.unfinished_ns?))) {
            canvas.cross(frame.at((start + length / 2.0, age as f64)), ALARM);
            marks += 1;
        }
        if slowest.is_none() && marks == 0 {
            let is_of_class =
                |op| matches!(class, Timed::Requests(own) if Class::timing(op) == Some(own));
            let has_any = analysis.by_op.iter().any(|(op, _)| is_of_class(*op));
            frame.excuse(&if has_any {
                "no completions were observed".into()
            } else {
                format!("no {}", class.name())
            });
        }
    }

    fn heat(&self, count: u64) -> Color {
        color::heat((count as f64).ln() / (self.densest.max(2) as f64).ln())
    }

    /// Explains the marks, from `y` down, and returns where that ends.
    pub fn draw_key(&self, canvas: &Canvas, mut y: f32) -> f32 {
        if self.rows.is_empty() {
            return y;
        }
        if !self.reasons.is_empty() {
            let x = canvas.text((MARGIN + GUTTER, y + 8.0), "Waiting for:", SMALL) + 12.0;
            y = canvas.key((x, y), canvas.width - MARGIN - x, self.reasons.iter().copied()) + 4.0;
        }
        let middle = y + 8.0;
        let mut x =
            canvas.text((MARGIN + GUTTER, middle), "Time since the first request.", SMALL) + 24.0;
        let mut entries = Vec::new();
        if matches!(self.rows[0].0, Strip::Heat(_)) {
            x = canvas.text((x, middle), "Requests in a cell: 1", SMALL) + 6.0;
            for step in 0..40_u8 {
                canvas.fill(
                    Area::new(x + 2.0 * f32::from(step), y + 3.0, 2.0, 10.0),
                    color::heat(f64::from(step) / 39.0),
                );
            }
            x = canvas.text((x + 86.0, middle), &text::count(self.densest.max(2)), SMALL) + 24.0;
            entries.extend([("p50", INK), ("p99", P99), ("max", MAX)]);
            if self.has_unfinished {
                canvas.cross((x + 4.0, middle), ALARM);
                x = canvas.text((x + 14.0, middle), "unfinished, at its age", SMALL) + 16.0;
            }
        }
        entries.extend(&self.shades);
        canvas.key((x, y), canvas.width - MARGIN - x, entries) + 14.0
    }
}

//! What a search found, as a sentence, a table and curves.

use iotape_plot::{Panel, Series, Sheet, Spread, Unit};
use iotape_replay::DiskModel;
use iotape_traces::text::{bytes, count, duration, shortened};
use serde::Serialize;

use super::goal::Figure;
use super::trials::Point;

/// Why no setting keeps a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// The greatest caps that are offered.
    Caps,
    /// The disk's latency, or how many it serves at once.
    Latency,
    /// No disk would do.
    Application,
}

/// What a search found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The least IOPS that keep the limit with a tenth to spare, if any do.
    pub iops: Option<u64>,
    /// Likewise, bytes a second.
    pub throughput_bytes: Option<u64>,
    /// Where those follow from a size: that.
    pub size_bytes: Option<u64>,
    /// The figure that the limit is on, at that setting.
    pub figure_ns: Option<u64>,
    /// The limit.
    pub limit_ns: u64,
    /// Why no setting keeps it, if none does.
    pub limited_by: Option<Limit>,
    /// The answer, in words.
    pub conclusion: String,
    /// What makes it rough.
    pub doubts: Vec<String>,
    /// The settings on its curves, and those that were tried on the way.
    pub points: Vec<Point>,
    /// A row of headings, and then the points of the first curve.
    #[serde(skip)]
    pub table: Vec<Vec<String>>,
    /// The picture.
    #[serde(skip)]
    pub sheet: Sheet,
}

#[derive(Clone, Copy)]
pub enum Dial {
    Iops,
    Throughput,
    Size,
}

impl Dial {
    fn axis(self) -> (&'static str, Unit) {
        match self {
            Self::Iops => ("IOPS", Unit::Count),
            Self::Throughput => ("throughput", Unit::ByteRate),
            Self::Size => ("size", Unit::Bytes),
        }
    }

    fn text(self, value: u64) -> String {
        match self {
            Self::Iops => format!("{} IOPS", count(value)),
            Self::Throughput => format!("{} MiB/s", count((value + (1 << 19)) >> 20)),
            Self::Size => format!("{} GiB", count(value >> 30)),
        }
    }
}

pub struct Curve {
    pub dial: Dial,
    pub need: Option<u64>,
    /// More than this buys nothing.
    pub enough: u64,
    pub points: Vec<(u64, Point)>,
}

pub struct Chosen {
    pub disk: DiskModel,
    pub point: Point,
    pub is_least_offered: bool,
}

pub struct Answer {
    pub name: String,
    pub is_preset: bool,
    pub figure: Figure,
    pub limit_ns: u64,
    pub chosen: Option<Chosen>,
    pub limited_by: Option<Limit>,
    /// On the greatest setting, and on a disk that takes no time.
    pub best: Point,
    pub on_instant: Option<u64>,
    /// If its latency is a guess: at the least that that is likely to be, and at the most.
    pub bounds: Option<[Point; 2]>,
    pub curves: Vec<Curve>,
    pub doubts: Vec<String>,
}

fn caps_of(point: &Point) -> String {
    let iops = point.iops.map(|iops| Dial::Iops.text(iops));
    let throughput = point.throughput_bytes.map(|bytes| Dial::Throughput.text(bytes));
    let caps = Vec::from_iter(iops.into_iter().chain(throughput)).join(" and ");
    point
        .size_bytes
        .map_or(caps.clone(), |size| format!("{}, which has {caps},", Dial::Size.text(size)))
}

fn or_behind(figure_ns: Option<u64>) -> String {
    figure_ns.map_or("unbounded, as it falls behind".into(), duration)
}

impl Answer {
    fn sentence(&self) -> String {
        let (name, figure, limit) =
            (shortened(&self.name, 60), self.figure.name(), duration(self.limit_ns));
        let name = if self.is_preset { name } else { "This disk".into() };
        let mut text = match (&self.chosen, self.limited_by) {
            (Some(Chosen { point, is_least_offered, .. }), _) => {
                let (caps, reached) = (caps_of(point), or_behind(point.figure_ns));
                let Curve { dial, need, enough, .. } = self.curves[0];
                let lead = if *is_least_offered && self.is_preset {
                    "needs only its least,"
                } else {
                    "needs"
                };
                let more = match need >= Some(enough) {
                    true => format!("more {} buys nothing", dial.axis().0),
                    false => format!("more than {} buys nothing", dial.text(enough)),
                };
                format!(
                    "{name} {lead} {caps} to keep {figure} within {limit}; it would be {reached}, and {more}."
                )
            }
            (None, Some(Limit::Caps)) => format!(
                "No setting is enough to keep {figure} within {limit}: at {} it would be {}. The greatest caps that are offered are the limit.",
                caps_of(&self.best),
                or_behind(self.best.figure_ns)
            ),
            (None, Some(Limit::Application)) => format!(
                "No disk is enough to keep {figure} within {limit}: with no latency and no caps it would be {}. The application itself is the limit.",
                or_behind(self.on_instant)
            ),
            (None, _) => format!(
                "No setting is enough to keep {figure} within {limit}: at best it would be {}. The disk's latency is the limit, so choose a quicker kind.",
                or_behind(self.best.figure_ns)
            ),
        };
        if let Some([quick, slow]) = &self.bounds {
            let named = self.chosen.as_ref().map_or(&self.best, |own| &own.point);
            let mut figures = [quick, named, slow].map(|point| point.figure_ns);
            figures.sort_by_key(|figure| figure.unwrap_or(u64::MAX));
            let [least, _, most] = figures.map(or_behind);
            let range = if least == most {
                String::new()
            } else {
                format!(", so that may be from {least} to {most}")
            };
            text += &format!(
                " The disk's latency is unmeasured{range}; `iotape calibrate` measures it."
            );
        }
        text
    }

    fn panel(&self, curve: &Curve) -> Panel {
        let known = curve.points.iter().filter_map(|(value, point)| {
            Some((*value as f64, Spread::of(point.figure_ns.map(|figure| figure as f64))?))
        });
        let marks = [
            ("needed", curve.need),
            ("no gain beyond", Some(curve.enough).filter(|&own| Some(own) > curve.need)),
        ];
        let marks =
            marks.into_iter().filter_map(|(name, value)| Some((name.into(), value? as f64)));
        Panel::curves(
            format!("T{} against {}", &self.figure.name()[1..], curve.dial.axis().0),
            Unit::Time,
            curve.dial.axis(),
            vec![Series::new(shortened(&self.name, 60), known.collect())],
            marks.collect(),
            ("limit".into(), self.limit_ns as f64),
        )
    }

    pub fn present(self, points: Vec<Point>) -> Outcome {
        let conclusion = self.sentence();
        let mut sheet = Sheet::default();
        sheet.title = "What to provision".into();
        sheet.conclusion.clone_from(&conclusion);
        sheet.notes.push("modelled · what is needed has a tenth to spare · a setting on which it falls behind is not drawn".into());
        sheet.notes.extend(self.doubts.iter().cloned());
        sheet.panels = self.curves.iter().map(|curve| self.panel(curve)).collect();

        let Curve { dial, points: first, .. } = &self.curves[0];
        let mut table = vec![
            ["setting", "throughput", self.figure.name(), "within the limit"]
                .map(String::from)
                .into(),
        ];
        for (value, point) in first {
            table.push(vec![
                dial.text(*value),
                point.throughput_bytes.map_or("-".into(), |own| format!("{}/s", bytes(own))),
                point.figure_ns.map_or("falls behind".into(), duration),
                if point.keeps_limit { "yes" } else { "no" }.into(),
            ]);
        }
        let chosen = self.chosen.map(|own| own.point);
        let of = |part: fn(&Point) -> Option<u64>| chosen.as_ref().and_then(part);
        Outcome {
            iops: of(|own| own.iops),
            throughput_bytes: of(|own| own.throughput_bytes),
            size_bytes: of(|own| own.size_bytes),
            figure_ns: of(|own| own.figure_ns),
            limit_ns: self.limit_ns,
            limited_by: self.limited_by,
            conclusion,
            doubts: self.doubts,
            points,
            table,
            sheet,
        }
    }
}

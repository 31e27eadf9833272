//! What a search found, as a sentence, a table and a curve.

use iotape_plot::{Panel, Spread, Unit};
use iotape_traces::text::{self, duration, number};
use serde::Serialize;

use super::points::{Limit, Point, bracket, is_falling, uncertainty};
use crate::lab::Experiment;
use crate::lab::experiment::{IOPS, Measure, QUERY_P50, QUERY_P99, QUERY_RATE};

/// With fewer requests, a p99 rests on under ten.
const FEW_REQUESTS: u64 = 1000;

const P50: Measure = Measure {
    heading: "p50 response",
    unit: Unit::Time,
    read: |run| Some(run.response.quantile(0.5).filter(|_| run.backlog().is_none())? as f64),
};
const P99: Measure = Measure {
    heading: "p99 response",
    unit: Unit::Time,
    read: |run| Some(run.response.quantile(0.99).filter(|_| run.backlog().is_none())? as f64),
};

/// What a search found. Each load is a multiple of the recorded one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Its runs, its table and its picture.
    #[serde(skip)]
    pub experiment: Experiment,
    /// The greatest load that kept the limit, if any did.
    pub factor: Option<f64>,
    /// Up to this, every run did.
    pub factor_low: Option<f64>,
    /// From this on, none did.
    pub factor_high: Option<f64>,
    /// How many copies of the application the trace holds. Each has that load.
    pub tenants: u32,
    /// Beyond this, more load costs a greater share in time than it gains.
    pub knee: Option<f64>,
    /// The limit on p99.
    pub limit_ns: u64,
    /// Why more load broke it, if any did.
    pub limited_by: Option<Limit>,
    /// The loads that were tried, the lightest first.
    pub points: Vec<Point>,
}

pub struct Answer {
    pub points: Vec<Point>,
    pub limit: Option<Limit>,
    pub limit_ns: u64,
    pub is_of_queries: bool,
    /// How many the trace has.
    pub requests: u64,
    pub queries: Option<u64>,
    pub tenants: u32,
}

impl Answer {
    fn sentence(&self) -> String {
        let limit = self.limit;
        let whose = if self.is_of_queries { "the queries' " } else { "" };
        let within = format!("{whose}p99 within {}", duration(self.limit_ns));
        let lightest = &self.points[0];
        let Some(kept) = bracket(&self.points).0 else {
            let reason = match limit {
                Some(Limit::Replayer) => " The replayer was the limit, and not the storage.",
                _ => "",
            };
            let figure = if lightest.behind {
                "fell behind".into()
            } else {
                format!("gave {}", duration(lightest.p99_ns))
            };
            let each = if self.tenants > 1 { "each tenant at " } else { "" };
            let factor = format!("{each}{}", number(lightest.factor));
            return match is_falling(&self.points) {
                true => format!(
                    "Even {factor}× today's load {figure}, and lighter ones would take too long to try; one of them may keep {within}. Use a shorter trace, or replay it at a lower speed.{reason}"
                ),
                false => {
                    format!("No load keeps {within}: even {factor}× today's {figure}.{reason}")
                }
            };
        };
        let range = match uncertainty(&self.points).map(|end| end.map(number)) {
            [Some(low), Some(high)] => format!(" (between {low}× and {high}×)"),
            [None, Some(high)] => format!(" (under {high}×, and no load kept it in every run)"),
            [Some(low), None] if limit.is_some() => format!(" (no less than {low}×)"),
            _ => String::new(),
        };
        let factor = number(kept.factor);
        let rate = match kept.query_rate {
            Some(rate) => format!("{} queries a second", text::rate(rate)),
            None => format!("{} IOPS", text::rate(kept.iops)),
        };
        let least = if matches!(limit, None | Some(Limit::Replayer)) { "at least " } else { "" };
        let finding = match kept.factor < 1.0 {
            _ if self.tenants > 1 => format!(
                "{} tenants can each run at {least}{factor}× today's load{range}, which is {}× in all, or {rate}, with {within}.",
                self.tenants,
                number(kept.factor * f64::from(self.tenants))
            ),
            true => format!(
                "Today's load is too much: {within} needs it cut to {factor}×{range}, or {rate}."
            ),
            false => format!(
                "The load can grow to {least}{factor}× today's{range}, or {rate}, with {within}."
            ),
        };
        finding
            + match limit {
                Some(Limit::Storage) => " The storage is the limit.",
                Some(Limit::Cpu) => " The application then runs short of CPU.",
                Some(Limit::Replayer) => {
                    " The replayer was the limit, and not the storage: it could not send requests faster. More CPUs, with more copies of the trace, would find the storage's."
                }
                Some(Limit::Threads) => {
                    " Requests then wait their turn in the recorded threads and queues, while the storage still answers in time; more copies, more depth, or converting the synchronous calls adds more."
                }
                None => " The trace is too short to show a limit; record a longer one.",
            }
    }

    /// Fills in the table and the picture.
    pub fn present(self, mut experiment: Experiment) -> Outcome {
        let Self { points, limit, limit_ns, is_of_queries, requests, queries, tenants } = &self;
        let [rate, p50, p99] =
            if *is_of_queries { [QUERY_RATE, QUERY_P50, QUERY_P99] } else { [IOPS, P50, P99] };
        let conclusion = self.sentence();
        let factor = bracket(&self.points).0.map(|kept| kept.factor);
        let [low, high] = uncertainty(&self.points);
        // Kleinrock's power: beyond this, more load costs a greater share in time than it gains.
        let power = |point: &&Point| point.factor / point.mean_ns.max(1.0);
        let knee = self.points.iter().max_by(|a, b| power(a).total_cmp(&power(b)));
        let knee = limit.and(knee).map(|point| point.factor);

        let tried = std::mem::take(&mut experiment.candidates);
        experiment.candidates = points.iter().map(|point| tried[point.place].clone()).collect();
        experiment.tabulate(&[rate, p50, p99]);
        experiment.table[0][0] = "load".into();
        experiment.table[0].push("runs within".into());
        for (row, point) in experiment.table[1..].iter_mut().zip(points) {
            let behind = if point.behind { ", fell behind" } else { "" };
            row.push(format!("{} of {}{behind}", point.runs_within, point.runs));
        }
        let curve = |name: &str, measure: Measure| {
            let spreads = experiment.candidates.iter().map(|candidate| candidate.spread(measure));
            let placed = points.iter().zip(spreads);
            let known = placed.filter_map(|(point, spread)| Some((point.factor, spread?)));
            iotape_plot::Series::new(name, Vec::<(f64, Spread)>::from_iter(known))
        };
        let marks = [("today", Some(1.0)), ("knee", knee), ("greatest load", factor)];
        let marks = marks.into_iter().filter_map(|(name, place)| Some((name.into(), place?)));
        let load = match tenants {
            1 => "Load, as a multiple of the recorded".into(),
            _ => format!("The load of each of {tenants} tenants, as a multiple of the recorded"),
        };
        let panel = Panel::curves(
            if *is_of_queries {
                "The queries' latency against load"
            } else {
                "Response time against load"
            },
            Unit::Time,
            (&load, Unit::Ratio),
            vec![curve("p99", p99), curve("p50", p50)],
            marks.collect(),
            ("limit".into(), *limit_ns as f64),
        );
        let sheet = &mut experiment.sheet;
        sheet.title = "Headroom".into();
        sheet.conclusion = conclusion;
        sheet.panels = vec![panel];
        sheet.notes.push(format!(
            "{} · whiskers span the lowest and the highest run; a load that fell hopelessly behind is not drawn",
            tried[0].runs[0].description().into_iter().take(3).collect::<Vec<_>>().join(" · ")
        ));
        sheet.conclusion += &match *queries {
            Some(count @ ..FEW_REQUESTS) if *is_of_queries => {
                format!(" With only {} queries, the p99 is rough.", text::count(count))
            }
            Some(_) if *is_of_queries => String::new(),
            Some(_) => " That is of all requests, background writes among them; a limit on the queries' p99 says what clients would see.".into(),
            None if *requests < FEW_REQUESTS => {
                format!(" With only {}, the p99 is rough.", text::plural(*requests, "request"))
            }
            None => String::new(),
        };
        Outcome {
            experiment,
            factor,
            factor_low: low,
            factor_high: high,
            tenants: self.tenants,
            knee,
            limit_ns: self.limit_ns,
            limited_by: self.limit,
            points: self.points,
        }
    }
}

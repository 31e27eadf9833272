//! The charts of whole traces, side by side at the foot of the page.

use iotape_traces::stats::Distribution;

use super::subject::{Chart, GAP, Subject};
use crate::axis::Axis;
use crate::canvas::{Canvas, MARGIN};
use crate::frame::{Across, Frame, GUTTER, LABELS_HEIGHT};
use crate::shapes::Area;
use crate::unit::Unit;

const HEIGHT: f32 = 260.0;

pub fn draw(canvas: &Canvas, top: f32, subjects: &[Subject], charts: &[Chart]) -> f32 {
    type Draw = fn(&Canvas, Area, &[Subject]) -> f32;
    let analyses = || subjects.iter().map(|subject| subject.analysis);
    let has_latencies = analyses().any(|analysis| analysis.latency_end.is_some());
    let has_batches = analyses()
        .any(|analysis| analysis.submit_batches.count() + analysis.reap_batches.count() > 0);
    let all: [(Chart, Draw, bool); 4] = [
        (Chart::Percentiles, percentiles, has_latencies),
        (Chart::Phases, super::time_spent::draw, has_latencies),
        (Chart::Batches, batches, has_batches),
        (Chart::MissCurve, misses, analyses().any(|own| own.miss_curve.points.len() > 1)),
    ];
    // An empty chart is drawn only if it is all that was asked for.
    let wanted = all
        .into_iter()
        .filter(|&(chart, _, has_data)| charts == [chart] || has_data && charts.contains(&chart));
    let wanted = Vec::from_iter(wanted.map(|(chart, draw, _)| (chart, draw)));
    let step = (canvas.width - 2.0 * MARGIN + 1.5 * GAP) / wanted.len().max(1) as f32;
    let area =
        |index: u8| Area::new(MARGIN + f32::from(index) * step, top, step - 1.5 * GAP, HEIGHT);
    (0..)
        .zip(wanted)
        .map(|(index, (_, draw))| draw(canvas, area(index), subjects))
        .fold(top, f32::max)
}

fn key(canvas: &Canvas, area: Area, subjects: &[Subject]) -> f32 {
    canvas.key(
        (area.x + GUTTER, area.bottom() + LABELS_HEIGHT),
        area.width - GUTTER,
        subjects.iter().map(|subject| (subject.name, subject.color)),
    )
}

/// Each further nine gets the same width, out to the last that the samples support.
fn percentiles(canvas: &Canvas, area: Area, subjects: &[Subject]) -> f32 {
    let curve = |latencies: &Distribution| -> Vec<(f64, f64)> {
        let nines = (latencies.count() as f64).log10().floor().max(1.0);
        let point = |step: u32| {
            Some((
                f64::from(step) / 20.0,
                latencies.quantile(1.0 - 10_f64.powf(-f64::from(step) / 20.0))?.max(1) as f64,
            ))
        };
        (1..=20 * nines as u32).filter_map(point).collect()
    };
    let curves: Vec<_> = subjects
        .iter()
        .map(|subject| subject.analysis.totals.latency.as_deref().map(curve).unwrap_or_default())
        .collect();
    let points = || curves.iter().flatten();
    let nines = points().map(|point| point.0).fold(1.0, f64::max);
    let label = |nines: usize| match nines {
        1 => "p90".into(),
        _ => format!("p99.{}", "9".repeat(nines - 2)).trim_end_matches('.').to_owned(),
    };
    let whole_nines = (1..=nines as usize).map(|nines| (nines as f64, label(nines)));
    let marks = [(2_f64.log10(), "p50".into())].into_iter().chain(whole_nines).collect();
    let x = Axis::between(0.0, nines * 1.04, Unit::Count).marked(marks);
    let y = Axis::log(points().map(|point| point.1), Unit::Time);
    let mut frame = Frame::open(canvas, area, "Latency by percentile", x, y, Across::Labelled);
    for (subject, curve) in subjects.iter().zip(&curves) {
        frame.line(curve.iter().copied(), 2.0, subject.color);
    }
    if points().next().is_none() {
        frame.excuse("no latencies");
    }
    key(canvas, area, subjects)
}

fn misses(canvas: &Canvas, area: Area, subjects: &[Subject]) -> f32 {
    let curves = || subjects.iter().map(|subject| &subject.analysis.miss_curve);
    let sizes = curves().flat_map(|curve| &curve.points).map(|point| point.cache_bytes as f64);
    let title = match curves().any(|curve| curve.is_settled() == Some(false)) {
        true => "Misses by cache size; too short to tell more",
        false => "Misses by cache size",
    };
    let shares = Axis::between(0.0, 1.0, Unit::Share);
    let mut frame =
        Frame::open(canvas, area, title, Axis::log(sizes, Unit::Bytes), shares, Across::Labelled);
    for (subject, curve) in subjects.iter().zip(curves()) {
        let points = curve.points.iter().map(|point| (point.cache_bytes as f64, point.miss_share));
        frame.line(points, 2.0, subject.color);
    }
    if curves().all(|curve| curve.points.is_empty()) {
        frame.excuse("nothing was read");
    }
    key(canvas, area, subjects)
}

fn batches(canvas: &Canvas, area: Area, subjects: &[Subject]) -> f32 {
    const BINS: [&str; 8] = ["1", "2", "3–4", "5–8", "9–16", "17–32", "33–64", "65+"];
    let has_reaps = subjects.iter().any(|subject| subject.analysis.reap_batches.count() > 0);
    let half = (area.height - LABELS_HEIGHT) / 2.0;
    let halves = [(false, "Submit calls by batch size"), (true, "Reaping calls by batch size")];
    for (is_reap, title) in halves.into_iter().take(1 + usize::from(has_reaps)) {
        let outer = Area {
            y: area.y + if is_reap { half + LABELS_HEIGHT } else { 0.0 },
            height: if has_reaps { half } else { area.height },
            ..area
        };
        let frame = Frame::open(
            canvas,
            outer,
            title,
            Axis::categories(BINS.map(String::from)),
            Axis::between(0.0, 1.0, Unit::Share),
            Across::Named,
        );
        let mut is_empty = true;
        for (index, subject) in (0_u32..).zip(subjects) {
            let sizes = if is_reap {
                &subject.analysis.reap_batches
            } else {
                &subject.analysis.submit_batches
            };
            let mut shares = [0.0; BINS.len()];
            for (size, count) in sizes.values() {
                shares[(size.next_power_of_two().ilog2() as usize).min(BINS.len() - 1)] +=
                    count as f64 / sizes.count() as f64;
            }
            let width = 0.8 / subjects.len() as f64;
            for (bin, share) in (0_u32..).zip(shares).filter(|(_, share)| *share > 0.0) {
                let start = f64::from(bin) + 0.1 + f64::from(index) * width;
                frame.rectangle([(start, 0.0), (start + width, share)], subject.color);
                is_empty = false;
            }
        }
        if is_empty {
            frame.excuse("none were observed");
        }
    }
    key(canvas, area, subjects)
}

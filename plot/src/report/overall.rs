//! The charts of whole traces, side by side at the foot of the page.

use iotape_traces::stats::{Distribution, Phases};

use super::subject::{Chart, GAP, Subject};
use crate::axis::Axis;
use crate::canvas::{Canvas, MARGIN};
use crate::color::rgb;
use crate::font::SMALL;
use crate::frame::{Across, Frame, GUTTER, LABELS_HEIGHT};
use crate::shapes::Area;
use crate::unit::Unit;

const HEIGHT: f32 = 260.0;

pub fn draw(canvas: &Canvas, top: f32, subjects: &[Subject], charts: &[Chart]) -> f32 {
    type Draw = fn(&Canvas, Area, &[Subject]) -> f32;
    let all: [(Chart, Draw); 3] =
        [(Chart::Percentiles, percentiles), (Chart::Phases, phases), (Chart::Batches, batches)];
    let wanted: Vec<_> = all.into_iter().filter(|(chart, _)| charts.contains(chart)).collect();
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

fn phases(canvas: &Canvas, area: Area, subjects: &[Subject]) -> f32 {
    let parts = |phases: Phases| {
        [phases.submitting, phases.in_kernel, phases.awaiting_reap, phases.undivided]
    };
    let names = [
        "in the submit call",
        "in the kernel and device",
        "waiting to be reaped",
        "kernel or reap, not told apart",
    ];
    let colors = [0x882255, 0x44aa99, 0xddcc77, 0xbbbbbb].map(rgb);
    let total = |subject: &Subject| parts(subject.analysis.phases).iter().sum::<f64>();
    let labels: Vec<_> = subjects.iter().map(|subject| subject.name).collect();
    let row_height = ((area.height - 24.0) / labels.len().max(1) as f32).max(16.0);
    let axis = Axis::linear(subjects.iter().map(|subject| total(subject) * 1.25), Unit::Time);
    let frame = Frame::rows(
        canvas,
        (area.x, area.y),
        area.width,
        "Where the time went, on average",
        &labels,
        row_height,
        axis,
    );
    let half = f64::from((18.0 / row_height).min(0.3));
    for (index, subject) in subjects.iter().enumerate() {
        let row = Frame::row(index);
        let mut sum = 0.0;
        for (part, color) in
            parts(subject.analysis.phases).into_iter().zip(colors).filter(|(part, _)| *part > 0.0)
        {
            frame.rectangle([(sum, row - half), (sum + part, row + half)], color);
            sum += part;
        }
        let label = if subject.analysis.latency_end.is_some() {
            Unit::Time.format(sum)
        } else {
            "not known".into()
        };
        let (x, y) = frame.at((sum, row));
        canvas.text((x + 6.0, y), &label, SMALL);
    }
    let is_used =
        |index: usize| subjects.iter().any(|subject| parts(subject.analysis.phases)[index] > 0.0);
    canvas.key(
        (area.x, frame.area.bottom() + LABELS_HEIGHT),
        area.width,
        (0..4).filter(|&index| is_used(index)).map(|index| (names[index], colors[index])),
    )
}

fn batches(canvas: &Canvas, area: Area, subjects: &[Subject]) -> f32 {
    const BINS: [&str; 8] = ["1", "2", "3–4", "5–8", "9–16", "17–32", "33–64", "65+"];
    let half = (area.height - LABELS_HEIGHT) / 2.0;
    for (is_reap, title) in
        [(false, "Submit calls by batch size"), (true, "Reaping calls by batch size")]
    {
        let outer = Area {
            y: area.y + if is_reap { half + LABELS_HEIGHT } else { 0.0 },
            height: half,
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

//! The charts of whole traces, side by side at the foot of the page.

use iotape_traces::stats::{Distribution, Phases};

use super::{Chart, GAP, Subject};
use crate::axis::{Axis, Unit};
use crate::color::Color;
use crate::font::SMALL;
use crate::frame::{Frame, GUTTER, LABELS_HEIGHT};
use crate::page::{Area, MARGIN, Page};

const HEIGHT: f32 = 260.0;

pub fn draw(page: &mut Page, top: f32, subjects: &[Subject], charts: &[Chart]) -> f32 {
    type Draw = fn(&mut Page, Area, &[Subject]) -> f32;
    let all: [(Chart, Draw); 3] =
        [(Chart::Percentiles, percentiles), (Chart::Phases, phases), (Chart::Batches, batches)];
    let wanted: Vec<_> = all.into_iter().filter(|(chart, _)| charts.contains(chart)).collect();
    let step = (page.width - 2.0 * MARGIN + 1.5 * GAP) / wanted.len().max(1) as f32;
    let area =
        |index: u8| Area::new(MARGIN + f32::from(index) * step, top, step - 1.5 * GAP, HEIGHT);
    (0..)
        .zip(wanted)
        .map(|(index, (_, draw))| draw(page, area(index), subjects))
        .fold(top, f32::max)
}

fn key(page: &mut Page, area: Area, subjects: &[Subject]) -> f32 {
    page.key(
        (area.x + GUTTER, area.bottom() + LABELS_HEIGHT),
        area.width - GUTTER,
        subjects.iter().map(|subject| (subject.name, subject.color)),
    )
}

/// Each further nine gets the same width, out to the last that the samples support.
fn percentiles(page: &mut Page, area: Area, subjects: &[Subject]) -> f32 {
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
    let frame = Frame::open(
        page,
        area,
        "Latency by percentile",
        Axis::between(0.0, nines * 1.04, Unit::Count),
        Axis::log(points().map(|point| point.1), Unit::Time),
    );
    let label = |nines: usize| match nines {
        1 => "p90".into(),
        _ => format!("p99.{}", "9".repeat(nines - 2)).trim_end_matches('.').to_owned(),
    };
    frame.mark_x_at(
        page,
        [(2_f64.log10(), "p50".into())]
            .into_iter()
            .chain((1..=nines as usize).map(|nines| (nines as f64, label(nines))))
            .collect(),
        true,
    );
    for (subject, curve) in subjects.iter().zip(&curves) {
        frame.curve(page, curve.iter().copied().map(Some), 2.0, subject.color);
    }
    if points().next().is_none() {
        frame.excuse(page, "no latencies");
    }
    key(page, area, subjects)
}

fn phases(page: &mut Page, area: Area, subjects: &[Subject]) -> f32 {
    let parts = |phases: Phases| {
        [phases.submitting, phases.in_kernel, phases.awaiting_reap, phases.undivided]
    };
    let names = [
        "in the submit call",
        "in the kernel and device",
        "waiting to be reaped",
        "kernel or reap, not told apart",
    ];
    let colors = [0x882255, 0x44aa99, 0xddcc77, 0xbbbbbb].map(|rgb| Color(rgb, 1.0));
    let total = |subject: &Subject| parts(subject.analysis.phases).iter().sum::<f64>();
    let labels: Vec<_> = subjects.iter().map(|subject| subject.name).collect();
    let row_height = ((area.height - 24.0) / labels.len().max(1) as f32).max(16.0);
    let axis = Axis::linear(subjects.iter().map(|subject| total(subject) * 1.25), Unit::Time);
    let (frame, centres) = Frame::rows(
        page,
        (area.x, area.y),
        area.width,
        "Where the time went, on average",
        &labels,
        row_height,
        axis,
    );
    frame.mark_x(page, true);
    let thickness = (row_height * 0.6).min(36.0);
    for (subject, y) in subjects.iter().zip(centres) {
        let mut sum = 0.0;
        for (part, color) in
            parts(subject.analysis.phases).into_iter().zip(colors).filter(|(part, _)| *part > 0.0)
        {
            let (left, right) = (frame.at(sum, 0.0).0, frame.at(sum + part, 0.0).0);
            page.fill(Area::new(left, y - thickness / 2.0, right - left, thickness), color);
            sum += part;
        }
        let label = if subject.analysis.latency_end.is_some() {
            Unit::Time.format(sum)
        } else {
            "not known".into()
        };
        page.text_if_room((frame.at(sum, 0.0).0 + 6.0, y), 0.0, &label, SMALL);
    }
    let is_used =
        |index: usize| subjects.iter().any(|subject| parts(subject.analysis.phases)[index] > 0.0);
    page.key(
        (area.x, frame.area.bottom() + LABELS_HEIGHT),
        area.width,
        (0..4).filter(|&index| is_used(index)).map(|index| (names[index], colors[index])),
    )
}

fn batches(page: &mut Page, area: Area, subjects: &[Subject]) -> f32 {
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
            page,
            outer,
            title,
            Axis::between(0.0, BINS.len() as f64, Unit::Count),
            Axis::between(0.0, 1.0, Unit::Share),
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
                let ((left, top), (right, bottom)) =
                    (frame.at(start, share), frame.at(start + width, 0.0));
                page.fill(Area::new(left, top, right - left, bottom - top), subject.color);
                is_empty = false;
            }
        }
        for (bin, label) in (0_u32..).zip(BINS) {
            page.text_if_room(
                (frame.at(f64::from(bin) + 0.5, 0.0).0, frame.area.bottom() + 13.0),
                0.5,
                label,
                SMALL,
            );
        }
        if is_empty {
            frame.excuse(page, "none were observed");
        }
    }
    key(page, area, subjects)
}

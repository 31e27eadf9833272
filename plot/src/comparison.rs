use iotape_traces::compare::{Comparison, Difference, Figure, Schedule, Side, Verdict};
use iotape_traces::text::{self, duration, plural};

use crate::axis::Axis;
use crate::canvas::{Canvas, MARGIN};
use crate::color::{self, ALARM, CALM, Color, INK, MUTED, faded};
use crate::font::{BODY, HEADING, SMALL, TITLE};
use crate::frame::{Across, Frame, LABELS_HEIGHT};
use crate::page::Page;
use crate::shapes::Area;
use crate::unit::Unit;

const WIDTH: f32 = 1200.0;
const INNER: f32 = WIDTH - 2.0 * MARGIN;

fn color_of(verdict: Verdict) -> Color {
    match verdict {
        Verdict::Regression => ALARM,
        Verdict::Improvement => CALM,
        Verdict::Same => INK,
        Verdict::Inconclusive => MUTED,
    }
}

/// Draws each candidate's verdict, ratios and runs against one baseline. Each side is given as its
/// name and a line that describes it.
pub fn comparison(baseline: (&str, &str), candidates: &[((&str, &str), &Comparison)]) -> Page {
    let canvas = Canvas::new(WIDTH);
    let mut y = MARGIN * 0.75;
    for (index, &(candidate, comparison)) in (1..).zip(candidates) {
        let title = format!(
            "{}: {} against {}",
            comparison.verdict.name(),
            text::shortened(candidate.0, 60),
            text::shortened(baseline.0, 60)
        );
        y = canvas.paragraph(
            (MARGIN, y),
            INNER,
            &title,
            TITLE.colored(color_of(comparison.verdict)),
        );
        y = canvas.paragraph((MARGIN, y), INNER, &comparison.reason, BODY) + 6.0;
        let colors = [color::series(0), color::series(index)];
        for (((name, description), side), color) in
            [(baseline, &comparison.baseline), (candidate, &comparison.candidate)]
                .into_iter()
                .zip(colors)
        {
            canvas.fill(Area::new(MARGIN, y + 3.0, 11.0, 11.0), color);
            y = canvas.paragraph(
                (MARGIN + 18.0, y),
                INNER - 18.0,
                &format!("{name}: {description} · {}", worst(side)),
                BODY,
            );
        }
        let warnings = comparison.warnings.iter().map(String::as_str);
        for warning in comparison.clock_caveat().into_iter().chain(warnings) {
            y = canvas.paragraph((MARGIN, y), INNER, &format!("▲ {warning}"), BODY.colored(ALARM));
        }
        if !comparison.figures.is_empty() {
            y = ratios(&canvas, y + 10.0, comparison);
            if let Some(breakdown) = &comparison.breakdown {
                y = crate::breakdown::draw(&canvas, y + 10.0, INNER, breakdown);
            }
            y = runs(&canvas, y + 10.0, comparison, colors);
        }
        y += 16.0;
    }
    canvas.ending_at(y)
}

fn worst(side: &Side) -> String {
    if side.runs == 0 {
        return "nothing was measured".into();
    }
    let stalls = if side.stalls > 0 {
        format!("{}, up to {}", plural(side.stalls, "stall"), duration(side.longest_stall_ns))
    } else {
        "no stalls".into()
    };
    let max = side.max_ns.map_or_else(String::new, |max| format!(", max {}", duration(max)));
    let stuck = match side.never_finished {
        0 => String::new(),
        stuck => format!(", {} never finished", plural(stuck, "request")),
    };
    let (runs, errors) = (plural(side.runs as u64, "run"), plural(side.errors, "error"));
    format!("{runs}{max}, {stalls}, {errors}{stuck}")
}

fn ratios(canvas: &Canvas, top: f32, comparison: &Comparison) -> f32 {
    let rows: Vec<_> = comparison.rows().collect();
    let band = [(1.0 - comparison.threshold).max(0.1), 1.0 + comparison.threshold];
    let bounds = |row: &Difference| row.interval.unwrap_or((row.ratio, row.ratio));
    // One wild interval should not squeeze the rest; it runs off the edge instead.
    let reach = rows
        .iter()
        .flat_map(|row| [bounds(row).0.max(row.ratio / 3.0), bounds(row).1.min(row.ratio * 3.0)]);
    let axis = Axis::log(reach.chain([band[0] / 1.1, band[1] * 1.1]), Unit::Ratio);
    let labels: Vec<_> = rows.iter().map(|row| row.label()).collect();
    let labels: Vec<_> = labels.iter().map(String::as_str).collect();
    let title = format!(
        "Candidate over baseline, with 95% intervals{}; percentiles are of {}",
        if comparison.schedule == Schedule::Apart { " that allow for drift" } else { "" },
        comparison.measure
    );
    let mut frame = Frame::rows(canvas, (MARGIN, top), INNER - 420.0, &title, &labels, 28.0, axis);
    frame.band(band[0], band[1], faded(MUTED, 0.12));
    frame.band(1.0, 1.0, INK);
    for (index, row) in rows.iter().enumerate() {
        let level = Frame::row(index);
        let color = if row.decides { color_of(row.verdict) } else { faded(MUTED, 0.55) };
        let (low, high) = bounds(row);
        frame.line([(low, level), (high, level)], if row.decides { 3.0 } else { 1.5 }, color);
        frame.dot((row.ratio, level), if row.decides { 5.5 } else { 4.0 }, color);
        let (_, y) = frame.at((1.0, level));
        let interval = row.interval.map_or_else(String::new, |(low, high)| {
            format!(" ({}–{})", text::number(low), text::number(high))
        });
        let ratio = match row.is_backlog.contains(&true) {
            true => "only backlog".into(),
            false => format!("{}×{interval}", text::number(row.ratio)),
        };
        let left = frame.area.right() + 16.0;
        let style = if row.decides { BODY } else { BODY.colored(MUTED) };
        canvas.text((left, y), &style.fit(&ratio, 170.0), style);
        canvas.text((left + 180.0, y), &style.fit(&row.shown().join(" → "), 224.0), style);
    }
    let caption = format!(
        "The shaded band is the threshold of {}. Bold marks decide the verdict. Lower is better, but for throughput.",
        Unit::Share.format(comparison.threshold)
    );
    canvas.paragraph(
        (frame.area.x, frame.area.bottom() + LABELS_HEIGHT),
        INNER - 160.0,
        &caption,
        SMALL,
    )
}

fn runs(canvas: &Canvas, top: f32, comparison: &Comparison, colors: [Color; 2]) -> f32 {
    const COLUMNS: usize = 6;
    const HEIGHT: f32 = 158.0;
    canvas.text((MARGIN, top + 10.0), "Each run", HEADING);
    let width = INNER / COLUMNS as f32;
    let mut bottom = top;
    // With several operations, their own percentiles stand in for those of all requests.
    let is_shown = |row: &&Difference| {
        row.op.is_some() || comparison.by_op.iter().all(|own| own.figure != row.figure)
    };
    for (index, row) in comparison.rows().filter(is_shown).enumerate() {
        let sides = [&row.baseline_runs, &row.candidate_runs];
        let unit = match row.figure {
            Figure::P50 | Figure::P99 | Figure::P999 | Figure::Cpu | Figure::GuestCpu => Unit::Time,
            Figure::QueryP50 | Figure::QueryP99 => Unit::Time,
            Figure::BytesRead | Figure::BytesWritten => Unit::Bytes,
            _ => Unit::Count,
        };
        let x = MARGIN + (index % COLUMNS) as f32 * width;
        let outer =
            Area::new(x, top + 20.0 + (index / COLUMNS) as f32 * HEIGHT, width, HEIGHT - 8.0);
        let title = row.label();
        let across = Axis::between(0.0, 2.0, Unit::Count).marked(Vec::new());
        let up = Axis::linear(sides.into_iter().flatten().copied(), unit);
        let frame = Frame::open(
            canvas,
            outer,
            title.trim_end_matches(" a request"),
            across,
            up,
            Across::Named,
        );
        for ((side, values), color) in [0.0, 1.0].into_iter().zip(sides).zip(colors) {
            for (run, &value) in (1_u32..).zip(values) {
                let place = side + 0.1 + 0.8 * f64::from(run) / (values.len() + 1) as f64;
                frame.dot((place, value), 3.2, faded(color, 0.85));
            }
        }
        bottom = outer.bottom() + 8.0;
    }
    bottom
}

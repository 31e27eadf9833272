use iotape_traces::compare::{Comparison, Row, Side, Verdict};
use iotape_traces::text::{self, duration, plural};

use crate::axis::{Axis, Unit};
use crate::color::{ALARM, CALM, Color, INK, MUTED};
use crate::font::{BODY, HEADING, SMALL, TITLE};
use crate::frame::{Frame, LABELS_HEIGHT};
use crate::page::{Area, MARGIN, Page};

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
    let (mut page, mut y) = (Page::new(WIDTH), MARGIN * 0.75);
    for (index, &(candidate, comparison)) in (1..).zip(candidates) {
        let title = format!(
            "{}: {} against {}",
            comparison.verdict.name(),
            text::shortened(candidate.0, 60),
            text::shortened(baseline.0, 60)
        );
        y = page.paragraph((MARGIN, y), INNER, &title, TITLE.colored(color_of(comparison.verdict)));
        y = page.paragraph((MARGIN, y), INNER, &comparison.reason, BODY) + 6.0;
        let colors = [Color::series(0), Color::series(index)];
        for (((name, description), side), color) in
            [(baseline, &comparison.baseline), (candidate, &comparison.candidate)]
                .into_iter()
                .zip(colors)
        {
            page.fill(Area::new(MARGIN, y + 3.0, 11.0, 11.0), color);
            y = page.paragraph(
                (MARGIN + 18.0, y),
                INNER - 18.0,
                &format!("{name}: {description} · {}", worst(side)),
                BODY,
            );
        }
        let emulated = comparison
            .emulated
            .then(|| "the CPU was emulated: these times do not predict hardware".to_owned());
        for warning in emulated.iter().chain(&comparison.warnings) {
            y = page.paragraph((MARGIN, y), INNER, &format!("▲ {warning}"), BODY.colored(ALARM));
        }
        if !comparison.figures.is_empty() {
            y = ratios(&mut page, y + 10.0, comparison);
            y = runs(&mut page, y + 10.0, &comparison.figures, colors);
        }
        y += 16.0;
    }
    page.ending_at(y)
}

fn worst(side: &Side) -> String {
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

fn ratios(page: &mut Page, top: f32, comparison: &Comparison) -> f32 {
    let rows: Vec<_> = comparison.rows().collect();
    let band = [(1.0 - comparison.threshold).max(0.1), 1.0 + comparison.threshold];
    let bounds = |row: &Row| row.interval.unwrap_or((row.ratio, row.ratio));
    // One wild interval should not squeeze the rest; it runs off the edge instead.
    let reach = rows
        .iter()
        .flat_map(|row| [bounds(row).0.max(row.ratio / 3.0), bounds(row).1.min(row.ratio * 3.0)]);
    let axis = Axis::log(reach.chain([band[0] / 1.1, band[1] * 1.1]), Unit::Ratio);
    let labels: Vec<_> = rows.iter().map(|row| row.label()).collect();
    let labels: Vec<_> = labels.iter().map(String::as_str).collect();
    let title = format!(
        "Candidate over baseline, with 95% intervals; percentiles are of {}",
        comparison.measure
    );
    let (frame, centres) =
        Frame::rows(page, (MARGIN, top), INNER - 420.0, &title, &labels, 28.0, axis);
    let x = |ratio: f64| frame.at(ratio, 0.0).0;
    page.fill(
        Area { x: x(band[0]), width: x(band[1]) - x(band[0]), ..frame.area },
        MUTED.faded(0.12),
    );
    frame.mark_x(page, true);
    page.fill(Area { x: x(1.0), width: 1.0, ..frame.area }, INK);
    for (row, y) in rows.iter().zip(centres) {
        let color = if row.decides { color_of(row.verdict) } else { MUTED.faded(0.55) };
        page.line(
            vec![(x(bounds(row).0), y), (x(bounds(row).1), y)],
            if row.decides { 3.0 } else { 1.5 },
            color,
        );
        page.dot((x(row.ratio), y), if row.decides { 5.5 } else { 4.0 }, color);
        let interval = row.interval.map_or_else(String::new, |(low, high)| {
            format!(" ({}–{})", text::number(low), text::number(high))
        });
        let (left, style) =
            (frame.area.right() + 16.0, if row.decides { BODY } else { BODY.colored(MUTED) });
        page.text(
            (left, y),
            0.0,
            &style.fit(&format!("{}×{interval}", text::number(row.ratio)), 170.0),
            style,
        );
        page.text(
            (left + 180.0, y),
            0.0,
            &style.fit(
                &format!(
                    "{} → {}",
                    row.figure.format(row.baseline),
                    row.figure.format(row.candidate)
                ),
                224.0,
            ),
            style,
        );
    }
    let caption = format!(
        "The shaded band is the threshold of {}. Bold marks decide the verdict. Lower is better, but for throughput.",
        Unit::Share.format(comparison.threshold)
    );
    page.paragraph(
        (frame.area.x, frame.area.bottom() + LABELS_HEIGHT),
        INNER - 160.0,
        &caption,
        SMALL,
    )
}

fn runs(page: &mut Page, top: f32, rows: &[Row], colors: [Color; 2]) -> f32 {
    page.text((MARGIN, top + 10.0), 0.0, "Each run", HEADING);
    let width = INNER / 6.0;
    for (index, row) in (0_u8..).zip(rows) {
        let sides = [&row.baseline_runs, &row.candidate_runs];
        let unit = if row.figure.format(1.0).ends_with("ns") { Unit::Time } else { Unit::Count };
        let outer = Area::new(MARGIN + f32::from(index) * width, top + 20.0, width, 150.0);
        let title = row.figure.label().trim_end_matches(" a request");
        let frame = Frame::open(
            page,
            outer,
            title,
            Axis::between(0.0, 2.0, Unit::Count),
            Axis::linear(sides.into_iter().flatten().copied(), unit),
        );
        for ((side, values), color) in [0.0, 1.0].into_iter().zip(sides).zip(colors) {
            for (run, &value) in (1_u32..).zip(values) {
                page.dot(
                    frame.at(side + 0.1 + 0.8 * f64::from(run) / (values.len() + 1) as f64, value),
                    3.2,
                    color.faded(0.85),
                );
            }
        }
    }
    top + 178.0
}

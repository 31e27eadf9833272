//! The report page: a column for each trace on shared scales, and then the traces overlaid.

mod curves;
mod devices;
mod header;
mod marks;
mod over_time;
mod overall;
mod prediction;
mod reasons;
mod subject;
mod time_spent;
mod what_mattered;

use iotape_traces::stats::Analysis;

pub use self::subject::Chart;
use self::subject::{GAP, Subject};
use crate::canvas::{Canvas, MARGIN};
use crate::color;
use crate::page::Page;
use crate::shapes::Area;

const MOST_COLUMNS: usize = 3;

/// Draws the whole report for some named traces.
///
/// [`Analysis::together`] gives several traces slices of one length, so that their colours compare.
pub fn report(traces: &[(&str, &Analysis)]) -> Page {
    draw(traces, Chart::ALL, false)
}

/// Draws what fits one screen: each trace's answer, its latency over time, and the reasons beneath that.
/// A prediction for another size of page cache also gets its miss curve.
pub fn summary(traces: &[(&str, &Analysis)]) -> Page {
    let is_of_memory = |(_, analysis): &(&str, &Analysis)| {
        analysis.header.model.as_ref().is_some_and(|model| model.memory_bytes.is_some())
    };
    let mut charts = vec![Chart::Queries, Chart::Latency, Chart::Reasons];
    charts.extend(traces.iter().any(is_of_memory).then_some(Chart::MissCurve));
    draw(traces, &charts, true)
}

/// Draws one chart alone, under the report's header.
pub fn chart(traces: &[(&str, &Analysis)], chart: Chart) -> Page {
    draw(traces, &[chart], false)
}

fn draw(traces: &[(&str, &Analysis)], charts: &[Chart], is_brief: bool) -> Page {
    let subjects: Vec<_> = (0..)
        .zip(traces)
        .map(|(index, &(name, analysis))| Subject { name, analysis, color: color::series(index) })
        .collect();
    let columns = if subjects.len() == 4 { 2 } else { subjects.len().clamp(1, MOST_COLUMNS) };
    let canvas = Canvas::new([1200.0, 1400.0, 1800.0][columns - 1]);
    let inner = canvas.width - 2.0 * MARGIN;
    let column_width = (inner - GAP * (columns - 1) as f32) / columns as f32;
    let scales = over_time::Scales::new(&subjects, charts, is_brief);

    let mut y = MARGIN * 0.75;
    for row in subjects.chunks(columns) {
        let placed = || {
            (0_u8..).zip(row).map(|(column, subject)| {
                (MARGIN + f32::from(column) * (column_width + GAP), subject)
            })
        };
        let top = y;
        y = placed()
            .map(|(x, subject)| header::draw(&canvas, (x, top), column_width, subject, is_brief))
            .fold(y, f32::max)
            + 8.0;
        let top = y;
        y = placed()
            .map(|(x, subject)| scales.draw(&canvas, Area::new(x, top, column_width, 0.0), subject))
            .fold(y, f32::max);
    }
    y = scales.draw_key(&canvas, y);
    y = overall::draw(&canvas, y, &subjects, charts);
    y = what_mattered::draw(&canvas, y, &subjects, charts);
    canvas.ending_at(y)
}

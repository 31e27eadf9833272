//! The report page: a column for each trace on shared scales, and then the traces overlaid.

mod header;
mod over_time;
mod overall;

use iotape_traces::stats::Analysis;

use crate::color::Color;
use crate::page::{Area, MARGIN, Page};

const GAP: f32 = 22.0;
const MOST_COLUMNS: usize = 3;

/// One of the report's charts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Chart {
    /// Latency over time, as heat maps.
    Latency,
    /// Requests a second.
    Iops,
    /// Bytes a second.
    Bandwidth,
    /// Requests in flight.
    Depth,
    /// A replay's CPU use.
    Cpu,
    /// How late a replay's requests were sent.
    Lag,
    /// Latency by percentile.
    Percentiles,
    /// Where the time went.
    Phases,
    /// Batch sizes.
    Batches,
}

impl Chart {
    /// Every chart, in the order of the page.
    pub const ALL: &[Self] = &[
        Self::Latency,
        Self::Iops,
        Self::Bandwidth,
        Self::Depth,
        Self::Cpu,
        Self::Lag,
        Self::Percentiles,
        Self::Phases,
        Self::Batches,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        ["latency", "iops", "bandwidth", "depth", "cpu", "lag", "percentiles", "phases", "batches"]
            [self as usize]
    }
}

#[derive(Clone, Copy)]
struct Subject<'a> {
    name: &'a str,
    analysis: &'a Analysis,
    color: Color,
}

/// Draws the whole report for some named traces.
///
/// [`Analysis::together`] gives several traces slices of one length, so that their colours compare.
pub fn report(traces: &[(&str, &Analysis)]) -> Page {
    draw(traces, Chart::ALL)
}

/// Draws one chart alone, under the report's header.
pub fn chart(traces: &[(&str, &Analysis)], chart: Chart) -> Page {
    draw(traces, &[chart])
}

fn draw(traces: &[(&str, &Analysis)], charts: &[Chart]) -> Page {
    let subjects: Vec<_> = (0..)
        .zip(traces)
        .map(|(index, &(name, analysis))| Subject { name, analysis, color: Color::series(index) })
        .collect();
    let columns = if subjects.len() == 4 { 2 } else { subjects.len().clamp(1, MOST_COLUMNS) };
    let mut page = Page::new([1200.0, 1400.0, 1800.0][columns - 1]);
    let inner = page.width - 2.0 * MARGIN;
    let column_width = (inner - GAP * (columns - 1) as f32) / columns as f32;
    let scales = over_time::Scales::new(&subjects, charts);

    let mut y = MARGIN * 0.75;
    for row in subjects.chunks(columns) {
        let placed = || {
            (0_u8..).zip(row).map(|(column, subject)| {
                (MARGIN + f32::from(column) * (column_width + GAP), subject)
            })
        };
        let top = y;
        y = placed()
            .map(|(x, subject)| header::draw(&mut page, (x, top), column_width, subject))
            .fold(y, f32::max)
            + 8.0;
        let top = y;
        y = placed()
            .map(|(x, subject)| {
                scales.draw(&mut page, Area::new(x, top, column_width, 0.0), subject)
            })
            .fold(y, f32::max);
    }
    y = scales.draw_key(&mut page, y);
    y = overall::draw(&mut page, y, &subjects, charts);
    page.ending_at(y)
}

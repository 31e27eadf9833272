//! An interval as a page, or as a line.

use std::time::Duration;

use iotape_traces::stats::{Interval, Totals};
use iotape_traces::text::{self, bytes, count, duration, plural, rate};

use crate::console::{span, table};
use crate::figures::{row, time};

const MOST_REASONS: usize = 3;
const MOST_NEIGHBOURS: usize = 3;
/// So that a table fits 80 columns.
const NAME_WIDTH: usize = 26;

pub struct View {
    pub target: String,
    pub interval: Interval,
    pub longest_in_flight: Duration,
    pub sees_neighbours: bool,
}

impl View {
    pub fn line(&self) -> String {
        let operation = |(op, totals): &(iotape_traces::Op, Totals)| {
            let p99 = time(totals.percentiles().map(|at| at.p99));
            format!("{op} {}/s p99 {p99}", self.rate(totals.requests))
        };
        let file = self.interval.by_file.first();
        let parts = (self.date().into_iter().chain(self.queries()).chain([self.requests()]))
            .chain(self.interval.by_op.iter().map(operation))
            .chain(file.map(|(path, _)| format!("most on {}", text::shortened(path, 80))))
            .chain(self.reasons())
            .chain(self.neighbours().take(1))
            .chain(self.cautions());
        Vec::from_iter(parts).join(" · ")
    }

    /// The files get whatever rows are left.
    pub fn page(&self, rows: usize) -> Vec<String> {
        let mut lines =
            vec![format!("{} · {} · q quits", self.target, self.date().unwrap_or_default())];
        lines.extend(self.cautions().chain(self.queries()).chain([self.requests()]));
        lines.push(self.reasons().unwrap_or("no long waits".into()));
        lines.extend(self.neighbours());
        if !self.sees_neighbours {
            lines.push("to see neighbours, add --device".into());
        }
        let heading = |first| row([first, "a second", "bytes/s", "p50", "p99", "max"]);
        let mut cells = vec![heading("operation")];
        cells.extend(self.interval.by_op.iter().map(|(op, totals)| self.cells(op.name(), totals)));
        cells.extend([Vec::new(), heading("file")]);
        let room = rows.saturating_sub(lines.len() + 1 + cells.len());
        cells.extend(
            self.interval.by_file.iter().take(room).map(|(path, totals)| self.cells(path, totals)),
        );
        lines.push(String::new());
        lines.extend(table(&cells));
        lines
    }

    fn cells(&self, name: &str, totals: &Totals) -> Vec<String> {
        let at = totals.percentiles();
        let times = [at.map(|at| at.p50), at.map(|at| at.p99), at.map(|at| at.max)].map(time);
        let moved = self.bandwidth(totals.bytes_read + totals.bytes_written);
        [text::shortened(name, NAME_WIDTH), self.rate(totals.requests), moved]
            .into_iter()
            .chain(times)
            .collect()
    }

    fn rate(&self, count: u64) -> String {
        rate(self.interval.per_second(count))
    }

    fn bandwidth(&self, moved: u64) -> String {
        bytes(self.interval.per_second(moved) as u64)
    }

    fn date(&self) -> Option<String> {
        self.interval.unix_ns.map(text::date)
    }

    fn queries(&self) -> Option<String> {
        let Interval { queries, overlapped_queries, .. } = &self.interval;
        let Some(at) = queries.percentiles() else {
            return (*overlapped_queries > 0).then(|| "queries overlap, and have no figure".into());
        };
        let [p50, p99, max] = [at.p50, at.p99, at.max].map(duration);
        Some(format!("queries {}/s: p50 {p50}, p99 {p99}, max {max}", self.rate(queries.count())))
    }

    fn requests(&self) -> String {
        let Totals { requests, bytes_read, bytes_written, .. } = self.interval.totals;
        let [read, written] = [bytes_read, bytes_written].map(|moved| self.bandwidth(moved));
        format!("{} IOPS, {read}/s read, {written}/s written", self.rate(requests))
    }

    fn reasons(&self) -> Option<String> {
        let reasons =
            self.interval.reasons().into_iter().take(MOST_REASONS).filter(|own| own.2 >= 0.05);
        let shares = Vec::from_iter(
            reasons.map(|(reason, _, share)| format!("{:.0}% {}", 100.0 * share, reason.label())),
        );
        let total = duration(self.interval.waited.total());
        (!shares.is_empty()).then(|| format!("{total} of long waits: {}", shares.join(", ")))
    }

    fn neighbours(&self) -> impl Iterator<Item = String> {
        self.interval.neighbours.iter().take(MOST_NEIGHBOURS).map(|own| {
            let [read, written] =
                [own.bytes_read, own.bytes_written].map(|moved| self.bandwidth(moved));
            format!("neighbour: {read}/s read, {written}/s written by {}", own.label())
        })
    }

    fn cautions(&self) -> impl Iterator<Item = String> {
        let Interval { duration_ns, lost_events, ref totals, .. } = self.interval;
        let is_stuck = self.longest_in_flight >= Duration::from_nanos(duration_ns / 2);
        let each = [
            is_stuck
                .then(|| format!("a request was in flight for {}", span(self.longest_in_flight))),
            (totals.errors > 0).then(|| format!("{} failed", plural(totals.errors, "request"))),
            (lost_events > 0).then(|| {
                format!("events lost: {}, so these figures are short", count(lost_events))
            }),
        ];
        each.into_iter().flatten()
    }
}

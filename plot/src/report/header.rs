//! What a reader must know of a trace before looking at its charts.

use iotape_traces::Origin;
use iotape_traces::stats::Analysis;
use iotape_traces::text::{bytes, count, duration, plural, rate};

use super::subject::Subject;
use crate::canvas::Canvas;
use crate::color::{ALARM, MUTED};
use crate::font::{BODY, SMALL, TITLE};
use crate::shapes::{Area, Point};

const MOST_LINES: usize = 6;

fn counts(analysis: &Analysis) -> String {
    let totals = &analysis.totals;
    let mut parts = vec![plural(totals.requests, "request")];
    if let Some(iops) = analysis.iops() {
        parts[0] += &format!(" in {}, {} IOPS", duration(analysis.duration_ns), rate(iops));
    }
    parts.extend(
        (totals.reads > 0)
            .then(|| format!("{} ({})", plural(totals.reads, "read"), bytes(totals.bytes_read))),
    );
    parts.extend(
        (totals.writes > 0).then(|| {
            format!("{} ({})", plural(totals.writes, "write"), bytes(totals.bytes_written))
        }),
    );
    parts.extend((totals.discards > 0).then(|| {
        format!("{} ({})", plural(totals.discards, "discard"), bytes(totals.bytes_discarded))
    }));
    parts.extend((totals.syncs > 0).then(|| plural(totals.syncs, "sync")));
    parts.extend(
        (analysis.unfinished > 0).then(|| format!("{} unfinished", count(analysis.unfinished))),
    );
    parts.join(" · ")
}

fn latency(analysis: &Analysis) -> String {
    let Some((figures, end)) = analysis.totals.percentiles().zip(analysis.latency_end) else {
        return "no latencies".into();
    };
    let mut line = format!(
        "latency to {}: p50 {}, p99 {}, max {}",
        end.name(),
        duration(figures.p50),
        duration(figures.p99),
        duration(figures.max)
    );
    let has_response = analysis.is_open_loop() && analysis.backlog().is_none();
    if let Some(response) = analysis.response.percentiles().filter(|_| has_response) {
        line += &format!(" · response p99 {}", duration(response.p99));
    }
    line
}

pub fn draw(canvas: &Canvas, (x, top): Point, width: f32, subject: &Subject) -> f32 {
    let analysis = subject.analysis;
    canvas.fill(Area::new(x, top + 5.0, 16.0, 16.0), subject.color);
    canvas.text((x + 24.0, top + 13.0), &TITLE.fit(subject.name, width - 24.0), TITLE);

    let mut lines = vec![(analysis.description().join(" · "), BODY)];
    lines.extend(analysis.service().into_iter().map(|line| (line, BODY)));
    lines.extend([(counts(analysis), BODY), (latency(analysis), BODY)]);
    lines.extend(analysis.other_waits.text().map(|line| (line, BODY)));
    lines.extend(analysis.caching().into_iter().map(|line| (line, BODY)));
    lines.extend(analysis.surroundings().into_iter().map(|line| (line, BODY)));
    lines.extend(analysis.telling_path().map(|path| (path.text.clone(), BODY)));
    if let [(busiest, _), others @ ..] = &analysis.by_file[..] {
        let others = if others.is_empty() {
            String::new()
        } else {
            format!(" and {}", plural(others.len() as u64, "other file"))
        };
        lines.push((
            SMALL.fit(&analysis.catalog[*busiest].path, width - SMALL.width(&others) - 1.0)
                + &others,
            SMALL,
        ));
    }
    let findings = analysis.findings.iter().map(|finding| finding.text.clone());
    let alarms: Vec<_> =
        analysis.warnings().into_iter().chain(findings).map(|text| format!("▲ {text}")).collect();
    let notes: Vec<_> = analysis.caveats.remarks().map(ToString::to_string).collect();
    let is_plain = alarms.is_empty()
        && analysis.header.origin != Origin::Synthetic
        && analysis.latency_end.is_some();
    lines.extend(is_plain.then(|| ("no findings, and nothing lost".into(), SMALL)));
    for (texts, style) in [(alarms, BODY.colored(ALARM)), (notes, SMALL.colored(MUTED))] {
        let more = texts
            .len()
            .checked_sub(MOST_LINES)
            .filter(|&more| more > 0)
            .map(|more| format!("and {more} more: see iotape stats"));
        lines.extend(texts.into_iter().take(MOST_LINES).chain(more).map(|text| (text, style)));
    }
    let mut y = top + 30.0;
    for (text, style) in lines {
        y = canvas.paragraph((x, y), width, &text, style);
    }
    super::prediction::draw(canvas, (x, y), width, subject)
}

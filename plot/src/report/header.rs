//! What a reader must know of a trace before looking at its charts.

use iotape_traces::Origin;
use iotape_traces::stats::Analysis;
use iotape_traces::text::{bytes, count, duration, plural, rate};

use super::subject::Subject;
use crate::canvas::Canvas;
use crate::color::{ALARM, MUTED};
use crate::font::{ANSWER, BODY, HEADING, SMALL, Style};
use crate::shapes::{Area, Point};

const MOST_LINES: usize = 6;
const MOST_BRIEF_LINES: usize = 2;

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

/// What the whole page says of a trace, and the brief one leaves out.
fn details(analysis: &Analysis, width: f32) -> Vec<(String, Style)> {
    let mut lines = vec![latency(analysis)];
    lines.extend(analysis.other_waits.text());
    lines.extend(analysis.caching());
    lines.extend(analysis.surroundings());
    lines.extend(analysis.telling_path().map(|path| path.text.clone()));
    let mut lines = Vec::from_iter(lines.into_iter().map(|line| (line, BODY)));
    if let [(busiest, _), others @ ..] = &analysis.by_file[..] {
        let others = match others.len() {
            0 => String::new(),
            count => format!(" and {}", plural(count as u64, "other file")),
        };
        let path = SMALL.fit(&analysis.catalog[*busiest].path, width - SMALL.width(&others) - 1.0);
        lines.push((path + &others, SMALL));
    }
    lines
}

/// The first `most`, and a line on the rest.
fn some(texts: Vec<String>, most: usize, style: Style) -> impl Iterator<Item = (String, Style)> {
    let more = texts.len().checked_sub(most).filter(|&more| more > 0);
    let more = more.map(|more| format!("and {more} more: see iotape stats"));
    texts.into_iter().take(most).chain(more).map(move |text| (text, style))
}

pub fn draw(
    canvas: &Canvas,
    (x, top): Point,
    width: f32,
    subject: &Subject,
    is_brief: bool,
) -> f32 {
    let analysis = subject.analysis;
    canvas.fill(Area::new(x, top + 3.0, 12.0, 12.0), subject.color);
    canvas.text((x + 20.0, top + 9.0), &HEADING.fit(subject.name, width - 20.0), HEADING);
    let mut y =
        canvas.paragraph((x, top + 20.0), width, &analysis.description().join(" · "), SMALL) + 6.0;

    let answer = analysis.answer();
    let is_news = |text: &String| Some(text) != answer.as_ref();
    if let Some(answer) = &answer {
        let lead = if analysis.prediction().is_some() { "Prediction: " } else { "" };
        let style = if width > 1000.0 && answer.len() < 260 { ANSWER } else { ANSWER.sized(17.0) };
        y = canvas.paragraph((x, y), width, &format!("{lead}{answer}"), style) + 8.0;
    }
    let findings = Vec::from_iter(analysis.findings.iter().map(|finding| finding.text.clone()));
    let explanations = analysis.explanations.iter().map(|own| own.text.clone());
    let mut explanations =
        Vec::from_iter(explanations.filter(|text| is_news(text) && !findings.contains(text)));
    let mut service = analysis.service();
    if is_brief {
        // The queries' is the last.
        let last = explanations.pop();
        explanations.truncate(1);
        explanations.extend(last);
        service.truncate(1);
    }
    let mut lines =
        Vec::from_iter(service.into_iter().chain(explanations).map(|line| (line, BODY)));
    lines.push((counts(analysis), BODY));
    lines.extend(if is_brief { Vec::new() } else { details(analysis, width) });

    let warnings = analysis.warnings();
    let is_plain = warnings.is_empty()
        && findings.is_empty()
        && analysis.header.origin != Origin::Synthetic
        && analysis.latency_end.is_some();
    lines.extend(is_plain.then(|| ("no findings, and nothing lost".into(), SMALL)));
    let alarms = warnings.into_iter().chain(findings.into_iter().filter(is_news));
    let most = if is_brief { MOST_BRIEF_LINES } else { MOST_LINES };
    lines.extend(some(alarms.map(|text| format!("▲ {text}")).collect(), most, BODY.colored(ALARM)));
    lines.extend(some(
        analysis.caveats.remarks().map(ToString::to_string).collect(),
        most,
        SMALL.colored(MUTED),
    ));
    for (text, style) in lines {
        y = canvas.paragraph((x, y), width, &text, style);
    }
    super::prediction::draw(canvas, (x, y), width, subject, is_brief)
}

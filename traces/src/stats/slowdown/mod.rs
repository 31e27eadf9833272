//! Finds where an operation ran far slower than it usually does, and says why.
//!
//! The first pass keeps only each operation's level over time. A second reads just the stretches that
//! stand out, for who suffered and what else went on.

mod cause;
mod levels;
mod scene;

use std::ops::Range;

pub(super) use self::cause::Usual;
pub(super) use self::levels::Levels;
use self::scene::Scene;
use super::{Analysis, Finding, FindingKind, Slowdown};
use crate::text::{self, duration};
use crate::{Result, Trace};

/// Reads the stretches in which levels are high, and gives a finding for each that reaches into `times`.
/// `analysis` and `usual` are of the whole trace.
pub(super) fn find(
    trace: &Trace,
    analysis: &Analysis,
    usual: &Usual,
    times: &Range<u64>,
) -> Result<Vec<Finding>> {
    let mut scenes = Vec::from_iter(usual.levels.suspects(times).into_iter().map(Scene::new));
    let spans = scenes.iter().map(Scene::span);
    let Some(span) = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else {
        return Ok(Vec::new());
    };
    let mut reader = trace.reader_for(&span, analysis.origin_ns);
    while let Some(chunk) = reader.next_chunk()? {
        for scene in &mut scenes {
            scene.take(&chunk, usual.end_at_complete);
        }
    }
    scenes.retain(|scene| {
        scene.slowest().is_some_and(|own| own.start < times.end && own.end > times.start)
    });
    Ok(scenes.iter().filter_map(|scene| describe(scene, analysis, usual)).collect())
}

fn describe(scene: &Scene, analysis: &Analysis, usual: &Usual) -> Option<Finding> {
    let stretch = scene.slowest()?;
    let cause = cause::of(scene, analysis, usual);
    let reason = cause::reason(scene, analysis);
    let slowdown = Slowdown {
        op: scene.suspect.op,
        factor: stretch.typical_ns() / scene.suspect.usual_ns,
        slow_ns: stretch.typical_ns() as u64,
        usual_ns: scene.suspect.usual_ns as u64,
        files: scene.files.leaders(|&id| analysis.catalog[id].path.clone()),
        threads: scene.threads.leaders(|&id| analysis.catalog[id].label()),
        cause: cause.as_ref().map(|(cause, _)| *cause),
        reason,
    };
    let at_ns = stretch.start.saturating_sub(analysis.origin_ns);
    let unix_ns = analysis.header.unix_ns_at(stretch.start);
    let length = stretch.end - stretch.start;
    let mut sentence = format!(
        "{} ran {:.0}× slower for {} at {}{}, taking {} against the usual {}",
        slowdown.op,
        slowdown.factor,
        duration(length),
        duration(at_ns),
        unix_ns.map_or_else(String::new, |time| format!(" ({})", text::date(time))),
        duration(slowdown.slow_ns),
        duration(slowdown.usual_ns),
    );
    for (word, names) in [("on", &slowdown.files), ("in", &slowdown.threads)] {
        let shown = Vec::from_iter(names.iter().take(2).map(|name| text::shortened(name, 60)));
        if !shown.is_empty() {
            let more = if names.len() > 2 { " among others" } else { "" };
            sentence += &format!(", {word} {}{more}", shown.join(" and "));
        }
    }
    sentence.extend(reason.map(|reason| format!(", waiting for {}", reason.label())));
    sentence.extend(cause.map(|(_, why)| format!(", because {why}")));
    Some(Finding {
        kind: FindingKind::Slowdown,
        at_ns,
        duration_ns: Some(length),
        requests: stretch.requests,
        text: sentence,
        unix_ns,
        slowdown: Some(slowdown),
    })
}

//! The single pass that fills an [`Analysis`]. Its parts share nothing, and so run at once.

use std::ops::Range;
use std::time::Duration;

use super::findings::evidence::Evidence;
use super::findings::rules::{Conclusions, Setting, conclude};
use super::flow::Flow;
use super::parties::{KnownFiles, NewFiles, Parties};
use super::scope::{Options, Scope, slices_for};
use super::slowdown::{self, Levels, Usual};
use super::timings::Timings;
use super::{Analysis, Class, Explanation, Finding, FindingKind, ceiling, queries, reasons};
use crate::graph::critical_path;
use crate::reader::parallel::Stage;
use crate::window::Window;
use crate::{Op, Result, Trace};

impl Analysis {
    /// Analyses a whole trace, less a replay's warm-up.
    pub fn of(trace: &Trace) -> Result<Self> {
        Self::with(trace, &Options::default())
    }

    /// Analyses a trace as `options` say. What is usual is learned from all of it, even where they
    /// ask for a part.
    pub fn with(trace: &Trace, options: &Options) -> Result<Self> {
        analyse(trace, options)
    }

    /// Analyses several traces onto timelines of one length, for drawing together.
    pub fn together(traces: &[Trace], options: &Options) -> Result<Vec<Self>> {
        let mut longest = 0;
        for trace in traces {
            let window = Window::of(trace, options.from, options.to)?.warm(trace);
            longest = longest.max(window.length(trace));
        }
        let timeline_span = Some(Duration::from_nanos(longest + 1));
        let timeline_slices = options.timeline_slices.or(traces.iter().map(slices_for).max());
        let options = Options { timeline_span, timeline_slices, ..options.clone() };
        traces.iter().map(|trace| Self::with(trace, &options)).collect()
    }
}

/// Figures with no findings yet, and what those are drawn from.
struct Pass {
    analysis: Analysis,
    evidence: Evidence,
    levels: Levels,
    times: Range<u64>,
}

fn analyse(trace: &Trace, options: &Options) -> Result<Analysis> {
    let own = pass(trace, options)?;
    let whole = match own.analysis.zoom_ns {
        Some(_) => &pass(trace, &Options { from: None, to: None, ..options.clone() })?,
        None => &own,
    };
    let mut found = conclude(&own.evidence, &setting(&own.analysis, &whole.analysis));
    let usual = Usual {
        evidence: &whole.evidence,
        levels: &whole.levels,
        end_at_complete: options.end_at_complete,
    };
    found.findings.extend(slowdown::find(trace, &whole.analysis, &usual, &own.times)?);
    let Analysis { header, origin_ns, devices, explanations, .. } = &own.analysis;
    found.findings.extend(devices.iter().find_map(|disk| ceiling::find(disk, header, *origin_ns)));
    // A slowdown has its own reason, and is not how things usually are.
    let has_slowed = |op| {
        found
            .findings
            .iter()
            .any(|own| own.slowdown.as_ref().map(|own| own.op) == op && op.is_some())
    };
    let lasting = explanations.iter().filter(|own| own.is_trouble && !has_slowed(own.op));
    let lasting = Vec::from_iter(lasting.map(|explanation| waiting(&own.analysis, explanation)));
    found.findings.extend(lasting);
    found.findings.sort_by_key(|finding| finding.at_ns);
    let Conclusions { findings, stalls, longest_stall_ns } = found;
    Ok(Analysis { findings, stalls, longest_stall_ns, ..own.analysis })
}

fn waiting(analysis: &Analysis, explanation: &Explanation) -> Finding {
    let totals = analysis.by_op.iter().find(|own| Some(own.0) == explanation.op);
    let at_ns = analysis.zoom_ns.map_or(0, |(from, _)| from);
    Finding {
        kind: FindingKind::Waiting,
        at_ns,
        duration_ns: None,
        requests: totals.map_or(0, |own| own.1.requests),
        text: explanation.text.clone(),
        unix_ns: analysis.header.unix_ns_at(analysis.origin_ns + at_ns),
        slowdown: None,
    }
}

fn pass(trace: &Trace, options: &Options) -> Result<Pass> {
    let window = Window::of(trace, options.from, options.to)?.warm(trace);
    let scope = &Scope::of(trace, &window, options);
    let mut path = critical_path::Builder::new(scope.times.clone());
    let mut known_files = KnownFiles::default();
    let parties = Stage::new(Parties::new(trace.header(), scope));
    let flow = Stage::new(Flow::new(scope));
    let timings = Stage::new(Timings::new(scope));
    let served = Stage::new(queries::Builder::new(trace.header(), scope));
    let mut reader = window.reader(trace).with_dependencies();
    reader.in_parallel(
        |chunk, new_files: &mut NewFiles| {
            path.take(chunk);
            known_files.find_new(chunk, new_files);
            Ok(())
        },
        |turn, rows, new_files| {
            parties.visit(turn, |parties| parties.take(rows, new_files, scope))?;
            flow.try_visit(turn, |flow| flow.take(rows, scope))?;
            served.visit(turn, |served| served.take(rows, scope))?;
            timings.visit(turn, |timings| timings.take(rows, scope))
        },
    )?;

    let (mut analysis, bands, levels) = timings.into_inner().finish(scope);
    analysis.header = trace.header().clone();
    analysis.origin_ns = scope.origin;
    (analysis.catalog, analysis.caveats) = reader.into_parts();
    analysis.zoom_ns = scope.zoom_ns;
    let served = served.into_inner().finish();
    let last = served.last_answer.max(served.last_wait);
    analysis.duration_ns = analysis.duration_ns.max(last.saturating_sub(scope.times.start));
    analysis.queries = served.queries;
    analysis.overlapped_queries = served.overlapped;
    analysis.other_waits = served.other_waits;
    match scope.zoom_ns {
        Some((from, to)) => analysis.duration_ns = to - from,
        None => analysis.cpu = trace.summary().and_then(|summary| summary.cpu.clone()),
    }

    let mut flow = flow.into_inner();
    flow.advance(u64::MAX);
    flow.evidence.advance(u64::MAX, None);
    let Flow { in_flight, activity, evidence, batches, .. } = flow;
    analysis.timeline = bands.join(activity);
    for (slice, band) in analysis.timeline.slices.iter_mut().zip(served.bands) {
        slice.queries = band;
    }
    analysis.submit_batches = batches.finish(scope.times.end);
    analysis.kernel_counts.clone_from(&evidence.counts);
    parties.into_inner().finish(&mut analysis);
    if in_flight.deepest > 0 && analysis.caveats.depth_of_coarse_log().is_none() {
        analysis.mean_depth = Some(in_flight.area as f64 / analysis.duration_ns.max(1) as f64);
        analysis.max_depth = Some(in_flight.deepest as u64);
    }
    let main_reason = |op| {
        let first = analysis.reasons.as_ref()?.of(op).first()?;
        (first.share >= 2.0 / 3.0).then_some(first.reason)
    };
    analysis.critical_path = path.finish(analysis.duration_ns, main_reason);
    analysis.explanations = reasons::explain(&analysis);
    Ok(Pass { analysis, evidence, levels, times: scope.times.clone() })
}

fn setting<'a>(analysis: &'a Analysis, whole: &Analysis) -> Setting<'a> {
    let has = |wanted: fn(Op) -> bool| analysis.by_op.iter().any(|&(op, _)| wanted(op));
    let others = match (has(Op::names), has(|op| op == Op::SyncRange)) {
        (true, true) => "sync_file_range calls or changes to folders",
        (true, false) => "changes to folders",
        (false, _) => "sync_file_range calls",
    };
    let classless = whole.by_op.iter().filter(|&&(op, _)| Class::timing(op).is_none());
    let classless = classless.filter_map(|(_, totals)| totals.percentiles());
    let of_others = classless.map(|usual| usual.p50).max().unwrap_or(0);
    let [reads, writes, syncs] =
        Class::ALL.map(|class| whole.class_latency(class).quantile(0.5).unwrap_or(0));
    Setting {
        origin_ns: analysis.origin_ns,
        duration_ns: analysis.duration_ns,
        header: &analysis.header,
        medians: [reads, writes, syncs, of_others],
        others,
        timeline: &analysis.timeline,
    }
}

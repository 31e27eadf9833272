//! The single pass that fills an [`Analysis`].

use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::batches::Batches;
use super::by_file::ByFile;
use super::findings::evidence::Evidence;
use super::findings::rules::{Setting, conclude};
use super::in_flight::InFlight;
use super::read_ahead::{Rows, read_ahead};
use super::slowdown::{self, Levels, Usual};
use super::slowest::Slowest;
use super::totals::Groups;
use super::{
    Analysis, Class, Distribution, LatencyEnd, Layers, TimeSpent, Totals, critical_path, devices,
    footprint, timeline,
};
use crate::window::{Window, nanoseconds};
use crate::{Api, CpuSample, Flags, Op, QueueId, Request, Result, ThreadId, Trace};

/// What to analyse.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Leaves out requests submitted earlier, counting from the trace's first.
    pub from: Option<Duration>,
    /// Leaves out requests submitted then or later.
    pub to: Option<Duration>,
    /// Ends latency at `complete` even where the reap was seen.
    pub end_at_complete: bool,
    /// The length of the timeline, so that several traces can share one. By default, the trace's.
    pub timeline_span: Option<Duration>,
    /// How many slices it has. By default from 80 to 240, by the size of the trace.
    pub timeline_slices: Option<u32>,
}

impl Analysis {
    /// Analyses a whole trace, less a replay's warm-up.
    pub fn of(trace: &Trace) -> Result<Self> {
        Self::with(trace, &Options::default())
    }

    /// Analyses a trace as `options` say.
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

/// How many slices suit a trace. A small one has too few requests to fill many.
fn slices_for(trace: &Trace) -> u32 {
    (trace.size() / 4000).clamp(80, 240) as u32
}

struct Pass {
    analysis: Analysis,
    window: Window,
    /// The times whose samples of the disks count.
    counted: Range<u64>,
    trace_end: u64,
    end_at_complete: bool,
    ops: Vec<Totals>,
    files: ByFile,
    threads: Groups,
    in_flight: InFlight,
    /// By ring: when its latest linked request ended.
    link_ends: FxHashMap<Option<QueueId>, u64>,
    timeline: timeline::Builder,
    devices: devices::Builder,
    footprint: footprint::Builder,
    evidence: Evidence,
    levels: Levels,
    slowest: Slowest,
    batches: Batches,
    last_end: u64,
    /// Asynchronous requests whose latency ends at `reap`, and at `complete`.
    ends: (u64, u64),
    cpu: CpuSample,
}

fn analyse(trace: &Trace, options: &Options) -> Result<Analysis> {
    let window = Window::of(trace, options.from, options.to)?.warm(trace);
    let start = window.times.start - window.origin;
    let length = window.length(trace);
    let span = options.timeline_span.map_or(length + 1, nanoseconds).max(1);
    let slice_ns = span
        .div_ceil(options.timeline_slices.unwrap_or(slices_for(trace)).clamp(1, 100_000).into());
    let is_whole = options.from.is_none() && options.to.is_none();
    // What the disks did before the first request is part of a whole recording.
    let counted = if is_whole && start == 0 { 0..u64::MAX } else { window.times.clone() };
    let drawn = window.times.start..window.times.start + span.min(length + 1);
    let slices = span.div_ceil(slice_ns) as usize;
    let mut path = critical_path::Builder::new(window.times.clone());
    let mut pass = Pass {
        footprint: footprint::Builder::new(window.times.start, slice_ns, slices),
        levels: Levels::default(),
        slowest: Slowest::default(),
        devices: devices::Builder::new(window.origin, drawn, slice_ns),
        counted,
        analysis: Analysis {
            header: trace.header().clone(),
            origin_ns: window.origin,
            response_by_op: vec![Distribution::default(); Op::ALL.len()],
            layers_by_op: vec![Layers::default(); Op::ALL.len()],
            time_by_op: vec![TimeSpent::default(); Op::ALL.len()],
            ..Analysis::default()
        },
        timeline: timeline::Builder::new(window.times.start, slice_ns, slices),
        in_flight: InFlight::new(window.times.clone()),
        link_ends: FxHashMap::default(),
        window,
        trace_end: trace.last_ns(),
        end_at_complete: options.end_at_complete,
        ops: Op::ALL.iter().map(|_| Totals::timed()).collect(),
        files: ByFile::default(),
        threads: Groups::default(),
        evidence: Evidence::default(),
        batches: Batches::default(),
        last_end: 0,
        ends: (0, 0),
        cpu: CpuSample::default(),
    };
    let mut reader = pass.window.reader(trace).with_dependencies();
    read_ahead(&mut reader, |chunk| path.take(chunk), |rows| pass.chunk(rows))?;
    (pass.analysis.catalog, pass.analysis.caveats) = reader.into_parts();
    if is_whole {
        pass.analysis.cpu = trace.summary().and_then(|summary| summary.cpu.clone());
    } else {
        pass.analysis.zoom_ns = Some((start, start + length));
    }
    let mut analysis = pass.finish(trace)?;
    analysis.critical_path = path.finish(analysis.duration_ns);
    Ok(analysis)
}

impl Pass {
    fn chunk(&mut self, chunk: &Rows) -> Result<()> {
        let window = self.window.times.clone();
        for gap in &chunk.gaps {
            self.batches.loss(gap);
        }
        let mut new_files = chunk.new_files.iter().peekable();
        for (index, request) in chunk.requests.iter().enumerate() {
            if let Some((_, file)) = new_files.next_if(|(first, _)| *first == index) {
                self.files.define(request.file, file, request.op);
                self.devices.define(request.file, file);
            }
            // One from outside the window may be in flight during it, or end a stall that began in it.
            let start = self.follow(request)?;
            if window.contains(&request.submit) {
                self.request(request, start);
            }
        }
        for wait in chunk.waits.iter().filter(|wait| window.contains(&wait.end)) {
            self.analysis.waits += 1;
            if let Some(reaped @ 1..) = wait.reaped {
                self.analysis.reap_batches.record(reaped.into());
            }
        }
        let Range { start, end } = self.counted;
        for sample in chunk.loads.iter().filter(|load| load.end_ns > start && load.start_ns < end) {
            self.devices.sample(sample);
            self.evidence.counted(sample);
        }
        for sample in &chunk.cpu {
            let before = std::mem::replace(&mut self.cpu, *sample);
            let used = |sample: &CpuSample| Some(sample.user_ns?.saturating_add(sample.system_ns?));
            if let Some(total) = used(sample) {
                let used = total.saturating_sub(used(&before).unwrap_or(0));
                self.timeline.cpu_used(
                    before.time_ns,
                    sample.time_ns.min(crate::limits::TIME_NS),
                    used,
                );
            }
            // A recording samples only when the counter has moved, so the theft was recent.
            let stolen = sample.steal_ns.saturating_sub(before.steal_ns);
            let from = before
                .time_ns
                .max(sample.time_ns.saturating_sub(stolen.saturating_add(200_000_000)));
            if stolen > 0 {
                self.evidence.stolen(from, sample.time_ns, stolen);
            }
        }
        Ok(())
    }

    /// Returns when the kernel was free to begin the request.
    #[inline]
    fn follow(&mut self, request: &Request) -> Result<u64> {
        let submit = request.submit;
        self.in_flight.advance(submit, &mut self.timeline, &mut self.evidence.stalls);
        if submit < self.window.times.end && request.accept >= Some(self.window.times.start) {
            self.evidence.submit_call(request);
        }
        let (end, bytes) = match request.complete.or(request.reap) {
            Some(left_kernel) => (left_kernel, Some(request.bytes())),
            None if request.unfinished() => (self.trace_end.max(submit), None),
            None => return Ok(submit),
        };
        let mut start = submit;
        if request.flags.contains(Flags::AFTER_LINK) {
            start =
                self.link_ends.get(&request.queue).map_or(submit, |&time| time.clamp(submit, end));
        }
        if request.flags.contains(Flags::LINKED) {
            self.link_ends.insert(request.queue, end);
        }
        self.in_flight.add(start..end, request, bytes).map(|()| start)
    }

    #[inline]
    fn request(&mut self, request: &Request, start: u64) {
        let submit = request.submit;
        let is_sync = request.api.is_synchronous();
        let end = request.end_for(self.end_at_complete);
        let latency = end.map(|end| end - submit);
        let lag = request.due.map(|due| submit.saturating_sub(due));
        self.last_end = self.last_end.max(request.end().unwrap_or(submit));
        self.ops[request.op as usize].add(request, latency);
        self.files.add(request, latency);
        self.threads.at(request.thread.0).add(request, latency);
        self.devices.request(request);
        self.footprint.add(request, self.files.inode_of(request.file));
        self.evidence.request(request, start, self.trace_end);
        if let Some(latency) = latency {
            self.slowest.add(request, latency);
            self.levels.add(request.op, submit, latency, request.bytes());
        }

        self.timeline.submitted(submit, Class::timing(request.op), latency, lag);
        if request.unfinished() {
            self.analysis.unfinished += 1;
            let age = self.trace_end.saturating_sub(submit);
            self.timeline.never_finished(submit, Class::of(request.op), age);
        } else if request.end().is_none() {
            self.timeline.ended(submit, request.bytes());
        }

        let analysis = &mut self.analysis;
        analysis.unobserved += u64::from(end.is_none() && !request.unfinished());
        analysis.cached_reads.add(request);
        analysis.cqe_timed += u64::from(request.flags.contains(Flags::CQE_TIME));
        analysis.layers_by_op[request.op as usize].add(request);
        if let Some(end) = end {
            analysis.time_by_op[request.op as usize].add(request, end);
        }
        // A fault's range may span pages that were cached already.
        let is_short = request.op.transfers()
            && request.api != Api::Mmap
            && request.result.is_some_and(|got| (got as u64) < request.length);
        analysis.short_transfers += u64::from(is_short);
        if let Some((due, lag)) = request.due.zip(lag) {
            let (first, last) = analysis.due_ns.unwrap_or((due, due));
            analysis.due_ns = Some((first.min(due), last.max(due)));
            analysis.lag.record(lag);
            if let Some(latency) = latency {
                analysis.response_by_op[request.op as usize].record(lag + latency);
            }
        }
        if is_sync {
            analysis.phases.in_kernel += latency.unwrap_or(0) as f64;
        } else {
            self.asynchronous(request, end);
        }
    }

    #[inline]
    fn asynchronous(&mut self, request: &Request, end: Option<u64>) {
        let analysis = &mut self.analysis;
        self.batches.request(request);
        if let Some(accept) = request.accept {
            analysis.slat.record(accept - request.submit);
        }
        if let (Some(complete), Some(reap)) = (request.complete, request.reap) {
            analysis.reap_delay.record(reap.saturating_sub(complete));
        }
        let Some(end) = end else { return };
        if let Some(accept) = request.accept {
            analysis.clat.record(end.saturating_sub(accept));
        }
        let at_reap = request.reap.is_some() && !self.end_at_complete;
        *(if at_reap { &mut self.ends.0 } else { &mut self.ends.1 }) += 1;

        let accept = request.accept.unwrap_or(request.submit).min(end);
        analysis.phases.submitting += (accept - request.submit) as f64;
        match request.complete.map(|complete| complete.clamp(accept, end)) {
            Some(complete) => {
                analysis.phases.in_kernel += (complete - accept) as f64;
                analysis.phases.awaiting_reap += (end - complete) as f64;
            }
            None => analysis.phases.undivided += (end - accept) as f64,
        }
    }

    fn finish(mut self, trace: &Trace) -> Result<Analysis> {
        self.in_flight.advance(u64::MAX, &mut self.timeline, &mut self.evidence.stalls);
        let mut analysis = self.analysis;
        analysis.totals = Totals::timed();
        for totals in &self.ops {
            analysis.totals.merge(totals);
        }
        for response in &analysis.response_by_op {
            analysis.response.merge(response);
        }
        for layers in &analysis.layers_by_op {
            analysis.layers.merge(layers);
        }
        (analysis.devices, analysis.neighbours) = self.devices.finish();
        analysis.kernel_counts.clone_from(&self.evidence.counts);
        let has = |wanted: fn(Op) -> bool| {
            Op::ALL.iter().any(|&op| wanted(op) && self.ops[op as usize].requests > 0)
        };
        let others = match (has(Op::names), has(|op| op == Op::SyncRange)) {
            (true, true) => "sync_file_range calls or changes to folders",
            (true, false) => "changes to folders",
            (false, _) => "sync_file_range calls",
        };
        let classless = Op::ALL.iter().filter(|&&op| Class::timing(op).is_none());
        let classless = classless.filter_map(|&op| self.ops[op as usize].percentiles());
        let of_others = classless.map(|usual| usual.p50).max().unwrap_or(0);
        analysis.by_op = Op::ALL
            .iter()
            .copied()
            .zip(self.ops)
            .filter(|(_, totals)| totals.requests > 0)
            .collect();
        analysis.footprint = self.footprint.finish(|id| self.files.namesake(id));
        analysis.slowest = self.slowest.requests;
        analysis.by_file = self.files.ranked();
        analysis.by_thread = self.threads.ranked(ThreadId);
        analysis.submit_batches = self.batches.finish(self.window.times.end);

        let last =
            if analysis.unfinished > 0 { self.last_end.max(self.trace_end) } else { self.last_end };
        analysis.duration_ns = match analysis.zoom_ns {
            Some((from, to)) => to - from,
            None => last.saturating_sub(self.window.times.start),
        };
        if self.in_flight.deepest > 0 {
            analysis.mean_depth = Some(self.in_flight.area / analysis.duration_ns.max(1) as f64);
            analysis.max_depth = Some(self.in_flight.deepest as u64);
        }
        let timed = analysis.totals.latency.as_ref().map_or(0, |latency| latency.count());
        // A few requests whose reap the recording's end cut off do not make a trace mixed.
        analysis.latency_end = match self.ends {
            _ if timed == 0 => None,
            (reap, complete) if complete <= reap / 100 => Some(LatencyEnd::Reap),
            (0, _) => Some(LatencyEnd::Complete),
            _ => Some(LatencyEnd::Mixed),
        };
        let super::Phases { submitting, in_kernel, awaiting_reap, undivided } =
            &mut analysis.phases;
        for phase in [submitting, in_kernel, awaiting_reap, undivided] {
            *phase /= timed.max(1) as f64;
        }
        analysis.timeline = self.timeline.finish();
        let [reads, writes, syncs] =
            Class::ALL.map(|class| analysis.class_latency(class).quantile(0.5).unwrap_or(0));
        let setting = Setting {
            origin_ns: analysis.origin_ns,
            duration_ns: analysis.duration_ns,
            header: &analysis.header,
            medians: [reads, writes, syncs, of_others],
            others,
            timeline: &analysis.timeline,
        };
        let found = conclude(&self.evidence, &setting);
        analysis.findings = found.findings;
        analysis.stalls = found.stalls;
        analysis.longest_stall_ns = found.longest_stall_ns;
        let usual = Usual { evidence: &self.evidence, end_at_complete: self.end_at_complete };
        analysis.findings.extend(slowdown::find(trace, &analysis, &self.levels, &usual)?);
        analysis.findings.sort_by_key(|finding| finding.at_ns);
        Ok(analysis)
    }
}

//! The single pass that fills an [`Analysis`].

use std::time::Duration;

use super::ahead::{Rows, read_ahead};
use super::findings::Evidence;
use super::flight::Flight;
use super::totals::Groups;
use super::{Analysis, Class, LatencyEnd, Options, Totals, timeline};
use crate::{Api, CpuSample, Error, FileId, Flags, Op, Request, Result, ThreadId, Trace};

/// How many slices suit a trace. A small one has too few requests to fill many.
pub(super) fn slices_for(trace: &Trace) -> u32 {
    (trace.size() / 4000).clamp(80, 240) as u32
}

/// The part of a trace to analyse, in the trace's time.
pub(super) struct Window {
    origin: u64,
    pub start: u64,
    pub end: u64,
    /// Requests submitted then or later are left out.
    before: u64,
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().min(crate::limits::TIME_NS.into()) as u64
}

fn origin(trace: &Trace) -> Result<u64> {
    Ok(trace.requests().next().transpose()?.map_or(0, |first| first.submit))
}

/// Turns times counted from a trace's first request into the trace's own.
pub(crate) fn window(
    trace: &Trace,
    from: Option<Duration>,
    to: Option<Duration>,
) -> Result<std::ops::Range<u64>> {
    if from.zip(to).is_some_and(|(from, to)| from >= to) {
        return Err(Error::Invalid("--from must be earlier than --to".into()));
    }
    let origin = origin(trace)?;
    Ok(origin + from.map_or(0, nanoseconds)..to.map_or(u64::MAX, |to| origin + nanoseconds(to)))
}

impl Window {
    pub fn of(trace: &Trace, options: &Options) -> Result<Self> {
        let (origin, times) = (origin(trace)?, window(trace, options.from, options.to)?);
        let warmup = trace.header().replay.as_ref().map_or(0, |replay| replay.warmup_ns);
        let start = times.start.max(warmup.min(crate::limits::TIME_NS));
        let before = times.end;
        Ok(Self { origin, start, end: trace.last_ns().min(before).max(start), before })
    }
}

struct Pass {
    analysis: Analysis,
    window: Window,
    trace_end: u64,
    end_at_complete: bool,
    ops: Vec<Totals>,
    files: Groups,
    threads: Groups,
    flight: Flight,
    timeline: timeline::Builder,
    evidence: Evidence,
    /// By thread: the batch that it is submitting, and its size so far.
    batches: Vec<(u64, u64)>,
    last_end: u64,
    /// Asynchronous requests whose latency ends at `reap`, and at `complete`.
    ends: (u64, u64),
    cpu: CpuSample,
}

pub(super) fn analyse(trace: &Trace, options: &Options) -> Result<Analysis> {
    let window = Window::of(trace, options)?;
    let span = options.timeline_span.map_or(window.end - window.start + 1, nanoseconds).max(1);
    let slice_ns = span
        .div_ceil(options.timeline_slices.unwrap_or(slices_for(trace)).clamp(1, 100_000).into());
    let mut pass = Pass {
        analysis: Analysis {
            header: trace.header().clone(),
            origin_ns: window.origin,
            ..Analysis::default()
        },
        timeline: timeline::Builder::new(window.start, slice_ns, span.div_ceil(slice_ns) as usize),
        flight: Flight::new(window.start..window.before),
        window,
        trace_end: trace.last_ns(),
        end_at_complete: options.end_at_complete,
        ops: Op::ALL.iter().map(|_| Totals::timed()).collect(),
        files: Groups::default(),
        threads: Groups::default(),
        evidence: Evidence::default(),
        batches: Vec::new(),
        last_end: 0,
        ends: (0, 0),
        cpu: CpuSample::default(),
    };
    let mut reader = trace.reader();
    read_ahead(&mut reader, |rows| pass.chunk(rows))?;
    (pass.analysis.catalog, pass.analysis.caveats) = reader.into_parts();
    if options.from.is_none() && options.to.is_none() {
        pass.analysis.cpu = trace.summary().and_then(|summary| summary.cpu.clone());
    } else {
        let Window { origin, start, end, .. } = pass.window;
        pass.analysis.zoom_ns = Some((start - origin, end - origin));
    }
    Ok(pass.finish())
}

impl Pass {
    fn chunk(&mut self, chunk: &Rows) -> Result<()> {
        let window = self.window.start..self.window.before;
        for request in &chunk.requests {
            // One from outside the window may be in flight during it, or end a stall that began in it.
            self.follow(request)?;
            if window.contains(&request.submit) {
                self.request(request);
            }
        }
        for wait in chunk.waits.iter().filter(|wait| window.contains(&wait.end)) {
            self.analysis.waits += 1;
            if let Some(reaped @ 1..) = wait.reaped {
                self.analysis.reap_batches.record(reaped.into());
            }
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

    #[inline]
    fn follow(&mut self, request: &Request) -> Result<()> {
        let (submit, class) = (request.submit, Class::of(request.op));
        self.flight.advance(submit, &mut self.timeline, &mut self.evidence.stalls);
        if submit < self.window.before && request.accept >= Some(self.window.start) {
            self.evidence.submit_call(request);
        }
        match request.complete.or(request.reap) {
            Some(left_kernel) => {
                self.flight.submit(submit, left_kernel, class, Some(request.bytes()))
            }
            None if request.unfinished() => {
                self.flight.submit(submit, self.trace_end.max(submit), class, None)
            }
            None => Ok(()),
        }
    }

    #[inline]
    fn request(&mut self, request: &Request) {
        let (submit, class, is_sync) =
            (request.submit, Class::of(request.op), request.api == Api::Sync);
        let end = if self.end_at_complete && !is_sync { request.complete } else { request.end() };
        let latency = end.map(|end| end - submit);
        let lag = request.due.map(|due| submit.saturating_sub(due));
        self.last_end = self.last_end.max(request.end().unwrap_or(submit));
        self.ops[request.op as usize].add(request, latency);
        self.files.at(request.file.0).add(request, latency);
        self.threads.at(request.thread.0).add(request, latency);
        self.evidence.request(request, self.trace_end);

        self.timeline.submitted(submit, class, latency, lag);
        if request.unfinished() {
            self.analysis.unfinished += 1;
            self.timeline.never_finished(submit, class, self.trace_end.saturating_sub(submit));
        } else if request.end().is_none() {
            self.timeline.ended(submit, request.bytes());
        }

        let analysis = &mut self.analysis;
        analysis.unobserved += u64::from(end.is_none() && !request.unfinished());
        analysis.cqe_timed += u64::from(request.flags.contains(Flags::CQE_TIME));
        let is_short = request.op.transfers()
            && request.result.is_some_and(|got| (got as u64) < request.length);
        analysis.short_transfers += u64::from(is_short);
        if let Some(lag) = lag {
            analysis.lag.record(lag);
            latency.into_iter().for_each(|latency| analysis.response.record(lag + latency));
        }
        if is_sync {
            analysis.phases.in_kernel += latency.unwrap_or(0) as f64;
        } else {
            self.asynchronous(request, end);
        }
    }

    #[inline]
    fn asynchronous(&mut self, request: &Request, end: Option<u64>) {
        let (analysis, thread) = (&mut self.analysis, request.thread.0 as usize);
        if self.batches.len() <= thread {
            self.batches.resize(thread + 1, (0, 0));
        }
        let (batch, size) = &mut self.batches[thread];
        if std::mem::replace(batch, request.batch) != request.batch && *size > 0 {
            analysis.submit_batches.record(std::mem::take(size));
        }
        *size += 1;

        request.accept.into_iter().for_each(|accept| analysis.slat.record(accept - request.submit));
        if let (Some(complete), Some(reap)) = (request.complete, request.reap) {
            analysis.reap_delay.record(reap.saturating_sub(complete));
        }
        let Some(end) = end else { return };
        request
            .accept
            .into_iter()
            .for_each(|accept| analysis.clat.record(end.saturating_sub(accept)));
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

    fn finish(mut self) -> Analysis {
        self.flight.advance(u64::MAX, &mut self.timeline, &mut self.evidence.stalls);
        let mut analysis = self.analysis;
        analysis.totals = Totals::timed();
        self.ops.iter().for_each(|totals| analysis.totals.merge(totals));
        analysis.by_op = Op::ALL
            .iter()
            .copied()
            .zip(self.ops)
            .filter(|(_, totals)| totals.requests > 0)
            .collect();
        analysis.by_file = self.files.ranked(FileId);
        analysis.by_thread = self.threads.ranked(ThreadId);
        self.batches
            .iter()
            .filter(|(_, size)| *size > 0)
            .for_each(|(_, size)| analysis.submit_batches.record(*size));

        let last =
            if analysis.unfinished > 0 { self.last_end.max(self.trace_end) } else { self.last_end };
        analysis.duration_ns = match analysis.zoom_ns {
            Some((from, to)) => to - from,
            None => last.saturating_sub(self.window.start),
        };
        if self.flight.deepest > 0 {
            analysis.mean_depth = Some(self.flight.area / analysis.duration_ns.max(1) as f64);
            analysis.max_depth = Some(self.flight.deepest as u64);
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
        self.evidence.conclude(&mut analysis);
        analysis
    }
}

//! The part of the pass that takes each request's own times.

use super::scope::Scope;
use super::slowdown::Levels;
use super::slowest::Slowest;
use super::timeline::Bands;
use super::{Analysis, Class, Distribution, LatencyEnd, Layers, Phases, TimeSpent, Totals, float};
use crate::reader::Rows;
use crate::{Api, Flags, Op, Request};

pub(super) struct Timings {
    analysis: Analysis,
    ops: Vec<Totals>,
    bands: Bands,
    levels: Levels,
    slowest: Slowest,
    last_end: u64,
    /// Asynchronous requests whose latency ends at `reap`, and at `complete`.
    ends: (u64, u64),
}

impl Timings {
    pub fn new(scope: &Scope) -> Self {
        Self {
            analysis: Analysis {
                response_by_op: vec![Distribution::default(); Op::ALL.len()],
                layers_by_op: vec![Layers::default(); Op::ALL.len()],
                time_by_op: vec![TimeSpent::default(); Op::ALL.len()],
                ..Analysis::default()
            },
            ops: Op::ALL.iter().map(|_| Totals::timed()).collect(),
            bands: Bands::new(scope.timeline.clone()),
            levels: Levels::default(),
            slowest: Slowest::default(),
            last_end: 0,
            ends: (0, 0),
        }
    }

    pub fn take(&mut self, rows: &Rows, scope: &Scope) {
        for request in rows.requests().iter().filter(|own| scope.times.contains(&own.submit)) {
            self.request(request, scope);
        }
        for wait in rows.events.waits.iter().filter(|wait| scope.times.contains(&wait.end)) {
            self.analysis.waits += 1;
            if let Some(reaped @ 1..) = wait.reaped {
                self.analysis.reap_batches.record(reaped.into());
            }
        }
    }

    #[inline]
    fn request(&mut self, request: &Request, scope: &Scope) {
        let analysis = &mut self.analysis;
        let submit = request.submit;
        let end = request.end_for(scope.end_at_complete);
        let latency = end.map(|end| end - submit);
        let lag = request.due.map(|due| submit.saturating_sub(due));
        self.last_end = self.last_end.max(request.end().unwrap_or(submit));
        self.ops[request.op as usize].add(request, latency);
        self.bands.submitted(submit, Class::timing(request.op), latency, lag);
        self.levels.moved(request);
        if let Some(end) = end {
            self.slowest.add(request, end - submit);
            self.levels.add(request.op, submit, end - submit, request.bytes());
            analysis.time_by_op[request.op as usize].add(request, end);
        } else if request.unfinished() {
            analysis.unfinished += 1;
            let age = scope.trace_end.saturating_sub(submit);
            self.bands.never_finished(Class::of(request.op), age);
        } else {
            analysis.unobserved += 1;
        }

        analysis.cached_reads.add(request);
        analysis.faults.add(request);
        analysis.cqe_timed += u64::from(request.flags.contains(Flags::CQE_TIME));
        if request.block.is_some() {
            analysis.layers_by_op[request.op as usize].add(request);
        }
        // A fault's range may span pages that were cached already.
        let is_short = request.result.is_some_and(|got| (got as u64) < request.length)
            && request.op.transfers()
            && request.api != Api::Mmap;
        analysis.short_transfers += u64::from(is_short);
        if let Some((due, lag)) = request.due.zip(lag) {
            let (first, last) = analysis.due_ns.unwrap_or((due, due));
            analysis.due_ns = Some((first.min(due), last.max(due)));
            analysis.lag.record(lag);
            if let Some(latency) = latency {
                analysis.response_by_op[request.op as usize].record(lag + latency);
            }
        }
        if request.api.is_synchronous() {
            analysis.phases.in_kernel += float(latency.unwrap_or(0));
        } else {
            self.asynchronous(request, end, scope);
        }
    }

    #[inline]
    fn asynchronous(&mut self, request: &Request, end: Option<u64>, scope: &Scope) {
        let analysis = &mut self.analysis;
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
        let at_reap = request.reap.is_some() && !scope.end_at_complete;
        *(if at_reap { &mut self.ends.0 } else { &mut self.ends.1 }) += 1;

        let accept = request.accept.unwrap_or(request.submit).min(end);
        analysis.phases.submitting += float(accept - request.submit);
        match request.complete.map(|complete| complete.clamp(accept, end)) {
            Some(complete) => {
                analysis.phases.in_kernel += float(complete - accept);
                analysis.phases.awaiting_reap += float(end - complete);
            }
            None => analysis.phases.undivided += float(end - accept),
        }
    }

    /// An analysis that has this part's figures, and what the findings need besides.
    pub fn finish(self, scope: &Scope) -> (Analysis, Bands, Levels) {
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
        let by_op = Op::ALL.iter().copied().zip(self.ops);
        analysis.by_op = by_op.filter(|(_, totals)| totals.requests > 0).collect();
        analysis.slowest = self.slowest.requests;
        let last = self.last_end.max(if analysis.unfinished > 0 { scope.trace_end } else { 0 });
        analysis.duration_ns = last.saturating_sub(scope.times.start);

        let timed = analysis.totals.latency.as_ref().map_or(0, |latency| latency.count());
        // A few requests whose reap the recording's end cut off do not make a trace mixed.
        analysis.latency_end = match self.ends {
            _ if timed == 0 => None,
            (reap, complete) if complete <= reap / 100 => Some(LatencyEnd::Reap),
            (0, _) => Some(LatencyEnd::Complete),
            _ => Some(LatencyEnd::Mixed),
        };
        let Phases { submitting, in_kernel, awaiting_reap, undivided } = &mut analysis.phases;
        for phase in [submitting, in_kernel, awaiting_reap, undivided] {
            *phase /= timed.max(1) as f64;
        }
        (analysis, self.bands, self.levels)
    }
}

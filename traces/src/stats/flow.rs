//! The part of the pass that follows requests through time: what is in flight, and what went wrong.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::batches::Batches;
use super::findings::evidence::Evidence;
use super::in_flight::InFlight;
use super::scope::Scope;
use super::timeline::Activity;
use crate::reader::Rows;
use crate::{CpuSample, Flags, QueueId, Request, Result, limits};

pub(super) struct Flow {
    window: Range<u64>,
    trace_end: u64,
    pub in_flight: InFlight,
    /// By ring: when its latest linked request ended.
    link_ends: FxHashMap<Option<QueueId>, u64>,
    pub activity: Activity,
    pub evidence: Evidence,
    pub batches: Batches,
    cpu: CpuSample,
}

impl Flow {
    pub fn new(scope: &Scope) -> Self {
        Self {
            window: scope.times.clone(),
            trace_end: scope.trace_end,
            in_flight: InFlight::new(scope.times.clone()),
            link_ends: FxHashMap::default(),
            activity: Activity::new(scope.timeline.clone()),
            evidence: Evidence::default(),
            batches: Batches::default(),
            cpu: CpuSample::default(),
        }
    }

    pub fn take(&mut self, rows: &Rows, scope: &Scope) -> Result<()> {
        for gap in &rows.events.context.gaps {
            self.batches.loss(gap);
        }
        for request in rows.requests() {
            // One from outside the window may be in flight during it, or end a stall that began in it.
            let start = self.follow(request)?;
            if !self.window.contains(&request.submit) {
                continue;
            }
            self.evidence.request(request, start, self.trace_end);
            if request.end().is_none() && !request.unfinished() {
                self.activity.ended(request.submit, request.bytes());
            }
            if !request.api.is_synchronous() {
                self.batches.request(request);
            }
        }
        for sample in scope.loads(rows) {
            self.evidence.counted(sample);
        }
        for sample in &rows.events.context.cpu {
            self.sample_cpu(sample);
        }
        Ok(())
    }

    /// Returns when the kernel was free to begin the request.
    #[inline]
    fn follow(&mut self, request: &Request) -> Result<u64> {
        let submit = request.submit;
        self.advance(submit);
        self.evidence.advance(submit, Some(request));
        if submit < self.window.end && request.accept >= Some(self.window.start) {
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
    pub fn advance(&mut self, to: u64) {
        self.in_flight.advance(to, &mut self.activity, &mut self.evidence.stalls);
    }

    fn sample_cpu(&mut self, sample: &CpuSample) {
        let before = std::mem::replace(&mut self.cpu, *sample);
        let used = |sample: &CpuSample| Some(sample.user_ns?.saturating_add(sample.system_ns?));
        if let Some(total) = used(sample) {
            let used = total.saturating_sub(used(&before).unwrap_or(0));
            self.activity.cpu_used(before.time_ns, sample.time_ns.min(limits::TIME_NS), used);
        }
        // A recording samples only when the counter has moved, so the theft was recent.
        let stolen = sample.steal_ns.saturating_sub(before.steal_ns);
        let from =
            before.time_ns.max(sample.time_ns.saturating_sub(stolen.saturating_add(200_000_000)));
        if stolen > 0 {
            self.evidence.stolen(from, sample.time_ns, stolen);
        }
    }
}

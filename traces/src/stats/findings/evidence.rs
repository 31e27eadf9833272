//! What the pass over the requests gathers for the findings.

use std::collections::BTreeMap;
use std::ops::Range;

use super::reaping::Reaping;
use crate::stats::episodes::{Episode, Episodes, NOTABLE_NS};
use crate::stats::in_flight::is_bulk;
use crate::{Flags, IoCounts, LoadSample, Request};

/// How often something happened, and when first.
#[derive(Default)]
pub struct Tally {
    pub count: u64,
    pub first: u64,
    pub worst: u64,
}

impl Tally {
    fn add(&mut self, time: u64, size: u64) {
        self.first = if self.count == 0 { time } else { self.first.min(time) };
        self.count += 1;
        self.worst = self.worst.max(size);
    }
}

#[derive(Default)]
pub struct Evidence {
    pub stalls: Episodes,
    /// Stretches of time, and how much of each a hypervisor took from all the CPUs together.
    steal: Vec<(u64, u64, u64)>,
    pub blocked: Episodes,
    pub slow: Episodes,
    pub asynchronous: u64,
    pub slow_submits: Tally,
    reaping: Reaping,
    pub late_reaps: Tally,
    /// Those that were late because their thread was blocked in a submit call.
    pub held_reaps: Tally,
    pub hand_offs: Tally,
    /// By error number.
    pub errors: BTreeMap<u16, Tally>,
    pub stuck: Tally,
    pub counts: Option<IoCounts>,
    /// From the first to the last sample that had much unseen I/O, and the most that one had.
    pub unseen: (Range<u64>, u64),
}

impl Evidence {
    #[inline]
    pub fn submit_call(&mut self, request: &Request) {
        let length = request.accept.map_or(0, |accept| accept - request.submit);
        if length >= NOTABLE_NS && !request.api.is_synchronous() {
            self.blocked.add(Episode::of(request, request.submit, length));
        }
    }

    /// Judges the reaps up to `now`, when `next` is submitted.
    #[inline]
    pub fn advance(&mut self, now: u64, next: Option<&Request>) {
        while let Some(late) = self.reaping.next_judged(now) {
            let tally = if late.was_blocked { &mut self.held_reaps } else { &mut self.late_reaps };
            tally.add(late.complete, late.delay);
        }
        if let Some(request) = next.filter(|request| !request.api.is_synchronous()) {
            self.reaping.submit_call(request);
        }
    }

    /// `start` is when the kernel was free to begin it.
    #[inline]
    pub fn request(&mut self, request: &Request, start: u64, trace_end: u64) {
        let submit = request.submit;
        if let Some(code) = request.result.filter(|&result| result < 0) {
            self.errors.entry(code.unsigned_abs().min(4095) as u16).or_default().add(submit, 0);
        }
        let in_kernel = request.complete.or(request.reap).map_or(0, |end| end - start);
        if in_kernel >= 10 * NOTABLE_NS && !is_bulk(request) {
            self.slow.add(Episode::of(request, start, in_kernel));
        }
        if request.unfinished() && trace_end.saturating_sub(submit) >= 10 * NOTABLE_NS {
            self.stuck.add(submit, trace_end - submit);
        }
        if request.api.is_synchronous() {
            return;
        }
        self.asynchronous += 1;
        let slat = request.accept.map_or(0, |accept| accept - submit);
        if (1_000_000..NOTABLE_NS).contains(&slat)
            && request.latency().is_some_and(|latency| slat >= latency / 10 * 9)
        {
            self.slow_submits.add(submit, slat);
        }
        if let (Some(complete), Some(reap)) = (request.complete, request.reap) {
            let delay = reap.saturating_sub(complete);
            // A wait for several may well last as long again as the first of them took.
            let excused = (complete - submit) * if request.reap_minimum > 1 { 2 } else { 1 };
            // Time that the thread spent blocked in this request's call is that call's finding.
            if delay >= NOTABLE_NS / 10 && delay > excused && delay > 2 * slat {
                self.reaping.add(request, complete, reap);
            }
        }
        if request.flags.contains(Flags::IO_WQ) && request.op.transfers() {
            self.hand_offs.add(submit, 0);
        }
    }

    pub fn counted(&mut self, sample: &LoadSample) {
        let Some(counts) = &sample.counts else { return };
        self.counts.get_or_insert_default().add(counts);
        let (read, written) = counts.unseen_bytes();
        let bytes = read.saturating_add(written);
        let (times, most) = &mut self.unseen;
        if bytes / 16 >= *most && bytes > 0 {
            *times = sample.start_ns..sample.end_ns;
        } else if bytes > *most / 16 {
            times.end = times.end.max(sample.end_ns);
        }
        *most = bytes.max(*most);
    }

    pub fn stolen(&mut self, from: u64, to: u64, steal_ns: u64) {
        match self.steal.get_mut(1 << 20) {
            Some(last) => *last = (last.0, to, last.2.saturating_add(steal_ns)),
            None => self.steal.push((from, to, steal_ns)),
        }
    }

    pub fn stolen_during(&self, start: u64, end: u64) -> u64 {
        let overlapping = self.steal.iter().filter(|&&(from, to, _)| from < end && to > start);
        overlapping.fold(0, |sum, sample| sum.saturating_add(sample.2))
    }
}

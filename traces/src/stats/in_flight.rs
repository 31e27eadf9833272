//! Follows what is in flight, for depth, throughput and stalls.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::Class;
use super::episodes::{Episode, Episodes, NOTABLE_NS};
use super::timeline::Activity;
use crate::{Error, Flags, Request, Result, limits};

/// When a request leaves the kernel, and below that its bytes and its class. As one number, it is
/// compared without a branch.
type End = u128;

/// Marks a request that the trace's end cut off, in the place of its bytes.
const CUT_OFF: u64 = u64::MAX >> 3;
/// In the place of a class, for what is never a stall.
const BULK: usize = 4;

/// Whether it is a copy that took long only by being large: it moved a megabyte in each notable time.
#[inline]
pub(super) fn is_bulk(request: &Request) -> bool {
    request.flags.intersects(Flags::COPIES)
        && request.latency().is_some_and(|latency| request.bytes() >> 20 > latency / NOTABLE_NS)
}

#[derive(Clone, Copy, Default)]
struct ClassState {
    count: u64,
    /// Since when none of those has completed.
    quiet_since: u64,
}

#[derive(Default)]
pub(super) struct InFlight {
    ends: BinaryHeap<Reverse<End>>,
    /// Requests that wait behind a link, by when they are let go.
    held: BinaryHeap<Reverse<(u64, End)>>,
    now: u64,
    classes: [ClassState; 5],
    /// The times that the two figures below are of.
    window: Range<u64>,
    pub deepest: usize,
    /// The integral of depth over time.
    pub area: u128,
}

impl InFlight {
    pub fn new(window: Range<u64>) -> Self {
        Self { window, ..Self::default() }
    }

    /// Adds a request that the kernel has for `span`, which starts no earlier than the last
    /// `advance`. `bytes` is `None` if the span ends only because the trace does.
    #[inline]
    pub fn add(&mut self, span: Range<u64>, request: &Request, bytes: Option<u64>) -> Result<()> {
        let index = if is_bulk(request) { BULK } else { Class::index(Class::timing(request.op)) };
        let end =
            End::from(span.end) << 64 | End::from(bytes.unwrap_or(CUT_OFF) << 3 | index as u64);
        if span.start > self.now {
            self.held.push(Reverse((span.start, end)));
        } else {
            self.start(end);
        }
        if self.ends.len() + self.held.len() > limits::IN_FLIGHT {
            return Err(Error::limit("requests in flight", limits::IN_FLIGHT));
        }
        Ok(())
    }

    #[inline]
    fn start(&mut self, end: End) {
        let class = &mut self.classes[(end & 7) as usize];
        if class.count == 0 {
            class.quiet_since = self.now;
        }
        class.count += 1;
        self.ends.push(Reverse(end));
        if self.window.contains(&self.now) {
            self.deepest = self.deepest.max(self.ends.len());
        }
    }

    #[inline]
    pub fn advance(&mut self, to: u64, timeline: &mut Activity, stalls: &mut Episodes) {
        while let Some(&Reverse((start, end))) = self.held.peek().filter(|next| next.0.0 <= to) {
            self.held.pop();
            self.complete_until(start, timeline, stalls);
            self.start(end);
        }
        self.complete_until(to, timeline, stalls);
    }

    #[inline(always)]
    fn complete_until(&mut self, to: u64, timeline: &mut Activity, stalls: &mut Episodes) {
        while let Some(&Reverse(next)) = self.ends.peek().filter(|next| (next.0 >> 64) as u64 <= to)
        {
            let (end, packed) = ((next >> 64) as u64, next as u64);
            self.pass_time(end, timeline);
            self.ends.pop();
            let index = (packed & 7) as usize;
            let ClassState { count, quiet_since } = self.classes[index];
            let length = end.saturating_sub(quiet_since);
            if length >= NOTABLE_NS
                && index != BULK
                && end > self.window.start
                && quiet_since < self.window.end
            {
                let class = Class::ALL.get(index).copied();
                stalls.add(Episode { start: quiet_since, length, requests: count, class });
            }
            self.classes[index] = ClassState { count: count - 1, quiet_since: end };
            if packed >> 3 != CUT_OFF && self.window.contains(&end) {
                timeline.ended(end, packed >> 3);
            }
        }
        self.pass_time(to, timeline);
    }

    #[inline(always)]
    fn pass_time(&mut self, to: u64, timeline: &mut Activity) {
        let from = self.now.max(self.window.start);
        let until = to.min(self.window.end);
        if !self.ends.is_empty() && until > from {
            self.area += u128::from(until - from) * self.ends.len() as u128;
            self.deepest = self.deepest.max(self.ends.len());
            timeline.in_flight(from, until, self.ends.len());
        }
        self.now = to;
    }
}

//! Follows what is in flight, for depth, throughput and stalls.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::findings::{Episode, Episodes, NOTABLE_NS};
use super::{Class, timeline};
use crate::{Error, Result, limits};

#[derive(Default)]
pub(super) struct Flight {
    /// When each request leaves the kernel, with its bytes and its class packed together.
    ends: BinaryHeap<Reverse<(u64, u64)>>,
    now: u64,
    /// By class: how many are in flight, and since when none of those has completed.
    classes: [(u64, u64); 3],
    /// The times that the two figures below are of.
    window: Range<u64>,
    pub deepest: usize,
    /// The integral of depth over time.
    pub area: f64,
}

/// Marks a request that the trace's end cut off, in the place of its bytes.
const CUT_OFF: u64 = u64::MAX >> 2;

impl Flight {
    pub fn new(window: Range<u64>) -> Self {
        Self { window, ..Self::default() }
    }

    /// `bytes` is `None` for a request that is in flight until `end` only because the trace ends then.
    #[inline]
    pub fn submit(&mut self, time: u64, end: u64, class: Class, bytes: Option<u64>) -> Result<()> {
        let (count, quiet_since) = &mut self.classes[class as usize];
        *quiet_since = if *count == 0 { time } else { *quiet_since };
        *count += 1;
        self.ends.push(Reverse((end, bytes.unwrap_or(CUT_OFF) << 2 | class as u64)));
        if self.window.contains(&time) {
            self.deepest = self.deepest.max(self.ends.len());
        }
        if self.ends.len() > limits::IN_FLIGHT {
            return Err(Error::limit("requests in flight", limits::IN_FLIGHT));
        }
        Ok(())
    }

    #[inline]
    pub fn advance(&mut self, to: u64, timeline: &mut timeline::Builder, stalls: &mut Episodes) {
        while let Some(&Reverse((end, packed))) = self.ends.peek().filter(|next| next.0.0 <= to) {
            self.pass_time(end, timeline);
            self.ends.pop();
            let class = Class::ALL[(packed & 3) as usize];
            let (count, quiet_since) = &mut self.classes[class as usize];
            let length = end.saturating_sub(*quiet_since);
            if length >= NOTABLE_NS && end > self.window.start && *quiet_since < self.window.end {
                stalls.add(Episode { start: *quiet_since, length, requests: *count, class });
            }
            (*count, *quiet_since) = (*count - 1, end);
            if packed >> 2 != CUT_OFF && self.window.contains(&end) {
                timeline.ended(end, packed >> 2);
            }
        }
        self.pass_time(to, timeline);
    }

    #[inline]
    fn pass_time(&mut self, to: u64, timeline: &mut timeline::Builder) {
        let (from, until) = (self.now.max(self.window.start), to.min(self.window.end));
        if !self.ends.is_empty() && until > from {
            self.area += (until - from) as f64 * self.ends.len() as f64;
            self.deepest = self.deepest.max(self.ends.len());
            timeline.in_flight(from, until, self.ends.len());
        }
        self.now = to;
    }
}

//! Adds up reasons by how slow their request was, since the slowest 1% are known only at the end.

use std::cmp::Reverse;
use std::ops::Range;

use serde::Serialize;

use crate::Reason;

/// Each doubling of a latency has `1 << BITS` buckets.
const BITS: u32 = 3;

/// A time for each reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waited([u64; Reason::ALL.len()]);

impl Waited {
    /// That of one reason.
    pub fn of(&self, reason: Reason) -> u64 {
        self.0[reason as usize]
    }

    /// That of all.
    pub fn total(&self) -> u64 {
        self.0.into_iter().fold(0, u64::saturating_add)
    }

    /// The reason that has most, if any has some.
    pub fn greatest(&self) -> Option<Reason> {
        Reason::ALL.iter().copied().filter(|&own| self.of(own) > 0).max_by_key(|&own| self.of(own))
    }

    pub(crate) fn add(&mut self, reason: Reason, time_ns: u64) {
        self.0[reason as usize] = self.of(reason).saturating_add(time_ns);
    }

    /// Adds all of another's times.
    pub fn merge(&mut self, other: &Self) {
        for &reason in Reason::ALL {
            self.add(reason, other.of(reason));
        }
    }

    pub(crate) fn add_part(&mut self, other: &Self, share: f64) {
        for &reason in Reason::ALL {
            self.add(reason, (other.of(reason) as f64 * share) as u64);
        }
    }

    pub(crate) fn only(reason: Reason, time_ns: u64) -> Self {
        let mut waited = Self::default();
        waited.add(reason, time_ns);
        waited
    }

    /// Takes up to `most_ns` from a reason, and gives how much that was.
    pub(crate) fn remove(&mut self, reason: Reason, most_ns: u64) -> u64 {
        let time_ns = self.of(reason).min(most_ns);
        self.0[reason as usize] -= time_ns;
        time_ns
    }

    /// Moves up to `most_ns` from one reason to another.
    pub(crate) fn shift(&mut self, from: Reason, to: Reason, most_ns: u64) {
        let time_ns = self.remove(from, most_ns);
        self.add(to, time_ns);
    }

    /// Scaled down, if it comes to more than `whole_ns`.
    pub(crate) fn within(self, whole_ns: u64) -> Self {
        if self.total() <= whole_ns {
            return self;
        }
        let mut scaled = Self::default();
        scaled.add_part(&self, whole_ns as f64 / self.total() as f64);
        scaled
    }
}

/// One reason's part of some requests' or queries' time.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ReasonShare {
    /// The reason.
    pub reason: Reason,
    /// How long they waited for it in all.
    pub time_ns: u64,
    /// That, as a share of all their time. What the shares leave was on a CPU, or in short waits.
    pub share: f64,
    /// The same for the middle half of them, by latency.
    pub usual_share: f64,
    /// And for the slowest 1%.
    pub tail_share: f64,
    /// For `other`: the innermost function that had most of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The mean latency of the slowest 1%.
    #[serde(skip)]
    pub(super) tail_ns: f64,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    count: u64,
    time_ns: f64,
    waited: Waited,
}

#[derive(Clone, Default)]
pub struct Tally {
    buckets: Vec<Bucket>,
    /// The function that may have most of `other`, and its lead.
    other: (String, u64),
}

impl Tally {
    #[inline]
    pub fn add(&mut self, latency_ns: u64, waited: Option<&Waited>) {
        let shift = (latency_ns | 1 << BITS).ilog2() - BITS;
        let place = ((shift as usize) << BITS) + (latency_ns >> shift) as usize;
        if place >= self.buckets.len() {
            self.buckets.resize(place + 1, Bucket::default());
        }
        let bucket = &mut self.buckets[place];
        bucket.count += 1;
        bucket.time_ns += latency_ns as f64;
        if let Some(waited) = waited {
            bucket.waited.merge(waited);
        }
    }

    /// Boyer and Moore's vote, which finds a function that has over half.
    pub fn vote(&mut self, function: &str, time_ns: u64) {
        let (leader, lead) = &mut self.other;
        if leader == function {
            *lead = lead.saturating_add(time_ns);
        } else if let Some(rest) = lead.checked_sub(time_ns) {
            *lead = rest;
        } else {
            self.other = (function.into(), time_ns - *lead);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.buckets.resize(self.buckets.len().max(other.buckets.len()), Bucket::default());
        for (bucket, more) in self.buckets.iter_mut().zip(&other.buckets) {
            bucket.count += more.count;
            bucket.time_ns += more.time_ns;
            bucket.waited.merge(&more.waited);
        }
        self.vote(&other.other.0, other.other.1);
    }

    /// The reasons and the whole time of those between two quantiles.
    fn between(&self, quantiles: Range<f64>) -> (Waited, f64) {
        let count = self.buckets.iter().map(|bucket| bucket.count).sum::<u64>() as f64;
        let mut waited = Waited::default();
        let mut time_ns = 0.0;
        let mut before = 0.0;
        for bucket in self.buckets.iter().filter(|bucket| bucket.count > 0) {
            let after = before + bucket.count as f64;
            let inside =
                after.min(quantiles.end * count) - f64::max(before, quantiles.start * count);
            let share = inside.max(0.0) / bucket.count as f64;
            waited.add_part(&bucket.waited, share);
            time_ns += bucket.time_ns * share;
            before = after;
        }
        (waited, time_ns)
    }

    /// The largest first.
    pub fn shares(&self) -> Vec<ReasonShare> {
        let [all, usual, tail] = [0.0..1.0, 0.25..0.75, 0.99..1.0].map(|own| self.between(own));
        let count: u64 = self.buckets.iter().map(|bucket| bucket.count).sum();
        let share = |&reason: &Reason| {
            let of = |(waited, time_ns): (Waited, f64)| waited.of(reason) as f64 / time_ns.max(1.0);
            let is_named = reason == Reason::Other && !self.other.0.is_empty();
            ReasonShare {
                reason,
                time_ns: all.0.of(reason),
                share: of(all),
                usual_share: of(usual),
                tail_share: of(tail),
                tail_ns: 100.0 * tail.1 / count.max(1) as f64,
                function: is_named.then(|| self.other.0.clone()),
            }
        };
        let mut shares =
            Vec::from_iter(Reason::ALL.iter().map(share).filter(|own| own.time_ns > 0));
        shares.sort_by_key(|own| Reverse(own.time_ns));
        shares
    }
}

//! The disk itself. It serves commands in turn, so each one's end is known as it is given.

use std::collections::BTreeMap;
use std::ops::Range;

use iotape_traces::{DeviceLoad, limits};

use super::disk::{Cap, DiskModel, Latency};
use super::servers::Servers;

/// How long a stretch of its counters is.
pub const SAMPLE_NS: u64 = 100_000_000;
/// Neighbours that come this close together were in one plug, and are merged by the kernel.
const PLUG_NS: u64 = 20_000;
/// The place of what reads and writes share, after each one's own.
const BOTH: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Read,
    Write,
}

/// When a command was begun, and when it was over.
pub type Served = Range<u64>;

/// Latencies at some shares of the commands, between which it is a straight line.
struct Spread([(f64, f64); 5]);

impl Spread {
    fn of(latency: Latency) -> Self {
        let p50 = latency.p50_ns.max(1) as f64;
        let p99 = p50.max(latency.p99_ns.max(latency.p90_ns) as f64);
        let p90 = if latency.p90_ns > 0 { latency.p90_ns as f64 } else { p50 * (p99 / p50).cbrt() };
        // A disk's latency has a floor, and a tail only above.
        let least = (p50 - (p90 - p50) / 2.0).max(0.75 * p50);
        Self([(0.0, least), (0.5, p50), (0.9, p90), (0.99, p99), (1.0, 2.0 * p99 - p90)])
    }

    #[inline]
    fn at(&self, share: f64) -> f64 {
        let above = self.0[1..4].partition_point(|point| point.0 < share) + 1;
        let [(from, low), (to, high)] = [self.0[above - 1], self.0[above]];
        // Most of a part's commands are near its quick end.
        let along = (share - from) / (to - from);
        low + (high - low) * if above == 1 { along } else { along * along }
    }
}

/// One cap, as the generic cell rate algorithm keeps it.
struct Limiter {
    ns_each: f64,
    /// When all that it has let through would have been earned.
    earned_at: f64,
    charged: u64,
}

impl Limiter {
    fn both(cap: Cap) -> [Self; 2] {
        [cap.iops, cap.throughput].map(|rate| Self {
            ns_each: if rate == 0 { 0.0 } else { 1e9 / rate as f64 },
            earned_at: 0.0,
            charged: 0,
        })
    }

    /// Gives when the amount may go.
    #[inline]
    fn admit(&mut self, now: u64, amount: u64, slack_ns: u64) -> u64 {
        if self.ns_each == 0.0 || amount == 0 {
            return now;
        }
        self.charged += amount;
        let allowed = (self.earned_at as u64).saturating_sub(slack_ns);
        self.earned_at = self.earned_at.max(now as f64) + self.ns_each * amount as f64;
        allowed.clamp(now, limits::TIME_NS)
    }
}

/// The last command in one direction, which the next may join.
#[derive(Default)]
struct Latest {
    /// Its file, and the offset after it.
    reaches: (usize, u64),
    length: u64,
    given: u64,
    takes_ns: u64,
    served: Served,
}

pub struct Device<'a> {
    pub model: &'a DiskModel,
    spreads: [Spread; 3],
    rng: fastrand::Rng,
    /// For all commands; but those that a cap on reads or on writes holds back must not stand in the others' way.
    channels: [Servers; 3],
    /// For reads, for writes, and for both.
    limiters: [[Limiter; 2]; 3],
    latest: [Latest; 2],
    blocked_until: u64,
    busy_until: u64,
    /// All that it has been given.
    pub requests: u64,
    pub bytes: u64,
    /// The same by the stretch in which each ends, until that is taken.
    pub samples: BTreeMap<u64, DeviceLoad>,
}

impl<'a> Device<'a> {
    pub fn new(model: &'a DiskModel) -> Self {
        Self {
            model,
            spreads: [model.read, model.write, model.flush].map(Spread::of),
            rng: fastrand::Rng::with_seed(0),
            channels: [model.parallel; 3].map(Servers::new),
            limiters: [model.read_cap, model.write_cap, model.cap].map(Limiter::both),
            latest: Default::default(),
            blocked_until: 0,
            busy_until: 0,
            requests: 0,
            bytes: 0,
            samples: BTreeMap::new(),
        }
    }

    /// Moves some bytes of a file, in as many commands as that takes.
    #[inline]
    pub fn transfer(
        &mut self,
        now: u64,
        direction: Direction,
        file: usize,
        bytes: Range<u64>,
    ) -> Served {
        let mut whole = u64::MAX..now;
        let mut offset = bytes.start;
        loop {
            let length = (bytes.end - offset).min(self.model.largest);
            let served = self.command(now, direction, (file, offset), length);
            whole = whole.start.min(served.start)..whole.end.max(served.end);
            offset += length;
            if offset == bytes.end {
                return whole;
            }
        }
    }

    #[inline]
    fn command(
        &mut self,
        now: u64,
        direction: Direction,
        place: (usize, u64),
        length: u64,
    ) -> Served {
        let model = self.model;
        let latest = &self.latest[direction as usize];
        let is_waiting = model.merges && latest.served.start > now
            || now < latest.given + PLUG_NS && now < latest.served.end;
        let joins =
            is_waiting && latest.reaches == place && latest.length + length <= model.largest;
        let [own, shared] = [direction as usize, BOTH].map(|kind| {
            let [on_requests, on_bytes] = &mut self.limiters[kind];
            let by_bytes = on_bytes.admit(now, length, model.slack_ns);
            on_requests.admit(now, u64::from(!joins), model.slack_ns).max(by_bytes)
        });
        let ready = own.max(shared).max(self.blocked_until);
        let channels = &mut self.channels[if own > shared { direction as usize } else { BOTH }];
        let per_mib_ns = [model.read, model.write][direction as usize].per_mib_ns;
        let moving_ns = |bytes: u64| (per_mib_ns as f64 * bytes as f64 / (1 << 20) as f64) as u64;
        let latest = &mut self.latest[direction as usize];
        if joins {
            let more_ns = moving_ns(length);
            let start =
                channels.take(now, ready, more_ns).clamp(latest.served.start, limits::TIME_NS);
            latest.served = ready.max(latest.served.start)
                ..(ready + latest.takes_ns).max(start).max(latest.served.end) + more_ns;
            latest.length += length;
        } else {
            let takes = self.spreads[direction as usize].at(self.rng.f64()) as u64
                + moving_ns(length.saturating_sub(4096));
            let start = channels
                .take(now, ready, takes.saturating_sub(model.overhead_ns))
                .min(limits::TIME_NS);
            *latest = Latest {
                reaches: place,
                length,
                given: now,
                takes_ns: takes,
                served: start..start + takes,
            };
        }
        latest.reaches.1 += length;
        let served = latest.served.clone();

        self.requests += u64::from(!joins);
        self.bytes += length;
        let work = &mut self.sample(now, served.end).all;
        if !joins {
            work.requests += 1;
            work.time_ns = work.time_ns.saturating_add(served.end - now);
        }
        *if direction == Direction::Read {
            &mut work.bytes_read
        } else {
            &mut work.bytes_written
        } += length;
        served
    }

    /// The least time in which its caps allow all that it has been given, and some further writes and bytes.
    pub fn least_time_ns(&self, further: [u64; 2]) -> u64 {
        let of_kind = |(limiters, further): (&[Limiter; 2], [u64; 2])| {
            [0, 1].map(|unit| {
                (limiters[unit].ns_each * (limiters[unit].charged + further[unit]) as f64) as u64
            })
        };
        self.limiters.iter().zip([[0; 2], further, further]).flat_map(of_kind).max().unwrap_or(0)
    }

    /// Empties its write cache, and gives when that is done.
    pub fn flush(&mut self, now: u64) -> u64 {
        let takes = self.spreads[2].at(self.rng.f64()) as u64;
        let end = self.channels[BOTH]
            .take(now, now, takes.saturating_sub(self.model.overhead_ns))
            .min(limits::TIME_NS)
            + takes;
        if self.model.flush_blocks {
            self.blocked_until = end;
        }
        let sample = self.sample(now, end);
        sample.flushes += 1;
        sample.flush_ns += end - now;
        end
    }

    #[inline]
    fn sample(&mut self, now: u64, end: u64) -> &mut DeviceLoad {
        let sample = self.samples.entry(end / SAMPLE_NS).or_default();
        let more_ns = end.saturating_sub(self.busy_until.max(now));
        sample.busy_ns = (sample.busy_ns + more_ns).min(SAMPLE_NS);
        self.busy_until = self.busy_until.max(end);
        sample
    }
}

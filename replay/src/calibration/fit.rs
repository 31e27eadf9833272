//! From what was seen to a model.

use iotape_traces::text;

use super::flood::Flood;
use super::probe::{LARGE, MEDIUM, SMALL};
use crate::DiskModel;
use crate::model::{Cap, Latency};

/// A rate is held down by something else if it is under this share of what the rest of the model allows.
const HELD_DOWN: f64 = 0.85;
/// With so many at once, a disk that gets no quicker after a rest has met its own limit, and no cap.
const WIDE: f64 = 16.0;
/// Any machine can make this many requests a second.
const MODEST_IOPS: f64 = 40_000.0;
/// In seconds: a longer head start than the first is no accident, and one over the second is a burst.
const HEAD_START: f64 = 0.05;
const BURST: f64 = 1.5;
/// The writes and flushes that a commit may take. ext4's come first.
const COMMITS: [(u64, u64); 5] = [(2, 2), (1, 2), (2, 1), (1, 1), (0, 1)];

#[derive(Clone, Copy)]
pub struct Floods {
    pub reads: Flood,
    pub writes: Flood,
    pub both: Flood,
}

/// The limits of reads, of writes, and of both together; or 0.
type Limits = [f64; 3];

impl Floods {
    pub fn slowest(&self) -> f64 {
        self.reads.rate.min(self.writes.rate)
    }

    /// Those that explain its rates, where reads and writes could otherwise go as fast as `allowed`.
    fn limits(&self, allowed: [f64; 2]) -> Limits {
        let held = |flood: Flood, allowed: f64| {
            if flood.rate < HELD_DOWN * allowed { flood.rate } else { 0.0 }
        };
        let [reads, writes] = [held(self.reads, allowed[0]), held(self.writes, allowed[1])];
        let most = reads.max(writes);
        if reads.min(writes) == 0.0 || self.both.rate > 1.25 * most {
            return [reads, writes, 0.0];
        }
        [held(self.reads, most), held(self.writes, most), most]
    }

    /// A flood that ran into one of those, and shows it to be a cap: it was level, and either had a head start or
    /// was far under `quickest`, which is what a disk of its latency could be expected to do.
    fn capped(&self, [reads, writes, both]: Limits, quickest: f64) -> Option<Flood> {
        let is_cap = |own: &Flood| {
            own.is_level && (own.head_start > HEAD_START || own.rate < quickest / 2.0)
        };
        let each = [(self.reads, reads + both), (self.writes, writes + both)];
        each.into_iter()
            .find(|(flood, limit)| *limit > 0.0 && is_cap(flood))
            .map(|(flood, _)| flood)
    }
}

pub struct Observed {
    pub small: Floods,
    pub large: Floods,
    pub read: Latency,
    pub medium_read: Latency,
    pub write: Latency,
    pub medium_write: Latency,
    /// How many reads of a burst ended together.
    pub at_once: u64,
    pub flush: Latency,
    pub forced_write: Latency,
    pub append: Latency,
    pub read_beside_flushes: Latency,
}

fn by_size(small: Latency, medium: Latency) -> Latency {
    Latency {
        per_mib_ns: medium.p50_ns.saturating_sub(small.p50_ns) * LARGE / (MEDIUM - SMALL),
        ..small
    }
}

/// To three digits: no more are known.
fn rounded(value: f64) -> u64 {
    let unit = 10_u64.pow((value as u64).max(1).ilog10().saturating_sub(2));
    (value / unit as f64).round() as u64 * unit
}

impl Observed {
    pub fn model(&self) -> DiskModel {
        let mut model = DiskModel::named("");
        model.read = by_size(self.read, self.medium_read);
        model.write = by_size(self.write, self.medium_write);
        model.flush = self.flush;
        self.fit_channels(&mut model);
        self.fit_caps(&mut model);
        self.fit_syncs(&mut model);
        model
    }

    /// Whether small requests went only as fast as a cap on bytes allows.
    fn is_only_bytes(&self) -> bool {
        self.small.reads.rate * SMALL as f64 > HELD_DOWN * self.large.reads.rate * LARGE as f64
    }

    /// How many commands a large request counts as, if its rate shows that it was split.
    fn pieces(&self) -> u64 {
        let [small, large] = [self.small.reads, self.large.reads];
        let fits = |pieces: &u64| (small.rate / large.rate / *pieces as f64 - 1.0).abs() < 0.02;
        [2, 4, 8]
            .into_iter()
            .find(|pieces| small.is_level && large.is_level && fits(pieces))
            .unwrap_or(1)
    }

    /// A disk that serves so many at once ends them in clumps of that size. Under a cap they end evenly, or
    /// after a rest in a larger clump.
    fn fit_channels(&self, model: &mut DiskModel) {
        let Flood { rate, head_start, is_level, .. } = self.small.reads;
        let width = rate * self.read.p50_ns as f64 / 1e9;
        let at_once = self.at_once as f64;
        let has_bucket = at_once > 1.5 * width + 0.5 || is_level && head_start > HEAD_START;
        let is_spaced = is_level && width < WIDE && at_once < 0.7 * width;
        if width < 0.8 || self.is_only_bytes() || has_bucket || is_spaced {
            return;
        }
        model.parallel = ((width + 0.2) as u64).max(1);
        model.overhead_ns =
            self.read.p50_ns.saturating_sub((model.parallel as f64 * 1e9 / rate) as u64);
    }

    fn fit_caps(&self, model: &mut DiskModel) {
        let by_channels = |latency: Latency, length: u64| {
            let takes = latency.p50_ns + latency.per_mib_ns * (length - SMALL) / LARGE;
            let channels = if model.parallel == 0 { f64::INFINITY } else { model.parallel as f64 };
            channels * 1e9 / takes.saturating_sub(model.overhead_ns).max(1) as f64
        };
        let mut requests =
            self.small.limits([model.read, model.write].map(|own| by_channels(own, SMALL)));
        let pieces = self.pieces();
        if pieces > 1 {
            model.largest = LARGE / pieces;
        }
        let allowed = [(model.read, self.small.reads), (model.write, self.small.writes)];
        let allowed = allowed
            .map(|(own, small)| by_channels(own, LARGE / pieces).min(small.rate) / pieces as f64);
        let megabytes = self.large.limits(allowed);
        if self.is_only_bytes() {
            requests = [0.0; 3];
        }
        let cap = |index: usize| Cap {
            iops: rounded(requests[index]),
            throughput: (megabytes[index] * LARGE as f64) as u64,
        };
        model.read_cap = cap(0);
        model.write_cap = cap(1);
        model.cap = cap(2);

        let on_requests = self.small.capped(requests, MODEST_IOPS);
        let on_bytes = self.large.capped(megabytes, 1e9 / model.read.per_mib_ns.max(1) as f64);
        // Its first request had to be served too.
        let head_start = on_requests
            .or(on_bytes)
            .map_or(0.0, |own| own.head_start + self.read.p50_ns as f64 / 1e9);
        model.slack_ns = (head_start * 1e9) as u64;
        let [reads, writes] =
            [self.small.reads, self.small.writes].map(|own| text::count(rounded(own.rate)));
        let [read, written] = [self.large.reads, self.large.writes]
            .map(|own| text::bytes((own.rate * LARGE as f64) as u64));
        let said = |flood: Option<Flood>, what: &str| match flood {
            Some(_) => format!("it met a cap on {what}, and held at"),
            None => format!("it saw no cap on {what}; the most that this disk and machine did was"),
        };
        model.notes.push(format!(
            "{} {reads} reads a second, or {writes} writes",
            said(on_requests, "IOPS")
        ));
        model.notes.push(format!(
            "{} {read}/s of reads, or {written}/s of writes",
            said(on_bytes, "throughput")
        ));
        let floods = [self.small, self.large].into_iter().flat_map(|own| [own.reads, own.writes]);
        model.notes.push(if floods.into_iter().any(|own| own.is_falling) {
            "its rate was still falling, so this was only a burst; run it again at once, or set its caps by hand".into()
        } else if head_start > BURST {
            format!("it burst at first, by {} of work at its cap", text::duration(model.slack_ns))
        } else {
            "it may have seen only a burst: a volume with credits can fall lower after minutes; if this one has them, set its baseline as `iops` and `throughput`".into()
        });
    }

    fn fit_syncs(&self, model: &mut DiskModel) {
        let (write, flush) = (self.write.p50_ns, self.flush.p50_ns);
        let matters = flush > write / 2;
        model.has_fua = matters && self.forced_write.p50_ns < write + flush / 2;
        model.flush_blocks =
            matters && self.read_beside_flushes.p50_ns > self.read.p50_ns + flush / 3;
        let commit = self.append.p50_ns.saturating_sub(write);
        let takes = |(writes, flushes): (u64, u64)| writes * write + flushes * flush;
        let fits = |steps: &(u64, u64)| {
            takes(*steps) <= commit + commit / 16 && !(model.has_fua && steps.1 == 2)
        };
        let steps = COMMITS.into_iter().find(fits).unwrap_or((0, 1));
        model.journal_writes = steps.0;
        model.journal_flushes = steps.1;
        model.journal_ns = commit.saturating_sub(takes(steps));
    }
}

//! The numbers that describe a disk. `docs/models.md` has their keys. Where 0 makes no sense, it means none.

use iotape_traces::text;

/// What one kind of command takes when it has the disk to itself.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Latency {
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    /// What each MiB after the first 4 KiB adds.
    pub per_mib_ns: u64,
}

/// The most requests and bytes a second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cap {
    pub iops: u64,
    pub throughput: u64,
}

/// A disk, and the file system on it, as a prediction sees them.
///
/// One comes from a [`Calibration`](crate::Calibration), or from a [`Volume`](super::Volume).
#[derive(Clone, Debug, PartialEq)]
pub struct DiskModel {
    pub(crate) name: String,
    /// Sentences for whoever reads its file.
    pub(crate) notes: Vec<String>,
    pub(crate) read: Latency,
    pub(crate) write: Latency,
    pub(crate) flush: Latency,
    /// The factor by which those may be out.
    pub(crate) uncertainty: f64,
    pub(crate) parallel: u64,
    /// The part of each latency that is the kernel's, and keeps no channel busy.
    pub(crate) overhead_ns: u64,
    pub(crate) cap: Cap,
    pub(crate) read_cap: Cap,
    pub(crate) write_cap: Cap,
    /// How much unused time a cap lets be made up for.
    pub(crate) slack_ns: u64,
    /// The caps while there are credits, which last this long at those; or for IOPS, are this many.
    pub(crate) burst: Cap,
    pub(crate) burst_ns: u64,
    pub(crate) burst_credits: u64,
    pub(crate) largest: u64,
    pub(crate) merges: bool,
    pub(crate) has_fua: bool,
    pub(crate) flush_blocks: bool,
    pub(crate) read_ahead: u64,
    /// What a commit of the journal takes, one after another.
    pub(crate) journal_writes: u64,
    pub(crate) journal_flushes: u64,
    pub(crate) journal_ns: u64,
    /// If it is a preset's: the date of that, and each key that is set beyond what was offered, with what was.
    pub(crate) dated: Option<String>,
    pub(crate) not_offered: Vec<(&'static str, String)>,
}

impl Latency {
    pub fn times(self, factor: f64) -> Self {
        let [p50_ns, p90_ns, p99_ns, per_mib_ns] =
            [self.p50_ns, self.p90_ns, self.p99_ns, self.per_mib_ns]
                .map(|time| (time as f64 * factor) as u64);
        Self { p50_ns, p90_ns, p99_ns, per_mib_ns }
    }
}

impl DiskModel {
    /// ext4 with Linux's defaults, on a disk that takes no time.
    pub(crate) fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            notes: Vec::new(),
            read: Latency::default(),
            write: Latency::default(),
            flush: Latency::default(),
            uncertainty: 1.0,
            parallel: 0,
            overhead_ns: 0,
            cap: Cap::default(),
            read_cap: Cap::default(),
            write_cap: Cap::default(),
            slack_ns: 10_000_000,
            burst: Cap::default(),
            burst_ns: 0,
            burst_credits: 0,
            largest: 1280 << 10,
            merges: false,
            has_fua: false,
            flush_blocks: false,
            read_ahead: 128 << 10,
            journal_writes: 2,
            journal_flushes: 2,
            journal_ns: 0,
            dated: None,
            not_offered: Vec::new(),
        }
    }

    /// A disk that takes no time and has no caps. What is slow on this is not the disk's doing.
    pub fn instant() -> Self {
        Self::named("an instant disk")
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where its numbers came from, and what they leave out.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Its cap on requests a second.
    pub fn iops(&self) -> Option<u64> {
        (self.cap.iops > 0).then_some(self.cap.iops)
    }

    /// Its cap on bytes a second.
    pub fn throughput(&self) -> Option<u64> {
        (self.cap.throughput > 0).then_some(self.cap.throughput)
    }

    /// `gp3 (3,000 IOPS, 125 MiB/s)`.
    pub fn label(&self) -> String {
        let iops = self.iops().map(|iops| format!("{} IOPS", text::count(iops)));
        let throughput = self.throughput().map(|bytes| format!("{}/s", text::bytes(bytes)));
        let name = text::shortened(&self.name, 60);
        match Vec::from_iter(iops.into_iter().chain(throughput)).join(", ") {
            caps if caps.is_empty() => name,
            caps => format!("{name} ({caps})"),
        }
    }

    /// The same disk with these caps, and no others.
    #[must_use]
    pub fn with_caps(&self, iops: Option<u64>, throughput: Option<u64>) -> Self {
        Self {
            cap: Cap { iops: iops.unwrap_or(0), throughput: throughput.unwrap_or(0) },
            read_cap: Cap::default(),
            write_cap: Cap::default(),
            burst: Cap::default(),
            ..self.clone()
        }
    }

    /// The same disk with its sustained caps divided by a factor.
    #[must_use]
    pub fn slower_by(&self, factor: f64) -> Self {
        let [iops, throughput] =
            [self.cap.iops, self.cap.throughput].map(|cap| (cap as f64 / factor).ceil() as u64);
        Self { cap: Cap { iops, throughput }, ..self.clone() }
    }

    /// If its latency is a guess: the quickest that it is likely to be, and the slowest.
    pub fn bounds(&self) -> Option<[Self; 2]> {
        let slowed = |factor: f64| Self {
            read: self.read.times(factor),
            write: self.write.times(factor),
            flush: self.flush.times(factor),
            slack_ns: (self.slack_ns as f64 / factor) as u64,
            uncertainty: 1.0,
            ..self.clone()
        };
        (self.uncertainty > 1.0).then(|| [1.0 / self.uncertainty, self.uncertainty].map(slowed))
    }

    /// If it can burst: what it is while it has the credits.
    pub(crate) fn bursting(&self) -> Option<Self> {
        let raised = |cap: u64, burst: u64| if cap == 0 { 0 } else { cap.max(burst) };
        let cap = Cap {
            iops: raised(self.cap.iops, self.burst.iops),
            throughput: raised(self.cap.throughput, self.burst.throughput),
        };
        (cap != self.cap).then(|| Self { cap, burst: Cap::default(), ..self.clone() })
    }

    /// How many seconds full credits last under a load, unless they do so for ever.
    pub(crate) fn burst_seconds(&self, iops: f64, throughput: f64) -> Option<f64> {
        let lasts = |load: f64, cap: u64, burst: u64, credits: u64| {
            let by_time = burst.saturating_sub(cap) as f64 * self.burst_ns as f64 / 1e9;
            let credits = if credits > 0 { credits as f64 } else { by_time };
            (cap > 0 && burst > cap && load > cap as f64).then(|| credits / (load - cap as f64))
        };
        let both = [
            lasts(iops, self.cap.iops, self.burst.iops, self.burst_credits),
            lasts(throughput, self.cap.throughput, self.burst.throughput, 0),
        ];
        both.into_iter().flatten().reduce(f64::min)
    }
}

//! What went on about the requests: on their devices, among other processes, and by the kernel's count.

use serde::{Deserialize, Serialize};

/// What happened in one stretch of time. Stretches in which nothing did are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LoadSample {
    /// When it began.
    pub start_ns: u64,
    /// When it ended.
    pub end_ns: u64,
    /// The disks that the trace's files are on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<DeviceLoad>,
    /// The busiest other processes on the disks that were probed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub neighbours: Vec<Neighbour>,
    /// The kernel's own counts for the traced processes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<IoCounts>,
    /// The limits of their cgroups that they came near.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<IoLimit>,
}

impl LoadSample {
    /// A stretch of which nothing is known yet.
    pub fn new(start_ns: u64, end_ns: u64) -> Self {
        Self { start_ns, end_ns, ..Self::default() }
    }

    /// Whether it has nothing to say.
    pub fn is_empty(&self) -> bool {
        self.devices.is_empty()
            && self.neighbours.is_empty()
            && self.counts.is_none()
            && self.limits.is_empty()
    }

    /// About how many hundred bytes its JSON takes.
    pub(crate) fn weight(&self) -> usize {
        1 + 4 * self.devices.len() + 2 * self.neighbours.len() + self.limits.len()
    }
}

/// One of the four limits in a cgroup's `io.max`, for a disk that the trace's files are on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct IoLimit {
    /// Whether it is on writing, and not on reading.
    pub is_on_writes: bool,
    /// Whether it counts bytes, and not requests.
    pub is_on_bytes: bool,
    /// How many it allows a second.
    pub allowed: u64,
    /// How many the cgroup had, over the last half second.
    pub used: u64,
}

impl IoLimit {
    /// Whether it was holding I/O back. The kernel lets that through in bursts, so the rate is not exact.
    pub fn is_reached(&self) -> bool {
        self.used as f64 >= 0.8 * self.allowed as f64
    }

    /// `500 writes a second`.
    pub fn text(&self) -> String {
        let noun = if self.is_on_writes { "writes" } else { "reads" };
        match self.is_on_bytes {
            true => format!("{}/s of {noun}", crate::text::bytes(self.allowed)),
            false => format!("{} {noun} a second", crate::text::count(self.allowed)),
        }
    }
}

/// Work that a disk did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Work {
    /// The block layer's requests that ended.
    pub requests: u64,
    /// The sum of their latencies.
    pub time_ns: u64,
    /// Bytes read.
    pub bytes_read: u64,
    /// Bytes written.
    pub bytes_written: u64,
}

impl Work {
    /// Bytes read and written.
    pub fn bytes(&self) -> u64 {
        self.bytes_read.saturating_add(self.bytes_written)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.time_ns = self.time_ns.saturating_add(other.time_ns);
        self.bytes_read = self.bytes_read.saturating_add(other.bytes_read);
        self.bytes_written = self.bytes_written.saturating_add(other.bytes_written);
    }
}

/// One disk in a [`LoadSample`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeviceLoad {
    /// The kernel's name for it.
    pub name: String,
    /// The [devices](crate::Identity::device) of the trace's files that lie on it.
    pub holds: Vec<(u32, u32)>,
    /// For how long it had anything in flight.
    pub busy_ns: u64,
    /// Everything that it did, by the kernel's public counters.
    pub all: Work,
    /// How many times it flushed its write cache.
    pub flushes: u64,
    /// How long that took in all.
    pub flush_ns: u64,
    /// Whose that was, if the block layer was probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shares: Option<Shares>,
}

/// A disk's work by who asked for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Shares {
    /// The traced threads.
    pub ours: Work,
    /// The kernel's threads, writing anyone's dirty pages or a journal.
    pub write_back: Work,
    /// Everyone else.
    pub others: Work,
}

impl Shares {
    /// All three, in that order.
    pub fn each(&self) -> [Work; 3] {
        [self.ours, self.write_back, self.others]
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.ours.add(&other.ours);
        self.write_back.add(&other.write_back);
        self.others.add(&other.others);
    }
}

/// A process that was not traced, and used the same disks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Neighbour {
    /// Its id, unless it is outside the recorder's PID namespace.
    pub pid: Option<u32>,
    /// Its name.
    pub name: String,
    /// Its container, as for a [thread](crate::Thread::container).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// What it read from them.
    pub bytes_read: u64,
    /// What it wrote directly, and the pages that it dirtied.
    pub bytes_written: u64,
}

impl Neighbour {
    /// `backup (pid 451)`, with its container if it has one.
    pub fn label(&self) -> String {
        let pid = self.pid.map(|pid| format!("pid {pid}"));
        let container =
            self.container.as_ref().map(|name| format!("in {}", crate::text::shortened(name, 120)));
        let name = crate::text::shortened(&self.name, 40);
        match Vec::from_iter(pid.into_iter().chain(container)).join(", ") {
            details if details.is_empty() => name,
            details => format!("{name} ({details})"),
        }
    }

    /// Bytes read and written.
    pub fn bytes(&self) -> u64 {
        self.bytes_read.saturating_add(self.bytes_written)
    }
}

/// What `/proc/PID/io` calls `read_bytes` and `write_bytes`, for all the traced processes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct IoCounts {
    /// Bytes fetched from storage, read-ahead included.
    pub bytes_read: u64,
    /// The part of those that loaded programs and libraries.
    pub bytes_of_programs: u64,
    /// Bytes written directly, and those of the pages dirtied.
    pub bytes_written: u64,
    /// The part that no recorded request accounts for.
    pub unseen: Vec<Unseen>,
}

/// I/O that the kernel counted and the recording did not see.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Unseen {
    /// What it is likely to have been.
    pub cause: String,
    /// Bytes read.
    pub bytes_read: u64,
    /// Bytes written.
    pub bytes_written: u64,
}

impl Unseen {
    /// Bytes read and written.
    pub fn bytes(&self) -> u64 {
        self.bytes_read.saturating_add(self.bytes_written)
    }
}

impl IoCounts {
    /// Starting a program, or looking up its files, comes to less than this.
    const LEAST_UNSEEN: u64 = 4 << 20;
    const MOST_CAUSES: usize = 16;

    /// Adds a later stretch. Causes stay in order of size.
    pub fn add(&mut self, later: &Self) {
        self.bytes_read = self.bytes_read.saturating_add(later.bytes_read);
        self.bytes_of_programs = self.bytes_of_programs.saturating_add(later.bytes_of_programs);
        self.bytes_written = self.bytes_written.saturating_add(later.bytes_written);
        for more in &later.unseen {
            match self.unseen.iter().position(|known| known.cause == more.cause) {
                None if self.unseen.len() < Self::MOST_CAUSES => self.unseen.push(more.clone()),
                place => {
                    let known = &mut self.unseen[place.unwrap_or(Self::MOST_CAUSES - 1)];
                    known.bytes_read = known.bytes_read.saturating_add(more.bytes_read);
                    known.bytes_written = known.bytes_written.saturating_add(more.bytes_written);
                }
            }
        }
        self.unseen.sort_by_key(|unseen| std::cmp::Reverse(unseen.bytes()));
    }

    /// The unseen bytes that were read, and those written.
    pub fn unseen_bytes(&self) -> (u64, u64) {
        let sum =
            |part: fn(&Unseen) -> u64| self.unseen.iter().map(part).fold(0, u64::saturating_add);
        (sum(|unseen| unseen.bytes_read), sum(|unseen| unseen.bytes_written))
    }

    /// A sentence on what was not seen, if that is 4 MiB and a twentieth of either count.
    pub fn shortfall(&self) -> Option<String> {
        let (read, written) = self.unseen_bytes();
        let parts = [(read, self.bytes_read, "read"), (written, self.bytes_written, "written")];
        let real = parts
            .into_iter()
            .filter(|&(unseen, all, _)| unseen >= Self::LEAST_UNSEEN.max(all / 20));
        let sizes = real.map(|(unseen, _, verb)| format!("{} {verb}", crate::text::bytes(unseen)));
        let sizes = Some(Vec::from_iter(sizes)).filter(|sizes| !sizes.is_empty())?.join(" and ");
        let cause = crate::text::shortened(&self.unseen.first()?.cause, 200);
        Some(format!(
            "the kernel counted {sizes} that the recording did not see, most likely {cause}"
        ))
    }
}

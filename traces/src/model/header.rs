//! What a trace says about itself: where it came from, and what a replay cost.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{Host, Note, NoteKind, Op};

/// What made a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Origin {
    /// An application was watched.
    Recording,
    /// Another trace was replayed.
    Replay,
    /// Another trace was run in virtual time, against a model of a disk.
    Modelled,
    /// Another tool's file was converted.
    Import,
    /// It was generated.
    Synthetic,
    /// Something else.
    #[default]
    #[serde(other)]
    Unknown,
}

/// The start of a trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Header {
    /// What made it.
    pub origin: Origin,
    /// The version of iotape that wrote it.
    pub iotape: String,
    /// The wall clock at time zero, in nanoseconds since 1970.
    pub started_unix_ns: Option<u64>,
    /// `CLOCK_MONOTONIC` at time zero, for lining up traces made on one machine.
    pub started_monotonic_ns: Option<u64>,
    /// The machine on which the requests ran.
    pub host: Host,
    /// The command or the options that produced it. Of a program after `--`, a writer keeps only the
    /// name: its arguments may hold a password.
    pub command: Vec<String>,
    /// The kernel hooks that were attached.
    pub probes: Vec<String>,
    /// How it was replayed, if it is the result of a replay.
    pub replay: Option<ReplaySettings>,
    /// What it ran against, if it is [modelled](Origin::Modelled).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Modelled>,
    /// Whether the requests have an order but no times.
    pub untimed: bool,
    /// Whether it has the threads' [wake-ups](crate::WakeUp), from which its graph then comes.
    pub has_wake_ups: bool,
    /// Whether it has the [turns](crate::Turn) of any connections that were served.
    pub has_turns: bool,
    /// Whether it has the threads' [delays](crate::Delay), from which the reasons for their waits come.
    pub has_reasons: bool,
    /// What the probes added to their thread's time for each event, as measured when they were attached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe_cost_ns: Option<u64>,
    /// What holds for the whole trace.
    pub notes: Vec<Note>,
    /// For a replay: the figures of the trace that was replayed, if that had times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded: Option<Recorded>,
}

/// What stood in for a machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Modelled {
    /// The disk's name, and its caps.
    pub disk: String,
    /// The size of the page cache, if it was not as recorded.
    pub memory_bytes: Option<u64>,
    /// If the disk's latency is a guess: the run's length at the least that it is likely to be, and at the most.
    pub duration_bounds_ns: Option<[u64; 2]>,
    /// Likewise, the queries' p99.
    pub query_p99_bounds_ns: Option<[u64; 2]>,
}

impl Modelled {
    /// `gp3 (3,000 IOPS, 125 MiB/s) with 4 GiB of page cache`.
    pub fn text(&self) -> String {
        let disk = crate::text::shortened(&self.disk, 100);
        match self.memory_bytes {
            Some(bytes) => format!("{disk} with {} of page cache", crate::text::bytes(bytes)),
            None => disk,
        }
    }
}

/// What a replay is set beside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Recorded {
    /// From the first request or query to the last end.
    pub duration_ns: u64,
    /// The share of buffered reads that the page cache served.
    pub cache_hit_share: Option<f64>,
    /// Each operation that has latencies.
    pub by_op: Vec<RecordedOp>,
    /// Its queries, if it has any.
    pub queries: Option<RecordedQueries>,
    /// How many threads made requests.
    pub threads: u64,
}

/// The queries of a trace that was replayed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RecordedQueries {
    /// How many there were.
    pub count: u64,
    /// From the first one's read to the last answer.
    pub span_ns: u64,
    /// Their mean latency.
    pub mean_ns: u64,
    /// Their median.
    pub p50_ns: u64,
    /// Their 99th percentile.
    pub p99_ns: u64,
    /// The mean time from an answer to the next query on its connection.
    pub pause_ns: u64,
}

impl RecordedQueries {
    /// Whether a run that was given them at `load` times their rate kept up, if its own lasted `span_ns`
    /// and had this median.
    pub fn are_kept_up_with(&self, load: f64, warmup_ns: u64, span_ns: u64, p50_ns: u64) -> bool {
        let due_ns = self.span_ns as f64 / load - warmup_ns as f64;
        // The last query still has to be answered.
        span_ns as f64 <= 1.05 * due_ns + 2.0 * p50_ns as f64
    }
}

/// One operation's latencies in a trace that was replayed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecordedOp {
    /// The operation.
    pub op: Op,
    /// How many there were.
    pub requests: u64,
    /// Their median latency.
    pub p50_ns: u64,
    /// Its 99th percentile.
    pub p99_ns: u64,
}

impl Header {
    pub(crate) fn has_note(&self, kind: &NoteKind) -> bool {
        self.notes.iter().any(|note| note.kind.as_ref() == Some(kind))
    }

    /// A header that says nothing of any machine.
    pub fn new(origin: Origin) -> Self {
        Self { origin, iotape: env!("CARGO_PKG_VERSION").into(), ..Self::default() }
    }

    /// A header for requests that run on this machine, starting now.
    pub fn here(origin: Origin) -> Self {
        let host = Host::detect();
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().ok();
        let started_unix_ns = since_1970.map(|elapsed| elapsed.as_nanos() as u64);
        Self { started_unix_ns, host, ..Self::new(origin) }
    }

    /// The same header, as a writer stores it: without the arguments of the program that was run.
    #[must_use]
    pub fn without_arguments(&self) -> Self {
        let mut header = self.clone();
        if let Some(dashes) = self.command.iter().position(|word| word == "--") {
            header.command.truncate(dashes + 2);
        }
        header
    }

    /// The wall clock at a time of the trace, in nanoseconds since 1970, if the trace knows it.
    pub(crate) fn unix_ns_at(&self, time_ns: u64) -> Option<u64> {
        self.started_unix_ns?.checked_add(time_ns)
    }
}

/// A replay's options, spelled as on the command line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReplaySettings {
    /// The mechanisms that really ran, joined by `+`.
    pub mechanism: String,
    /// The submit batch, and its window if any.
    pub submit_batch: String,
    /// The reap batch, and its window if any.
    pub reap_batch: String,
    /// `recorded`, `causal` or `max`.
    pub pace: String,
    /// The speed.
    pub speed: f64,
    /// The cap on each queue's requests in flight, if one was given.
    pub depth: Option<u32>,
    /// `precise` or `sleep`.
    pub timer: String,
    /// `recorded`, `direct` or `buffered`.
    pub io: String,
    /// `recorded`, `cold`, `warm` or `keep`.
    pub cache: String,
    /// Requests submitted before this time stay out of the figures.
    pub warmup_ns: u64,
    /// `paced` or `waiting`, if a server's queries were replayed.
    pub clients: Option<String>,
    /// The rate of paced clients, as a multiple of the recorded one.
    pub load: Option<f64>,
    /// How many CPUs the application was taken to have, if it could have run short of them.
    pub cpus: Option<u32>,
}

impl ReplaySettings {
    /// Whether requests were sent on schedule, whatever became of earlier ones.
    pub fn is_open_loop(&self) -> bool {
        self.pace == "recorded"
    }

    /// Whether queries arrived on a clock of their own.
    pub fn has_paced_clients(&self) -> bool {
        self.clients.as_deref() == Some("paced")
    }
}

/// The end of a trace. A truncated trace has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Summary {
    /// What a replay cost.
    pub cpu: Option<Cost>,
    /// Whether a replay was stopped before the end of its input.
    pub interrupted: bool,
}

/// What the timed part of a replay cost, warm-up aside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Cost {
    /// User time of the I/O threads, io_uring's and glibc's helpers among them.
    pub user_ns: u64,
    /// Their system time.
    pub system_ns: u64,
    /// Their context switches, voluntary or not.
    pub context_switches: u64,
    /// The system calls that they made. Unknown under POSIX AIO, where glibc makes its own.
    pub system_calls: Option<u64>,
    /// The part of user and system time that the precise timer spent spinning.
    pub spin_ns: u64,
    /// CPU time of the trace reader and writer, which is in none of the above.
    pub bookkeeping_ns: u64,
    /// Time that a hypervisor took, summed over the CPUs.
    pub steal_ns: u64,
    /// The share of completions that were learned after really sleeping.
    pub blocked_share: Option<f64>,
    /// What a cycle soaker lost.
    pub soak: Option<Soak>,
    /// What the whole machine did meanwhile, if that was counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineCost>,
}

/// What every thread of a machine did: the kernel's, and a replay's reader, writer and timer too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MachineCost {
    /// The time that its CPUs were busy, to within 30 ms.
    pub cpu_ns: u64,
    /// Its context switches, those to and from idleness among them.
    pub context_switches: u64,
}

impl Cost {
    /// User and system time, less the timer's spinning.
    pub fn working_ns(&self) -> u64 {
        self.user_ns.saturating_add(self.system_ns).saturating_sub(self.spin_ns)
    }
}

/// CPU cost as an idle-priority loop on each CPU saw it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Soak {
    /// Time that the loops lost beyond their idle baseline, less steal and bookkeeping.
    pub lost_ns: u64,
    /// How long they were watched.
    pub elapsed_ns: u64,
    /// How far the idle baseline moved from before to after, as a share of one CPU.
    pub drift: f64,
    /// Time that a hypervisor took meanwhile.
    pub steal_ns: u64,
}

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::stats::{Analysis, Distribution, FindingKind, LatencyEnd, Percentiles};
use crate::{NoteKind, Op, Reason};

/// A figure that two sides can be compared on.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Figure {
    /// Median latency, or response for open-loop replays.
    P50,
    /// Its 99th percentile.
    P99,
    /// Its 99.9th percentile.
    P999,
    /// Requests a second.
    Throughput,
    /// CPU time for each request, less the timer's spinning.
    Cpu,
    /// Context switches for each request.
    ContextSwitches,
    /// How many requests there were.
    Requests,
    /// How many were reads.
    Reads,
    /// How many were writes.
    Writes,
    /// How many were flushes of any kind.
    Syncs,
    /// The bytes that were read.
    BytesRead,
    /// The bytes that were written.
    BytesWritten,
    /// The whole guest's CPU time for each request.
    GuestCpu,
    /// The whole guest's context switches for each request.
    GuestSwitches,
    /// The median latency of a server's queries.
    QueryP50,
    /// Their 99th percentile.
    QueryP99,
    /// Queries a second.
    QueryRate,
}

/// Stands for a count of zero, which has no logarithm.
const NONE: f64 = 0.1;
/// The share of a CPU from which requests that overlap often wait for it.
const CROWDED: f64 = 0.4;
/// A machine's CPU time is counted in hundredths of a second, so less than this says too little.
const LEAST_MACHINE_NS: u64 = 200_000_000;

impl Figure {
    /// Every figure.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// Its name in JSON and on the command line.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Its name in a table.
    pub fn label(self) -> &'static str {
        match self {
            Self::P999 => "p99.9",
            Self::Cpu => "CPU a request",
            Self::ContextSwitches => "switches a request",
            Self::GuestCpu => "guest's CPU a request",
            Self::GuestSwitches => "guest's switches a request",
            Self::QueryP50 => "p50 of queries",
            Self::QueryP99 => "p99 of queries",
            Self::QueryRate => "queries a second",
            Self::BytesRead => "bytes read",
            Self::BytesWritten => "bytes written",
            _ => self.name(),
        }
    }

    /// A value of it, with its unit.
    pub fn format(self, value: f64) -> String {
        match self {
            Self::Throughput => format!("{} IOPS", crate::text::rate(value)),
            Self::QueryRate => crate::text::rate(value),
            Self::ContextSwitches | Self::GuestSwitches => crate::text::number(value),
            Self::BytesRead | Self::BytesWritten => crate::text::bytes(value.round() as u64),
            _ if self.is_work() => crate::text::count(value.round() as u64),
            _ => crate::text::duration(value.round() as u64),
        }
    }

    pub(super) fn is_a_time(self) -> bool {
        !matches!(self, Self::ContextSwitches | Self::GuestSwitches) && !self.is_work()
    }

    pub(super) fn is_a_rate(self) -> bool {
        matches!(self, Self::Throughput | Self::QueryRate)
    }

    /// Whether it counts what the program asked for, and so needs no second run.
    pub(super) fn is_work(self) -> bool {
        (Self::Requests as u8..=Self::BytesWritten as u8).contains(&(self as u8))
    }

    /// Its value among `times`, if it is a percentile.
    pub(super) fn among(self, times: Percentiles) -> Option<f64> {
        let time = match self {
            Self::P50 => times.p50,
            Self::P99 => times.p99,
            Self::P999 => times.p999,
            _ => return None,
        };
        Some(time.max(1) as f64)
    }

    pub(super) fn is_a_percentile(self) -> bool {
        matches!(self, Self::P50 | Self::P99 | Self::P999)
    }
}

/// The operations that are judged together, under their name. The first three are the main ones.
pub(super) const GROUPS: [(&str, &[Op]); 12] = [
    ("reads", &[Op::Read]),
    ("writes", &[Op::Write]),
    ("syncs", &[Op::Fsync, Op::Fdatasync]),
    ("sync_range", &[Op::SyncRange]),
    ("discard", &[Op::Discard]),
    ("allocate", &[Op::Allocate]),
    ("truncate", &[Op::Truncate]),
    ("create", &[Op::Create]),
    ("rename", &[Op::Rename]),
    ("unlink", &[Op::Unlink]),
    ("syncfs", &[Op::Sync, Op::Syncfs]),
    ("clone", &[Op::Clone]),
];
pub(super) const MAIN_GROUPS: usize = 3;
const SLIGHT_NS: u64 = 50_000;
const SLIGHT_SHARE: f64 = 0.02;

/// The times of one of the [`GROUPS`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct GroupTimes {
    pub latency: Option<Percentiles>,
    pub response: Option<Percentiles>,
    /// Its latencies, added up.
    pub time_ns: f64,
}

impl GroupTimes {
    fn of(analysis: &Analysis, ops: &[Op]) -> Option<Self> {
        let mut members = analysis.by_op.iter().filter(|(op, _)| ops.contains(op)).peekable();
        members.peek()?;
        let mut latency = Distribution::default();
        let mut response = Distribution::default();
        for (op, totals) in members {
            latency.merge(totals.latency.as_ref()?);
            response.merge(analysis.response_by_op.get(*op as usize)?);
        }
        let time_ns = latency.mean().unwrap_or(0.0) * latency.count() as f64;
        Some(Self { latency: latency.percentiles(), response: response.percentiles(), time_ns })
    }
}

/// What a comparison needs to know of one run. It is small, so many can be kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Run {
    /// Its latency.
    pub latency: Option<Percentiles>,
    /// Its response, if it was an open-loop replay.
    pub response: Option<Percentiles>,
    /// Requests a second.
    pub iops: Option<f64>,
    /// The latency of its queries.
    pub queries: Option<Percentiles>,
    /// Queries a second.
    pub query_rate: Option<f64>,
    /// CPU nanoseconds for each request.
    pub cpu_ns: Option<f64>,
    /// Context switches for each request.
    pub context_switches: Option<f64>,
    /// The whole guest's CPU nanoseconds for each request.
    pub guest_cpu_ns: Option<f64>,
    /// The whole guest's context switches for each request.
    pub guest_switches: Option<f64>,
    /// Requests that failed.
    pub errors: u64,
    /// Requests that had been in flight for over a second when it ended.
    pub never_finished: u64,
    /// Its stalls and blocked submits.
    pub stalls: u64,
    /// The longest of them.
    pub longest_stall_ns: u64,
    /// By the name of each of the [`GROUPS`] that it has requests of.
    pub(super) groups: BTreeMap<String, GroupTimes>,
    /// By the name of each figure that counts its work.
    pub(super) counts: BTreeMap<String, u64>,
    /// The time that its requests waited for each reason, if it has reasons.
    pub(super) reasons: Option<BTreeMap<Reason, u64>>,
    /// A sentence, if it fell hopelessly behind.
    pub(super) backlog: Option<String>,
    pub(super) started_unix_ns: Option<u64>,
    pub(super) host: Option<String>,
    /// A sentence for each replay setting that reached few of its requests.
    pub(super) unreached: Vec<String>,
    pub(super) open_loop: bool,
    pub(super) is_replay: bool,
    pub(super) is_modelled: bool,
    pub(super) emulated: bool,
    pub(super) counted: bool,
    /// Whether its requests, under the counted clock, queued for the guest's one CPU.
    pub(super) is_crowded: bool,
    pub(super) latency_end: Option<LatencyEnd>,
    /// The share of its requests that have no latency, as their end was not observed.
    pub(super) unobserved: f64,
    pub(super) losses: Vec<String>,
    /// Reads, writes, syncs and bytes.
    pub(super) workload: [u64; 4],
    pub(super) conditions: Vec<(String, String)>,
}

impl From<&Analysis> for Run {
    fn from(analysis: &Analysis) -> Self {
        let totals = &analysis.totals;
        let host = &analysis.header.host;
        let each = |total: u64| total as f64 / totals.requests.max(1) as f64;
        let settings = analysis.header.replay.clone().unwrap_or_default();
        let stuck =
            analysis.findings.iter().find(|finding| finding.kind == FindingKind::NeverFinished);
        let notes = analysis.caveats.notes.iter();
        let unreached = notes.filter(|note| matches!(note.kind, Some(NoteKind::Unreached { .. })));
        let machine = analysis.cpu.as_ref().and_then(|cpu| cpu.machine);
        let known = |value: &Option<String>| value.clone().unwrap_or_default();
        let queries = analysis.queries.as_ref().filter(|queries| queries.are_its_work());
        Self {
            latency: totals.percentiles(),
            response: analysis.response.percentiles().filter(|_| analysis.is_open_loop()),
            iops: analysis.iops(),
            queries: queries.and_then(|queries| queries.latency.percentiles()),
            query_rate: queries.and_then(|queries| queries.rate()),
            is_replay: analysis.header.replay.is_some(),
            is_modelled: analysis.header.model.is_some(),
            cpu_ns: analysis.cpu.as_ref().map(|cpu| each(cpu.working_ns())),
            // One more than counted, so that a run with none still has a ratio.
            context_switches: analysis
                .cpu
                .as_ref()
                .map(|cpu| each(cpu.context_switches.saturating_add(1))),
            guest_cpu_ns: machine
                .map(|own| own.cpu_ns)
                .filter(|&time| time >= LEAST_MACHINE_NS)
                .map(each),
            guest_switches: machine.map(|own| each(own.context_switches.saturating_add(1))),
            errors: totals.errors,
            never_finished: stuck.map_or(0, |finding| finding.requests),
            unobserved: each(analysis.unobserved),
            stalls: analysis.stalls,
            longest_stall_ns: analysis.longest_stall_ns,
            groups: GROUPS
                .iter()
                .filter_map(|&(name, ops)| Some((name.into(), GroupTimes::of(analysis, ops)?)))
                .collect(),
            counts: [
                (Figure::Requests, totals.requests),
                (Figure::Reads, totals.reads),
                (Figure::Writes, totals.writes),
                (Figure::Syncs, totals.syncs),
                (Figure::BytesRead, totals.bytes_read),
                (Figure::BytesWritten, totals.bytes_written),
            ]
            .map(|(figure, count)| (figure.name().into(), count))
            .into(),
            reasons: (analysis.reasons.as_ref())
                .map(|own| own.all.iter().map(|own| (own.reason, own.time_ns)).collect()),
            backlog: analysis.backlog().map(|backlog| backlog.text),
            started_unix_ns: analysis.header.started_unix_ns,
            host: host.name.clone(),
            unreached: unreached.map(ToString::to_string).collect(),
            open_loop: analysis.is_open_loop(),
            emulated: host.emulated,
            counted: host.counted,
            is_crowded: host.counted
                && analysis.max_depth > Some(1)
                && analysis.cpu.as_ref().is_some_and(|cpu| {
                    (cpu.user_ns + cpu.system_ns) as f64 > CROWDED * analysis.duration_ns as f64
                }),
            latency_end: analysis.latency_end,
            losses: analysis.caveats.losses(),
            workload: [
                totals.reads,
                totals.writes,
                totals.syncs,
                totals.bytes_read.saturating_add(totals.bytes_written),
            ],
            conditions: [
                ("kernel", known(&host.kernel)),
                ("machine", format!("{} {} {:?}", known(&host.name), known(&host.cpu), host.cpus)),
                ("storage", analysis.storage_models().join(", ")),
                ("mechanism", settings.mechanism),
                ("submit batch", settings.submit_batch),
                ("reap batch", settings.reap_batch),
                ("pacing", format!("{} {} {:?}", settings.pace, settings.speed, settings.depth)),
                ("timer", settings.timer),
                ("cache or I/O mode", format!("{} {}", settings.cache, settings.io)),
                ("soaker", analysis.cpu.as_ref().is_some_and(|cpu| cpu.soak.is_some()).to_string()),
                ("clients", format!("{:?} {:?}", settings.clients, settings.load)),
            ]
            .map(|(name, value)| (name.into(), value))
            .into(),
        }
    }
}

impl Run {
    /// One figure. `response` asks for response in place of latency, where there is one.
    pub fn value(&self, figure: Figure, response: bool) -> Option<f64> {
        let times = self.response.filter(|_| response).or(self.latency);
        match figure {
            Figure::P50 | Figure::P99 | Figure::P999 => figure.among(times?),
            Figure::Throughput => self.iops,
            Figure::QueryP50 => Figure::P50.among(self.queries?),
            Figure::QueryP99 => Figure::P99.among(self.queries?),
            Figure::QueryRate => self.query_rate,
            Figure::Cpu => self.cpu_ns,
            Figure::ContextSwitches => self.context_switches,
            Figure::GuestCpu => self.guest_cpu_ns,
            Figure::GuestSwitches => self.guest_switches,
            _ => self.counts.get(figure.name()).map(|&count| (count as f64).max(NONE)),
        }
        // A stored run may hold anything.
        .filter(|value| (1e-12..1e21).contains(value))
    }

    /// Whether one of the [`GROUPS`] is as quick as the page cache, and has next to none of the time.
    pub(super) fn is_slight(&self, group: usize) -> bool {
        let all: f64 = self.groups.values().map(|times| times.time_ns).sum();
        self.groups.get(GROUPS[group].0).is_some_and(|times| {
            times.latency.is_some_and(|latency| latency.p50 < SLIGHT_NS)
                && times.time_ns < SLIGHT_SHARE * all
        })
    }

    /// A percentile of one of the [`GROUPS`].
    pub(super) fn group_value(&self, group: usize, figure: Figure, response: bool) -> Option<f64> {
        let times = self.groups.get(GROUPS[group].0)?;
        figure.among(times.response.filter(|_| response).or(times.latency)?)
    }
}

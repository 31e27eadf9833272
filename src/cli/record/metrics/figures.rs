//! A recording's totals, as Prometheus's metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use iotape_tracer::Status;
use iotape_traces::Reason;
use iotape_traces::stats::{Distribution, Interval, Totals, Waited};

/// How every page begins.
pub const START: &str = "# HELP iotape_";

/// The buckets' upper bounds, in seconds.
const BOUNDS: [f64; 18] = [
    1e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0,
    10.0, 30.0,
];

/// What the recorder knows of itself.
#[derive(Default)]
pub struct Own {
    pub cpu: Duration,
    pub captures: u64,
    pub saved_captures: u64,
}

#[derive(Default)]
pub struct Figures {
    target: String,
    queries: Distribution,
    overlapped_queries: u64,
    by_op: BTreeMap<&'static str, Totals>,
    waited: Waited,
    pub longest_in_flight: Duration,
    pub has_ended: bool,
}

/// A sample's suffix, its further labels, and its value.
type Sample = (&'static str, String, f64);

fn histogram(latency: &Distribution, labels: String) -> Vec<Sample> {
    let up_to = |bound: f64| {
        let within = latency.values().take_while(|&(ns, _)| ns as f64 / 1e9 <= bound);
        within.map(|(_, count)| count as f64).fold(0.0, |sum, count| sum + count)
    };
    let count = latency.count() as f64;
    let buckets = BOUNDS.map(|bound| ("_bucket", format!("{labels},le=\"{bound}\""), up_to(bound)));
    let rest = [
        ("_bucket", format!("{labels},le=\"+Inf\""), count),
        ("_sum", labels.clone(), latency.mean().unwrap_or(0.0) * count / 1e9),
        ("_count", labels, count),
    ];
    buckets.into_iter().chain(rest).collect()
}

impl Figures {
    pub fn new(target: &str) -> Self {
        let target =
            iotape_traces::text::printable(target).replace('\\', "\\\\").replace('"', "\\\"");
        Self { target, ..Self::default() }
    }

    pub fn add(&mut self, interval: &Interval) {
        self.queries.merge(&interval.queries);
        self.overlapped_queries += interval.overlapped_queries;
        for (op, totals) in &interval.by_op {
            self.by_op.entry(op.name()).or_insert_with(Totals::timed).merge(totals);
        }
        self.waited.merge(&interval.waited);
    }

    pub fn page(&self, status: &Status, own: &Own) -> String {
        let one = |value: f64| vec![("", String::new(), value)];
        let label = |name: &str, value: &str| format!(",{name}=\"{value}\"");
        let by_op = |of: fn(&Totals) -> u64| {
            self.by_op.iter().map(|(op, own)| ("", label("op", op), of(own) as f64)).collect()
        };
        let timed = self.by_op.iter().filter_map(|(op, own)| Some((op, own.latency.as_ref()?)));
        let requests = timed.flat_map(|(op, latency)| histogram(latency, label("op", op)));
        let reasons = Reason::ALL.iter().map(|&reason| {
            ("", label("reason", reason.into()), self.waited.of(reason) as f64 / 1e9)
        });
        let memory = procfs::process::Process::myself().and_then(|own| own.statm());
        let memory = memory.map(|own| (own.resident * procfs::page_size()) as f64);
        #[rustfmt::skip]
        let families: [(&str, &str, &str, Vec<Sample>); 15] = [
            ("recording", "gauge", "1 until the recording ends", one(f64::from(u8::from(!self.has_ended)))),
            ("query_duration_seconds", "histogram", "Queries, from arrival to answer", histogram(&self.queries, String::new())),
            ("overlapped_queries_total", "counter", "Queries with no latency, as under pipelining", one(self.overlapped_queries as f64)),
            ("request_duration_seconds", "histogram", "Requests, from submit until the kernel finished them", requests.collect()),
            ("request_bytes_total", "counter", "Bytes that requests moved", by_op(|own| own.bytes_read + own.bytes_written)),
            ("request_errors_total", "counter", "Requests that failed", by_op(|own| own.errors)),
            ("longest_in_flight_seconds", "gauge", "The age of the oldest request in flight, at its most since the last update", one(self.longest_in_flight.as_secs_f64())),
            ("wait_seconds_total", "counter", "Long waits by the kernel's reason, over all threads", reasons.collect()),
            ("events_total", "counter", "Events that the probes sent", one(status.events as f64)),
            ("lost_events_total", "counter", "Events that were lost", one(status.lost_events as f64)),
            ("captures_total", "counter", "Captures that were taken", one(own.captures as f64)),
            ("saved_captures_total", "counter", "Those that were saved", one(own.saved_captures as f64)),
            ("recorder_cpu_seconds_total", "counter", "CPU time of the recorder's process", one(own.cpu.as_secs_f64())),
            ("probe_cpu_seconds_total", "counter", "An estimate of the probes' CPU time", status.probe_time.iter().flat_map(|time| one(time.as_secs_f64())).collect()),
            ("recorder_memory_bytes", "gauge", "Resident memory of the recorder's process", memory.into_iter().flat_map(one).collect()),
        ];
        let mut page = String::new();
        for (name, kind, help, samples) in families {
            page += &format!("{START}{name} {help}.\n# TYPE iotape_{name} {kind}\n");
            for (suffix, labels, value) in samples {
                page += &format!(
                    "iotape_{name}{suffix}{{target=\"{}\"{labels}}} {value}\n",
                    self.target
                );
            }
        }
        page
    }
}

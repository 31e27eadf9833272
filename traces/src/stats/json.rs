//! The JSON form of an analysis. Keys may be added, but none is ever removed or renamed.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Amplification, Analysis, DeviceUse, Group, Layers, Percentiles, Totals};

/// Files and threads listed; the rest are only counted.
const MOST_LISTED: usize = 1000;

pub(super) fn figures(percentiles: Option<Percentiles>) -> Value {
    let unknown = || json!({ "mean": null, "p50": null, "p99": null, "p999": null, "max": null });
    percentiles.map_or_else(unknown, |known| json!(known))
}

/// `names`, followed by the totals' keys.
pub(super) fn with_totals(mut names: Value, totals: &Totals) -> Value {
    let counts = json!({
        "requests": totals.requests,
        "reads": totals.reads,
        "writes": totals.writes,
        "syncs": totals.syncs,
        "discards": totals.discards,
        "bytes_read": totals.bytes_read,
        "bytes_written": totals.bytes_written,
        "bytes_discarded": totals.bytes_discarded,
        "errors": totals.errors,
        "latency_ns": figures(totals.percentiles()),
    });
    if let (Value::Object(names), Value::Object(counts)) = (&mut names, counts) {
        names.extend(counts);
    }
    names
}

fn with_layers(mut object: Value, layers: Option<&Layers>) -> Value {
    object["file_system_ns"] = figures(layers.and_then(|own| own.file_system.percentiles()));
    object["queue_ns"] = figures(layers.and_then(|own| own.queue.percentiles()));
    object["device_ns"] = figures(layers.and_then(|own| own.device.percentiles()));
    object
}

fn device(disk: &DeviceUse) -> Value {
    let mut object = json!(disk.all);
    object["name"] = json!(disk.name);
    object["busy_ns"] = json!(disk.busy_ns);
    object["flushes"] = json!(disk.flushes);
    object["flush_ns"] = json!(disk.flush_ns);
    object["per_second"] = json!(disk.peaks);
    object["shares"] = json!(disk.shares);
    object["steps"] = json!(disk.steps);
    object
}

fn groups(groups: Vec<Group>) -> Value {
    let group = |own: &Group| {
        with_totals(json!({ "pattern": own.pattern, "members": own.members }), &own.totals)
    };
    groups.iter().take(MOST_LISTED).map(group).collect()
}

impl Serialize for Analysis {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let reasons = self.reasons.as_ref();
        let by_op = self.by_op.iter().map(|(op, totals)| {
            let mut object =
                with_layers(with_totals(json!({ "op": op }), totals), self.layers_of(*op));
            object["reasons"] = json!(reasons.map(|reasons| reasons.of(*op)));
            object
        });
        let by_file = self.by_file.iter().zip(self.file_names()).take(MOST_LISTED);
        let by_file = by_file.map(|((id, totals), name)| {
            let file = &self.catalog[*id];
            with_totals(
                json!({ "path": file.path, "name": name, "identity": file.identity, "container": file.container }),
                totals,
            )
        });
        let recorded = self.header.recorded.as_ref();
        let by_thread = self.by_thread.iter().take(MOST_LISTED);
        let by_thread = by_thread.map(|(id, totals)| {
            let mut thread = with_totals(json!(self.catalog[*id]), totals);
            thread["cpu_time_ns"] = json!(self.cpu_times.get(id));
            thread
        });
        let no_cpu = || json!({ "user_ns": null, "system_ns": null, "context_switches": null });
        let gaps = self.caveats.gaps.iter().map(|gap| {
            let [from, to] =
                [gap.start_ns, gap.end_ns].map(|time| time.saturating_sub(self.origin_ns));
            let mut placed = json!(gap);
            placed["at_ns"] = json!(from);
            placed["duration_ns"] = json!(to.saturating_sub(from));
            placed
        });

        let slowest = self.slowest.iter().map(|(latency, request)| {
            json!({
                "latency_ns": latency,
                "at_ns": request.submit.saturating_sub(self.origin_ns),
                "unix_ns": self.header.unix_ns_at(request.submit),
                "op": request.op,
                "path": self.catalog[request.file].path,
                "offset": request.offset,
                "length": request.length,
                "thread": self.catalog[request.thread],
                "reason": self.reason_of_slow(request),
            })
        });

        let queries = self.queries.as_ref().map(|queries| {
            json!({
                "count": queries.count(),
                "rate": queries.rate(),
                "latency_ns": figures(queries.latency.percentiles()),
                "time_shares": queries.time,
                "reasons": reasons.and(Some(&queries.reasons)),
            })
        });

        let Amplification { reads, writes, .. } = self.amplification;
        let all = with_totals(json!({ "schema": crate::JSON_SCHEMA }), &self.totals);
        let mut all = with_layers(all, Some(&self.layers));
        for (key, value) in [
            ("queries", json!(queries)),
            ("overlapped_queries", json!(self.overlapped_queries)),
            ("other_waits", json!(self.other_waits)),
            ("answer", json!(self.answer())),
            ("reasons", json!(reasons.map(|reasons| &reasons.all))),
            ("other_call_reasons", json!(reasons.map(|reasons| &reasons.other_calls))),
            ("explanations", json!(self.explanations)),
            ("write_amplification", json!(writes.map(|own| own.ratio()))),
            ("read_amplification", json!(reads.map(|own| own.ratio()))),
            ("amplification", json!({ "writes": writes, "reads": reads })),
            ("unfinished", json!(self.unfinished)),
            ("unobserved", json!(self.unobserved)),
            ("short_transfers", json!(self.short_transfers)),
            ("lost_events", json!(self.caveats.lost_events)),
            ("truncated", json!(self.caveats.truncated)),
            ("interrupted", json!(self.caveats.interrupted)),
            ("damaged_chunks", json!(self.caveats.damaged_chunks)),
            ("duration_ns", json!(self.duration_ns)),
            ("recorded_duration_ns", json!(recorded.map(|recorded| recorded.duration_ns))),
            ("recorded", json!(recorded)),
            ("prediction", json!(self.prediction())),
            ("no_prediction", json!(self.why_no_prediction())),
            ("faults", json!(self.faults)),
            ("cache_hit_share", json!(self.cache_hit_share())),
            ("iops", json!(self.iops())),
            ("origin", json!(self.header.origin)),
            ("kernel", json!(self.header.host.kernel)),
            ("emulated", json!(self.header.host.emulated)),
            ("counted", json!(self.header.host.counted)),
            ("storage", json!(self.storage())),
            ("probes", json!(self.header.probes)),
            ("replay", json!(self.header.replay)),
            ("model", json!(self.header.model)),
            ("latency_end", json!(self.latency_end.map(super::LatencyEnd::name))),
            ("cqe_timed", json!(self.cqe_timed)),
            ("slat_ns", figures(self.slat.percentiles())),
            ("clat_ns", figures(self.clat.percentiles())),
            ("reap_delay_ns", figures(self.reap_delay.percentiles())),
            ("lag_ns", figures(self.lag.percentiles())),
            ("response_ns", figures(self.response.percentiles())),
            ("depth", json!({ "mean": self.mean_depth, "max": self.max_depth })),
            ("submit_batch", figures(self.submit_batches.percentiles())),
            ("reap_batch", figures(self.reap_batches.percentiles())),
            ("waits", json!(self.waits)),
            ("cpu", self.cpu.as_ref().map_or_else(no_cpu, |cpu| json!(cpu))),
            ("cpu_time_ns", json!(self.cpu_time_ns())),
            ("devices", self.devices.iter().map(device).collect()),
            ("neighbours", json!(self.neighbours)),
            ("kernel_counts", json!(self.kernel_counts)),
            ("stalls", json!(self.stalls)),
            ("findings", json!(self.findings)),
            ("slowest", slowest.collect()),
            ("critical_path", json!(self.critical_path)),
            ("backlog", json!(self.backlog())),
            ("working_set_bytes", json!(self.footprint.working_set_bytes)),
            ("miss_curve", json!(self.miss_curve.points)),
            ("miss_curve_is_settled", json!(self.miss_curve.is_settled())),
            ("gaps", gaps.collect()),
            ("notes", json!(self.caveats.notes)),
            ("files", json!(self.by_file.len())),
            ("threads", json!(self.by_thread.len())),
            ("by_op", by_op.collect()),
            ("by_file", by_file.collect()),
            ("by_thread", by_thread.collect()),
            ("file_groups", groups(self.file_groups())),
            ("thread_groups", groups(self.thread_groups())),
        ] {
            all[key] = value;
        }
        all.serialize(serializer)
    }
}

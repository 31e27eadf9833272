//! The figures of one trace.

use rustc_hash::FxHashMap;

use super::totals::CachedReads;
use super::{
    Amplification, Class, CriticalPath, DeviceUse, Distribution, Explanation, Faults, Finding,
    Footprint, Layers, MissCurve, OtherWaits, Percentiles, Queries, Reasons, TimeSpent, Timeline,
    Totals,
};
use crate::{
    Catalog, Caveats, Cost, FileId, Header, Identity, IoCounts, Neighbour, Note, NoteKind, Op,
    Reason, Request, ThreadId, text,
};

/// Where the latencies of a trace's asynchronous requests end.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum LatencyEnd {
    /// When the application learned of the completion.
    Reap,
    /// When the kernel finished, or posted the CQE.
    Complete,
    /// At the one for some requests, and the other for others.
    Mixed,
}

impl LatencyEnd {
    /// `reap`, `complete` or `mixed`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The figures of one trace. It serializes as the object that `iotape stats --json` prints.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Analysis {
    /// The trace's header.
    pub header: Header,
    /// Its files, threads and queues.
    pub catalog: Catalog,
    /// What it lacks.
    pub caveats: Caveats,
    /// What the replay cost. Absent when only a part of the trace was analysed.
    pub cpu: Option<Cost>,
    /// The time of the trace's first request or query, from which findings and windows are counted.
    pub origin_ns: u64,
    /// The part that was asked for, counted from there, if it is not the whole.
    pub zoom_ns: Option<(u64, u64)>,
    /// From the first request or query, or the end of a warm-up, to the last end; or the length of that part.
    pub duration_ns: u64,
    /// The queries that were answered, if there are any and most took their turn.
    pub queries: Option<Queries>,
    /// Those that have no latency, as their connection had several under way.
    pub overlapped_queries: u64,
    /// The waits for the disk that were in no request.
    pub other_waits: OtherWaits,
    /// All requests together.
    pub totals: Totals,
    /// By operation.
    pub by_op: Vec<(Op, Totals)>,
    /// By file, the busiest first. Each is under its latest name, and stands for all that it replaced.
    pub by_file: Vec<(FileId, Totals)>,
    /// By thread, the busiest first.
    pub by_thread: Vec<(ThreadId, Totals)>,
    pub(crate) cpu_times: FxHashMap<ThreadId, u64>,
    /// Requests still in flight when the trace ended.
    pub unfinished: u64,
    /// Requests whose end could not be observed.
    pub unobserved: u64,
    /// Reads and writes that moved fewer bytes than they asked for.
    pub short_transfers: u64,
    /// Requests whose `complete` is the posting of a CQE.
    pub cqe_timed: u64,
    pub(crate) cached_reads: CachedReads,
    /// What went through mappings.
    pub faults: Faults,
    /// Where latency ends, if it is known for any request.
    pub latency_end: Option<LatencyEnd>,
    /// Time inside the submitting call.
    pub slat: Distribution,
    /// The rest of the latency.
    pub clat: Distribution,
    /// From `complete` to `reap`.
    pub reap_delay: Distribution,
    /// From `due` to `submit`.
    pub lag: Distribution,
    /// When the first request was due, and the last.
    pub(crate) due_ns: Option<(u64, u64)>,
    /// Lag plus latency.
    pub response: Distribution,
    /// The same for each operation, by its code.
    pub(crate) response_by_op: Vec<Distribution>,
    /// How the mean latency divides.
    pub phases: Phases,
    /// The times of the requests that reached a probed device.
    pub layers: Layers,
    /// Those, and where the time went, for each operation by its code.
    pub(crate) layers_by_op: Vec<Layers>,
    pub(crate) time_by_op: Vec<TimeSpent>,
    /// The disks that its files are on, the busiest first.
    pub devices: Vec<DeviceUse>,
    /// The busiest other processes on those, if the block layer was probed.
    pub neighbours: Option<Vec<Neighbour>>,
    /// The kernel's own counts for the traced processes.
    pub kernel_counts: Option<IoCounts>,
    /// Requests in each asynchronous submit call.
    pub submit_batches: Distribution,
    /// Completions from each reaping call that says so and got any.
    pub reap_batches: Distribution,
    /// Reaping calls.
    pub waits: u64,
    /// The mean number of requests in flight.
    pub mean_depth: Option<f64>,
    /// The most that were in flight at once.
    pub max_depth: Option<u64>,
    /// The figures over time.
    pub timeline: Timeline,
    /// Where in their files the requests fell.
    pub footprint: Footprint,
    /// How many of its reads a cache of each size would miss.
    pub miss_curve: MissCurve,
    /// The ten slowest requests, each after its latency, the slowest first.
    pub slowest: Vec<(u64, Request)>,
    /// What the run as a whole waited for, if the trace has wake-ups.
    pub critical_path: Option<CriticalPath>,
    /// What went wrong, in time order.
    pub findings: Vec<Finding>,
    /// Stalls and blocked submits, of which the findings list only the longest.
    pub stalls: u64,
    /// The longest of them, or 0.
    pub longest_stall_ns: u64,
    /// The kernel's reasons for its long waits, if it has them.
    pub reasons: Option<Reasons>,
    /// Those in sentences: of what waited longest first, and last of the queries.
    pub explanations: Vec<Explanation>,
    /// What the disk moved for it, against what it asked for.
    pub amplification: Amplification,
}

/// The mean latency in nanoseconds, in parts that add up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Phases {
    /// Inside an asynchronous submit call.
    pub submitting: f64,
    /// In the kernel and the device. A synchronous call counts wholly as this.
    pub in_kernel: f64,
    /// Finished, and waiting to be reaped.
    pub awaiting_reap: f64,
    /// In the kernel or waiting to be reaped: `complete` was not observed.
    pub undivided: f64,
}

impl Analysis {
    /// The critical path, unless it is a server's that mostly waits for clients. Its queries' time says more.
    pub fn telling_path(&self) -> Option<&CriticalPath> {
        let is_serving = self
            .queries
            .as_ref()
            .is_some_and(|queries| queries.time.is_some() && queries.are_its_work());
        self.critical_path.as_ref().filter(|path| !is_serving || path.io_share >= 0.5)
    }

    /// The time that a recording's threads spent on a CPU, whether or not they made requests.
    pub fn cpu_time_ns(&self) -> Option<u64> {
        self.cpu_times.values().copied().reduce(u64::saturating_add)
    }

    /// Requests a second, less any that never finished, if the trace has a duration.
    pub fn iops(&self) -> Option<f64> {
        self.per_second(self.totals.requests - self.unfinished)
    }

    /// Bytes read and written a second, likewise.
    pub fn bandwidth(&self) -> Option<f64> {
        self.per_second(self.totals.bytes_read.saturating_add(self.totals.bytes_written))
    }

    fn per_second(&self, count: u64) -> Option<f64> {
        (self.duration_ns > 0).then(|| count as f64 * 1e9 / self.duration_ns as f64)
    }

    /// The share of buffered reads that the page cache served, if the trace knows.
    pub fn cache_hit_share(&self) -> Option<f64> {
        self.cached_reads.hit_share()
    }

    /// The times of one operation's requests that reached a probed device.
    pub fn layers_of(&self, op: Op) -> Option<&Layers> {
        self.layers_by_op.get(op as usize).filter(|layers| layers.device.count() > 0)
    }

    /// Where the time of one operation's requests went.
    pub fn time_spent(&self, op: Op) -> TimeSpent {
        self.time_by_op.get(op as usize).copied().unwrap_or_default()
    }

    /// Sentences on its queries, and on what their time went to.
    pub fn service(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if let Some(queries) = &self.queries {
            sentences.push(queries.text());
            sentences.extend(queries.time.map(|time| time.text()));
        }
        let why = "had several under way at once, as under pipelining or HTTP/2";
        match (self.overlapped_queries, &self.queries) {
            (0, _) => {}
            (_, None) => {
                sentences.push(format!("there is no figure for queries: their connections {why}"))
            }
            (count, Some(_)) => sentences
                .push(format!("left out are {} more, whose connections {why}", text::count(count))),
        }
        sentences
    }

    /// Sentences on the busiest disks, the neighbours and amplification.
    pub fn surroundings(&self) -> Vec<String> {
        let neighbours = self.neighbours.as_deref().and_then(super::devices::name_neighbours);
        let disks = self.devices.iter().take(3);
        let disks = disks.flat_map(|disk| [disk.text()].into_iter().chain(disk.peaks_text()));
        disks.chain(neighbours).chain(self.amplification.sentences()).collect()
    }

    /// A name for each of [`by_file`](Self::by_file): its path, its container if the trace has several,
    /// and more where two still have one name.
    pub fn file_names(&self) -> impl ExactSizeIterator<Item = String> {
        let files = || self.by_file.iter().map(|(id, _)| &self.catalog[*id]);
        let has_several = files().zip(files().skip(1)).any(|(a, b)| a.container != b.container);
        let mut bearers = FxHashMap::<_, u32>::default();
        for file in files() {
            *bearers.entry((&file.path, &file.container)).or_default() += 1;
        }
        self.by_file.iter().map(move |(id, _)| {
            let file = &self.catalog[*id];
            let name = match &file.container {
                Some(container) if has_several => format!("{} in {container}", file.path),
                _ => file.path.clone(),
            };
            match file.identity {
                _ if bearers[&(&file.path, &file.container)] == 1 => name,
                Some(Identity { device: (major, minor), inode: inode @ 1.., .. }) => {
                    format!("{name} (#{}, inode {inode} on {major}:{minor})", id.0)
                }
                _ => format!("{name} (#{})", id.0),
            }
        })
    }

    /// Whether this is a replay that kept to a schedule, so that response is the fair measure.
    pub fn is_open_loop(&self) -> bool {
        self.header.replay.as_ref().is_some_and(|replay| replay.is_open_loop())
    }

    /// Response for an open-loop replay, and latency otherwise.
    pub fn experienced(&self) -> Option<Percentiles> {
        let has_response = self.is_open_loop() && self.response.count() > 0;
        if has_response { self.response.percentiles() } else { self.totals.percentiles() }
    }

    /// The latencies of one class of request, as [`Class::timing`] has them.
    pub fn class_latency(&self, class: Class) -> Distribution {
        let mut merged = Distribution::default();
        let ops = self.by_op.iter().filter(|(op, _)| Class::timing(*op) == Some(class));
        for latency in ops.filter_map(|(_, totals)| totals.latency.as_ref()) {
            merged.merge(latency);
        }
        merged
    }

    /// The file systems and devices under the busiest files, such as `ext4 on nvme0n1 (none)`.
    pub fn storage(&self) -> Vec<String> {
        self.storage_by(|device| &device.name)
    }

    /// The same by the disks' models, as a disk may have another name after each boot.
    pub(crate) fn storage_models(&self) -> Vec<String> {
        self.storage_by(|device| device.model.as_ref().unwrap_or(&device.name))
    }

    fn storage_by(&self, name: fn(&crate::Device) -> &String) -> Vec<String> {
        let mut places = Vec::new();
        for (id, _) in self.by_file.iter().take(64) {
            let file = &self.catalog[*id];
            let device = file.identity.and_then(|identity| self.device_under(identity.device));
            let device = device.map(|device| match &device.scheduler {
                Some(scheduler) => format!("{} ({scheduler})", name(device)),
                None => name(device).clone(),
            });
            let parts: Vec<_> = file.filesystem.iter().cloned().chain(device).collect();
            let place = text::shortened(&parts.join(" on "), 60);
            if !place.is_empty() && !places.contains(&place) {
                places.push(place);
            }
        }
        places
    }

    /// The files of btrfs and overlayfs have numbers that are no device's.
    fn device_under(&self, number: (u32, u32)) -> Option<&crate::Device> {
        let host = &self.header.host;
        let disks = self.devices.iter().filter(|disk| disk.holds.contains(&number));
        let first = disks.map(|disk| &disk.name).min();
        host.device(number).or(host.devices.iter().find(|device| Some(&device.name) == first))
    }

    /// The container of the busiest thread that has one, and how many others there are.
    fn containers(&self) -> Option<String> {
        let each =
            || self.by_thread.iter().filter_map(|(id, _)| self.catalog[*id].container.as_ref());
        let busiest = each().next()?;
        Some(match rustc_hash::FxHashSet::from_iter(each()).len() - 1 {
            0 => busiest.clone(),
            others => format!("{busiest} and {}", text::plural(others as u64, "other")),
        })
    }

    /// Phrases that say where and how the trace was made: kernel, storage, mechanism, batching, pace.
    pub fn description(&self) -> Vec<String> {
        use crate::Origin;
        let origin = match self.header.origin {
            Origin::Recording => "recording",
            Origin::Replay => "replay",
            Origin::Modelled => "modelled",
            Origin::Import => "imported",
            Origin::Synthetic => "synthetic",
            Origin::Unknown => "trace",
        };
        let host = &self.header.host;
        let mut phrases = vec![match &host.kernel {
            Some(kernel) if host.counted => format!("{origin} on Linux {kernel}, counted clock"),
            Some(kernel) if host.emulated => format!("{origin} on Linux {kernel}, emulated"),
            Some(kernel) => format!("{origin} on Linux {kernel}"),
            None => origin.into(),
        }];
        if let Some(model) = &self.header.model {
            phrases[0] += &format!(" on {}", model.text());
        }
        phrases.extend(self.storage().into_iter().take(2));
        phrases.extend(self.containers());
        if let Some(replay) = &self.header.replay {
            let speed =
                if replay.speed == 1.0 { String::new() } else { format!(" ×{}", replay.speed) };
            let (submit, reap, pace) = (&replay.submit_batch, &replay.reap_batch, &replay.pace);
            if self.header.model.is_none() {
                phrases.extend([replay.mechanism.clone(), format!("submit {submit}, reap {reap}")]);
            }
            phrases.push(format!("pace {pace}{speed}"));
            phrases.extend(replay.clients.iter().map(|clients| format!("{clients} clients")));
            phrases.extend(
                replay.load.filter(|&load| load != 1.0).map(|load| format!("load ×{load}")),
            );
            phrases.extend(replay.depth.map(|depth| format!("depth {depth}")));
        } else if self.header.origin == Origin::Recording {
            let apis: std::collections::BTreeSet<_> =
                self.catalog.queues().map(|(_, queue)| queue.api.name()).collect();
            let mut ways = Vec::from_iter(apis);
            if self.faults != Faults::default() {
                ways.extend(ways.is_empty().then_some("synchronous calls"));
                ways.push("mapped files");
            }
            phrases.push(if ways.is_empty() {
                "synchronous calls only".into()
            } else {
                ways.join(" and ")
            });
        }
        phrases.extend(
            self.zoom_ns.map(|(from, to)| {
                format!("only {} to {}", text::duration(from), text::duration(to))
            }),
        );
        phrases.iter().map(|phrase| text::shortened(phrase, 100)).collect()
    }

    /// A table, with its heading, of the slowest requests.
    pub fn slowest_table(&self) -> Vec<Vec<String>> {
        let heading =
            ["slowest", "at", "operation", "file", "offset", "length", "thread", "waited for"];
        let columns = heading.len() - usize::from(self.reasons.is_none());
        let row = |(latency, request): &(u64, Request)| {
            vec![
                text::duration(*latency),
                text::duration(request.submit.saturating_sub(self.origin_ns)),
                request.op.to_string(),
                text::shortened(&self.catalog[request.file].path, 60),
                text::count(request.offset),
                text::bytes(request.length),
                text::shortened(&self.catalog[request.thread].label(), 30),
                self.reason_of_slow(request).map_or("-", Reason::label).into(),
            ]
        };
        let rows =
            [heading.map(String::from).into()].into_iter().chain(self.slowest.iter().map(row));
        rows.map(|row| row.into_iter().take(columns).collect()).collect()
    }

    /// What one of the [`slowest`](Self::slowest) mostly waited for.
    pub fn reason_of_slow(&self, request: &Request) -> Option<Reason> {
        self.reasons.as_ref()?.of_slow(request)
    }

    /// A sentence for each thing that was lost or not observed.
    pub fn warnings(&self) -> Vec<String> {
        let mut lines = self.caveats.losses();
        let backlog = self.backlog();
        let is_lateness = |note: &Note| {
            matches!(note.kind, Some(NoteKind::LateByReplayer | NoteKind::LateByTarget))
        };
        let notes = self.caveats.notes.iter();
        let warnings =
            notes.filter(|note| note.warning && !(backlog.is_some() && is_lateness(note)));
        lines.extend(warnings.map(ToString::to_string));
        lines.extend(backlog.map(|backlog| backlog.text));
        lines.extend(self.header.host.clock_caveat().map(Into::into));
        if self.unobserved > 0 {
            let requests = text::plural(self.unobserved, "request");
            lines.push(format!("{requests} with no observed end, and so no latency"));
        }
        lines
    }
}

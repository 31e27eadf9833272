//! The load on a trace's disks, with its own requests inside it, and who else was there.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::seconds::{Peaks, Seconds};
use crate::text::{self, bytes, count, duration, number};
use crate::{
    Api, DeviceLoad, File, FileId, Flags, LoadSample, Neighbour, Op, Request, Shares, Work, limits,
};

/// Disks are sampled about this often, so no step is shorter.
const SAMPLE_NS: u64 = 100_000_000;
const MOST_NEIGHBOURS: usize = 20;
const MOST_TALLIED: usize = 4096;

/// One disk over the whole trace.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceUse {
    /// The kernel's name for it.
    pub name: String,
    /// Everything that it did.
    pub all: Work,
    /// For how long it had anything in flight.
    pub busy_ns: u64,
    /// Whose work that was, if the block layer was probed.
    pub shares: Option<Shares>,
    /// How many times it flushed its write cache.
    pub flushes: u64,
    /// How long that took in all.
    pub flush_ns: u64,
    /// Its busiest seconds, if the trace has a whole one.
    pub peaks: Option<Peaks>,
    /// The operations that spent most of their time on its files.
    pub(super) serves: Vec<Op>,
    /// Its load over time.
    pub steps: Vec<DeviceStep>,
    pub(super) holds: Vec<(u32, u32)>,
}

/// A disk's load for a while. Its parts are the trace's own, write-back, and others'.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct DeviceStep {
    /// When it began, counted from the trace's first request.
    pub at_ns: u64,
    /// How long it lasted.
    pub duration_ns: u64,
    /// Bytes a second.
    pub bandwidth: f64,
    /// Requests a second.
    pub iops: f64,
    /// The mean number of requests in flight.
    pub depth: f64,
    /// The share of the time in which any was.
    pub busy: f64,
    /// The parts of `bandwidth`. Without block probes only the first is known, from the trace's direct
    /// I/O and cache misses.
    pub bandwidth_parts: [f64; 3],
    /// The parts of `depth`, with block probes.
    pub depth_parts: [f64; 3],
}

impl DeviceStep {
    /// The mean latency of the requests that ended in it.
    pub fn latency_ns(&self) -> Option<f64> {
        (self.iops > 0.0).then(|| self.depth * 1e9 / self.iops)
    }
}

impl DeviceUse {
    /// A sentence on how much it did, for whom, and how busy it became.
    pub fn text(&self) -> String {
        let mut line =
            format!("{} moved {}", text::shortened(&self.name, 40), bytes(self.all.bytes()));
        if let Some(shares) = self.shares {
            let [ours, write_back, others] = shares.each().map(|work| bytes(work.bytes()));
            line += &format!(" ({ours} ours, {write_back} write-back, {others} others')");
        }
        let deepest = self.steps.iter().max_by(|a, b| a.depth.total_cmp(&b.depth));
        if let Some((step, latency)) =
            deepest.and_then(|step| Some((step, step.latency_ns()?))).filter(|peak| peak.1 > 0.0)
        {
            line += &format!(
                "; at its deepest, at {}, {} in flight, {}/s, {} a request and {:.0}% busy",
                duration(step.at_ns),
                number(step.depth),
                bytes(step.bandwidth as u64),
                duration(latency as u64),
                step.busy * 100.0
            );
        }
        line
    }

    /// A sentence on its busiest seconds.
    pub fn peaks_text(&self) -> Option<String> {
        let peaks = self.peaks.filter(|peaks| peaks.peak_iops > 0)?;
        Some(format!(
            "in its busiest second it did {} IOPS and {}/s; the p99 of its seconds is {} IOPS and {}/s",
            count(peaks.peak_iops),
            bytes(peaks.peak_bandwidth),
            count(peaks.p99_iops),
            bytes(peaks.p99_bandwidth)
        ))
    }

    /// The probes count a bio as it is queued, and the kernel as it ends, so at the edges of a
    /// stretch the two differ. The kernel's counts stand, unless it keeps none.
    fn reconcile(&mut self) {
        let Some(shares) = &mut self.shares else { return };
        if self.all == Work::default() {
            for part in shares.each() {
                self.all.add(&part);
            }
            for step in &mut self.steps {
                step.bandwidth = step.bandwidth_parts.iter().sum();
                step.depth = step.depth_parts.iter().sum();
            }
        }
        let counts: [fn(&mut Work) -> &mut u64; 4] = [
            |work| &mut work.requests,
            |work| &mut work.time_ns,
            |work| &mut work.bytes_read,
            |work| &mut work.bytes_written,
        ];
        for count in counts {
            let parts = [&mut shares.ours, &mut shares.write_back, &mut shares.others].map(count);
            let fitted =
                fit(parts.each_ref().map(|part| **part as f64), *count(&mut self.all) as f64);
            for (part, fitted) in parts.into_iter().zip(fitted) {
                *part = fitted as u64;
            }
        }
        for step in &mut self.steps {
            step.bandwidth_parts = fit(step.bandwidth_parts, step.bandwidth);
            step.depth_parts = fit(step.depth_parts, step.depth);
        }
    }
}

/// Scales parts down, if they add up to more than their whole.
fn fit(parts: [f64; 3], whole: f64) -> [f64; 3] {
    let sum: f64 = parts.iter().sum();
    if sum > whole { parts.map(|part| part * whole / sum) } else { parts }
}

/// A sentence that names the busiest neighbours, if there are any.
pub(super) fn name_neighbours(neighbours: &[Neighbour]) -> Option<String> {
    let describe = |neighbour: &Neighbour| {
        let sizes = [("read", neighbour.bytes_read), ("wrote", neighbour.bytes_written)];
        let sizes = sizes
            .iter()
            .filter(|size| size.1 > 0)
            .map(|(verb, size)| format!("{verb} {}", bytes(*size)));
        format!("{} {}", neighbour.label(), Vec::from_iter(sizes).join(" and "))
    };
    let busiest = Vec::from_iter(neighbours.iter().take(3).map(describe));
    (!busiest.is_empty()).then(|| format!("neighbours: {}", busiest.join("; ")))
}

pub(super) struct Builder {
    origin_ns: u64,
    start_ns: u64,
    step_ns: u64,
    steps: usize,
    disks: Vec<DeviceUse>,
    /// For each of those.
    seconds: Vec<Seconds>,
    /// For each of `own`.
    used: Vec<Used>,
    /// By file: its place in `own`, and whether it is direct.
    files: Vec<Option<(u8, bool)>>,
    /// By the files' device: the bytes that are known to have reached it in each step.
    own: Vec<((u32, u32), Vec<u64>)>,
    neighbours: FxHashMap<(Option<u32>, String), Neighbour>,
    /// When the last sample ended.
    reached_ns: u64,
}

/// What the files on one device had.
#[derive(Clone, Default)]
struct Used {
    requests: f64,
    /// By operation.
    time_ns: [f64; Op::ALL.len()],
}

impl Builder {
    pub fn new(origin_ns: u64, times: Range<u64>, slice_ns: u64) -> Self {
        let step_ns = slice_ns.max(SAMPLE_NS.min(times.end - times.start)).max(1);
        let steps = (times.end - times.start).div_ceil(step_ns) as usize;
        let (disks, files, own, neighbours) = Default::default();
        Self {
            origin_ns,
            start_ns: times.start,
            step_ns,
            steps,
            disks,
            seconds: Vec::new(),
            used: vec![Used::default(); limits::DISKS],
            files,
            own,
            neighbours,
            reached_ns: 0,
        }
    }

    pub fn define(&mut self, id: FileId, file: &File) {
        let Some(device) = file.identity.map(|identity| identity.device) else { return };
        let place = self.own.iter().position(|own| own.0 == device).unwrap_or(self.own.len());
        if place == limits::DISKS {
            return;
        }
        self.own.extend((place == self.own.len()).then(|| (device, vec![0; self.steps])));
        self.files.resize(self.files.len().max(id.0 as usize + 1), None);
        self.files[id.0 as usize] = Some((place as u8, file.is_direct()));
    }

    #[inline]
    pub fn request(&mut self, request: &Request) {
        let Some(&Some((place, is_direct))) = self.files.get(request.file.0 as usize) else {
            return;
        };
        let used = &mut self.used[usize::from(place)];
        used.requests += 1.0;
        used.time_ns[request.op as usize] += request.latency().unwrap_or(0) as f64;
        let is_mapped = request.api == Api::Mmap;
        let has_missed =
            request.op == Op::Read && (is_mapped || request.flags.contains(Flags::CACHE_MISS));
        if has_missed || is_direct && !is_mapped {
            let step = request.end().unwrap_or(request.submit).saturating_sub(self.start_ns)
                / self.step_ns;
            if let Some(moved) = self.own[usize::from(place)].1.get_mut(step as usize) {
                *moved = moved.saturating_add(request.bytes());
            }
        }
    }

    pub fn sample(&mut self, sample: &LoadSample) {
        self.reached_ns = self.reached_ns.max(sample.end_ns);
        for load in &sample.devices {
            self.device(sample.start_ns..sample.end_ns, load);
        }
        for more in &sample.neighbours {
            if self.neighbours.len() == MOST_TALLIED {
                let busiest = self.busiest_neighbours(MOST_TALLIED / 2);
                self.neighbours
                    .extend(busiest.into_iter().map(|own| ((own.pid, own.name.clone()), own)));
            }
            let name = text::shortened(&more.name, 64);
            let known = self.neighbours.entry((more.pid, name.clone())).or_default();
            (known.pid, known.name) = (more.pid, name);
            if known.container.is_none() {
                known.container = more.container.as_ref().map(|name| text::shortened(name, 200));
            }
            known.bytes_read = known.bytes_read.saturating_add(more.bytes_read);
            known.bytes_written = known.bytes_written.saturating_add(more.bytes_written);
        }
    }

    fn device(&mut self, times: Range<u64>, load: &DeviceLoad) {
        let place =
            self.disks.iter().position(|disk| disk.name == load.name).unwrap_or(self.disks.len());
        if place == limits::DISKS {
            return;
        }
        if place == self.disks.len() {
            let steps = vec![DeviceStep::default(); self.steps];
            self.disks.push(DeviceUse { name: load.name.clone(), steps, ..DeviceUse::default() });
            self.seconds.push(Seconds::default());
        }
        let [from, to] = [times.start, times.end].map(|time| time.saturating_sub(self.start_ns));
        self.seconds[place].add(from..to, &load.all);
        let disk = &mut self.disks[place];
        disk.all.add(&load.all);
        disk.busy_ns = disk.busy_ns.saturating_add(load.busy_ns);
        disk.flushes = disk.flushes.saturating_add(load.flushes);
        disk.flush_ns = disk.flush_ns.saturating_add(load.flush_ns);
        for device in load.holds.iter().take(limits::DISKS) {
            if !disk.holds.contains(device) && disk.holds.len() < limits::DISKS {
                disk.holds.push(*device);
            }
        }
        if let Some(shares) = &load.shares {
            disk.shares.get_or_insert_default().add(shares);
        }
        let parts = load.shares.unwrap_or_default().each();
        let first = times.start.saturating_sub(self.start_ns) / self.step_ns;
        for (index, step) in (0..).zip(&mut disk.steps).skip(first as usize) {
            let start = self.start_ns + index * self.step_ns;
            let overlap =
                times.end.min(start + self.step_ns).saturating_sub(times.start.max(start));
            if overlap == 0 {
                break;
            }
            // These are sums until the end, which divides them by the step's length.
            let share = overlap as f64 / (times.end - times.start) as f64;
            step.bandwidth += share * load.all.bytes() as f64;
            step.iops += share * load.all.requests as f64;
            step.depth += share * load.all.time_ns as f64;
            step.busy += share * load.busy_ns as f64;
            for (part, work) in parts.iter().enumerate() {
                step.bandwidth_parts[part] += share * work.bytes() as f64;
                step.depth_parts[part] += share * work.time_ns as f64;
            }
        }
    }

    fn busiest_neighbours(&mut self, most: usize) -> Vec<Neighbour> {
        let mut all = Vec::from_iter(self.neighbours.drain().map(|(_, neighbour)| neighbour));
        all.sort_by_key(|neighbour| (std::cmp::Reverse(neighbour.bytes()), neighbour.pid));
        all.truncate(most);
        all
    }

    /// What its files had of something, over what all had.
    fn share(&self, disk: &DeviceUse, of: impl Fn(&Used) -> f64) -> f64 {
        let each = || self.own.iter().zip(&self.used).map(|(own, used)| (own.0, of(used)));
        let on_it: f64 = each().filter(|own| disk.holds.contains(&own.0)).map(|own| own.1).sum();
        on_it / each().map(|own| own.1).sum::<f64>()
    }

    /// As one is that has only a program's libraries and settings.
    fn is_hardly_touched(&self, disk: &DeviceUse) -> bool {
        self.share(disk, |used| used.requests) < 0.5
            && self.share(disk, |used| used.time_ns.iter().sum()) < 0.05
    }

    /// The disks, the busiest first; and the neighbours, if anything could have seen them.
    pub fn finish(mut self) -> (Vec<DeviceUse>, Option<Vec<Neighbour>>) {
        for (disk, seconds) in self.disks.iter_mut().zip(self.seconds.drain(..)) {
            disk.peaks = seconds.finish(self.reached_ns.saturating_sub(self.start_ns));
            let own = Vec::from_iter(self.own.iter().filter(|own| disk.holds.contains(&own.0)));
            disk.reconcile();
            for (index, step) in disk.steps.iter_mut().enumerate() {
                let start = self.start_ns + index as u64 * self.step_ns;
                step.at_ns = start.saturating_sub(self.origin_ns);
                step.duration_ns = self.reached_ns.saturating_sub(start).min(self.step_ns);
                if disk.shares.is_none() {
                    let moved: f64 = own.iter().map(|own| own.1[index] as f64).sum();
                    step.bandwidth_parts[0] = moved.min(step.bandwidth);
                }
                step.settle();
            }
            disk.steps.retain(|step| step.duration_ns > 0);
        }
        let mut disks = std::mem::take(&mut self.disks);
        disks.retain(|disk| disk.shares.is_some() || !self.is_hardly_touched(disk));
        for disk in &mut disks {
            let is_served = |&op: &Op| self.share(disk, |used| used.time_ns[op as usize]) > 0.5;
            disk.serves = Op::ALL.iter().copied().filter(is_served).collect();
        }
        self.disks = disks;
        self.disks.sort_by_key(|disk| std::cmp::Reverse(disk.all.bytes()));
        let neighbours = self.busiest_neighbours(MOST_NEIGHBOURS);
        let is_probed = self.disks.iter().any(|disk| disk.shares.is_some());
        (self.disks, Some(neighbours).filter(|found| is_probed || !found.is_empty()))
    }
}

impl DeviceStep {
    /// Turns sums into rates.
    fn settle(&mut self) {
        let length = self.duration_ns.max(1) as f64;
        self.bandwidth *= 1e9 / length;
        self.iops *= 1e9 / length;
        self.depth /= length;
        self.busy = (self.busy / length).min(1.0);
        self.bandwidth_parts = self.bandwidth_parts.map(|moved| moved * 1e9 / length);
        self.depth_parts = self.depth_parts.map(|time| time / length);
    }
}

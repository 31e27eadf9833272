//! The measurements, in their order.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use iotape_traces::{Disk, Host, text};

use super::fit::{Floods, Observed};
use super::flood::Mix;
use super::probe::{LARGE, MEDIUM, Probe, SMALL};
use super::steal::StealWatch;
use crate::model::Latency;
use crate::scratch::{Facts, TemporaryFolder, has_own_cache};
use crate::{DiskModel, Error};

/// Each kind of call is timed in several rounds, so that a bad moment spoils only one.
const ROUNDS: usize = 5;
const LONGEST_TIMING: Duration = Duration::from_secs(13);

/// The median of each percentile.
fn typical(rounds: impl Iterator<Item = Latency> + Clone) -> Latency {
    let median = |of: fn(Latency) -> u64| {
        let mut times = Vec::from_iter(rounds.clone().map(of));
        times.sort_unstable();
        times[(times.len() - 1) / 2]
    };
    let [p50_ns, p90_ns, p99_ns] =
        [median(|own| own.p50_ns), median(|own| own.p90_ns), median(|own| own.p99_ns)];
    Latency { p50_ns, p90_ns, p99_ns, per_mib_ns: 0 }
}

/// Measures the disk under a folder, in under a minute and on scratch files alone.
#[derive(Clone, Debug)]
pub struct Calibration {
    dir: PathBuf,
    stop: Arc<AtomicBool>,
}

impl Calibration {
    /// How many steps it reports.
    pub const STEPS: u64 = 4;

    /// Nothing is created yet.
    pub fn under(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), stop: Arc::default() }
    }

    /// Once `flag` is set, it ends with [`Error::Stopped`].
    pub fn stop_on(&mut self, flag: Arc<AtomicBool>) {
        self.stop = flag;
    }

    /// `report` is told of each step as it begins.
    pub fn run(&self, mut report: impl FnMut(&str)) -> Result<DiskModel, Error> {
        let folder = TemporaryFolder::new(&self.dir, "iotape-scratch-")
            .map_err(|cause| Error::Folder { dir: self.dir.clone(), cause })?;
        let facts = Facts::of_files_in(folder.path())?;
        match facts.filesystem.as_deref() {
            Some("tmpfs" | "ramfs") => return Err(Error::NoDisk(self.dir.clone())),
            Some(name) if has_own_cache(name) => return Err(Error::Cached(self.dir.clone())),
            _ => {}
        }
        report("writing a scratch file");
        let cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u64);
        let mut watch = StealWatch::new(|| Host::steal_ns() / cpus);
        let mut probe = Probe::new(&self.dir, folder.path(), &self.stop)?;
        report("finding the most requests a second");
        let mut flood = |mix| watch.calmer(|| probe.flood(mix, SMALL));
        let small = Floods {
            reads: flood(Mix::Reads)?,
            writes: flood(Mix::Writes)?,
            both: flood(Mix::Both)?,
        };
        report("finding the most bytes a second");
        let mut flood = |mix, small| watch.calmer(|| probe.flood_with_bytes(mix, small));
        let large = Floods {
            reads: flood(Mix::Reads, small.reads)?,
            writes: flood(Mix::Writes, small.writes)?,
            both: flood(Mix::Both, small.both)?,
        };

        report("timing reads, writes and syncs");
        // At under half of any cap, none of these has to wait for it.
        let gap = |size: u64, commands: f64| {
            let seconds = (1.0 / small.slowest()).max(size as f64 / LARGE as f64 / large.slowest());
            Duration::from_secs_f64((2.5 * commands * seconds).min(1.0))
        };
        let mut round = || -> Result<[Latency; 8], Error> {
            let flush = probe.time_flushes(gap(SMALL, 2.0))?;
            Ok([
                probe.time_reads(SMALL, gap(SMALL, 1.0))?,
                probe.time_reads(MEDIUM, gap(MEDIUM, 1.0))?,
                probe.time_writes(SMALL, gap(SMALL, 1.0))?,
                probe.time_writes(MEDIUM, gap(MEDIUM, 1.0))?,
                flush,
                probe.time_forced_writes(gap(SMALL, 2.0))?,
                probe.time_appends(gap(SMALL, 4.0))?,
                probe.time_reads_beside_flushes(
                    Duration::from_nanos(flush.p50_ns),
                    gap(SMALL, 2.0),
                )?,
            ])
        };
        let began = Instant::now();
        let mut rounds = Vec::new();
        while rounds.is_empty() || rounds.len() < ROUNDS && began.elapsed() < LONGEST_TIMING {
            rounds.push(watch.calmer(&mut round)?);
        }
        let [
            read,
            medium_read,
            write,
            medium_write,
            flush,
            forced_write,
            append,
            read_beside_flushes,
        ] = std::array::from_fn(|kind| typical(rounds.iter().map(|round| round[kind])));
        let at_once = probe.served_at_once(Duration::from_nanos(read.p50_ns))?;
        let observed = Observed {
            flush,
            forced_write,
            append,
            read_beside_flushes,
            small,
            large,
            read,
            medium_read,
            write,
            medium_write,
            at_once,
        };
        let mut model = observed.model();
        model.notes.extend(watch.note());
        self.describe(&mut model, &facts, probe.size());
        Ok(model)
    }

    /// A model is for sharing, so it names no host and no path.
    fn describe(&self, model: &mut DiskModel, facts: &Facts, size: u64) {
        let host = Host::detect();
        let disk = Disk::number_at(&self.dir)
            .ok()
            .and_then(|number| Disk::under(number).into_iter().next());
        let name = disk.map(|disk| disk.name);
        let setting = |key: &str| {
            let kib = std::fs::read_to_string(format!("/sys/block/{}/queue/{key}", name.as_ref()?))
                .ok()?;
            kib.trim().parse::<u64>().ok().map(|kib| kib.clamp(4, 1 << 20) << 10)
        };
        model.read_ahead = setting("read_ahead_kb").unwrap_or(model.read_ahead);
        // A disk may split further than the kernel does.
        if model.largest >= LARGE {
            model.largest = setting("max_sectors_kb").unwrap_or(model.largest);
        }
        let device = host.devices.iter().find(|device| Some(&device.name) == name.as_ref());
        let device = device.and_then(|device| device.model.clone()).or(name);
        model.name = Vec::from_iter(facts.filesystem.iter().cloned().chain(device)).join(" on ");
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        model.notes.push(format!(
            "measured on {} under Linux {}, in a file of {}",
            &text::date(now)[..10],
            host.kernel.as_deref().unwrap_or("?"),
            text::bytes(size)
        ));
    }
}

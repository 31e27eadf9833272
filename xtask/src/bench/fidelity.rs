//! Sets what a replay and a model predict beside what the application does, as its disk is changed.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use iotape_traces::Host;
use serde_json::{Value, json};

use super::applications::{self, Application, Job};
use super::harness::{Bench, at, median};
use super::model_disk::{Model, ModelDisk};
use super::scores::Scores;
use super::servers::{self, FLAT_OUT, PACED};
use crate::setup;
use crate::shell::quoted;

const RUNS: usize = 3;
const REPLAY_TARGETS: [f64; 3] = [0.10, 0.10, 0.25];
const MODEL_TARGETS: [f64; 3] = [0.15, 0.15, 0.30];

/// With no model, it is this machine's own.
type Disk = (&'static str, Option<Model>);

const FAST_MODEL: Model = Model::new(1, 2, 32);
const FAST: Disk = ("fast", Some(FAST_MODEL));
const SLOW: Disk = ("slow", Some(Model::new(3, 6, 32)));
const SLOW_FLUSH: Disk = ("slow-flush", Some(Model::new(1, 10, 32)));
const NARROW: Disk = ("narrow", Some(Model::new(1, 2, 1)));
const QUICK: Disk = ("quick", Some(Model { transfer: BRIEFLY, flush: BRIEFLY, ..FAST_MODEL }));
const FEW_REQUESTS: Disk = ("few-requests", Some(FAST_MODEL.capped(600, u64::MAX)));
const FEW_BYTES: Disk = ("few-bytes", Some(FAST_MODEL.capped(u64::MAX, 6 << 20)));
const OWN: Disk = ("own", None);
const BRIEFLY: Duration = Duration::from_micros(200);

/// The disk that it is recorded on, and the one that it is moved to.
const CHANGES: [(Disk, Disk); 5] =
    [(FAST, FAST), (FAST, SLOW), (FAST, SLOW_FLUSH), (FAST, NARROW), (SLOW, FAST)];
/// On these the recorder's own cost would show, so the truth is an untraced run.
const QUICK_CHANGES: [(Disk, Disk); 3] = [(FAST, QUICK), (QUICK, OWN), (OWN, OWN)];

/// Only a model is tried on these.
const CAPPED_CHANGES: [(Disk, Disk); 2] = [(FAST, FEW_REQUESTS), (FAST, FEW_BYTES)];

/// Those that are moved to the quick disks too come first.
const WITH_QUICK_CHANGES: usize = 7;
const APPLICATIONS: [(&str, Application); 19] = [
    ("postgres-paced", |bench, folder| servers::postgres(bench, folder, "postgres", PACED)),
    ("postgres-flat", |bench, folder| servers::postgres(bench, folder, "postgres", FLAT_OUT)),
    ("redis-paced", |bench, folder| servers::redis(bench, folder, PACED)),
    ("redis-flat", |bench, folder| servers::redis(bench, folder, FLAT_OUT)),
    ("computing", applications::computing),
    ("fio", applications::fio),
    ("sqlite", applications::sqlite),
    ("sysbench", applications::mariadb),
    ("transactions", |bench, folder| {
        servers::postgres(bench, folder, "postgres-transaction", PACED)
    }),
    ("etcd-paced", |bench, folder| servers::etcd(bench, folder, PACED)),
    ("mariadb-paced", |bench, folder| servers::mariadb(bench, folder, PACED)),
    ("cold-tree", applications::cold_tree),
    ("pipeline", applications::pipeline),
    ("warm", applications::warm),
    ("pgbench", applications::postgres),
    ("rocksdb", applications::rocksdb),
    ("mapped", applications::sqlite_mapped),
    ("lmdb", applications::lmdb),
    ("crowd", applications::crowd),
];
/// It tests the cause of an error, and runs only when named, so as not to flatter the summary.
const CONTROL: (&str, Application) = ("unpurged", applications::mariadb_unpurged);

/// Makes a run again, up to four times, if the hypervisor took over a twentieth of its length.
fn undisturbed(prepare: impl Fn() -> Result<()>, run: impl Fn() -> Result<Value>) -> Result<Value> {
    let mut tries = 0;
    loop {
        prepare()?;
        let before = Host::steal_ns();
        let figures = run()?;
        tries += 1;
        if (Host::steal_ns() - before) as f64 <= at(&figures, "/duration_ns") / 20.0 || tries > 4 {
            return Ok(figures);
        }
        println!("  a run is made again for steal");
    }
}

/// One application, and the disks that it is tried on.
struct Trial<'a> {
    bench: &'a Bench,
    model_disk: ModelDisk,
    own_folder: &'a Path,
    runs: usize,
    /// The runs on each disk.
    traced: HashMap<&'static str, Vec<Value>>,
    untraced: HashMap<&'static str, Vec<Value>>,
}

impl Trial<'_> {
    fn folder(&self, (_, model): Disk) -> &Path {
        if model.is_some() { &self.model_disk.root } else { self.own_folder }
    }

    fn prepare(&self, (_, model): Disk, reset: Option<&str>) -> Result<()> {
        self.model_disk.set(Model::INSTANT);
        if let Some(reset) = reset {
            self.bench.run(reset)?;
        }
        match model {
            Some(model) => self.model_disk.settle(model),
            None => Ok(rustix::fs::syncfs(std::fs::File::open(self.own_folder)?)?),
        }
    }

    fn record(&self, job: &Job, trace: &str) -> Result<Value> {
        let printed = job.record(self.bench, &self.bench.iotape, trace)?;
        if job.network.is_some() {
            return Ok(serde_json::from_str(&printed)?);
        }
        let stats = self.bench.run(&format!("iotape stats --json {trace}"))?.json()?;
        Ok(json!({ "duration_ns": stats["duration_ns"] }))
    }

    fn run_untraced(&self, job: &Job) -> Result<Value> {
        if job.network.is_some() {
            return self.bench.run(&job.command)?.json();
        }
        // Timed from inside, since forking this process and its model disk takes a tenth of a second.
        let script =
            r#"began=${EPOCHREALTIME/./}; "$@" >&2; echo $((${EPOCHREALTIME/./} - began))"#;
        let printed =
            self.bench.run(&format!("env LC_ALL=C bash -ec '{script}' - {}", job.command))?.out;
        Ok(json!({ "duration_ns": printed.trim().parse::<u64>()? * 1000 }))
    }

    /// Runs the application on disks that share a folder.
    fn observe(&mut self, application: Application, disks: &[Disk]) -> Result<Job> {
        let mut job = application(self.bench, self.folder(disks[0]))?;
        if job.server.is_none() {
            // A last write makes its trace as long as its process, which is all that an untraced run shows.
            job.command = format!(r#"sh -ec '"$@"; echo > ended' - {}"#, job.command);
        }
        for run in 0..self.runs {
            for &disk in disks {
                let prepare = || self.prepare(disk, job.reset.as_deref());
                let figures = undisturbed(prepare, || self.record(&job, &trace_name(disk, run)))?;
                if [QUICK, OWN].contains(&disk) {
                    let figures = undisturbed(prepare, || self.run_untraced(&job))?;
                    self.untraced.entry(disk.0).or_default().push(figures);
                }
                self.traced.entry(disk.0).or_default().push(figures);
            }
        }
        self.model_disk.set(Model::INSTANT);
        Ok(job)
    }

    fn replay(&self, from: Disk, to: Disk) -> Result<Vec<Value>> {
        let replay = |run: usize| {
            let folder = quoted(self.folder(to));
            let line = format!("iotape replay {} --dir {folder} --json", trace_name(from, run));
            undisturbed(|| self.prepare(to, None), || self.bench.run(&line)?.json())
        };
        (0..self.runs).map(replay).collect()
    }

    /// The name of a disk's model, which is measured only once.
    fn calibrated(&self, disk: Disk) -> Result<String> {
        let name = format!("{}.json", disk.0);
        if !self.bench.path(&name).exists() {
            self.prepare(disk, None)?;
            let line = format!("iotape calibrate --dir {} -o {name}", quoted(self.folder(disk)));
            println!("{} is calibrated in {:.0} s", disk.0, self.bench.run(&line)?.seconds);
            self.model_disk.set(Model::INSTANT);
        }
        Ok(name)
    }

    fn predict(&self, from: Disk, to: Disk) -> Result<Vec<Value>> {
        let model = self.calibrated(to)?;
        let line = |run| format!("iotape predict {} --disk {model} --json", trace_name(from, run));
        (0..self.runs).map(|run| self.bench.run(&line(run))?.json()).collect()
    }

    /// Runs the application at the size that keeps it within twice its figure, and at two thirds of that.
    fn try_size(&self, job: &Job) -> Result<String> {
        let is_paced = self.predict(FAST, FAST)?[0]["replay"]["clients"] == "paced";
        let path = if is_paced { "/queries/latency_ns/p99" } else { "/duration_ns" };
        let line = format!(
            "iotape size {} --disk {} --within 100% --json",
            trace_name(FAST, 0),
            self.calibrated(FAST)?
        );
        let size = self.bench.run(&line)?.json()?;
        let [iops, throughput, limit] =
            ["/iops", "/throughput_bytes", "/limit_ns"].map(|key| at(&size, key));
        let mut figures = Vec::new();
        for share in [1.0, 2.0 / 3.0] {
            let disk = (
                "sized",
                Some(FAST_MODEL.capped((share * iops) as u64, (share * throughput) as u64)),
            );
            let run = |_| {
                Ok(at(
                    &undisturbed(
                        || self.prepare(disk, job.reset.as_deref()),
                        || self.record(job, "sized.iotape"),
                    )?,
                    path,
                ))
            };
            figures.push(median((0..self.runs).map(run).collect::<Result<_>>()?));
        }
        self.model_disk.set(Model::INSTANT);
        let verdict = if figures[0] <= limit && limit < figures[1] { "holds" } else { "MISSES" };
        let [limit, at_size, at_less] = [limit, figures[0], figures[1]].map(|time| time / 1e6);
        Ok(format!(
            "{iops} IOPS and {} MiB/s for {limit:.1} ms: {at_size:.1} ms at that, and {at_less:.1} ms at two thirds; {verdict}",
            throughput / f64::from(1 << 20)
        ))
    }
}

fn trace_name((disk, _): Disk, run: usize) -> String {
    format!("{disk}-{run}.iotape")
}

/// Those for which a size is tried.
const SIZED: [&str; 6] =
    ["postgres-paced", "mariadb-paced", "redis-paced", "fio", "sysbench", "rocksdb"];

/// `IOTAPE_APPLICATIONS` may name some of them, `IOTAPE_BY` may be `replay` or `model`, and `IOTAPE_RUNS` sets the runs.
pub fn predictions(bench: &Bench) -> Result<()> {
    setup::packages(&format!("{} {}", applications::PACKAGES, servers::PACKAGES))?;
    let wanted = std::env::var("IOTAPE_APPLICATIONS").ok();
    let is_wanted = |name: &str| match &wanted {
        Some(wanted) => wanted.split([',', ' ']).any(|own| own == name),
        None => name != CONTROL.0,
    };
    let by = std::env::var("IOTAPE_BY").ok();
    let [by_replay, by_model] =
        ["replay", "model"].map(|way| by.as_ref().is_none_or(|own| own == way));
    let runs = std::env::var("IOTAPE_RUNS").map_or(Ok(RUNS), |runs| runs.parse())?;
    let [mut replayed, mut quick, mut modelled, mut capped]: [Scores; 4] = Default::default();
    for (place, (name, application)) in APPLICATIONS.into_iter().chain([CONTROL]).enumerate() {
        if !is_wanted(name) {
            continue;
        }
        // Some servers run as another user, who has to be able to get there.
        let open_to_all = PermissionsExt::from_mode(0o755);
        let aside = tempfile::Builder::new().permissions(open_to_all).tempdir_in("/var/tmp")?;
        let mut trial = Trial {
            bench,
            model_disk: ModelDisk::start(aside.path(), 3 << 30)?,
            own_folder: aside.path(),
            runs,
            traced: HashMap::new(),
            untraced: HashMap::new(),
        };
        let has_quick_changes = by_replay && place < WITH_QUICK_CHANGES;
        let mut disks = vec![FAST, SLOW, SLOW_FLUSH, NARROW];
        disks.extend(has_quick_changes.then_some(QUICK));
        if by_model {
            disks.extend([FEW_REQUESTS, FEW_BYTES]);
        }
        let job = trial.observe(application, &disks)?;
        if by_model && SIZED.contains(&name) {
            println!("{name} needs {}", trial.try_size(&job)?);
        }
        drop(job);
        if by_model {
            for (scores, changes) in [(&mut modelled, &CHANGES[..]), (&mut capped, &CAPPED_CHANGES)]
            {
                for &(from, to) in changes {
                    let cell = scores.add(&trial.traced[to.0], &trial.predict(from, to)?);
                    println!("{name}, {} to a model of {}: {cell}", from.0, to.0);
                }
            }
        }
        if by_replay {
            for (from, to) in CHANGES {
                let cell = replayed.add(&trial.traced[to.0], &trial.replay(from, to)?);
                println!("{name}, {} to {}: {cell}", from.0, to.0);
            }
        }
        if has_quick_changes {
            trial.observe(application, &[OWN])?;
            for (from, to) in QUICK_CHANGES {
                let cell = quick.add(&trial.untraced[to.0], &trial.replay(from, to)?);
                println!("{name}, {} to {}: {cell}", from.0, to.0);
            }
        }
    }
    replayed.print("replayed on the slower disks", REPLAY_TARGETS);
    quick.print("replayed on the quick disks, against untraced runs", REPLAY_TARGETS);
    modelled.print("modelled", MODEL_TARGETS);
    capped.print("modelled, with caps", MODEL_TARGETS);
    Ok(())
}

//! Sets what a replay predicts beside what the application does, as its disk is changed.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use iotape_traces::Host;
use serde_json::{Value, json};

use super::applications::{self, Application, Job};
use super::harness::{Bench, at};
use super::model_disk::{Model, ModelDisk};
use super::scores::Scores;
use super::servers::{self, FLAT_OUT, PACED};
use crate::setup;
use crate::shell::quoted;

const RUNS: usize = 3;

/// With no model, it is this machine's own.
type Disk = (&'static str, Option<Model>);

const FAST: Disk = ("fast", Some(Model::new(1, 2, 32)));
const SLOW: Disk = ("slow", Some(Model::new(3, 6, 32)));
const SLOW_FLUSH: Disk = ("slow-flush", Some(Model::new(1, 10, 32)));
const NARROW: Disk = ("narrow", Some(Model::new(1, 2, 1)));
const QUICK: Disk = ("quick", Some(Model { transfer: BRIEFLY, flush: BRIEFLY, channels: 32 }));
const OWN: Disk = ("own", None);
const BRIEFLY: Duration = Duration::from_micros(200);

/// The disk that it is recorded on, and the one that it is moved to.
const CHANGES: [(Disk, Disk); 5] =
    [(FAST, FAST), (FAST, SLOW), (FAST, SLOW_FLUSH), (FAST, NARROW), (SLOW, FAST)];
/// On these the recorder's own cost would show, so the truth is an untraced run.
const QUICK_CHANGES: [(Disk, Disk); 3] = [(FAST, QUICK), (QUICK, OWN), (OWN, OWN)];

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
    fn observe(&mut self, application: Application, disks: &[Disk]) -> Result<()> {
        let mut job = application(self.bench, self.folder(disks[0]))?;
        if job.server.is_none() {
            // A last write makes its trace as long as its process, which is all that an untraced run shows.
            job.command = format!(r#"sh -ec '"$@"; echo > ended' - {}"#, job.command);
        }
        for run in 0..RUNS {
            for &disk in disks {
                let prepare = || self.prepare(disk, job.reset.as_deref());
                let figures = undisturbed(prepare, || self.record(&job, &trace_name(disk, run)))?;
                if QUICK_CHANGES.iter().any(|(_, to)| *to == disk) {
                    let figures = undisturbed(prepare, || self.run_untraced(&job))?;
                    self.untraced.entry(disk.0).or_default().push(figures);
                }
                self.traced.entry(disk.0).or_default().push(figures);
            }
        }
        self.model_disk.set(Model::INSTANT);
        Ok(())
    }

    fn replay(&self, from: Disk, to: Disk) -> Result<Vec<Value>> {
        let replay = |run: usize| {
            let folder = quoted(self.folder(to));
            let line = format!("iotape replay {} --dir {folder} --json", trace_name(from, run));
            undisturbed(|| self.prepare(to, None), || self.bench.run(&line)?.json())
        };
        (0..RUNS).map(replay).collect()
    }
}

fn trace_name((disk, _): Disk, run: usize) -> String {
    format!("{disk}-{run}.iotape")
}

/// `IOTAPE_APPLICATIONS` may name some of them.
pub fn predictions(bench: &Bench) -> Result<()> {
    setup::packages(&format!("{} {}", applications::PACKAGES, servers::PACKAGES))?;
    let wanted = std::env::var("IOTAPE_APPLICATIONS").ok();
    let is_wanted = |name: &str| match &wanted {
        Some(wanted) => wanted.split([',', ' ']).any(|own| own == name),
        None => name != CONTROL.0,
    };
    let mut scores = Scores::default();
    let mut quick_scores = Scores::default();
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
            traced: HashMap::new(),
            untraced: HashMap::new(),
        };
        let has_quick_changes = place < WITH_QUICK_CHANGES;
        let models = [FAST, SLOW, SLOW_FLUSH, NARROW, QUICK];
        trial.observe(application, &models[..if has_quick_changes { 5 } else { 4 }])?;
        for (from, to) in CHANGES {
            let cell = scores.add(&trial.traced[to.0], &trial.replay(from, to)?);
            println!("{name}, {} to {}: {cell}", from.0, to.0);
        }
        if has_quick_changes {
            trial.observe(application, &[OWN])?;
            for (from, to) in QUICK_CHANGES {
                let cell = quick_scores.add(&trial.untraced[to.0], &trial.replay(from, to)?);
                println!("{name}, {} to {}: {cell}", from.0, to.0);
            }
        }
    }
    scores.print("on the slower models");
    quick_scores.print("on the quick disks, against untraced runs");
    Ok(())
}

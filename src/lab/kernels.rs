//! Replays one trace on candidate kernels, in guests or on other machines, and compares each with the first.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use iotape_replay::{Options, Placement, Replayer};
use iotape_traces::Trace;
use iotape_traces::compare::{self, Comparison, Run, Verdict};
use iotape_traces::stats::Analysis;
use serde::Serialize;

pub use super::failure::{Failure, FailureKind};
use super::guest::{self, Guest, Kernel, Machine, Payload};
use super::host::Host;
use super::protocol::{self, Job};
use super::runs::folder_name;
use super::{Error, Output, Result, RunFolder, Watcher, cannot};

/// Where a candidate runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Venue {
    /// A guest: a package or an image, perhaps a folder of modules, and the hardware.
    Guest(PathBuf, Option<PathBuf>, Machine),
    /// A machine that `ssh` can reach without asking for anything.
    Host(String),
}

/// One candidate's results.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Contender {
    /// Its name.
    pub name: String,
    /// The folder that holds its traces.
    pub folder: PathBuf,
    /// Each run that finished.
    pub runs: Vec<Analysis>,
    /// What stopped it, if anything.
    pub failure: Option<Failure>,
    /// For a guest, the time from unpacking its kernel to its first replayed request.
    pub startup_ns: Option<u64>,
    /// A folder on a host that could not be removed.
    pub left_behind: Option<String>,
    /// How it compares with the first candidate, which itself has none.
    pub comparison: Option<Comparison>,
}

/// What to try, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The candidates. The first is the baseline.
    pub venues: Vec<Venue>,
    /// The executable to ship, which must call [`agent::serve`](super::agent::serve).
    pub executable: PathBuf,
    /// How to replay.
    pub options: Options,
    /// Where files go. The folder is a host's own, or for guests the one here that holds their disks.
    pub placement: Placement,
    /// Whether to run the tracer beside each replay.
    pub observe: bool,
    /// How many runs each gets.
    pub runs: u32,
    /// A configuration file for `ssh`, in place of the user's.
    pub ssh_config: Option<PathBuf>,
    /// How to decide.
    pub compare: compare::Options,
}

impl Trial {
    /// Ten runs each, with the sleeping timer.
    pub fn new(venues: Vec<Venue>, executable: PathBuf) -> Self {
        let mut options = Options::default();
        options.timer = iotape_replay::Timer::Sleep;
        Self {
            venues,
            executable,
            options,
            placement: Placement::under("."),
            observe: false,
            runs: 10,
            ssh_config: None,
            compare: compare::Options::default(),
        }
    }

    /// Runs every candidate, with their traces and logs under `out`. One that fails does not stop the others.
    pub fn run(&self, trace: &Trace, out: &Path, watcher: &Watcher) -> Result<Vec<Contender>> {
        self.options.check()?;
        let staging = tempfile::tempdir().map_err(cannot("make a temporary folder"))?;
        let span_bytes = Replayer::new(trace, &self.placement)?.span_bytes();
        let shipped = staging.path().join("trace.iotape");
        trace.copy_to(File::create(&shipped).map_err(cannot("copy the trace"))?)?;
        let session = Session {
            trial: self,
            trace: &shipped,
            staging: staging.path(),
            span_bytes,
            watcher,
            done: AtomicU64::new(0),
        };
        let mut contenders = self.name_contenders(out);

        let (hosts, guests): (Vec<_>, Vec<_>) = self
            .venues
            .iter()
            .zip(&mut contenders)
            .partition(|(venue, _)| matches!(venue, Venue::Host(_)));
        std::thread::scope(|scope| {
            let session = &session;
            let hosts: Vec<_> = hosts
                .into_iter()
                .map(|(venue, contender)| scope.spawn(move || session.run_host(venue, contender)))
                .collect();
            let joined = hosts
                .into_iter()
                .map(|host| host.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            [session.run_guests(guests)]
                .into_iter()
                .chain(joined)
                .collect::<Vec<_>>()
                .into_iter()
                .collect::<Result<()>>()
        })?;
        watcher.check()?;
        if let [baseline, candidates @ ..] = &mut contenders[..] {
            let has_hosts = self.venues.iter().any(|venue| matches!(venue, Venue::Host(_)));
            for candidate in candidates {
                candidate.comparison = Some(self.judge(baseline, candidate, has_hosts));
            }
        }
        Ok(contenders)
    }

    fn name_contenders(&self, out: &Path) -> Vec<Contender> {
        let mut contenders: Vec<Contender> = Vec::new();
        for venue in &self.venues {
            let plain = match venue {
                Venue::Host(name) => name.clone(),
                Venue::Guest(path, ..) => {
                    let name = path.file_name().unwrap_or_default().to_string_lossy();
                    name.strip_suffix(".deb")
                        .map_or(&*name, |package| package.split('_').next().unwrap_or(package))
                        .into()
                }
            };
            let is_taken =
                contenders.iter().any(|other| other.folder == out.join(folder_name(&plain)));
            let name = if is_taken { format!("{}-{plain}", contenders.len() + 1) } else { plain };
            let folder = out.join(folder_name(&name));
            contenders.push(Contender {
                name,
                folder,
                runs: Vec::new(),
                failure: None,
                startup_ns: None,
                left_behind: None,
                comparison: None,
            });
        }
        contenders
    }

    fn judge(&self, baseline: &Contender, candidate: &Contender, has_hosts: bool) -> Comparison {
        let runs = |contender: &Contender| contender.runs.iter().map(Run::from).collect::<Vec<_>>();
        let mut options = self.compare.clone();
        options.candidates = self.venues.len() - 1;
        let mut comparison = Comparison::new(&runs(baseline), &runs(candidate), &options);
        comparison.warnings.extend(has_hosts.then(|| {
            "a difference between two machines may be their hardware, and not their kernels".into()
        }));
        match (&baseline.failure, &candidate.failure) {
            (None, Some(failure))
                if failure.during_replay
                    && matches!(failure.kind, FailureKind::Panic | FailureKind::Hang) =>
            {
                let cause = if failure.kind == FailureKind::Panic { "panic" } else { "hang" };
                comparison.overrule(
                    Verdict::Regression,
                    Some(cause),
                    format!("the candidate {failure}"),
                );
            }
            _ if comparison.verdict == Verdict::Regression => {}
            (Some(failure), _) => {
                comparison.overrule(Verdict::Inconclusive, None, format!("the baseline {failure}"))
            }
            (_, Some(failure)) => {
                comparison.overrule(Verdict::Inconclusive, None, format!("the candidate {failure}"))
            }
            (None, None) => {}
        }
        comparison
    }
}

/// What the candidates of one trial share while it runs.
struct Session<'a> {
    trial: &'a Trial,
    trace: &'a Path,
    staging: &'a Path,
    span_bytes: u64,
    watcher: &'a Watcher,
    done: AtomicU64,
}

impl Session<'_> {
    fn step(&self, contender: &Contender) -> Result<()> {
        let total = u64::from(self.trial.runs) * self.trial.venues.len() as u64;
        self.watcher.step(self.done.fetch_add(1, Ordering::Relaxed), total, &contender.name)
    }

    /// Writes a contender's job, whose paths are under `base` at the far end.
    fn write_job(
        &self,
        contender: &Contender,
        base: &Path,
        placement: Placement,
        is_tethered: bool,
    ) -> Result<PathBuf> {
        let (options, observe) = (self.trial.options.clone(), self.trial.observe);
        let job = Job {
            trace: base.join("trace.iotape"),
            result: "result.iotape".into(),
            options,
            placement,
            observe,
            is_tethered,
        };
        let path = self
            .staging
            .join(contender.folder.file_name().unwrap_or_default())
            .with_added_extension("json");
        Output::write(&path, &serde_json::to_vec(&job).map_err(cannot("describe the job"))?)?;
        Ok(path)
    }

    /// `None` if the kernel is unusable, which is then the contender's failure.
    fn prepare_guest(&self, venue: &Venue, contender: &mut Contender) -> Result<Option<Guest>> {
        let Venue::Guest(path, modules, machine) = venue else {
            return Ok(None);
        };
        let (mut placement, mut machine) = (self.trial.placement.clone(), machine.clone());
        if !placement.map.is_empty() || placement.raw.is_some() {
            return Err(Error::Invalid(
                "--map and --raw name files that a guest does not have; use --disk raw".into(),
            ));
        }
        (placement.dir, placement.keep, placement.allow_writes) = ("/scratch".into(), true, true);
        placement.raw = (!machine.disk.is_mounted()).then(|| guest::DEVICE.into());
        machine.disk_bytes = self.span_bytes.min(4 << 40) / 8 * 9 + (1 << 30);
        let job = self.write_job(contender, "/".as_ref(), placement, false)?;
        let files = vec![("/job.json".into(), job), ("/trace.iotape".into(), self.trace.into())];
        let commands =
            vec![[guest::EXECUTABLE, protocol::REPLAY, "/job.json"].map(String::from).into()];
        // A path that is not there is a slip of the user's, and no verdict on a kernel.
        [path].into_iter().chain(modules).try_for_each(|path| {
            path.metadata().map(drop).map_err(cannot(format_args!("read {path:?}")))
        })?;
        let kernel = match Kernel::open(path, modules.as_deref()) {
            Ok(kernel) => kernel,
            Err(error) => {
                RunFolder::create(&contender.folder)?.discard_after(0)?;
                contender.failure =
                    Some(Failure::new(FailureKind::NoBoot, error.to_string(), false));
                return Ok(None);
            }
        };
        Guest::prepare(
            &kernel,
            &machine,
            &self.trial.executable,
            &Payload { files, commands, ..Payload::default() },
            &self.trial.placement.dir,
        )
        .map(Some)
    }

    /// One at a time, so that they do not compete, and in turn, so that drift falls on all alike.
    fn run_guests(&self, guests: Vec<(&Venue, &mut Contender)>) -> Result<()> {
        let mut ready = Vec::new();
        for (venue, contender) in guests {
            let began = Instant::now();
            self.watcher.check()?;
            if let Some(guest) = self.prepare_guest(venue, contender)? {
                ready.push((guest, began.elapsed(), contender));
            }
        }
        for run in 1..=self.trial.runs {
            for (guest, preparing, contender) in
                ready.iter_mut().filter(|(.., contender)| contender.failure.is_none())
            {
                self.step(contender)?;
                let (folder, began) = (RunFolder::create(&contender.folder)?, Instant::now());
                let log = folder.run(run).with_extension("log");
                let ending = guest.run(&log, &contender.folder, self.watcher)?;
                folder.discard_after(run - 1)?;
                contender.startup_ns = contender.startup_ns.or(ending
                    .began_replaying
                    .map(|first| (*preparing + (first - began)).as_nanos() as u64));
                contender.failure =
                    ending.failure.map(|failure| Failure { log: Some(log), ..failure });
                if contender.failure.is_none() {
                    std::fs::rename(contender.folder.join("result.iotape"), folder.run(run))
                        .map_err(cannot("keep the guest's result"))?;
                    contender.runs.push(Analysis::of(&Trace::open(folder.run(run))?)?);
                }
            }
        }
        Ok(())
    }

    fn run_host(&self, venue: &Venue, contender: &mut Contender) -> Result<()> {
        let Venue::Host(name) = venue else { return Ok(()) };
        let mut placement = self.trial.placement.clone();
        let dir = std::mem::replace(&mut placement.dir, ".".into());
        // They go with the host's folder, and until then serve every run.
        placement.keep = true;
        let job = self.write_job(contender, "".as_ref(), placement, true)?;
        let files = [
            ("iotape", self.trial.executable.as_path()),
            ("trace.iotape", self.trace),
            ("job.json", &job),
        ];
        let folder = RunFolder::create(&contender.folder)?;
        folder.discard_after(0)?;
        let mut host = match Host::set_up(
            name,
            self.trial.ssh_config.as_deref(),
            &dir.to_string_lossy(),
            &files,
            self.watcher,
        ) {
            Ok(host) => host,
            Err(failure) => {
                contender.failure = Some(failure);
                return Ok(());
            }
        };
        for run in 1..=self.trial.runs {
            self.step(contender)?;
            let analyse = |()| {
                Trace::open(folder.run(run))
                    .and_then(|trace| Analysis::of(&trace))
                    .map_err(|error| Failure::new(FailureKind::Error, error.to_string(), false))
            };
            match host.replay(&folder.run(run)).and_then(analyse) {
                Ok(analysis) => contender.runs.push(analysis),
                Err(failure) => {
                    contender.failure = Some(failure);
                    break;
                }
            }
        }
        contender.left_behind = host.clean_up().err();
        Ok(())
    }
}

//! Gets the candidates ready, and runs them in turn.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use iotape_replay::Placement;
use iotape_traces::stats::Analysis;
use iotape_traces::{Privacy, Trace};

use super::trial::{Contender, Testbed, Trial};
use crate::lab::failure::{Failure, FailureKind};
use crate::lab::guest::accelerator::Accelerator;
use crate::lab::guest::{self, Disk, Guest, Kernel, Machine, Payload};
use crate::lab::host::Host;
use crate::lab::protocol::{self, Job};
use crate::lab::turns::Turns;
use crate::lab::{Error, Output, Result, RunFolder, Watcher, cannot};

/// What the candidates of one trial share while it runs.
pub struct Session<'a> {
    pub trial: &'a Trial,
    pub trace: &'a Path,
    pub privacy: Privacy,
    pub staging: &'a Path,
    pub span_bytes: u64,
    pub watcher: &'a Watcher,
    pub done: AtomicU64,
    pub total: AtomicU64,
}

/// A candidate that is ready to run. A guest has the time that it took to prepare.
enum Station<'a> {
    Guest(Box<Guest>, Duration),
    Host(Host<'a>),
    Unusable,
}

/// Whether the user named the wrong thing, which is no verdict on a kernel.
fn is_a_slip(error: &Error) -> bool {
    match error {
        Error::System { cause, .. } => cause.kind() == std::io::ErrorKind::NotFound,
        _ => true,
    }
}

/// Gives every guest the same accelerator, and says whether one had to change.
fn level_guests(stations: &mut [Station]) -> bool {
    let accelerators = stations.iter_mut().filter_map(|station| match station {
        Station::Guest(guest, _) => Some(&mut guest.accelerator),
        _ => None,
    });
    Accelerator::level(accelerators.collect())
}

impl<'a> Session<'a> {
    /// Makes every run, and clears the hosts up however that ends.
    pub fn run(&self, contenders: &mut [Contender]) -> Result<()> {
        let mut stations = Vec::new();
        let outcome = self.take_turns(contenders, &mut stations);
        for (station, contender) in stations.into_iter().zip(contenders) {
            if let Station::Host(mut host) = station {
                contender.left_behind = host.clean_up().err();
            }
        }
        outcome
    }

    fn step(&self, contender: &Contender) -> Result<()> {
        let done = self.done.fetch_add(1, Ordering::Relaxed);
        self.watcher.step(done, self.total.load(Ordering::Relaxed).max(done + 1), &contender.name)
    }

    /// Writes a contender's job, whose paths are under `base` at the far end.
    fn write_job(
        &self,
        contender: &Contender,
        base: &Path,
        placement: Placement,
        is_tethered: bool,
    ) -> Result<PathBuf> {
        let mut options = self.trial.options.clone();
        // Only in a guest does nothing else run.
        options.whole_machine |= !is_tethered;
        let job = Job {
            trace: base.join("trace.iotape"),
            result: "result.iotape".into(),
            options,
            placement,
            observe: self.trial.observe,
            is_tethered,
        };
        let path = self
            .staging
            .join(contender.folder.file_name().unwrap_or_default())
            .with_added_extension("json");
        let text = serde_json::to_vec(&job).map_err(cannot("describe the job"))?;
        Output::write(&path, &text, Privacy::OWNER_ONLY)?;
        Ok(path)
    }

    /// `None` if the kernel is unusable, which is then the contender's failure.
    fn prepare_guest(
        &self,
        kernel: &Path,
        modules: &[PathBuf],
        mut machine: Machine,
        contender: &mut Contender,
    ) -> Result<Option<Guest>> {
        let mut placement = self.trial.placement.clone();
        if !placement.map.is_empty() || placement.raw.is_some() {
            return Err(Error::FilesInGuest);
        }
        placement.dir = "/scratch".into();
        placement.keep = true;
        placement.allow_writes = true;
        placement.raw = (!machine.disk.is_mounted()).then(|| guest::DEVICE.into());
        // btrfs writes each change to a new place.
        let eighths = if machine.disk == Disk::Btrfs { 24 } else { 9 };
        machine.disk_bytes = self.span_bytes.min(4 << 40) / 8 * eighths + (1 << 30);
        let job = self.write_job(contender, "/".as_ref(), placement, false)?;
        let files = vec![("/job.json".into(), job), ("/trace.iotape".into(), self.trace.into())];
        let commands =
            vec![[guest::EXECUTABLE, protocol::REPLAY, "/job.json"].map(String::from).into()];
        let kernel = match Kernel::open(kernel, modules) {
            Ok(kernel) => kernel,
            Err(error) if is_a_slip(&error) => return Err(error),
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
            &Payload { files, commands, privacy: self.privacy, ..Payload::default() },
            &self.trial.placement.dir,
        )
        .map(Some)
    }

    /// Guests run one at a time, so that they do not compete; and all in turn, so that drift falls on
    /// each alike.
    fn take_turns(
        &self,
        contenders: &mut [Contender],
        stations: &mut Vec<Station<'a>>,
    ) -> Result<()> {
        for (testbed, contender) in self.trial.testbeds.iter().zip(&mut *contenders) {
            self.watcher.check()?;
            let began = Instant::now();
            stations.push(match testbed {
                Testbed::Host(name) => self.prepare_host(name, contender)?,
                Testbed::Guest { kernel, modules, machine } => {
                    match self.prepare_guest(kernel, modules, machine.clone(), contender)? {
                        Some(guest) => Station::Guest(Box::new(guest), began.elapsed()),
                        None => Station::Unusable,
                    }
                }
            });
        }
        let is_open = |contenders: &[Contender]| {
            let judge = |candidate| self.trial.judge(&contenders[0], candidate, false);
            contenders[1..].iter().map(judge).any(|comparison| comparison.is_open())
        };
        level_guests(stations);
        let mut turns = Turns::new(self.trial.runs, self.trial.budget);
        while turns.another(|| is_open(contenders)) {
            let run = turns.round;
            std::thread::scope(|scope| {
                let (mut guests, mut hosts) = (Vec::new(), Vec::new());
                for (station, contender) in stations.iter_mut().zip(&mut *contenders) {
                    match station {
                        _ if contender.failure.is_some() => {}
                        Station::Guest(guest, preparing) => {
                            guests.push((guest, *preparing, contender))
                        }
                        Station::Host(host) => {
                            hosts.push(scope.spawn(move || self.run_host(host, contender, run)))
                        }
                        Station::Unusable => {}
                    }
                }
                for index in turns.order(guests.len()) {
                    let (guest, preparing, contender) = &mut guests[index];
                    self.run_guest(guest, *preparing, contender, run)?;
                }
                hosts.into_iter().try_for_each(|host| {
                    host.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
            })?;
            if level_guests(stations) {
                // What was measured under KVM cannot stand beside what will be emulated.
                for contender in contenders.iter_mut().filter(|own| own.failure.is_none()) {
                    contender.runs.clear();
                }
                turns = Turns::new(self.trial.runs, self.trial.budget);
                self.done.store(0, Ordering::Relaxed);
            }
            self.total
                .store(u64::from(turns.expected()) * stations.len() as u64, Ordering::Relaxed);
        }
        Ok(())
    }

    fn run_guest(
        &self,
        guest: &mut Guest,
        preparing: Duration,
        contender: &mut Contender,
        run: u32,
    ) -> Result<()> {
        self.step(contender)?;
        let (folder, began) = (RunFolder::create(&contender.folder)?, Instant::now());
        let log = folder.run(run).with_extension("log");
        let ending = guest.run(&log, &contender.folder, self.watcher)?;
        folder.discard_after(run - 1)?;
        contender.emulated_because = guest.accelerator.why_not_kvm().map(Into::into);
        let startup = ending.began_replaying.map(|first| preparing + (first - began));
        contender.startup_ns = contender.startup_ns.or(startup.map(|time| time.as_nanos() as u64));
        contender.failure = ending.failure.map(|failure| Failure { log: Some(log), ..failure });
        if contender.failure.is_none() {
            std::fs::rename(contender.folder.join("result.iotape"), folder.run(run))
                .map_err(cannot("keep the guest's result"))?;
            contender.runs.push(Analysis::of(&Trace::open(folder.run(run))?)?);
        }
        Ok(())
    }

    fn prepare_host(&self, name: &'a str, contender: &mut Contender) -> Result<Station<'a>> {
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
        RunFolder::create(&contender.folder)?.discard_after(0)?;
        let config = self.trial.ssh_config.as_deref();
        match Host::set_up(name, config, &dir.to_string_lossy(), &files, self.watcher) {
            Ok(host) => Ok(Station::Host(host)),
            Err(failure) => {
                contender.failure = Some(failure);
                Ok(Station::Unusable)
            }
        }
    }

    fn run_host(&self, host: &mut Host, contender: &mut Contender, run: u32) -> Result<()> {
        self.step(contender)?;
        let path = RunFolder::create(&contender.folder)?.run(run);
        let analyse = |()| {
            Trace::open(&path)
                .and_then(|trace| Analysis::of(&trace))
                .map_err(|error| Failure::new(FailureKind::Error, error.to_string(), false))
        };
        match host.replay(&path, self.privacy).and_then(analyse) {
            Ok(analysis) => contender.runs.push(analysis),
            Err(failure) => contender.failure = Some(failure),
        }
        Ok(())
    }
}

//! Gets the candidates ready, and runs them in turn.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use iotape_replay::{Placement, Timer};
use iotape_tracer::Symbols;
use iotape_traces::stats::Analysis;
use iotape_traces::{Privacy, Trace};

use super::plan::Plan;
use super::trial::{Contender, Testbed, Trial};
use crate::lab::failure::{Failure, FailureKind};
use crate::lab::guest::accelerator::Accelerator;
use crate::lab::guest::{self, Guest, Kernel, Machine, Payload};
use crate::lab::host::Host;
use crate::lab::protocol::{self, Job};
use crate::lab::turns::Turns;
use crate::lab::{CountingFlaw, Error, Output, Result, RunFolder, Watcher, cannot};

const NO_COUNTER: &str = "no functions will be shown: this QEMU does not load iotape's plugin, or may run no code from the folder of the guests' files";

/// What the candidates of one trial share while it runs.
pub struct Session<'a> {
    trial: &'a Trial,
    plan: &'a Plan<'a>,
    staging: &'a Path,
    watcher: &'a Watcher,
    done: AtomicU64,
    total: AtomicU64,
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

fn guests<'a>(stations: &'a mut [Station]) -> impl Iterator<Item = &'a mut Guest> {
    stations.iter_mut().filter_map(|station| match station {
        Station::Guest(guest, _) => Some(&mut **guest),
        _ => None,
    })
}

/// Gives every guest the same accelerator, and says whether one had to change.
fn level_guests(stations: &mut [Station]) -> bool {
    Accelerator::level(guests(stations).map(|guest| &mut guest.accelerator).collect())
}

impl<'a> Session<'a> {
    pub fn new(trial: &'a Trial, plan: &'a Plan, staging: &'a Path, watcher: &'a Watcher) -> Self {
        Self { trial, plan, staging, watcher, done: 0.into(), total: 0.into() }
    }

    /// Makes every run, and clears the hosts up however that ends. Gives the emulator if KVM did not
    /// work, and the trial is to start again under the counted clock.
    pub fn run(&self, contenders: &mut [Contender]) -> Result<Option<Accelerator>> {
        for notice in self.plan.notices() {
            self.watcher.notify(&notice);
        }
        let mut stations = Vec::new();
        let outcome = self
            .prepare(contenders, &mut stations)
            .and_then(|()| self.take_turns(contenders, &mut stations));
        for (station, contender) in stations.into_iter().zip(contenders) {
            if let Station::Host(mut host) = station {
                contender.left_behind = host.clean_up().err();
            }
        }
        outcome
    }

    fn step(&self, name: &str) -> Result<()> {
        let done = self.done.fetch_add(1, Ordering::Relaxed);
        self.watcher.step(done, self.total.load(Ordering::Relaxed).max(done + 1), name)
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
        if self.plan.is_counted {
            options.in_memory = true;
            options.timer = Timer::Precise;
        }
        let job = Job {
            trace: base.join("trace.iotape"),
            runs: self.plan.runs_a_boot(),
            is_counted: self.plan.is_counted,
            gives_up_stalls: self.plan.gives_up_stalls(),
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
        path: &Path,
        modules: &[PathBuf],
        machine: &Machine,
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
        let job = self.write_job(contender, "/".as_ref(), placement, false)?;
        let files =
            vec![("/job.json".into(), job), ("/trace.iotape".into(), self.plan.trace.clone())];
        let commands =
            vec![[guest::EXECUTABLE, protocol::REPLAY, "/job.json"].map(String::from).into()];
        let kernel = match Kernel::open(path, modules) {
            Ok(kernel) => kernel,
            Err(error) if is_a_slip(&error) => return Err(error),
            Err(error) => {
                RunFolder::create(&contender.folder)?.discard_after(0)?;
                contender.failure =
                    Some(Failure::new(FailureKind::NoBoot, error.to_string(), false));
                return Ok(None);
            }
        };
        if self.plan.is_counted && kernel.lacks("null_blk") {
            return Err(CountingFlaw::NoNullBlk(path.into()).into());
        }
        let payload = Payload { files, commands, privacy: self.plan.privacy, ..Payload::default() };
        let Trial { executable, placement, .. } = self.trial;
        let machine = self.plan.sized(machine)?;
        contender.append = Some(machine.append.clone());
        let mut guest = Guest::prepare(&kernel, &machine, executable, &payload, &placement.dir)?;
        if self.plan.accelerator != Accelerator::Kvm {
            guest.accelerator.clone_from(&self.plan.accelerator);
        }
        Ok(Some(guest))
    }

    fn prepare(&self, contenders: &mut [Contender], stations: &mut Vec<Station<'a>>) -> Result<()> {
        for (testbed, contender) in self.trial.testbeds.iter().zip(contenders) {
            self.watcher.check()?;
            let began = Instant::now();
            stations.push(match testbed {
                Testbed::Host(name) => self.prepare_host(name, contender)?,
                Testbed::Guest { kernel, modules, machine } => {
                    match self.prepare_guest(kernel, modules, machine, contender)? {
                        Some(guest) => Station::Guest(Box::new(guest), began.elapsed()),
                        None => Station::Unusable,
                    }
                }
            });
        }
        if self.plan.is_counted && guests(stations).any(|guest| !guest.has_counter) {
            self.watcher.notify(NO_COUNTER);
        }
        Ok(())
    }

    fn take_turns(
        &self,
        contenders: &mut [Contender],
        stations: &mut [Station<'a>],
    ) -> Result<Option<Accelerator>> {
        let is_open = |contenders: &[Contender]| {
            let boots = self.plan.is_counted.then(|| self.plan.most_boots());
            let judge = |candidate| self.trial.judge(&contenders[0], candidate, boots);
            contenders[1..].iter().map(judge).any(|comparison| comparison.is_open())
        };
        let mut turns = self.plan.turns();
        let mut has_fallen_back = self.plan.accelerator != Accelerator::Kvm;
        while turns.another(|| is_open(contenders)) {
            let is_unsure = self.plan.is_counted || self.trial.budget.is_some() && turns.round == 1;
            let rounds = if is_unsure { turns.round } else { turns.expected() };
            let runs = u64::from(rounds)
                * (u64::from(self.plan.runs_a_boot()) + u64::from(self.plan.is_counted));
            self.total.store(runs * stations.len() as u64, Ordering::Relaxed);
            self.run_round(contenders, stations, &turns)?;
            let emulator = guests(stations).find(|guest| guest.is_emulated());
            if let Some(emulator) = emulator.map(|guest| guest.accelerator.clone())
                && !std::mem::replace(&mut has_fallen_back, true)
            {
                if self.plan.may_count {
                    return Ok(Some(emulator));
                }
                let why = emulator.why_not_kvm().unwrap_or_default();
                self.watcher.notify(&format!("the CPU is emulated after all: {why}"));
            }
            if level_guests(stations) {
                // What was measured under KVM cannot stand beside what will be emulated.
                for contender in contenders.iter_mut().filter(|own| own.failure.is_none()) {
                    contender.runs.clear();
                }
                turns = self.plan.turns();
                self.done.store(0, Ordering::Relaxed);
            }
        }
        Ok(None)
    }

    /// Under the real clock guests run one at a time, so that they do not compete; and all in turn, so
    /// that drift falls on each alike.
    fn run_round(
        &self,
        contenders: &mut [Contender],
        stations: &mut [Station<'a>],
        turns: &Turns,
    ) -> Result<()> {
        let mut guests = Vec::new();
        let mut hosts = Vec::new();
        for (station, contender) in stations.iter_mut().zip(contenders) {
            match station {
                _ if contender.failure.is_some() => {}
                Station::Guest(guest, preparing) => {
                    guests.push(Some((guest, *preparing, contender)))
                }
                Station::Host(host) => hosts.push((host, contender)),
                Station::Unusable => {}
            }
        }
        let order = turns.order(guests.len()).into_iter();
        let waiting = Mutex::new(order.filter_map(move |index| guests[index].take()));
        let next_guest = || waiting.lock().ok()?.next();
        let run_guests = || {
            while let Some((guest, preparing, contender)) = next_guest() {
                self.run_guest(guest, preparing, contender)?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for (host, contender) in hosts {
                threads.push(scope.spawn(move || self.run_host(host, contender, turns.round)));
            }
            threads.extend((1..self.plan.guests_at_once()).map(|_| scope.spawn(run_guests)));
            run_guests()?;
            threads.into_iter().try_for_each(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    fn run_guest(
        &self,
        guest: &mut Guest,
        preparing: Duration,
        contender: &mut Contender,
    ) -> Result<()> {
        let folder = RunFolder::create(&contender.folder)?;
        let before = contender.runs.len();
        let log = folder.run(before as u32 + 1).with_extension("log");
        let results = || (1..).map(|run| contender.folder.join(protocol::result(run)));
        let symbols = contender.folder.join(protocol::SYMBOLS);
        // A trial that was killed may have left some, which would pass for this one's.
        for entry in std::fs::read_dir(&contender.folder).into_iter().flatten().flatten() {
            if protocol::is_left_by_agent(&entry.file_name().to_string_lossy()) {
                std::fs::remove_file(entry.path()).map_err(cannot("remove an old result"))?;
            }
        }
        let began = Instant::now();
        // The console sees to a stop.
        let on_run = || drop(self.step(&contender.name));
        let ending = guest.replay(&log, &contender.folder, self.watcher, &on_run)?;
        folder.discard_after(before as u32)?;
        contender.emulated_because = guest.accelerator.why_not_kvm().map(Into::into);
        let startup = ending.began_replaying.map(|first| preparing + (first - began));
        contender.startup_ns = contender.startup_ns.or(startup.map(|time| time.as_nanos() as u64));
        contender.failure = ending.failure.map(|failure| Failure { log: Some(log), ..failure });
        if !ending.has_results {
            return Ok(());
        }
        for result in results().take_while(|path| path.exists()) {
            let kept = folder.run(contender.runs.len() as u32 + 1);
            std::fs::rename(result, &kept).map_err(cannot("keep the guest's result"))?;
            contender.runs.push(Analysis::of(&Trace::open(kept)?)?);
        }
        if let Ok(text) = std::fs::read_to_string(&symbols) {
            std::fs::remove_file(&symbols).map_err(cannot("remove the kernel's symbols"))?;
            if guest.has_counter {
                let runs = &contender.runs[before..];
                contender.profile.add(&Symbols::parse(&text), &guest.edges()?, runs);
            }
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
            ("trace.iotape", &self.plan.trace),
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
        self.step(&contender.name)?;
        let path = RunFolder::create(&contender.folder)?.run(run);
        let analyse = |()| {
            Trace::open(&path)
                .and_then(|trace| Analysis::of(&trace))
                .map_err(|error| Failure::new(FailureKind::Error, error.to_string(), false))
        };
        match host.replay(&path, self.plan.privacy).and_then(analyse) {
            Ok(analysis) => contender.runs.push(analysis),
            Err(failure) => contender.failure = Some(failure),
        }
        Ok(())
    }
}

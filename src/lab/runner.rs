//! Replays an experiment's settings in turn.

use std::path::Path;
use std::time::Duration;

use iotape_replay::{Options, Replayer};
use iotape_traces::stats::Analysis;

use super::runs::folder_name;
use super::turns::Turns;
use super::{Candidate, Error, Experiment, Result, RunFolder, Watcher, replay_into};

/// Carries out an experiment's runs, and counts them for its watcher.
pub(super) struct Runner<'a> {
    pub out: &'a Path,
    pub runs: u32,
    pub observe: bool,
    pub watcher: &'a Watcher,
    pub done: u64,
    pub total: u64,
    pub experiment: Experiment,
}

impl<'a> Runner<'a> {
    pub fn new(out: &'a Path, runs: u32, watcher: &'a Watcher) -> Self {
        Self {
            out,
            runs,
            observe: false,
            watcher,
            done: 0,
            total: 0,
            experiment: Experiment::default(),
        }
    }

    /// Keeps the settings that can run here, and notes why the others cannot.
    pub fn admit(
        &mut self,
        replayer: &mut Replayer,
        settings: Vec<(String, Options)>,
    ) -> Result<Vec<(String, Options)>> {
        use iotape_replay::Error::{Misaligned, Unsupported};
        let mut admitted = Vec::new();
        for (name, options) in settings {
            match replayer.check(&options) {
                Ok(()) => {
                    self.total += u64::from(self.runs) * (1 + u64::from(options.soak));
                    admitted.push((name, options));
                }
                Err(Unsupported { reason, .. }) => self.experiment.skipped.push((name, reason)),
                Err(Misaligned { alignment, .. })
                    if replayer.trace().header().origin == iotape_traces::Origin::Synthetic =>
                {
                    self.experiment.skipped.push((
                        name,
                        format!("direct I/O here must be aligned to {alignment} bytes"),
                    ));
                }
                Err(other) => return Err(other.into()),
            }
        }
        Ok(admitted)
    }

    /// Runs each setting once, and then each again, so that drift falls on all alike.
    pub fn interleave(
        &mut self,
        replayer: &mut Replayer,
        settings: &[(String, Options)],
    ) -> Result<()> {
        let placed = settings.iter().map(|(name, options)| (name.clone(), options.clone(), 0));
        self.take_turns(&mut [replayer], &Vec::from_iter(placed), None, |_| true)
    }

    /// The same, where each setting has the number of its replayer. With a `budget`, rounds go on
    /// while `is_open`.
    pub fn take_turns(
        &mut self,
        replayers: &mut [&mut Replayer],
        settings: &[(String, Options, usize)],
        budget: Option<Duration>,
        is_open: impl Fn(&[Candidate]) -> bool,
    ) -> Result<()> {
        for replayer in replayers.iter_mut() {
            replayer.stop_on(self.watcher.stop.clone());
        }
        let first = self.experiment.candidates.len();
        for (name, ..) in settings {
            self.enter(name);
        }
        let mut turns = Turns::new(self.runs, budget);
        while turns.another(|| is_open(&self.experiment.candidates[first..])) {
            for index in turns.order(settings.len()) {
                let (_, options, replayer) = &settings[index];
                for soak in [false, true].into_iter().take(1 + usize::from(options.soak)) {
                    let mut options = options.clone();
                    options.soak = soak;
                    self.replay(replayers[*replayer], &options, first + index)?;
                }
                if budget.is_some() {
                    self.total = self.done * u64::from(turns.expected()) / u64::from(turns.round);
                }
            }
        }
        self.watcher.check()
    }

    /// Adds a candidate, and gives its place.
    pub fn enter(&mut self, name: &str) -> usize {
        let candidates = &mut self.experiment.candidates;
        let mut folder = self.out.join(folder_name(name));
        if candidates.iter().any(|other| other.folder == folder) {
            folder = self.out.join(folder_name(&format!("{}-{name}", candidates.len() + 1)));
        }
        let (runs, soak_runs) = Default::default();
        candidates.push(Candidate { name: name.into(), folder, runs, soak_runs });
        candidates.len() - 1
    }

    /// Makes a candidate's next run.
    pub fn replay(
        &mut self,
        replayer: &mut Replayer,
        options: &Options,
        place: usize,
    ) -> Result<()> {
        let Candidate { name, folder, runs, soak_runs } = &mut self.experiment.candidates[place];
        self.watcher.step(self.done, self.total.max(self.done + 1), name)?;
        let (folder, runs) =
            if options.soak { (folder.join("soak"), soak_runs) } else { (folder.clone(), runs) };
        let (folder, run) = (RunFolder::create(&folder)?, runs.len() as u32 + 1);
        let (outcome, trace) =
            replay_into(replayer, options, self.observe.then_some(&[]), Some(&folder.run(run)))?;
        folder.discard_after(run - u32::from(outcome.interrupted && outcome.stuck.is_empty()))?;
        if let Some(stuck) = outcome.stuck.first() {
            return Err(Error::Stuck(name.clone(), stuck.clone()));
        }
        runs.push(Analysis::of(&trace)?);
        self.done += 1;
        self.watcher.check()
    }

    pub fn finish(self) -> Result<Experiment> {
        match self.experiment.skipped.first() {
            Some((name, reason)) if self.experiment.candidates.is_empty() => {
                Err(Error::NothingRuns(name.clone(), reason.clone()))
            }
            _ => Ok(self.experiment),
        }
    }
}

//! Replays an experiment's settings in turn.

use std::path::Path;

use iotape_replay::{Options, Replayer};
use iotape_traces::stats::Analysis;

use super::runs::folder_name;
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
        replayer.stop_on(self.watcher.stop.clone());
        let first = self.experiment.candidates.len();
        for (name, _) in settings {
            let folder = self.out.join(folder_name(name));
            self.experiment.candidates.push(Candidate {
                name: name.clone(),
                folder,
                runs: Vec::new(),
                soak_runs: Vec::new(),
            });
        }
        for run in 1..=self.runs {
            // Every other round goes backwards, so that no setting always follows the same one.
            let order = (0..settings.len())
                .map(|index| if run % 2 == 0 { settings.len() - 1 - index } else { index });
            for index in order {
                let (name, mut options) = settings[index].clone();
                for soak in [false, true].into_iter().take(1 + usize::from(options.soak)) {
                    self.watcher.step(self.done, self.total, &name)?;
                    let candidate = &mut self.experiment.candidates[first + index];
                    let folder = RunFolder::create(&if soak {
                        candidate.folder.join("soak")
                    } else {
                        candidate.folder.clone()
                    })?;
                    options.soak = soak;
                    let (outcome, trace) =
                        replay_into(replayer, &options, self.observe, Some(&folder.run(run)))?;
                    folder.discard_after(
                        run - u32::from(outcome.interrupted && outcome.stuck.is_empty()),
                    )?;
                    if let Some(stuck) = outcome.stuck.first() {
                        return Err(Error::Invalid(format!("{name}: {stuck}")));
                    }
                    (if soak { &mut candidate.soak_runs } else { &mut candidate.runs })
                        .push(Analysis::of(&trace)?);
                    self.done += 1;
                }
            }
        }
        self.watcher.check()
    }

    pub fn finish(self) -> Result<Experiment> {
        match self.experiment.skipped.first() {
            Some((name, reason)) if self.experiment.candidates.is_empty() => {
                Err(Error::Invalid(format!("nothing can run here; {name}: {reason}")))
            }
            _ => Ok(self.experiment),
        }
    }
}

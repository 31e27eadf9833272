//! Four classic questions about asynchronous I/O, answered on this machine's disk.
//!
//! Each is some synthetic workloads, some settings for each, and a way of reading the results.

mod batching;
mod blocksize;
mod completion;
mod fit;
mod reaping;

use std::collections::BTreeMap;
use std::path::Path;

use iotape_replay::{Mechanism, Options, Pace, Placement, Replayer, Timer};
use iotape_traces::synth::Workload;
use iotape_traces::{Request, Trace};

use super::experiment::{Measure, Runner, are_apart};
use super::runs::folder_name;
use super::{Candidate, Experiment, Output, Result, RunFolder, Watcher};

/// A question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Question {
    /// Which way of learning of a completion is fastest?
    Completion,
    /// Does submitting in batches pay?
    Batching,
    /// Should a wait ask for one completion, or for all?
    Reaping,
    /// How does throughput grow with the size of a read?
    Blocksize,
}

impl Question {
    /// All four.
    pub const ALL: &[Self] = &[Self::Completion, Self::Batching, Self::Reaping, Self::Blocksize];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        ["completion", "batching", "reaping", "blocksize"][self as usize]
    }
}

/// How to run a study.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Study {
    /// The question.
    pub question: Question,
    /// Whether to use small workloads.
    pub quick: bool,
    /// How often to run each setting.
    pub runs: u32,
    /// Whether to run each again under the cycle soaker.
    pub soak: bool,
}

/// A workload, and the settings to replay it with.
struct Trial {
    name: String,
    workload: Workload,
    settings: Vec<(String, Options)>,
}

impl Study {
    /// The full study, with three runs, and with the soaker if the question is about reaping.
    pub fn new(question: Question) -> Self {
        Self { question, quick: false, runs: 3, soak: question == Question::Reaping }
    }

    /// Runs it on scratch files under `dir`. Its traces go under `out`, with the workloads in
    /// `out/workloads`.
    pub fn run(&self, dir: &Path, out: &Path, watcher: &Watcher) -> Result<Experiment> {
        type Parts = (fn(&Study) -> Vec<Trial>, fn(&mut Experiment) -> Result<()>);
        let (trials, conclude): Parts = match self.question {
            Question::Completion => (completion::trials, completion::conclude),
            Question::Batching => (batching::trials, batching::conclude),
            Question::Reaping => (reaping::trials, reaping::conclude),
            Question::Blocksize => (blocksize::trials, blocksize::conclude),
        };
        // Everything is checked, space above all, before anything is written.
        let (mut runner, mut planned) = (Runner::new(out, self.runs, watcher), Vec::new());
        for trial in trials(self) {
            let bytes = trial.workload.write(Vec::new())?;
            let mut replayer =
                Replayer::new(&Trace::from_bytes(bytes.clone())?, &Placement::under(dir))?;
            let settings = runner.admit(&mut replayer, trial.settings)?;
            planned.push((trial.name, bytes, replayer, settings));
        }
        RunFolder::create(&out.join("workloads"))?;
        for (name, bytes, mut replayer, settings) in planned {
            Output::write(&out.join("workloads").join(folder_name(&name) + ".iotape"), &bytes)?;
            runner.interleave(&mut replayer, &settings)?;
        }
        let mut experiment = runner.finish()?;
        conclude(&mut experiment)?;
        experiment.annotate();
        Ok(experiment)
    }

    /// Flat out through `mechanism`.
    fn options(&self, mechanism: Mechanism) -> Options {
        let mut options = Options::default();
        (options.mechanism, options.pace, options.timer, options.soak) =
            (mechanism, Pace::Max, Timer::Sleep, self.soak);
        options
    }

    fn size<T>(&self, quick: T, full: T) -> T {
        if self.quick { quick } else { full }
    }
}

/// Some of one run's requests: from the first submit to the last end, and their bytes.
#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    end: u64,
    bytes: u64,
}

/// For each of a candidate's runs, a stretch for each value of `key`.
fn stretches<K: Ord>(
    candidate: &Candidate,
    key: fn(&Request) -> K,
) -> Result<Vec<BTreeMap<K, Stretch>>> {
    let of_run = |path: std::path::PathBuf| {
        let mut stretches = BTreeMap::new();
        for request in Trace::open(path)?.requests() {
            let request = request?;
            let stretch = stretches.entry(key(&request)).or_insert(Stretch {
                start: request.submit,
                end: request.submit,
                bytes: 0,
            });
            (stretch.end, stretch.bytes) =
                (stretch.end.max(request.end().unwrap_or(0)), stretch.bytes + request.bytes());
        }
        Ok(stretches)
    };
    RunFolder::traces(&candidate.folder)?.into_iter().map(of_run).collect()
}

/// How `after` differs from `before`: `+12%`, or `level` if their runs overlap.
fn change(before: &Candidate, after: &Candidate, measure: Measure) -> String {
    match before.spread(measure).zip(after.spread(measure)) {
        Some((before, after)) if before.middle > 0.0 && are_apart(before, after) => {
            format!("{:+.0}%", (after.middle / before.middle - 1.0) * 100.0)
        }
        _ => "level".into(),
    }
}

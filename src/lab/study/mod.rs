//! Four classic questions about asynchronous I/O, answered on this machine's disk.
//!
//! Each is some synthetic workloads, some settings for each, and a way of reading the results.

mod batching;
mod blocksize;
mod completion;
mod design;
mod fit;
mod reaping;

use std::path::Path;

use iotape_replay::{Placement, Replayer};
use iotape_traces::Trace;

pub use self::design::Figures;
use self::design::{Design, Trial};
use super::runner::Runner;
use super::runs::folder_name;
use super::{Experiment, Output, Result, RunFolder, Watcher};

/// A question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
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
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What a study found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Its runs, its table and its picture, whose conclusion is the answer.
    pub experiment: Experiment,
    /// See `docs/studies.md`.
    pub figures: Figures,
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

impl Study {
    /// The full study, with three runs, and with the soaker if the question is about reaping.
    pub fn new(question: Question) -> Self {
        Self { question, quick: false, runs: 3, soak: question == Question::Reaping }
    }

    /// Runs it on scratch files under `dir`. Its traces go under `out`, with the workloads in
    /// `out/workloads`.
    pub fn run(&self, dir: &Path, out: &Path, watcher: &Watcher) -> Result<Outcome> {
        type Parts = (fn(Design) -> Vec<Trial>, fn(&mut Experiment) -> Result<Figures>);
        let (trials, conclude): Parts = match self.question {
            Question::Completion => (completion::trials, completion::conclude),
            Question::Batching => (batching::trials, batching::conclude),
            Question::Reaping => (reaping::trials, reaping::conclude),
            Question::Blocksize => (blocksize::trials, blocksize::conclude),
        };
        // Everything is checked, space above all, before anything is written.
        let mut runner = Runner::new(out, self.runs, watcher);
        let mut planned = Vec::new();
        for trial in trials(Design { quick: self.quick, soak: self.soak }) {
            let bytes = trial.workload.write(Vec::new())?;
            let mut replayer =
                Replayer::new(&Trace::from_bytes(bytes.clone())?, &Placement::under(dir))?;
            let settings = runner.admit(&mut replayer, trial.settings)?;
            planned.push((trial.name, bytes, replayer, settings));
        }
        RunFolder::create(&out.join("workloads"))?;
        for (name, bytes, mut replayer, settings) in planned {
            let path = out.join("workloads").join(folder_name(&name) + ".iotape");
            Output::write(&path, &bytes, iotape_traces::Privacy::default())?;
            runner.interleave(&mut replayer, &settings)?;
        }
        let mut experiment = runner.finish()?;
        let figures = conclude(&mut experiment)?;
        experiment.annotate();
        Ok(Outcome { experiment, figures })
    }
}

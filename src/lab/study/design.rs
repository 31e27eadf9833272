//! What each study is made from: workloads, settings, and ways to read their results.

use std::collections::BTreeMap;

use iotape_replay::{Mechanism, Options, Pace, Timer};
use iotape_traces::compare::Rounds;
use iotape_traces::synth::Workload;
use iotape_traces::{Request, Trace};

use crate::lab::{Candidate, Result, RunFolder};

/// Figures that are particular to one question, under their keys in JSON.
pub type Figures = serde_json::Map<String, serde_json::Value>;

/// How large to make a study, and whether to use the soaker.
#[derive(Clone, Copy)]
pub struct Design {
    pub quick: bool,
    pub soak: bool,
}

/// A workload, and the settings to replay it with.
pub struct Trial {
    pub name: String,
    pub workload: Workload,
    pub settings: Vec<(String, Options)>,
}

impl Design {
    /// Flat out through `mechanism`.
    pub fn options(self, mechanism: Mechanism) -> Options {
        let mut options = Options::default();
        options.mechanism = mechanism;
        options.pace = Pace::Max;
        options.timer = Timer::Sleep;
        options.soak = self.soak;
        options
    }

    pub fn size<T>(self, quick: T, full: T) -> T {
        if self.quick { quick } else { full }
    }
}

/// Some of one run's requests: from the first submit to the last end, and their bytes.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
}

/// For each of a candidate's runs, a stretch for each value of `key`.
pub fn stretches<K: Ord>(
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
            stretch.end = stretch.end.max(request.end().unwrap_or(0));
            stretch.bytes += request.bytes();
        }
        Ok(stretches)
    };
    RunFolder::traces(&candidate.folder)?.into_iter().map(of_run).collect()
}

/// How a setting differs from the first: `+12%`, or `level` if the runs do not show that it does.
pub fn change(rounds: &Rounds, setting: usize) -> String {
    rounds
        .change(0, setting)
        .map_or("level".into(), |ratio| format!("{:+.0}%", (ratio - 1.0) * 100.0))
}

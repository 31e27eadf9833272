//! The end of a sweep or a study.

use std::path::Path;

use anyhow::Result;
use iotape::lab::Experiment;
use iotape_traces::Privacy;
use iotape_traces::stats::Analysis;
use serde_json::{Value, json};

use crate::console::{self, say, say_table, tell};
use crate::input::name_of;
use crate::{figures, picture};

pub fn present(
    experiment: &Experiment,
    picture: &Path,
    privacy: Privacy,
    as_json: bool,
) -> Result<()> {
    show(experiment, picture, privacy, as_json, |_| true)
}

/// The same, with the warnings of only some runs.
pub fn show(
    experiment: &Experiment,
    picture: &Path,
    privacy: Privacy,
    as_json: bool,
    is_told: fn(&&Analysis) -> bool,
) -> Result<()> {
    picture::save(&experiment.sheet.page(), picture, privacy)?;
    figures::tell_troubles(
        experiment
            .candidates
            .iter()
            .flat_map(|candidate| candidate.runs.iter().chain(&candidate.soak_runs))
            .filter(is_told),
    );
    experiment.skipped.iter().for_each(|(name, reason)| tell(format!("skipped {name}: {reason}")));
    tell(format!("wrote {}, with the traces beside it", name_of(picture)));
    if !as_json {
        say_table(&experiment.table)?;
        say("")?;
        return say(&experiment.sheet.conclusion);
    }
    let mut object = experiment.details.clone();
    let skipped: Value = experiment
        .skipped
        .iter()
        .map(|(name, reason)| json!({ "name": name, "reason": reason }))
        .collect();
    object.extend([
        ("conclusion".into(), json!(experiment.sheet.conclusion)),
        ("skipped".into(), skipped),
        ("candidates".into(), json!(experiment.candidates)),
    ]);
    console::say_json(object.into())
}

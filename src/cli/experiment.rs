//! The end of a sweep, a search for headroom or a study.

use std::path::Path;

use anyhow::Result;
use iotape::lab::Experiment;
use iotape_traces::Privacy;
use iotape_traces::stats::Analysis;
use serde_json::{Value, json};

use crate::console::{self, say, say_table, tell};
use crate::input::name_of;
use crate::{figures, picture};

/// With `json` it prints that object, and what every experiment has. Only the runs that are told give warnings.
pub fn present(
    experiment: &Experiment,
    picture: &Path,
    privacy: Privacy,
    json: Option<Value>,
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
    for (name, reason) in &experiment.skipped {
        tell(format!("skipped {name}: {reason}"));
    }
    tell(format!("wrote {}, with the traces beside it", name_of(picture)));
    let Some(mut object) = json else {
        say_table(&experiment.table)?;
        say("")?;
        return say(&experiment.sheet.conclusion);
    };
    let skipped = experiment.skipped.iter();
    object["conclusion"] = json!(experiment.sheet.conclusion);
    object["skipped"] =
        skipped.map(|(name, reason)| json!({ "name": name, "reason": reason })).collect();
    object["candidates"] = json!(experiment.candidates);
    console::say_json(object)
}

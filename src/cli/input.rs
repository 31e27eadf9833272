//! The paths that the user names as input.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use iotape::lab::{Output, RunFolder};
use iotape_traces::import::{self, Opener};
use iotape_traces::{Privacy, Trace, text};

use crate::console::{tell, warn};

#[derive(clap::Args, Clone, Copy, Default)]
#[command(next_help_heading = "Damaged input")]
pub struct Reading {
    /// Read the intact chunks of a damaged trace
    #[arg(long)]
    salvage: bool,
    /// Leave out, and count, the lines of an imported file that cannot be read
    #[arg(long)]
    skip_bad: bool,
}

pub fn name_of(path: &Path) -> String {
    text::printable(&path.to_string_lossy()).into_owned()
}

/// Refuses an output that is one of the inputs, or one of the files that those bring in.
pub fn check_apart(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    let named = inputs
        .iter()
        .map(|input| if input.as_os_str() == "-" { "/dev/stdin".into() } else { input.clone() });
    Ok(Output::check_apart(
        output,
        named.chain(inputs.iter().flat_map(|input| import::siblings(input))),
    )?)
}

/// Refuses an output folder that holds the input where runs would be written.
pub fn check_outside(folder: &Path, input: &Path) -> Result<()> {
    let is_run = |input: &Path| {
        input.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"run-"))
    };
    if folder
        .canonicalize()
        .ok()
        .zip(input.canonicalize().ok())
        .is_some_and(|(folder, input)| input.starts_with(folder) && is_run(&input))
    {
        bail!(
            "the input {} is among the runs that would be replaced; choose another folder with -o",
            name_of(input)
        );
    }
    Ok(())
}

/// A folder's traces, or else the path itself.
pub fn expand(path: &Path) -> Result<Vec<PathBuf>> {
    let traces = if path.is_dir() { RunFolder::traces(path)? } else { vec![path.into()] };
    if traces.is_empty() {
        bail!(
            "{} holds no .iotape files; make a folder of runs with `iotape replay --runs N -o FOLDER`",
            name_of(path)
        );
    }
    Ok(traces)
}

/// That of some inputs together. A folder stands for its traces.
pub fn privacy_of<'a>(inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<Privacy> {
    let mut privacy = Privacy::default();
    for input in inputs {
        privacy =
            expand(input)?.iter().map(|path| import::privacy_of(path)).fold(privacy, Privacy::and);
    }
    Ok(privacy)
}

impl Reading {
    /// `-` is standard input.
    pub fn open(self, path: &Path) -> Result<Trace> {
        let mut opener = Opener::default();
        opener.salvage = self.salvage;
        opener.import.skip_bad = self.skip_bad;
        let opened = opener.open(path)?;
        let Some(report) = opened.imported else { return Ok(opened.trace) };
        let name = name_of(path);
        tell(format!(
            "read {name} as {}: {}",
            report.format.name(),
            text::plural(report.requests, "request")
        ));
        if report.skipped > 0 {
            let skipped = text::plural(report.skipped, "bad record");
            warn(format!("{skipped} of {name} skipped; `iotape import` names the first"));
        }
        Ok(opened.trace)
    }
}

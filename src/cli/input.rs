//! Opens what the user names as a trace, importing it first if need be.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use iotape::lab::{Output, RunFolder};
use iotape_traces::import::{self, Input};
use iotape_traces::{Error, Trace, text};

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

impl Reading {
    /// `-` is standard input.
    pub fn open(self, path: &Path) -> Result<Trace> {
        let name = name_of(path);
        if path.is_dir() {
            bail!("{name} is a folder; name one of the traces in it");
        }
        let mut file = match File::open(if name == "-" { "/dev/stdin".as_ref() } else { path }) {
            Err(error) => bail!(
                "cannot open {name}: {error}; check the path, or make a trace with `iotape record`"
            ),
            Ok(file) => file,
        };
        // A trace is read more than once, so what comes through a pipe is kept.
        let is_stream = !file.metadata()?.is_file();
        if is_stream {
            let mut kept = tempfile::tempfile()?;
            io::copy(&mut file, &mut kept)
                .and_then(|_| kept.rewind())
                .with_context(|| format!("cannot read {name}"))?;
            file = kept;
        }
        let opened = if self.salvage {
            Trace::salvage_file(file.try_clone()?)
        } else {
            Trace::from_file(file.try_clone()?)
        };
        let has_siblings = import::siblings(path).len() > 1;
        match opened {
            Err(Error::Foreign) => {}
            // A CPU that saw no I/O leaves an empty file.
            Err(Error::Empty) if has_siblings => {}
            other => return other.context(name),
        }

        let inputs = if has_siblings {
            Input::open_all(&[path.into()])?
        } else {
            vec![Input::new(&name, file)]
        };
        let (mut options, converted) = (import::Options::default(), tempfile::tempfile()?);
        options.skip_bad = self.skip_bad;
        let report = import::import(inputs, &options, &converted)?;
        tell(format!(
            "read {name} as {}: {}",
            report.format.name(),
            text::plural(report.requests, "request")
        ));
        if report.skipped > 0 {
            let skipped = text::plural(report.skipped, "bad record");
            warn(format!("{skipped} of {name} skipped; `iotape import` names the first"));
        }
        Ok(Trace::from_file(converted)?)
    }
}

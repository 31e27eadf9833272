//! Single runs, and folders of them.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use iotape_replay::{Options, Outcome, Predictor, Replayer, Scenario};
use iotape_traces::{Privacy, Trace};

use super::output::{temporary, to_temporary};
use super::{Error, Output, Result, cannot, observe};

/// Makes one run and gives its result, which is kept at `path` if there is one.
///
/// With `observe` the tracer runs beside it, to add the kernel's completion times, and probes the
/// block layer of any devices or folders there.
pub fn replay_into(
    replayer: &mut Replayer,
    options: &Options,
    observe: Option<&[PathBuf]>,
    path: Option<&Path>,
) -> Result<(Outcome, Trace)> {
    let privacy = replayer.trace().privacy();
    write_result(path, privacy, |out| match observe {
        Some(devices) => observe::replay(replayer, options, devices, out),
        None => Ok(replayer.run(options, out)?),
    })
}

/// The same for a prediction.
pub fn predict_into(
    predictor: &Predictor,
    scenario: &Scenario,
    path: Option<&Path>,
) -> Result<Trace> {
    let privacy = predictor.trace().privacy();
    Ok(write_result(path, privacy, |out| Ok(predictor.run(scenario, out)?))?.1)
}

fn write_result<T>(
    path: Option<&Path>,
    privacy: Privacy,
    run: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<(T, Trace)> {
    let output = path.map(|path| Output::create(path, privacy)).transpose()?;
    // A pipe cannot be read back.
    let is_file = |output: &Output| {
        !output.is_standard_output() && output.file().metadata().is_ok_and(|found| found.is_file())
    };
    let (outcome, trace) = match output {
        Some(output) if is_file(&output) => {
            let outcome = run(&mut output.writer())?;
            (outcome, Trace::from_file(output.commit()?)?)
        }
        output => {
            let file = temporary()?;
            let outcome = run(&mut to_temporary(&file))?;
            let trace = Trace::from_file(file)?;
            output.map_or(Ok(()), |output| trace.copy_to(output.writer()))?;
            (outcome, trace)
        }
    };
    Ok((outcome, trace.with_privacy(privacy)))
}

/// A folder with a trace for each run.
#[derive(Clone, Debug)]
pub struct RunFolder(PathBuf);

impl RunFolder {
    /// Makes the folder if need be.
    pub fn create(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).map_err(|cause| Error::Output { path: path.into(), cause })?;
        Ok(Self(path.into()))
    }

    /// Where run number `run`, counted from 1, belongs.
    pub fn run(&self, run: u32) -> PathBuf {
        self.0.join(format!("run-{run:02}.iotape"))
    }

    /// Removes runs after `run`. They are an earlier experiment's, and would be compared as this one's.
    pub fn discard_after(&self, run: u32) -> Result<()> {
        let number =
            |path: &PathBuf| path.file_stem()?.to_str()?.strip_prefix("run-")?.parse::<u32>().ok();
        let mut stale = Self::traces(&self.0)?.into_iter().filter(|path| number(path) > Some(run));
        stale.try_for_each(|path| {
            fs::remove_file(&path).map_err(cannot(format_args!("remove {path:?}")))
        })
    }

    /// The `.iotape` files in any folder, by name.
    pub fn traces(folder: &Path) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(folder).map_err(cannot(format_args!("read {folder:?}")))?;
        let paths = entries.flatten().map(|entry| entry.path());
        let mut traces: Vec<_> = paths
            .filter(|path| path.extension().is_some_and(|extension| extension == "iotape"))
            .collect();
        traces.sort();
        Ok(traces)
    }
}

/// A name as one harmless component of a path.
pub(super) fn folder_name(name: &str) -> String {
    let parts = name
        .split(|c: char| !c.is_alphanumeric() && !"._+@".contains(c))
        .filter(|part| !part.is_empty());
    let joined: String =
        parts.collect::<Vec<_>>().join("-").trim_start_matches('.').chars().take(60).collect();
    if joined.is_empty() { "unnamed".into() } else { joined }
}

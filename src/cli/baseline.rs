use std::path::PathBuf;

use anyhow::Result;
use iotape::lab::Output;
use iotape_traces::text::plural;

use crate::compare::side;
use crate::console::tell;
use crate::input::{Reading, name_of, privacy_of};
use crate::stats::View;

pub const EXAMPLES: &str = "iotape baseline main.iotape -o baseline.json
iotape compare baseline.json change.iotape --by syncs,bytes_written,requests";

/// Store a trace, or a folder of runs, as a small summary that `compare` takes in its place
#[derive(clap::Args)]
pub struct Args {
    /// A trace, or a folder of runs
    runs: PathBuf,
    /// The summary, whose name must end in .json
    #[arg(short, long, default_value = "baseline.json", value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: Args) -> Result<u8> {
    anyhow::ensure!(
        crate::compare::is_summary(&args.output),
        "`compare` knows a summary by its name, so end that in .json"
    );
    let baseline = side(&args.runs, Some(&args.output), &args.view, args.reading)?;
    let text = serde_json::to_string_pretty(&baseline)? + "\n";
    Output::write(&args.output, text.as_bytes(), privacy_of([&args.runs])?)?;
    tell(format!(
        "wrote {}, from {}",
        name_of(&args.output),
        plural(baseline.runs.len() as u64, "run")
    ));
    Ok(0)
}

use std::path::PathBuf;

use anyhow::Result;
use iotape::lab::predict_into;
use iotape_traces::stats::{Analysis, Options};
use serde_json::json;

use crate::console::{self, tell};
use crate::input::{self, Reading, name_of};
use crate::scenario_flags::{self, Flags};
use crate::{figures, picture};

pub const EXAMPLES: &str = "iotape predict db.iotape --disk gp3 --picture gp3.png
iotape predict db.iotape --disk gp3:iops=6000,throughput=250MiB --load 2 -o gp3.iotape
iotape predict db.iotape --disk nvme.json --memory 8GiB
iotape predict app.iotape --disk custom:read=500us,write=1ms,flush=2ms,iops=3000";

/// Predict how a disk that is not here would serve the application and its clients, from a model of it
#[derive(clap::Args)]
pub struct Args {
    /// A trace, or a file that can be imported
    trace: PathBuf,
    /// Keep the result as a trace
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Draw the result beside the recording, as .png or .svg
    #[arg(long, value_name = "FILE")]
    picture: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: Args) -> Result<u8> {
    let disk = args.flags.volume()?.model().map_err(iotape_replay::Error::from)?;
    let inputs = [&args.flags.files()[..], std::slice::from_ref(&args.trace)].concat();
    for output in args.output.iter().chain(&args.picture) {
        input::check_apart(output, &inputs)?;
    }
    if let Some(path) = &args.picture {
        picture::check(path)?;
        anyhow::ensure!(
            args.output.as_ref() != Some(path),
            "-o and --picture name one file; give each its own"
        );
    }
    let trace = args.reading.open(&args.trace)?;
    let predictor = scenario_flags::predictor(&trace)?;
    let result = predict_into(&predictor, &args.flags.scenario(disk), args.output.as_deref())?;
    let analysis = Analysis::of(&result)?;
    if args.json {
        figures::tell_troubles([&analysis]);
        console::say_json(json!(analysis))?;
    } else {
        figures::say_summary(&analysis)?;
    }
    if let Some(path) = &args.picture {
        let both = Analysis::together(&[trace.clone(), result], &Options::default())?;
        let page = iotape_plot::summary(&[("recorded", &both[0]), ("modelled", &both[1])]);
        picture::save(&page, path, trace.privacy())?;
    }
    for output in args.output.iter().chain(&args.picture) {
        tell(format!("wrote {}", name_of(output)));
    }
    Ok(0)
}

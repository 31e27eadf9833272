use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use iotape::lab::Output;
use iotape_replay::Calibration;
use iotape_traces::Privacy;
use serde_json::{Value, json};

use crate::console::{self, say, say_table, tell};
use crate::input::name_of;

pub const EXAMPLES: &str = "iotape calibrate --dir /mnt/volume -o volume.json
iotape predict db.iotape --disk volume.json";

/// Measure a disk into a small file, for `predict` and `size`. It floods the disk for up to a minute, on scratch files only
#[derive(clap::Args)]
pub struct Args {
    /// Make the scratch files under this folder
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The model to write
    #[arg(short, long, value_name = "FILE.json")]
    output: PathBuf,
    /// Print the model as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let output = Output::create(&args.output, Privacy::default())?;
    let mut calibration = Calibration::under(&args.dir);
    calibration.stop_on(console::stop_flag()?);
    let bar = console::progress_bar("[{bar:30}] {msg}");
    bar.set_length(Calibration::STEPS);
    let model = calibration.run(|step| {
        bar.inc(1);
        bar.set_message(step.to_owned());
    })?;
    drop(bar);
    let contents = model.to_json();
    writeln!(output.writer(), "{contents:#}")?;
    if output.is_standard_output() {
        return Ok(0);
    }
    output.commit()?;
    if args.json {
        console::say_json(json!(contents))?;
    } else {
        let row = |(key, value): (&String, &Value)| match value {
            Value::Array(_) => None,
            Value::String(text) => Some(vec![key.clone(), text.clone()]),
            other => Some(vec![key.clone(), other.to_string()]),
        };
        say_table(&Vec::from_iter(contents.as_object().into_iter().flatten().filter_map(row)))?;
        say("")?;
        model.notes().iter().try_for_each(say)?;
    }
    tell(format!("wrote {}", name_of(&args.output)));
    Ok(0)
}

use std::path::PathBuf;

use anyhow::Result;
use iotape::lab::study::{Question, Study};

use crate::{console, units};

pub const EXAMPLES: &str = "iotape study completion --quick
iotape study reaping --dir /mnt/nvme
iotape study blocksize -o blocks && iotape kernels blocks/workloads/direct-1-reader-4-KiB.iotape --kernel ...";

/// Answer a classic question about asynchronous I/O on this disk
#[derive(clap::Args)]
pub struct Args {
    /// The question
    #[arg(value_parser = units::one_of(Question::ALL, Question::name))]
    name: Question,
    /// Use small workloads
    #[arg(long)]
    quick: bool,
    /// Make the scratch files under this folder
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The folder for the picture, the traces and the workloads [default: iotape-NAME]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Runs of each setting
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Run each setting again to measure the CPU of interrupts and kernel threads too, as `reaping` does by default
    #[arg(long)]
    soak: bool,
    /// Skip those extra runs
    #[arg(long, conflicts_with = "soak")]
    no_soak: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let mut study = Study::new(args.name);
    study.quick = args.quick;
    study.runs = args.runs;
    study.soak = (study.soak || args.soak) && !args.no_soak;
    let output = args.output.unwrap_or_else(|| format!("iotape-{}", args.name.name()).into());
    let outcome = study.run(&args.dir, &output, &console::watcher()?)?;
    crate::experiment::present(
        &outcome.experiment,
        &output.join(format!("{}.png", args.name.name())),
        iotape_traces::Privacy::default(),
        args.json.then(|| outcome.figures.clone().into()),
        |_| true,
    )?;
    Ok(0)
}

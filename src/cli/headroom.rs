use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use iotape::lab::headroom::Headroom;
use iotape_replay::{Mechanism, Timer};

use crate::console::{self, span, tell};
use crate::input::{self, Reading};
use crate::replay_flags::{Files, Settings};
use crate::units;

pub const EXAMPLES: &str = "iotape headroom db.iotape --query-p99 20ms --dir /mnt/test
iotape headroom db.iotape --p99 10ms --dir /mnt/test
iotape headroom db.iotape --p99 2ms --copies 4 -o tenants";

/// Find how much a trace's load can grow before its response time passes a limit
#[derive(clap::Args)]
pub struct Args {
    /// A trace, or a file that can be imported
    trace: PathBuf,
    /// The time within which 99% of requests must be done, counted from when they were due
    #[arg(long, value_parser = units::duration, value_name = "TIME", required_unless_present = "query_p99")]
    p99: Option<Duration>,
    /// For a server: the time within which 99% of its clients' queries must be answered
    #[arg(long, value_parser = units::duration, value_name = "TIME", conflicts_with = "p99")]
    query_p99: Option<Duration>,
    /// The folder for the picture and the traces
    #[arg(short, long, default_value = "iotape-headroom", value_name = "DIR")]
    output: PathBuf,
    /// How often to run each load that comes near the limit
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: Args) -> Result<u8> {
    let mut headroom = match args.query_p99 {
        Some(limit) => Headroom::of_queries(limit),
        None => Headroom::new(args.p99.unwrap_or_default()),
    };
    headroom.options = args.settings.single(Timer::Sleep)?;
    headroom.runs = args.runs;
    headroom.observe = args.settings.observe;
    input::check_outside(&args.output, &args.trace)?;
    let trace = args.files.vary(args.reading.open(&args.trace)?)?;
    let needs_files = headroom.options.mechanism != Mechanism::Null;
    let watcher = console::watcher()?;
    let mut replayer = crate::replay::prepare(&trace, &args.files.placement()?, needs_files)?;
    tell(format!(
        "a run at today's load takes {}; heavier ones are shorter",
        span(replayer.recorded_span())
    ));
    let outcome = headroom.run(&mut replayer, &args.output, &watcher)?;
    drop(watcher);
    crate::experiment::present(
        &outcome.experiment,
        &args.output.join("headroom.png"),
        trace.privacy(),
        args.json.then(|| serde_json::json!(outcome)),
        |run| {
            // Overload is what the search is for, and no cause for a warning.
            run.header.replay.as_ref().is_some_and(|replay| {
                replay.speed == 1.0 && replay.load.is_none_or(|load| load == 1.0)
            })
        },
    )?;
    Ok(0)
}

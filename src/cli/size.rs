use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use iotape::lab::RunFolder;
use iotape::lab::sizing::{Goal, Sizing};
use iotape_replay::DiskModel;

use crate::console::{self, say, say_table, tell};
use crate::input::{Reading, name_of};
use crate::scenario_flags::{self, Flags};
use crate::{picture, units};

pub const EXAMPLES: &str = "iotape size db.iotape --disk gp3 --query-p99 20ms
iotape size db.iotape --disk gp2 --query-p99 20ms --load 2 -o growth
iotape size backup.iotape --disk volume.json --within 10%";

/// Find the least IOPS and throughput that keep a limit, and draw the curve
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limit").required(true))]
pub struct Args {
    /// A trace, or a file that can be imported
    trace: PathBuf,
    /// For a server: the time within which 99% of its clients' queries must be answered
    #[arg(long, group = "limit", value_parser = units::duration, value_name = "TIME")]
    query_p99: Option<Duration>,
    /// The time within which 99% of requests must be done
    #[arg(long, group = "limit", value_parser = units::duration, value_name = "TIME")]
    p99: Option<Duration>,
    /// How much worse than the recording it may do: in the queries' p99 if its clients are paced, and otherwise in its length
    #[arg(long, group = "limit", value_parser = units::percent, value_name = "PERCENT")]
    within: Option<f64>,
    /// The folder for the picture
    #[arg(short, long, default_value = "iotape-size", value_name = "DIR")]
    output: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: Args) -> Result<u8> {
    let goal = args.query_p99.map(Goal::QueryP99).or(args.p99.map(Goal::P99));
    let mut sizing =
        Sizing::new(args.flags.volume()?, goal.unwrap_or(Goal::Within(args.within.unwrap_or(0.0))));
    sizing.scenario = args.flags.scenario(DiskModel::instant());
    let trace = args.reading.open(&args.trace)?;
    RunFolder::create(&args.output)?;
    let outcome = sizing.run(&scenario_flags::predictor(&trace)?, &console::watcher()?)?;
    let path = args.output.join("size.png");
    picture::save(&outcome.sheet.page(), &path, trace.privacy())?;
    for doubt in &outcome.doubts {
        tell(format!("note: {doubt}"));
    }
    tell(format!("wrote {}", name_of(&path)));
    if args.json {
        console::say_json(serde_json::json!(outcome))?;
    } else {
        say_table(&outcome.table)?;
        say("")?;
        say(&outcome.conclusion)?;
    }
    Ok(0)
}

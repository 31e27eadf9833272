use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use iotape::lab::Output;
use iotape_traces::filter::Filter;
use iotape_traces::{Op, Privacy, text};

use crate::console::{tell, warn};
use crate::input::{Reading, check_apart, name_of};
use crate::units;

pub const EXAMPLES: &str = "iotape filter app.iotape -o stall.iotape --from 10s --to 20s
iotape filter app.iotape -o data.iotape --path '*.ibd' --op read,write
iotape filter app.iotape -o public.iotape --anonymize";

/// Copy part of a trace, or take the names out of it
#[derive(clap::Args)]
pub struct Args {
    /// A trace, or a file that can be imported
    trace: PathBuf,
    /// The trace to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Start this long after the first request
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    from: Option<Duration>,
    /// Stop this long after the first request
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    to: Option<Duration>,
    /// Keep these processes
    #[arg(long, value_delimiter = ',', value_name = "N")]
    pid: Vec<u32>,
    /// Keep paths that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    path: Vec<String>,
    /// Keep these operations
    #[arg(long, value_delimiter = ',', value_parser = units::one_of(Op::ALL, Op::name))]
    op: Vec<Op>,
    /// Remove paths, host names, process names and command lines
    #[arg(long)]
    anonymize: bool,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: Args) -> Result<u8> {
    check_apart(&args.output, std::slice::from_ref(&args.trace))?;
    let mut filter = Filter::default();
    (filter.from, filter.to, filter.pids, filter.paths, filter.ops, filter.anonymize) =
        (args.from, args.to, args.pid, args.path, args.op, args.anonymize);
    let trace = args.reading.open(&args.trace)?;
    let privacy = if args.anonymize { Privacy::default() } else { trace.privacy() };
    let output = Output::create(&args.output, privacy)?;
    let kept = filter.apply(&trace, output.writer())?;
    output.commit()?;
    kept.caveats.losses().iter().for_each(warn);
    if kept.requests == 0 {
        warn("nothing matched; `iotape stats` lists the trace's paths and processes");
    }
    tell(format!(
        "wrote {} of {} to {}",
        text::count(kept.requests),
        text::plural(kept.out_of, "request"),
        name_of(&args.output)
    ));
    Ok(0)
}

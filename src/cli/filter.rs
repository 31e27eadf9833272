use std::path::PathBuf;

use anyhow::Result;
use iotape::lab::Output;
use iotape_traces::filter::Filter;
use iotape_traces::{Op, Privacy, text};

use crate::console::{tell, warn};
use crate::input::{Reading, check_apart, name_of};
use crate::stats::Times;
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
    #[command(flatten)]
    times: Times,
    /// Keep these processes
    #[arg(long, value_delimiter = ',', value_name = "N")]
    pid: Vec<u32>,
    /// Keep the threads whose name or id matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    thread: Vec<String>,
    /// Keep paths that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    path: Vec<String>,
    /// Keep these operations
    #[arg(long, value_delimiter = ',', value_parser = units::one_of(Op::ALL, Op::name))]
    op: Vec<Op>,
    /// Remove paths, host names, process names, command lines and the application's stacks
    #[arg(long)]
    anonymize: bool,
    /// With --anonymize, let files keep their `suffixes`, and threads their `roles`, which are their names less any numbers
    #[arg(long, requires = "anonymize", value_delimiter = ',', value_parser = ["suffixes", "roles"], value_name = "WHAT")]
    keep: Vec<String>,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: Args) -> Result<u8> {
    check_apart(&args.output, std::slice::from_ref(&args.trace))?;
    let trace = args.reading.open(&args.trace)?;
    let [from, to] = args.times.within(std::slice::from_ref(&trace))?;
    let mut filter = Filter::default();
    filter.from = from;
    filter.to = to;
    filter.pids = args.pid;
    filter.threads = args.thread;
    filter.paths = args.path;
    filter.ops = args.op;
    filter.anonymize = args.anonymize;
    filter.keeps_suffixes = args.keep.iter().any(|what| what == "suffixes");
    filter.keeps_roles = args.keep.iter().any(|what| what == "roles");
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

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use iotape::lab::Output;
use iotape_traces::synth::{Arrivals, Pattern, Workload};

use crate::console::tell;
use crate::input::name_of;
use crate::units;

pub const EXAMPLES: &str = "iotape synth -o reads.iotape --count 100000 --depth 16
iotape synth -o oltp.iotape --read-share 70% --size 4KiB:9,64KiB:1 --rate 5000 --poisson --duration 30s
iotape synth -o log.iotape --pattern sequential --read-share 0% --depth 1 --sync-every 1";

/// Make a trace from fio-like options
#[derive(clap::Args)]
pub struct Args {
    /// The trace to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The order of the offsets
    #[arg(long, default_value = "random", value_parser = ["random", "sequential"])]
    pattern: String,
    /// The share of the requests that are reads
    #[arg(long, default_value = "100%", value_parser = units::percent, value_name = "PERCENT")]
    read_share: f64,
    /// Put all the writes first, and then read from the start
    #[arg(long)]
    writes_first: bool,
    /// A request size, or a mix of sizes with weights
    #[arg(long, alias = "bs", default_value = "4KiB", value_delimiter = ',', value_parser = weighted, value_name = "SIZE[:WEIGHT]")]
    size: Vec<(u64, u32)>,
    /// Requests that each job keeps under way, where there is no --rate
    #[arg(long, default_value_t = 32, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=32768))]
    depth: u32,
    /// How many requests to send in each system call
    #[arg(long, default_value_t = 1, value_name = "N")]
    batch: u32,
    /// Threads, each with its own queue
    #[arg(long, default_value_t = 1, value_name = "N")]
    jobs: u32,
    /// Files, dealt out among the jobs
    #[arg(long, default_value_t = 1, value_name = "N")]
    files: u32,
    /// The size of each file
    #[arg(long, default_value = "64MiB", value_parser = units::size, value_name = "SIZE")]
    file_size: u64,
    /// Use the page cache, and not O_DIRECT
    #[arg(long)]
    buffered: bool,
    /// Requests a second, over all jobs [default: a closed loop]
    #[arg(long, value_name = "IOPS")]
    rate: Option<f64>,
    /// Arrive at random, and not evenly
    #[arg(long, requires = "rate")]
    poisson: bool,
    /// An fdatasync after this many of a job's writes
    #[arg(long, value_name = "N")]
    sync_every: Option<u32>,
    /// Reads and writes in all [default: 10000]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// How long it lasts; needs --rate
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    duration: Option<Duration>,
    /// For the random choices; the same seed gives the same trace
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
}

fn weighted(text: &str) -> Result<(u64, u32), String> {
    let (size, weight) = text.split_once(':').unwrap_or((text, "1"));
    Ok((
        units::size(size)?,
        weight.parse().map_err(|_| "expected a whole number as the weight, as in 4KiB:9")?,
    ))
}

pub fn run(args: Args) -> Result<u8> {
    let mut workload = Workload::default();
    workload.pattern = if args.pattern == "random" { Pattern::Random } else { Pattern::Sequential };
    workload.arrivals = args.rate.map_or(
        Arrivals::ClosedLoop,
        if args.poisson { Arrivals::Poisson } else { Arrivals::Fixed },
    );
    (workload.read_share, workload.writes_first, workload.sizes) =
        (args.read_share, args.writes_first, args.size);
    (workload.depth, workload.batch, workload.jobs, workload.sync_every) =
        (args.depth, args.batch, args.jobs, args.sync_every);
    (workload.files, workload.file_size, workload.direct) =
        (args.files, args.file_size, !args.buffered);
    (workload.count, workload.duration, workload.seed) = (args.count, args.duration, args.seed);
    let output = Output::create(&args.output, iotape_traces::Privacy::default())?;
    workload.write(output.writer())?;
    output.commit()?;
    tell(format!("wrote {}", name_of(&args.output)));
    Ok(0)
}

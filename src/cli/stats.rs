use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use iotape_traces::stats::{Analysis, Options};

use crate::input::{Reading, name_of};
use crate::{console, figures, units};

pub const EXAMPLES: &str = "iotape stats app.iotape
iotape stats app.iotape --from 10s --to 20s
iotape stats --json sda.blktrace.0 | jq .latency_ns.p99";

/// Print a trace's totals, percentiles and findings
#[derive(clap::Args)]
pub struct Args {
    /// A trace, or a file that can be imported; - for standard input
    trace: PathBuf,
    /// How many files and threads to list
    #[arg(long, default_value_t = 10, value_name = "N")]
    top: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    reading: Reading,
}

/// Which part of a trace to look at.
#[derive(clap::Args)]
pub struct View {
    /// Start this long after the first request
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    from: Option<Duration>,
    /// Stop this long after the first request
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    to: Option<Duration>,
    /// End each latency when the kernel finished the request, and not when the application collected it
    #[arg(long)]
    end_at_complete: bool,
}

impl View {
    /// As they would be typed.
    pub fn flags(&self) -> String {
        let flag = |name: &str, time: Duration| format!("{name} {time:?}");
        let flags = [
            self.from.map(|time| flag("--from", time)),
            self.to.map(|time| flag("--to", time)),
            self.end_at_complete.then(|| "--end-at-complete".into()),
        ];
        Vec::from_iter(flags.into_iter().flatten()).join(" ")
    }

    pub fn options(&self) -> Options {
        let mut options = Options::default();
        (options.from, options.to, options.end_at_complete) =
            (self.from, self.to, self.end_at_complete);
        options
    }
}

pub fn run(args: Args) -> Result<u8> {
    let analysis = Analysis::with(&args.reading.open(&args.trace)?, &args.view.options())
        .with_context(|| name_of(&args.trace))?;
    if args.json {
        analysis.warnings().iter().for_each(console::warn);
        console::say_json(serde_json::to_value(&analysis)?)?;
    } else {
        figures::say_summary(&analysis)?;
        figures::say_breakdown(&analysis, args.top)?;
    }
    Ok(0)
}

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use iotape_traces::Trace;
use iotape_traces::stats::{Analysis, Options};

use crate::input::{Reading, name_of};
use crate::units::Moment;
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

#[derive(clap::Args)]
pub struct Times {
    /// Start this long after the first request, or at a date and time that a finding gave
    #[arg(long, value_parser = units::moment, value_name = "TIME")]
    from: Option<Moment>,
    /// Stop this long after the first request, or at such a date and time
    #[arg(long, value_parser = units::moment, value_name = "TIME")]
    to: Option<Moment>,
}

impl Times {
    /// From and to, counted from the first request.
    pub fn within(&self, traces: &[Trace]) -> Result<[Option<Duration>; 2]> {
        let [from, to] =
            [self.from, self.to].map(|own| own.map(|own| own.within(traces)).transpose());
        Ok([from?, to?])
    }
}

/// Which part of a trace to look at.
#[derive(clap::Args)]
pub struct View {
    #[command(flatten)]
    times: Times,
    /// End each latency when the kernel finished the request, and not when the application collected it
    #[arg(long)]
    end_at_complete: bool,
}

impl View {
    /// As they would be typed.
    pub fn flags(&self) -> String {
        let flag = |name: &str, time: Moment| format!("{name} {time}");
        let flags = [
            self.times.from.map(|time| flag("--from", time)),
            self.times.to.map(|time| flag("--to", time)),
            self.end_at_complete.then(|| "--end-at-complete".into()),
        ];
        Vec::from_iter(flags.into_iter().flatten()).join(" ")
    }

    pub fn options(&self, traces: &[Trace]) -> Result<Options> {
        let [from, to] = self.times.within(traces)?;
        let mut options = Options::default();
        options.from = from;
        options.to = to;
        options.end_at_complete = self.end_at_complete;
        Ok(options)
    }

    pub fn analyse(&self, trace: &Trace) -> Result<Analysis> {
        Ok(Analysis::with(trace, &self.options(std::slice::from_ref(trace))?)?)
    }
}

pub fn run(args: Args) -> Result<u8> {
    let analysis = args
        .view
        .analyse(&args.reading.open(&args.trace)?)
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

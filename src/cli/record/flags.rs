//! The flags of `record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use iotape_tracer::{Options, Trigger};

use crate::{tracing_flags, units};

const WINDOW_BYTES: u64 = 64 << 20;
const BUDGET_BYTES: u64 = 1 << 30;
/// A budget has room for the worst capture and the latest, with their headers.
const WINDOWS_A_BUDGET: u64 = 3;
const AFTER: Duration = Duration::from_secs(10);

/// Record the disk I/O of a command, a process, a service or the whole machine
#[derive(clap::Args)]
pub struct Args {
    /// The trace to write
    #[arg(short, long, default_value = "trace.iotape", value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub tracing: tracing_flags::Flags,
    /// Run this command, and record it and its children
    #[arg(last = true, group = "target")]
    pub command: Vec<OsString>,
    /// Stop recording after this long
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    pub duration: Option<Duration>,
    /// Also keep the application's own stack in each slow call, and in a sample of the rest, for a flame graph
    #[arg(long)]
    stacks: bool,
    /// Record only native AIO, io_uring and POSIX AIO, and no plain reads, writes or syncs
    #[arg(long)]
    async_only: bool,
    /// Stop before the trace passes this size; with --keep, the most that the window holds [default then: 64MiB]
    #[arg(long, value_parser = units::size, value_name = "SIZE")]
    pub max_size: Option<u64>,
    /// Keep this file up to date for Prometheus, with latencies, reasons, losses and the recorder's own cost
    #[arg(long, value_name = "FILE")]
    pub metrics: Option<PathBuf>,
    /// Keep only the last TIME, in memory, and save it on SIGUSR1 or when --trigger-latency is passed
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    pub keep: Option<Duration>,
    /// With --keep, save each episode in which a request or a query takes this long
    #[arg(long, requires = "keep", value_parser = units::duration, value_name = "TIME")]
    trigger_latency: Option<Duration>,
    /// With --keep, a limit of their own for queries [default: --trigger-latency]
    #[arg(long, requires = "keep", value_parser = units::duration, value_name = "TIME")]
    trigger_query: Option<Duration>,
    /// With a trigger, an episode is over, and saved, once nothing has been slow for this long [default: 10s, or half of --keep if that is less]
    #[arg(long, requires = "keep", value_parser = units::duration, value_name = "TIME")]
    after: Option<Duration>,
    /// With a trigger, the most that its captures take on disk; the oldest make room, and the worst stay [default: 1GiB, or 3 times --max-size if that is more]
    #[arg(long, requires = "keep", value_parser = units::size, value_name = "SIZE")]
    budget: Option<u64>,
}

impl Args {
    pub fn check(&self) -> Result<()> {
        let limits =
            [("--trigger-latency", self.trigger_latency), ("--trigger-query", self.trigger_query)];
        // A limit for queries that is beyond the window only turns them off.
        if let Some((flag, limit)) = limits.into_iter().find(|(_, limit)| limit.is_some()) {
            ensure!(
                self.keep > limit,
                "--keep must be longer than {flag}, or the slow request would be gone when it is saved"
            );
        } else {
            ensure!(
                self.after.is_none() && self.budget.is_none(),
                "--after and --budget are for the captures of a trigger; add --trigger-latency"
            );
        }
        ensure!(
            self.budget_bytes() / WINDOWS_A_BUDGET >= self.window_bytes(),
            "--budget must be at least {WINDOWS_A_BUDGET} times --max-size, to hold the worst capture and the latest; raise it, or lower --max-size"
        );
        ensure!(
            self.budget_bytes() >= 64 << 10,
            "--budget is too small for any capture; give it some MiB, or leave it out"
        );
        Ok(())
    }

    pub fn options(&self) -> Result<Options> {
        let mut options = self.tracing.options()?;
        options.async_only = self.async_only;
        options.stacks = self.stacks;
        options.is_patient = self.keep.is_some();
        Ok(options)
    }

    pub fn window_bytes(&self) -> u64 {
        let fitting = self.budget.map_or(u64::MAX, |budget| budget / WINDOWS_A_BUDGET);
        self.max_size.unwrap_or(WINDOW_BYTES.min(fitting))
    }

    pub fn budget_bytes(&self) -> u64 {
        self.budget
            .unwrap_or(BUDGET_BYTES.max(self.window_bytes().saturating_mul(WINDOWS_A_BUDGET)))
    }

    pub fn trigger(&self) -> Option<Trigger> {
        let mut trigger = Trigger::on_latency(self.trigger_query.or(self.trigger_latency)?);
        trigger.request_limit = self.trigger_latency;
        trigger.query_limit = trigger.query_limit.filter(|&limit| Some(limit) < self.keep);
        trigger.after = self.after.unwrap_or(AFTER.min(self.keep? / 2));
        Some(trigger)
    }
}

//! The flags of `record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use iotape_tracer::{Options, ProbeSet, Target};

use crate::units;

/// One word of the command line, which may be all that `pidof` or `pgrep` printed.
#[derive(Clone)]
struct Pids(Vec<u32>);

fn pids(word: &str) -> Result<Pids, String> {
    let ids = word.split([',', ' ', '\t', '\n']).filter(|id| !id.is_empty());
    let parse =
        |id: &str| id.parse().map_err(|_| format!("{id:?} is no process id; find it with pidof"));
    let ids: Vec<u32> = ids.map(parse).collect::<Result<_, _>>()?;
    if ids.is_empty() {
        return Err(
            "it is empty, as when pidof finds no such process; check that it is running".into()
        );
    }
    Ok(Pids(ids))
}

/// Record the disk I/O of a command, a process, a cgroup or the whole machine
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// The trace to write
    #[arg(short, long, default_value = "trace.iotape", value_name = "FILE")]
    pub output: PathBuf,
    /// Attach to these processes and their children
    #[arg(short, long, group = "target", num_args = 1.., value_parser = pids)]
    pid: Vec<Pids>,
    /// Record this cgroup v2 folder and those below it
    #[arg(long, group = "target", value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Record every process
    #[arg(short, long, group = "target")]
    all: bool,
    /// Run this command, and record it and its children
    #[arg(last = true, group = "target")]
    pub command: Vec<OsString>,
    /// Stop recording after this long
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    pub duration: Option<Duration>,
    /// Also watch this disk, or the one under this folder, to see where each request's time went and who else used it; may be repeated
    #[arg(long, value_name = "DEVICE|FOLDER")]
    device: Vec<PathBuf>,
    /// Also keep the application's own stack in each slow call, and in a sample of the rest, for a flame graph
    #[arg(long)]
    stacks: bool,
    /// Record only native AIO, io_uring and POSIX AIO, and no plain reads, writes or syncs
    #[arg(long)]
    async_only: bool,
    /// Stop before the trace passes this size; with --keep, the most that the window holds [default then: 64MiB]
    #[arg(long, value_parser = units::size, value_name = "SIZE")]
    pub max_size: Option<u64>,
    /// Keep only the last TIME, in memory, and save it on SIGUSR1 or when --trigger-latency is passed
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    pub keep: Option<Duration>,
    /// With --keep, save when a request takes this long, or has been waiting this long
    #[arg(long, requires = "keep", value_parser = units::duration, value_name = "TIME")]
    pub trigger_latency: Option<Duration>,
    /// Which kernel hooks to use; `quick` starts and ends sooner, and costs other processes more
    #[arg(long, default_value = "auto", value_parser = ["auto", "quick", "tracepoints"])]
    probes: String,
    /// Memory for events on each CPU; raise it if events are lost [default: 10MiB, less on large machines]
    #[arg(long, value_parser = units::size, value_name = "SIZE")]
    buffer: Option<u64>,
    /// Extra threads to collect events; raise it if a large machine loses events [default: one for each 16 CPUs]
    #[arg(long, value_name = "COUNT")]
    drain_threads: Option<usize>,
    /// Put no probes on the C library; POSIX AIO then appears as plain reads and writes
    #[arg(long)]
    no_posix: bool,
}

impl Args {
    pub fn pids(&self) -> Vec<u32> {
        self.pid.iter().flat_map(|pids| &pids.0).copied().collect()
    }

    pub fn options(&self) -> Options {
        let mut pids = self.pids().into_iter();
        let mut options = Options::new(match (pids.next(), &self.cgroup) {
            (Some(pid), _) => Target::Process(pid),
            (None, Some(path)) => Target::Cgroup(path.clone()),
            (None, None) if self.all => Target::All,
            (None, None) => Target::Children,
        });
        options.further_processes = pids.collect();
        options.probes = match self.probes.as_str() {
            "auto" => ProbeSet::Auto,
            "quick" => ProbeSet::Quick,
            _ => ProbeSet::Tracepoints,
        };
        options.devices.clone_from(&self.device);
        options.async_only = self.async_only;
        options.stacks = self.stacks;
        options.buffer_bytes = self.buffer;
        options.drain_threads = self.drain_threads;
        options.posix = !self.no_posix;
        options
    }
}

//! The flags that `record` and `top` share: whom to trace, and how.

use std::path::PathBuf;

use anyhow::Result;
use iotape_tracer::{Options, ProbeSet, Target};

use crate::{unit, units};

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

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Flags {
    /// Attach to these processes and their children
    #[arg(short, long, group = "target", num_args = 1.., value_parser = pids)]
    pid: Vec<Pids>,
    /// Trace this cgroup v2 folder and those below it, also once it is removed and made again
    #[arg(long, group = "target", value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Trace this systemd unit, through its restarts
    #[arg(long, group = "target", value_name = "NAME")]
    unit: Option<String>,
    /// Trace every process
    #[arg(short, long, group = "target")]
    all: bool,
    /// Also watch this disk, or the one under this folder, to see where each request's time went and who else used it; may be repeated
    #[arg(long, value_name = "DEVICE|FOLDER")]
    device: Vec<PathBuf>,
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

/// Whether a process that is not ours has ended, or is only a zombie.
fn has_ended(pid: u32) -> bool {
    match procfs::process::Process::new(pid as i32).and_then(|process| process.stat()) {
        // A first thread that has exited looks like a zombie while the others run on.
        Ok(stat) => stat.state == 'Z' && stat.num_threads == 1,
        Err(_) => true,
    }
}

impl Flags {
    fn pids(&self) -> impl Iterator<Item = u32> {
        self.pid.iter().flat_map(|pids| &pids.0).copied()
    }

    /// Whether it names processes, and none is left.
    pub fn has_ended(&self) -> bool {
        !self.pid.is_empty() && self.pids().all(has_ended)
    }

    /// A short name for whatever is traced, unless that is a command.
    pub fn name(&self) -> Option<String> {
        let cgroup = self.cgroup.as_ref().map(|path| path.display().to_string());
        let pid = self.pids().next().map(|pid| format!("pid {pid}"));
        self.unit.clone().or(cgroup).or(pid).or(self.all.then(|| "all".into()))
    }

    pub fn options(&self) -> Result<Options> {
        let mut pids = self.pids();
        let cgroup = self.unit.as_deref().map(unit::cgroup_of).transpose()?.or(self.cgroup.clone());
        let mut options = Options::new(match (pids.next(), cgroup) {
            (Some(pid), _) => Target::Process(pid),
            (None, Some(path)) => Target::Cgroup(path),
            (None, None) if self.all => Target::All,
            (None, None) => Target::Children,
        });
        options.further_processes = pids.collect();
        options.awaits_cgroup = self.unit.is_some();
        options.probes = match self.probes.as_str() {
            "auto" => ProbeSet::Auto,
            "quick" => ProbeSet::Quick,
            _ => ProbeSet::Tracepoints,
        };
        options.devices.clone_from(&self.device);
        options.buffer_bytes = self.buffer;
        options.drain_threads = self.drain_threads;
        options.posix = !self.no_posix;
        Ok(options)
    }
}

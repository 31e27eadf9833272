//! Process 1 in a guest: sets the machine up, runs the commands, and posts their files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use procfs::{Current, LoadAverage};
use rustix::mount::{MountFlags, mount};
use serde::{Deserialize, Serialize};

use super::clock;
use super::machine::{DEVICE, Disk};
use super::memory_disk::MemoryDisk;
use super::watch::Watch;
use crate::lab::protocol::say;
use crate::lab::{Error, Result, cannot};

pub const PLAN: &str = "/plan.json";
/// What the disk that carries the results starts with.
pub const MAILBOX_MARK: &[u8] = b"iotape mailbox";

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub cpu_modules: Vec<CpuModule>,
    pub modules: Vec<String>,
    pub disk: Disk,
    pub memory_disk: Option<MemoryDisk>,
    pub counts_instructions: bool,
    pub scheduler: Option<String>,
    pub commands: Vec<Vec<String>>,
    pub timeout: Duration,
}

impl Plan {
    /// Does something that waits for QEMU's devices.
    fn with_devices<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.counts_instructions { clock::held(work) } else { work() }
    }

    /// A busy second of the counted clock can take the host twenty.
    fn heartbeat(&self) -> Duration {
        Duration::from_millis(if self.counts_instructions { 250 } else { 1000 })
    }
}

/// A module that is loaded only on some CPUs.
#[derive(Serialize, Deserialize)]
pub struct CpuModule {
    pub aliases: Vec<String>,
    /// Itself, after those that it needs.
    pub chain: Vec<String>,
}

impl CpuModule {
    fn suits(&self, cpu: &str) -> bool {
        let mut patterns = self.aliases.iter().flat_map(|alias| globset::Glob::new(alias));
        patterns.any(|pattern| pattern.compile_matcher().is_match(cpu))
    }
}

pub fn run() -> Result<()> {
    match serve() {
        Ok(()) => say("done"),
        Err(error) => say(&format!("failed {error}")),
    }
    // Init must not exit: the kernel would panic. The host ends the guest.
    loop {
        std::thread::park();
    }
}

fn serve() -> Result<()> {
    let needed = [("/proc", "proc"), ("/sys", "sysfs"), ("/dev", "devtmpfs")];
    for (index, (place, kind)) in needed
        .into_iter()
        .chain([("/sys/fs/cgroup", "cgroup2"), ("/sys/kernel/debug", "debugfs")])
        .enumerate()
    {
        let mounted = fs::create_dir_all(place)
            .and_then(|()| Ok(mount(kind, place, kind, MountFlags::empty(), None)?));
        if index < needed.len() {
            mounted.map_err(cannot(format_args!("mount {kind}, which the kernel may lack")))?;
        }
    }
    say(&format!("booted {}", clock::uptime_ms()));
    ["/tmp", "/out", "/scratch"]
        .into_iter()
        .try_for_each(fs::create_dir_all)
        .map_err(cannot("make folders"))?;
    let plan: Plan = serde_json::from_slice(&fs::read(PLAN).map_err(cannot("read the plan"))?)
        .map_err(cannot("read the plan"))?;
    let (refusals, disks) = plan.with_devices(|| (load_modules(&plan), find_disks()));
    let refusals = refusals?;
    let lacking = |what: &str| Error::NoDriver { device: what.into(), refusals: refusals.clone() };
    let (mailbox, mut disk) = disks.ok_or_else(|| lacking("the disk's bus"))?;
    if let Some(memory_disk) = plan.memory_disk {
        let started = memory_disk.start();
        disk = started.map_err(|error| lacking(&format!("null_blk with configfs ({error})")))?;
    }
    match plan.disk {
        Disk::Ext4 | Disk::Xfs | Disk::Btrfs => {
            mount(&disk, "/scratch", plan.disk.name(), MountFlags::NOATIME, None)
                .map_err(|error| lacking(&format!("{} ({error})", plan.disk.name())))?
        }
        Disk::Raw => {}
        Disk::NullBlk(_) => {
            disk = Some("/dev/nullb0".into())
                .filter(|device: &PathBuf| device.exists())
                .ok_or_else(|| lacking("null_blk"))?
        }
    }
    if let Some(scheduler) = &plan.scheduler {
        let queue = Path::new("/sys/block").join(disk.file_name().unwrap_or_default());
        fs::write(queue.join("queue/scheduler"), scheduler)
            .map_err(|error| lacking(&format!("the scheduler {scheduler} ({error})")))?;
    }
    std::os::unix::fs::symlink(&disk, DEVICE).map_err(cannot("name the disk"))?;

    settle();
    say("ready");
    let (tell, told) = std::sync::mpsc::channel();
    let heartbeat = plan.heartbeat();
    let timeout = plan.timeout;
    std::thread::spawn(move || {
        let outcome = plan.commands.iter().try_for_each(|command| execute(command));
        let posted = plan.with_devices(|| post(&mailbox)).map_err(cannot("send the results"));
        // The next run boots from the same image.
        let _ = rustix::mount::unmount("/scratch", rustix::mount::UnmountFlags::empty());
        tell.send(outcome.and(posted))
    });
    let mut watch = Watch::new(&disk);
    loop {
        match told.recv_timeout(heartbeat) {
            Err(RecvTimeoutError::Timeout) => say(&watch.status(timeout)),
            outcome => {
                return outcome.unwrap_or_else(|_| Err(Error::Program("init failed".into())));
            }
        }
    }
}

/// Waits, for up to ten seconds, until the kernel's own threads are done with booting. Linux 7 tests its
/// ciphers in the background.
fn settle() {
    let mut quiet_looks = 0;
    for _ in 0..500 {
        std::thread::sleep(Duration::from_millis(20));
        let is_alone = LoadAverage::current().is_ok_and(|load| load.cur <= 1);
        quiet_looks = if is_alone { quiet_looks + 1 } else { 0 };
        if quiet_looks == 5 {
            return;
        }
    }
}

/// Gives those that the kernel refused, in words.
fn load_modules(plan: &Plan) -> Result<String> {
    let mut refusals = String::new();
    // A file system picks its checksum routine as it loads, so the CPU's own come first.
    let cpu = fs::read_to_string("/sys/devices/system/cpu/modalias").unwrap_or_default();
    let suited = plan.cpu_modules.iter().filter(|module| module.suits(cpu.trim()));
    let mut tried = BTreeSet::new();
    for name in suited
        .flat_map(|module| &module.chain)
        .chain(&plan.modules)
        .filter(|name| tried.insert(*name))
    {
        let code = fs::read(format!("/modules/{name}")).map_err(cannot("read a module"))?;
        // Some are alternatives that this CPU cannot use; a missing disk will show if one mattered.
        if let Err(error) = rustix::system::init_module(&code, &parameters(name)) {
            refusals += &format!("; loading {name} gave {error}");
        }
    }
    Ok(refusals)
}

/// What the kernel's command line says to a module. The kernel applies that only to built-in ones.
fn parameters(module: &str) -> std::ffi::CString {
    let line = fs::read_to_string("/proc/cmdline").unwrap_or_default();
    let own: Vec<_> = line
        .split_whitespace()
        .filter_map(|word| word.strip_prefix(module)?.strip_prefix('.'))
        .collect();
    std::ffi::CString::new(own.join(" ")).unwrap_or_default()
}

/// The mailbox and the scratch disk, once the kernel has found them.
fn find_disks() -> Option<(PathBuf, PathBuf)> {
    let look = || {
        let names = fs::read_dir("/sys/block")
            .ok()?
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        let disks = names
            .filter(|name| name.starts_with("nvme") || name.starts_with("vd"))
            .map(|name| Path::new("/dev").join(name));
        let start = |disk: &PathBuf| {
            let mut start = [0; MAILBOX_MARK.len()];
            File::open(disk).and_then(|mut disk| disk.read_exact(&mut start)).ok().map(|()| start)
        };
        let (mut mailboxes, mut others): (Vec<_>, Vec<_>) = disks
            .filter_map(|disk| Some((start(&disk)?, disk)))
            .partition(|(start, _)| start == MAILBOX_MARK);
        Some((mailboxes.pop()?.1, others.pop()?.1))
    };
    (0..500).find_map(|_| {
        std::thread::sleep(Duration::from_millis(20));
        look()
    })
}

fn execute(command: &[String]) -> Result<()> {
    let [program, arguments @ ..] = command else { return Ok(()) };
    let mut command = Command::new(program);
    command.args(arguments).current_dir("/out").env("PATH", "/usr/bin").stdin(Stdio::null());
    let status = command.status().map_err(cannot(format_args!("run {program}")))?;
    if status.success() {
        Ok(())
    } else {
        Err(Error::Program(format!("{program} ended with {status}")))
    }
}

fn post(mailbox: &Path) -> io::Result<()> {
    let mut archive = tar::Builder::new(File::options().write(true).open(mailbox)?);
    for entry in fs::read_dir("/out")? {
        let entry = entry?;
        archive.append_path_with_name(entry.path(), entry.file_name())?;
    }
    archive.into_inner()?.sync_all()
}

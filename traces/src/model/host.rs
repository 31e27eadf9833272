//! Describes the machine, from `/proc` and `/sys`.

use std::fs;
use std::path::Path;

use procfs::{CpuInfo, Current, CurrentSI, KernelStats};
use serde::{Deserialize, Serialize};

/// The machine on which requests ran. What could not be learned is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Host {
    /// Its name.
    pub name: Option<String>,
    /// The kernel's release, as `uname -r` prints it.
    pub kernel: Option<String>,
    /// The C library and its version.
    pub libc: Option<String>,
    /// The processor's model.
    pub cpu: Option<String>,
    /// How many CPUs were online.
    pub cpus: Option<u32>,
    /// Whether the CPU was emulated in software, so that times do not predict hardware.
    pub emulated: bool,
    /// Whether that CPU's clock counted its instructions, so that times repeat.
    pub counted: bool,
    /// Its block devices.
    pub devices: Vec<Device>,
}

/// A disk or a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Device {
    /// The kernel's name for it, such as `nvme0n1p2`.
    pub name: String,
    /// Its major and minor number.
    pub number: (u32, u32),
    /// The disk that it is part of, or its own name.
    pub disk: String,
    /// The disk's model.
    pub model: Option<String>,
    /// The disk's I/O scheduler.
    pub scheduler: Option<String>,
    /// Whether the disk has poll queues.
    pub polled: bool,
}

/// Arm's processors have numbers and no names.
fn cpu_model(cpuinfo: &CpuInfo) -> Option<String> {
    let field = |name: &str| cpuinfo.get_field(0, name);
    match field("CPU implementer").zip(field("CPU part")) {
        // The maker's number that is reserved for software, and a Q.
        Some(("0x00", "0x051")) => Some("QEMU TCG CPU, aarch64".into()),
        Some((maker, part)) => Some(format!("aarch64, implementer {maker}, part {part}")),
        None => field("model name").map(Into::into),
    }
}

impl Host {
    /// Describes this machine.
    pub fn detect() -> Self {
        let cpuinfo = CpuInfo::current().ok();
        let cpu = cpuinfo.as_ref().and_then(cpu_model);
        let entries = fs::read_dir("/sys/class/block").into_iter().flatten().flatten();
        let mut devices: Vec<_> = entries.filter_map(|entry| Device::at(&entry.path())).collect();
        devices.sort_by_key(|device| device.number);
        Self {
            name: read("/proc/sys/kernel/hostname"),
            kernel: read("/proc/sys/kernel/osrelease"),
            libc: None,
            emulated: cpu.as_deref().is_some_and(|model| model.starts_with("QEMU TCG")),
            counted: false,
            cpu,
            cpus: cpuinfo.map(|cpuinfo| cpuinfo.num_cores() as u32),
            devices,
        }
    }

    /// What its times leave out, if its CPU was not a real one.
    pub fn clock_caveat(&self) -> Option<&'static str> {
        clock_caveat(self.emulated, self.counted)
    }

    /// The device with this major and minor number.
    pub fn device(&self, number: (u32, u32)) -> Option<&Device> {
        self.devices.iter().find(|device| device.number == number)
    }

    /// The time that a hypervisor has taken from this machine since boot, summed over its CPUs.
    pub fn steal_ns() -> u64 {
        let stolen_ms = KernelStats::current().ok().and_then(|stats| stats.total.steal_ms());
        stolen_ms.unwrap_or(0) * 1_000_000
    }
}

impl Device {
    fn at(link: &Path) -> Option<Self> {
        let path = link.canonicalize().ok()?;
        if read(path.join("size"))? == "0" {
            return None;
        }
        let disk = if path.join("partition").exists() { path.parent()? } else { &path };
        let chosen = |list: String| Some(list.split_once('[')?.1.split_once(']')?.0.to_owned());
        Some(Self {
            name: path.file_name()?.to_str()?.into(),
            number: number_in(&read(path.join("dev"))?)?,
            disk: disk.file_name()?.to_str()?.into(),
            model: read(disk.join("device/model")),
            scheduler: read(disk.join("queue/scheduler")).and_then(chosen),
            polled: read(disk.join("queue/io_poll")).is_some_and(|flag| flag == "1"),
        })
    }
}

pub(crate) fn clock_caveat(emulated: bool, counted: bool) -> Option<&'static str> {
    if counted {
        Some(
            "the clock counted instructions: it cannot see caches, contention between CPUs, or real drivers",
        )
    } else {
        emulated.then_some("the CPU was emulated: these times do not predict hardware")
    }
}

/// Reads `MAJOR:MINOR`.
pub(crate) fn number_in(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once(':')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

pub(crate) fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

//! What a guest is made of, and what it is given.

use std::path::PathBuf;
use std::time::Duration;

use iotape_traces::Privacy;
use serde::{Deserialize, Serialize};

use super::memory_disk::MemoryDisk;

/// The guest's name for its disk.
pub const DEVICE: &str = "/dev/scratch";
/// The guest's path to the shipped executable.
pub const EXECUTABLE: &str = "/usr/bin/iotape";

/// What the guest's disk holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Disk {
    /// An ext4 file system.
    #[default]
    Ext4,
    /// An XFS file system.
    Xfs,
    /// Nothing.
    Raw,
    /// The disk is the kernel's null_blk, with this latency.
    NullBlk(Duration),
    /// A btrfs file system.
    Btrfs,
}

impl Disk {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
            Self::Btrfs => "btrfs",
            Self::Raw => "raw",
            Self::NullBlk(_) => "null_blk",
        }
    }

    /// Whether it has a file system.
    pub(crate) fn is_mounted(self) -> bool {
        matches!(self, Self::Ext4 | Self::Xfs | Self::Btrfs)
    }
}

/// A guest's hardware.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Machine {
    /// Its CPUs.
    pub cpus: u32,
    /// Its memory. By default 1 GiB, and more for what it is given.
    pub memory_bytes: Option<u64>,
    /// More for the kernel's command line.
    pub append: String,
    /// What its disk holds.
    pub disk: Disk,
    /// The disk's size. The image is sparse.
    pub disk_bytes: u64,
    /// Under the counted clock, how long the disk takes over each request. By default 20 µs.
    pub disk_latency: Option<Duration>,
    /// Throttles the disk to this many requests a second.
    pub disk_iops: Option<u32>,
    /// The disk's I/O scheduler, or `None` for the kernel's own choice. By default `none`, which every
    /// kernel has: their own choices differ.
    pub scheduler: Option<String>,
    /// Whether the disk is virtio-blk, and not NVMe.
    pub virtio: bool,
    /// Whether an NVMe disk is reached through multipath. It then has no scheduler.
    pub multipath: bool,
    /// Whether to emulate the CPU even where KVM works.
    pub emulate: bool,
    /// Whether the emulated CPU's clock counts its instructions, one to a nanosecond. It implies `emulate`,
    /// and the disk is then a null_blk in the guest's memory.
    pub counts_instructions: bool,
    /// How long it may take to boot, or stay silent, or complete nothing.
    pub timeout: Duration,
}

impl Default for Machine {
    fn default() -> Self {
        let timeout = Duration::from_secs(60);
        Self {
            cpus: 1,
            memory_bytes: None,
            append: String::new(),
            disk: Disk::Ext4,
            disk_bytes: 8 << 30,
            disk_latency: None,
            disk_iops: None,
            scheduler: Some("none".into()),
            virtio: false,
            multipath: false,
            emulate: false,
            counts_instructions: false,
            timeout,
        }
    }
}

impl Machine {
    /// As quick as the quickest real disks, on which a kernel matters most.
    const COUNTED_LATENCY: Duration = Duration::from_micros(20);

    /// `None` if its disk is QEMU's, or keeps no data.
    pub(crate) fn memory_disk(&self) -> Option<MemoryDisk> {
        let latency = self.disk_latency.unwrap_or(Self::COUNTED_LATENCY);
        (self.counts_instructions && !matches!(self.disk, Disk::NullBlk(_)))
            .then_some(MemoryDisk { bytes: self.disk_bytes.next_multiple_of(1 << 20), latency })
    }
}

/// What a guest is given.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Payload {
    /// Programs, which appear in `/usr/bin` with the libraries that they need.
    pub programs: Vec<PathBuf>,
    /// Kernel modules to load besides those that the disk needs.
    pub modules: Vec<String>,
    /// Files: the guest's path, and the host's.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// What to run, in order, until one fails.
    pub commands: Vec<Vec<String>>,
    /// Who may read the console's log and the files that come back.
    pub privacy: Privacy,
}

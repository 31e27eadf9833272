//! A null_blk that keeps its data, and so can hold a file system under the counted clock.
//!
//! A real disk's time is the host's, which that clock does not follow.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::SeekFrom;
use rustix::mount::{MountFlags, mount};
use serde::{Deserialize, Serialize};

/// Where the guest finds what [`pack`] made.
pub const CONTENT: &str = "/disk";
const BLOCK: usize = 4096;
/// With a write cache it takes flushes, each of which lasts as long as a request.
const CACHE_MIB: u64 = 64;
const QUEUE_DEPTH: u64 = 1024;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MemoryDisk {
    pub bytes: u64,
    pub latency: Duration,
}

/// The blocks of a sparse image that are not all zero, each after its offset.
pub fn pack(image: &File) -> io::Result<Vec<u8>> {
    let mut packed = Vec::new();
    let mut block = [0; BLOCK];
    let mut next = 0;
    loop {
        let offset = match rustix::fs::seek(image, SeekFrom::Data(next)) {
            Err(rustix::io::Errno::NXIO) => return Ok(packed),
            found => found? / BLOCK as u64 * BLOCK as u64,
        };
        image.read_exact_at(&mut block, offset)?;
        if block != [0; BLOCK] {
            packed.extend(offset.to_le_bytes());
            packed.extend(block);
        }
        next = offset + BLOCK as u64;
    }
}

impl MemoryDisk {
    /// In the guest: makes the device, and fills it. Linux 5.10 has these settings only in configfs.
    pub fn start(self) -> io::Result<PathBuf> {
        mount("configfs", "/sys/kernel/config", "configfs", MountFlags::empty(), None)?;
        let folder = Path::new("/sys/kernel/config/nullb/nullb0");
        fs::create_dir(folder)?;
        // A polled request would skip the latency.
        if folder.join("poll_queues").exists() {
            fs::write(folder.join("poll_queues"), "0")?;
        }
        for (name, value) in [
            ("size", self.bytes.div_ceil(1 << 20)),
            ("memory_backed", 1),
            ("cache_size", CACHE_MIB),
            ("discard", 1),
            ("hw_queue_depth", QUEUE_DEPTH),
            ("irqmode", 2),
            ("completion_nsec", self.latency.as_nanos() as u64),
            ("power", 1),
        ] {
            fs::write(folder.join(name), value.to_string())?;
        }
        let path = PathBuf::from("/dev/nullb0");
        let device = File::options().write(true).open(&path)?;
        let packed = fs::read(CONTENT)?;
        let mut rest = &packed[..];
        while let Some((offset, after)) = rest.split_first_chunk() {
            device.write_all_at(&after[..BLOCK], u64::from_le_bytes(*offset))?;
            rest = &after[BLOCK..];
        }
        device.sync_all()?;
        fs::remove_file(CONTENT)?;
        Ok(path)
    }
}

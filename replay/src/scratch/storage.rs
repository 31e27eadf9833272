//! What a target file or device can do.

use std::fs;
use std::io::Seek;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use iotape_traces::{Disk, Identity};
use rustix::fs::{AtFlags, StatxFlags, major, minor};

use crate::Error;
use crate::error::Doing;

#[derive(Clone, Debug)]
pub struct Facts {
    pub identity: Identity,
    pub block_device: bool,
    pub filesystem: Option<String>,
}

impl Facts {
    /// What any file in a folder will have.
    pub fn of_files_in(folder: &Path) -> Result<Self, Error> {
        let device = fs::metadata(folder).doing(format_args!("use {folder:?}"))?.dev();
        let identity = Identity::new((major(device), minor(device)), 0, 0);
        Ok(Self { identity, block_device: false, filesystem: filesystem(folder) })
    }

    pub fn of(path: &Path) -> Result<Self, Error> {
        let found = fs::metadata(path).doing(format_args!("use {path:?}"))?;
        let block_device = found.file_type().is_block_device();
        if !block_device && !found.is_file() {
            return Err(Error::NotStorage(path.into()));
        }
        let (device, inode) =
            if block_device { (found.rdev(), 0) } else { (found.dev(), found.ino()) };
        let identity = Identity::new((major(device), minor(device)), inode, 0);
        Ok(Self {
            identity,
            block_device,
            filesystem: (!block_device).then(|| filesystem(path)).flatten(),
        })
    }
}

pub fn filesystem(path: &Path) -> Option<String> {
    let name = match rustix::fs::statfs(path).ok()?.f_type as u32 {
        0xef53 => "ext4",
        0x5846_5342 => "xfs",
        0x9123_683e => "btrfs",
        0xf2f5_2010 => "f2fs",
        0x2fc1_2fc1 => "zfs",
        0x6573_5546 => "fuse",
        0x6969 => "nfs",
        0x794c_7630 => "overlay",
        0x0102_1994 => "tmpfs",
        0x8584_58f6 => "ramfs",
        other => return Some(format!("{other:#x}")),
    };
    Some(name.into())
}

/// Whether a file system keeps data where dropping a file from the page cache does not reach.
pub fn has_own_cache(filesystem: &str) -> bool {
    matches!(filesystem, "zfs" | "fuse")
}

/// What direct I/O must be aligned to where the kernel does not say, as before Linux 6.1.
fn logical_block_bytes(path: &Path) -> Option<u64> {
    Disk::under(Disk::number_at(path).ok()?).iter().filter_map(Disk::logical_block_bytes).max()
}

/// What a place does with `O_DIRECT`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DirectIo {
    /// Whether a file can be opened with it.
    pub is_allowed: bool,
    /// What offsets and lengths must be multiples of.
    pub alignment: u64,
    /// The file system, if it may use the page cache all the same.
    pub doubtful_filesystem: Option<String>,
}

impl DirectIo {
    /// For an existing file or device.
    pub fn on(path: &Path) -> Self {
        let status =
            rustix::fs::statx(rustix::fs::CWD, path, AtFlags::empty(), StatxFlags::DIOALIGN);
        let status =
            status.ok().filter(|status| status.stx_mask & StatxFlags::DIOALIGN.bits() != 0);
        let stated =
            status.map(|status| status.stx_dio_offset_align.into()).filter(|&bytes| bytes > 0);
        // btrfs goes through the cache for a file with checksums, whatever it states.
        let filesystem = Facts::of(path).ok().and_then(|facts| facts.filesystem);
        Self {
            is_allowed: fs::File::options()
                .read(true)
                .custom_flags(libc::O_DIRECT)
                .open(path)
                .is_ok(),
            alignment: stated.or_else(|| logical_block_bytes(path)).unwrap_or(512),
            doubtful_filesystem: filesystem.filter(|name| stated.is_none() || name == "btrfs"),
        }
    }

    /// For a new file in a folder.
    pub fn in_folder(folder: &Path) -> Result<Self, Error> {
        let sample =
            tempfile::NamedTempFile::new_in(folder).doing(format_args!("write in {folder:?}"))?;
        Ok(Self::on(sample.path()))
    }
}

/// One of the user's files or devices.
pub struct Claim {
    pub size: u64,
    /// A device stays open, so that it cannot be mounted meanwhile.
    device: Option<fs::File>,
}

impl Claim {
    pub fn of(path: &Path) -> Result<Self, Error> {
        let is_device = Facts::of(path)?.block_device;
        let exclusive = if is_device { libc::O_EXCL } else { 0 };
        let mut file = match fs::File::options().read(true).custom_flags(exclusive).open(path) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
                return Err(Error::DeviceBusy(path.into()));
            }
            opened => opened.doing(format_args!("open {path:?}"))?,
        };
        let size = file.seek(std::io::SeekFrom::End(0)).doing(format_args!("measure {path:?}"))?;
        Ok(Self { size, device: is_device.then_some(file) })
    }

    pub fn is_device(&self) -> bool {
        self.device.is_some()
    }
}

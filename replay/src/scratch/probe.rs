//! What a target file or device can do.

use std::fs;
use std::io::Seek;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use iotape_traces::Identity;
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
    pub fn of(path: &Path) -> Result<Self, Error> {
        let found = fs::metadata(path).doing(format_args!("use {path:?}"))?;
        let block_device = found.file_type().is_block_device();
        if !block_device && !found.is_file() {
            return Err(Error::Invalid(format!(
                "{path:?} is neither a regular file nor a block device"
            )));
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
        0x6969 => "nfs",
        0x794c_7630 => "overlay",
        0x0102_1994 => "tmpfs",
        0x8584_58f6 => "ramfs",
        other => return Some(format!("{other:#x}")),
    };
    Some(name.into())
}

/// What direct I/O on a file must be aligned to.
pub fn direct_alignment(path: &Path) -> u64 {
    let status = rustix::fs::statx(rustix::fs::CWD, path, AtFlags::empty(), StatxFlags::DIOALIGN);
    let known = status.ok().filter(|status| status.stx_mask & StatxFlags::DIOALIGN.bits() != 0);
    // Where the kernel does not say, it demands at least a sector.
    known
        .map(|status| status.stx_dio_offset_align.into())
        .filter(|&alignment| alignment > 0)
        .unwrap_or(512)
}

/// Opens the user's file or device, and gives its size. A device stays claimed, so that it
/// cannot be mounted, for as long as the file is kept.
pub fn claim(path: &Path) -> Result<(fs::File, u64), Error> {
    let exclusive = if Facts::of(path)?.block_device { libc::O_EXCL } else { 0 };
    match fs::File::options().read(true).custom_flags(exclusive).open(path) {
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
            Err(Error::DeviceBusy(path.into()))
        }
        opened => {
            let mut file = opened.doing(format_args!("open {path:?}"))?;
            let size =
                file.seek(std::io::SeekFrom::End(0)).doing(format_args!("measure {path:?}"))?;
            Ok((file, size))
        }
    }
}

//! Finds the real path of a folder that a program named through links.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rustix::fs::{self, Mode, OFlags, ResolveFlags};

/// A folder's path, and its device.
pub type Folder = (Vec<u8>, (u32, u32));

/// Names, without opening it, what a path is to a process; or to this one, if that has gone.
pub fn look_up(pid: Option<u32>, path: &[u8], how: ResolveFlags) -> Option<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let theirs =
        pid.and_then(|pid| fs::open(format!("/proc/{pid}/root"), flags, Mode::empty()).ok());
    let root = theirs.or_else(|| fs::open("/", flags, Mode::empty()).ok())?;
    let how = how | ResolveFlags::IN_ROOT;
    fs::openat2(root, OsStr::from_bytes(path), flags, Mode::empty(), how).ok()
}

pub fn resolve(pid: Option<u32>, path: &[u8]) -> Option<Folder> {
    // The program has just been there, so this needs no disk.
    let folder = look_up(pid, path, ResolveFlags::empty())?;
    let real = std::fs::read_link(format!("/proc/thread-self/fd/{}", folder.as_raw_fd())).ok()?;
    let status = fs::statx(
        folder,
        "",
        fs::AtFlags::EMPTY_PATH | fs::AtFlags::STATX_DONT_SYNC,
        fs::StatxFlags::empty(),
    )
    .ok()?;
    // The probes stop at the process's own root.
    let root = pid.and_then(|pid| std::fs::read_link(format!("/proc/{pid}/root")).ok());
    let real = root.and_then(|root| Some(real.strip_prefix(root).ok()?.into())).unwrap_or(real);
    Some((real.into_os_string().into_vec(), (status.stx_dev_major, status.stx_dev_minor)))
}

//! Asks the file system where files hold no data, on a thread of its own since that may block.

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use iotape_traces::{Extents, File, FileId, Identity, limits};
use rustc_hash::FxHashSet;
use rustix::fs::{self, Mode, OFlags, ResolveFlags};

use crate::clock::kernel_now;
use crate::folders::look_up;

/// A smaller file has too few blocks for their state to matter.
const LEAST_BYTES: u64 = 128 << 10;
const MOST_WAITING: usize = 4096;
const FS_IOC_FIEMAP: libc::Ioctl = 0xc020_660b;
const EXTENT_LAST: u32 = 1;
const EXTENT_UNWRITTEN: u32 = 0x800;
const EXTENTS_A_CALL: usize = 256;
const MOST_CALLS: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Extent {
    offset: u64,
    physical: u64,
    length: u64,
    reserved: [u64; 2],
    flags: u32,
    more_reserved: [u32; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Map {
    start: u64,
    length: u64,
    flags: u32,
    found: u32,
    room: u32,
    reserved: u32,
    extents: [Extent; EXTENTS_A_CALL],
}

pub struct Surveyor {
    /// A file, and a thread that has used it.
    asked: SyncSender<(File, u32)>,
    /// By the clock of the events, and with no file id yet.
    pub found: Receiver<(Identity, Extents)>,
    /// The files that it has been asked about.
    pub known: FxHashSet<Identity>,
}

impl Surveyor {
    pub fn start() -> std::io::Result<Self> {
        let (asked, files) = mpsc::sync_channel::<(File, u32)>(MOST_WAITING);
        let (tell, found) = mpsc::channel();
        let survey_all = move || {
            // Closing a file drops the POSIX locks that were taken through the same table.
            // SAFETY: the thread gets an empty table of its own, and has been given no descriptor.
            if unsafe {
                libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE)
            } < 0
            {
                return;
            }
            for (file, tid) in files {
                let extents = [None, Some(tid)].into_iter().find_map(|task| survey(&file, task));
                if let Some(found) = file.identity.zip(extents.filter(|found| found.count() > 0)) {
                    let _ = tell.send(found);
                }
            }
        };
        std::thread::Builder::new().name("iotape-extents".into()).spawn(survey_all)?;
        Ok(Self { asked, found, known: FxHashSet::default() })
    }

    /// What it has found, after a moment for the files that it is still looking at.
    pub fn finish(self) -> impl Iterator<Item = (Identity, Extents)> {
        let found = self.found;
        let deadline = Instant::now() + Duration::from_millis(200);
        std::iter::from_fn(move || {
            found.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
        })
    }

    pub fn ask(&mut self, file: &File, tid: u32) {
        let is_worth_it = file.size >= Some(LEAST_BYTES) && !file.block_device && !file.is_folder();
        if file.identity.is_some_and(|identity| is_worth_it && self.known.insert(identity)) {
            // With too many waiting, the answer would come too late to be true.
            let _ = self.asked.try_send((file.clone(), tid));
        }
    }
}

fn survey(file: &File, task: Option<u32>) -> Option<Extents> {
    let named = look_up(task, file.path.as_bytes(), ResolveFlags::NO_SYMLINKS)?;
    let status = fs::fstat(&named).ok()?;
    let identity = file.identity?;
    // These two show user space other device numbers than their own.
    let is_on_device = (fs::major(status.st_dev), fs::minor(status.st_dev)) == identity.device
        || matches!(file.filesystem.as_deref(), Some("btrfs" | "overlay"));
    let is_regular = fs::FileType::from_raw_mode(status.st_mode).is_file();
    if !is_regular || !is_on_device || status.st_ino != identity.inode {
        return None;
    }
    let path = format!("/proc/thread-self/fd/{}", named.as_raw_fd());
    let opened =
        fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;

    let size = file.size?.min(status.st_size as u64);
    let mut extents = Extents::new(FileId(0), 0);
    let mut reached = 0;
    let mut map = Box::new(Map::zeroed());
    for _ in 0..MOST_CALLS {
        map.start = reached;
        map.length = size - reached;
        map.room = EXTENTS_A_CALL as u32;
        // SAFETY: the structure is the kernel's `fiemap`, with room for as many extents as it says.
        if unsafe { libc::ioctl(opened.as_raw_fd(), FS_IOC_FIEMAP, &raw mut *map) } < 0 {
            return None;
        }
        let found = map.extents.get(..map.found as usize)?;
        for extent in found {
            let start = extent.offset.clamp(reached, size);
            let end = extent.offset.saturating_add(extent.length).clamp(start, size);
            add(&mut extents.holes, reached..start);
            if extent.flags & EXTENT_UNWRITTEN != 0 {
                add(&mut extents.unwritten, start..end);
            }
            reached = end;
        }
        if found.len() < EXTENTS_A_CALL || found[found.len() - 1].flags & EXTENT_LAST != 0 {
            add(&mut extents.holes, reached..size);
            break;
        }
        if reached == size || extents.count() + 2 * EXTENTS_A_CALL >= limits::EXTENTS {
            break;
        }
    }
    extents.time_ns = kernel_now();
    Some(extents)
}

fn add(ranges: &mut Vec<Range<u64>>, range: Range<u64>) {
    match ranges.last_mut() {
        _ if range.is_empty() => {}
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}

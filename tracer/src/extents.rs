//! Asks the file system where files hold no data, on a thread of its own since that may block.
//!
//! Asking takes an open, so it is done only where nobody would notice one: see `bpf/opening.h`.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use aya::Ebpf;
use bytemuck::{Pod, Zeroable};
use iotape_traces::{Extents, File, FileId, Identity, limits};
use rustc_hash::FxHashSet;
use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags, StatxFlags};

use crate::clock::kernel_now;
use crate::error::Error;
use crate::folders::look_up;
use crate::transport::mapped::{Mapped, take_count};
use crate::transport::wire::{FILE_IS_LOCAL, FILE_IS_WATCHED, FileFacts, LEASE_SLOTS};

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

/// The inodes that anybody has asked to lease since the probes went in, and some that only look so.
struct Leases(Mapped<AtomicU64>);

impl Leases {
    fn may_include(&self, inode: u64) -> bool {
        // SAFETY: the slot is inside the mapping, which lives as long as `self`, and it is atomic.
        unsafe { &*self.0.at(inode as usize % LEASE_SLOTS) }.load(Ordering::Acquire) != 0
    }
}

pub struct Surveyor {
    /// Takes a file, and a thread that has used it, by its id here. `None` once it has finished.
    asked: Option<SyncSender<(File, Option<u32>)>>,
    answers: Receiver<(Identity, Extents)>,
    /// The answers, until their time comes.
    found: VecDeque<(Identity, Extents)>,
    /// The files that it has been asked about.
    known: FxHashSet<Identity>,
    unanswered: Arc<AtomicU64>,
}

impl Surveyor {
    pub fn start(ebpf: &Ebpf) -> Result<Self, Error> {
        let leases = Leases(Mapped::new(ebpf, "leases", LEASE_SLOTS)?);
        let (asked, files) = mpsc::sync_channel::<(File, Option<u32>)>(MOST_WAITING);
        let (tell, answers) = mpsc::channel();
        let unanswered = Arc::new(AtomicU64::new(0));
        let failures = Arc::clone(&unanswered);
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
                match file.identity.zip(survey(&file, tid, &leases)) {
                    Some((_, extents)) if extents.count() == 0 => {}
                    Some(found) => _ = tell.send(found),
                    None => _ = failures.fetch_add(1, Ordering::Relaxed),
                }
            }
        };
        let thread = std::thread::Builder::new().name("iotape-extents".into());
        thread.spawn(survey_all).map_err(Error::while_trying_to("start a thread"))?;
        let known = FxHashSet::default();
        Ok(Self { asked: Some(asked), answers, found: VecDeque::new(), known, unanswered })
    }

    /// Waits a moment for the files that it is still looking at.
    pub fn finish(&mut self) {
        self.asked = None;
        let deadline = Instant::now() + Duration::from_millis(200);
        while let Ok(answer) =
            self.answers.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.found.push_back(answer);
        }
    }

    /// The next that was found by `time`. They go by the clock of the events, and have no file id yet.
    pub fn next_until(&mut self, time: u64) -> Option<(Identity, Extents)> {
        self.found.extend(self.answers.try_iter());
        self.found.pop_front_if(|(_, extents)| extents.time_ns <= time)
    }

    /// How many files have had no answer since the last call.
    pub fn take_unanswered(&self) -> u64 {
        take_count(&self.unanswered)
    }

    /// It will look at the others again if it is asked.
    pub fn remember_only(&mut self, is_kept: impl Fn(Identity) -> bool) {
        self.known.retain(|&identity| is_kept(identity));
    }

    pub fn ask(&mut self, file: &File, facts: &FileFacts) {
        let is_worth_it = facts.size >= LEAST_BYTES
            && facts.flags & FILE_IS_LOCAL != 0
            && !file.block_device
            && !file.is_folder();
        if !file.identity.is_some_and(|identity| is_worth_it && self.known.insert(identity)) {
            return;
        }
        let tid = (facts.own_tid > 0).then_some(facts.own_tid);
        // With too many waiting, the answer would come too late to be true.
        if facts.flags & FILE_IS_WATCHED != 0
            || self.asked.as_ref().is_none_or(|asked| asked.try_send((file.clone(), tid)).is_err())
        {
            self.unanswered.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn survey(file: &File, task: Option<u32>, leases: &Leases) -> Option<Extents> {
    let named = look_up(task, file.path.as_bytes(), ResolveFlags::NO_SYMLINKS)?;
    // By now the path may lead to anything, NFS included.
    let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::SIZE;
    let status =
        fs::statx(&named, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted).ok()?;
    let identity = file.identity?;
    // These two show user space other device numbers than their own.
    let is_on_device = (status.stx_dev_major, status.stx_dev_minor) == identity.device
        || matches!(file.filesystem.as_deref(), Some("btrfs" | "overlay"));
    let is_regular = fs::FileType::from_raw_mode(status.stx_mode.into()).is_file();
    if !is_regular || !is_on_device || status.stx_ino != identity.inode {
        return None;
    }
    let path = format!("/proc/thread-self/fd/{}", named.as_raw_fd());
    if leases.may_include(identity.inode) {
        return None;
    }
    let opened =
        fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;

    let size = file.size?.min(status.stx_size);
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

//! ext4 on a disk whose speed can be set: memory behind FUSE, under a loop device. The system tests
//! use it too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use fuser::{
    FileAttr, FileHandle, FileType, FopenFlags, INodeNo, KernelConfig, LockOwner, OpenFlags,
    ReplyAttr, ReplyData, ReplyEmpty, ReplyOpen, ReplyWrite, Request, WriteFlags,
};

#[derive(Clone, Copy, PartialEq)]
pub struct Model {
    pub transfer: Duration,
    pub flush: Duration,
    /// How many requests it serves at once.
    pub channels: usize,
    /// The most reads and writes that it begins a second, and the most bytes.
    pub iops: u64,
    pub throughput: u64,
}

impl Model {
    pub const INSTANT: Self = Self::new(0, 0, 64);

    pub const fn new(transfer_ms: u64, flush_ms: u64, channels: usize) -> Self {
        Self {
            transfer: Duration::from_millis(transfer_ms),
            flush: Duration::from_millis(flush_ms),
            channels,
            iops: u64::MAX,
            throughput: u64::MAX,
        }
    }

    pub const fn capped(self, iops: u64, throughput: u64) -> Self {
        Self { iops, throughput, ..self }
    }
}

type Answer = Box<dyn FnOnce(&[u8]) + Send>;

struct Schedule {
    model: Model,
    /// When each channel will be free.
    channels: Vec<Instant>,
    /// When each cap will let the next begin.
    gates: [Instant; 2],
    /// By when each is due, and then by its turn.
    pending: BTreeMap<(Instant, u64), Answer>,
    turns: u64,
}

struct Medium {
    bytes: Mutex<Vec<u8>>,
    schedule: Mutex<Schedule>,
    /// Is told only when the next answer has become earlier: the disk must leave the CPUs to the application.
    alarm: Condvar,
}

struct Server {
    medium: Arc<Medium>,
}

fn lock<T>(part: &Mutex<T>) -> MutexGuard<'_, T> {
    part.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    /// With no bytes it is a flush, which no cap counts.
    fn serve(&self, bytes: u32, answer: impl FnOnce(&[u8]) + Send + 'static) {
        let mut schedule = lock(&self.medium.schedule);
        schedule.turns += 1;
        let (model, turn) = (schedule.model, schedule.turns);
        let now = Instant::now();
        let mut allowed = now;
        if bytes > 0 {
            let seconds = [1.0 / model.iops as f64, f64::from(bytes) / model.throughput as f64];
            for (gate, seconds) in schedule.gates.iter_mut().zip(seconds) {
                allowed = allowed.max(*gate);
                *gate = now.max(*gate) + Duration::from_secs_f64(seconds);
            }
        }
        let Some(free_at) = schedule.channels.iter_mut().min() else { return };
        *free_at = allowed.max(*free_at) + if bytes > 0 { model.transfer } else { model.flush };
        let place = (*free_at, turn);
        schedule.pending.insert(place, Box::new(answer));
        let is_next = schedule.pending.keys().next() == Some(&place);
        drop(schedule);
        if is_next {
            self.medium.alarm.notify_one();
        }
    }
}

/// Goes on until it alone holds the medium.
fn answer_when_due(medium: &Arc<Medium>) {
    while Arc::strong_count(medium) > 1 {
        let (mut schedule, now) = (lock(&medium.schedule), Instant::now());
        let wait = match schedule.pending.first_entry() {
            Some(first) if first.key().0 <= now => {
                let answer = first.remove();
                drop(schedule);
                answer(&lock(&medium.bytes));
                continue;
            }
            Some(first) => first.key().0 - now,
            None => Duration::from_millis(200),
        };
        drop(medium.alarm.wait_timeout(schedule, wait));
    }
}

pub fn attributes(ino: INodeNo, size: u64) -> FileAttr {
    FileAttr {
        ino,
        size,
        blocks: 0,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        kind: FileType::RegularFile,
        perm: 0o600,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        flags: 0,
        blksize: 4096,
    }
}

impl fuser::Filesystem for Server {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        // Or the loop device would wait for each request before it sent the next.
        let _ = config.add_capabilities(fuser::InitFlags::FUSE_ASYNC_DIO);
        let _ = config.set_max_background(1024).and(config.set_congestion_threshold(1024));
        Ok(())
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = attributes(ino, lock(&self.medium.bytes).len() as u64);
        reply.attr(&Duration::from_secs(86_400), &attributes);
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.serve(size, move |bytes| reply.data(&bytes[offset as usize..][..size as usize]));
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        lock(&self.medium.bytes)[offset as usize..][..data.len()].copy_from_slice(data);
        let size = data.len() as u32;
        self.serve(size, move |_| reply.written(size));
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.serve(0, move |_| reply.ok());
    }
}

fn output(program: &str, flags: &str, paths: &[&Path]) -> Result<String> {
    let mut command = Command::new("timeout");
    let ended =
        command.args(["120", program]).args(flags.split_whitespace()).args(paths).output()?;
    ensure!(ended.status.success(), "{program} failed: {}", String::from_utf8_lossy(&ended.stderr));
    Ok(String::from_utf8(ended.stdout)?.trim().into())
}

pub struct ModelDisk {
    /// Where its file system is mounted.
    pub root: PathBuf,
    device: Option<PathBuf>,
    medium: Arc<Medium>,
    _session: fuser::BackgroundSession,
}

impl ModelDisk {
    /// It starts as [`Model::INSTANT`], and keeps its mount points in `folder`.
    pub fn start(folder: &Path, bytes: usize) -> Result<Self> {
        // Not zeros, so that the memory is there before the first write.
        let bytes = Mutex::new(vec![0xff; bytes]);
        let schedule = Mutex::new(Schedule {
            model: Model::INSTANT,
            channels: vec![Instant::now()],
            gates: [Instant::now(); 2],
            pending: BTreeMap::new(),
            turns: 0,
        });
        let medium = Arc::new(Medium { bytes, schedule, alarm: Condvar::new() });
        let image = folder.join("image");
        std::fs::write(&image, [])?;
        // The disk's threads inherit this one's priority, and so a busy application cannot slow them.
        let start_threads = || {
            let tid = rustix::thread::gettid().as_raw_nonzero();
            output("chrt", &format!("--fifo --pid 10 {tid}"), &[])?;
            let shared = Arc::clone(&medium);
            std::thread::spawn(move || answer_when_due(&shared));
            let server = Server { medium: Arc::clone(&medium) };
            fuser::spawn_mount(server, &image, &fuser::Config::default())
                .context("cannot mount FUSE")
        };
        let session = std::thread::scope(|scope| scope.spawn(start_threads).join())
            .ok()
            .context("it panicked")??;
        let mut disk = Self { root: folder.join("disk"), device: None, medium, _session: session };
        disk.set(Model::INSTANT);
        let device = disk
            .device
            .insert(output("losetup", "--find --show --direct-io=on", &[&image])?.into());
        output(
            "mkfs.ext4",
            "-q -b 4096 -E nodiscard,lazy_itable_init=0,lazy_journal_init=0",
            &[device],
        )?;
        std::fs::create_dir(&disk.root)?;
        output("mount", "", &[device, &disk.root])?;
        Ok(disk)
    }

    pub fn set(&self, model: Model) {
        let mut schedule = lock(&self.medium.schedule);
        schedule.model = model;
        schedule.gates = [Instant::now(); 2];
        schedule.channels = vec![Instant::now(); model.channels];
    }

    /// Writes back all that is dirty, at no cost in time, and then sets the model.
    pub fn settle(&self, model: Model) -> Result<()> {
        self.set(Model::INSTANT);
        rustix::fs::syncfs(std::fs::File::open(&self.root)?)?;
        self.set(model);
        Ok(())
    }
}

impl Drop for ModelDisk {
    fn drop(&mut self) {
        self.set(Model::INSTANT);
        let _ = output("umount", "", &[&self.root]);
        if let Some(device) = &self.device {
            let _ = output("losetup", "--detach", &[device]);
        }
    }
}

//! ext4 on a disk whose speed can be set: memory behind FUSE, under a loop device. The system tests
//! use it too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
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
}

impl Model {
    pub const INSTANT: Self = Self::new(0, 0, 64);

    pub const fn new(transfer_ms: u64, flush_ms: u64, channels: usize) -> Self {
        Self {
            transfer: Duration::from_millis(transfer_ms),
            flush: Duration::from_millis(flush_ms),
            channels,
        }
    }
}

type Answer = Box<dyn FnOnce(&[u8]) + Send>;

struct Medium {
    bytes: Vec<u8>,
    model: Model,
    /// When each channel will be free.
    channels: Vec<Instant>,
}

struct Server {
    medium: Arc<Mutex<Medium>>,
    answers: mpsc::Sender<(Instant, Answer)>,
}

fn lock(medium: &Mutex<Medium>) -> std::sync::MutexGuard<'_, Medium> {
    medium.lock().expect("no thread panics while it holds the medium")
}

impl Server {
    fn serve(&self, takes: fn(Model) -> Duration, answer: impl FnOnce(&[u8]) + Send + 'static) {
        let mut medium = lock(&self.medium);
        let length = takes(medium.model);
        let Some(free_at) = medium.channels.iter_mut().min() else { return };
        *free_at = Instant::now().max(*free_at) + length;
        let due = *free_at;
        drop(medium);
        let _ = self.answers.send((due, Box::new(answer)));
    }
}

fn answer_when_due(medium: &Mutex<Medium>, asked: &mpsc::Receiver<(Instant, Answer)>) {
    let mut pending = BTreeMap::<(Instant, u64), Answer>::new();
    for order in 0.. {
        while let Some(first) =
            pending.first_entry().filter(|first| first.key().0 <= Instant::now())
        {
            first.remove()(&lock(medium).bytes);
        }
        let next =
            pending.keys().next().map(|(due, _)| due.saturating_duration_since(Instant::now()));
        match asked.recv_timeout(next.unwrap_or(Duration::from_secs(1))) {
            Ok((due, answer)) => drop(pending.insert((due, order), answer)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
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
        let attributes = FileAttr {
            ino,
            size: lock(&self.medium).bytes.len() as u64,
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
        };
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
        self.serve(
            |model| model.transfer,
            move |bytes| reply.data(&bytes[offset as usize..][..size as usize]),
        );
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
        lock(&self.medium).bytes[offset as usize..][..data.len()].copy_from_slice(data);
        let size = data.len() as u32;
        self.serve(|model| model.transfer, move |_| reply.written(size));
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.serve(|model| model.flush, move |_| reply.ok());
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
    medium: Arc<Mutex<Medium>>,
    _session: fuser::BackgroundSession,
}

impl ModelDisk {
    /// It starts as [`Model::INSTANT`], and keeps its mount points in `folder`.
    pub fn start(folder: &Path, bytes: usize) -> Result<Self> {
        // Not zeros, so that the memory is there before the first write.
        let medium = Medium {
            bytes: vec![0xff; bytes],
            model: Model::INSTANT,
            channels: vec![Instant::now()],
        };
        let medium = Arc::new(Mutex::new(medium));
        let image = folder.join("image");
        std::fs::write(&image, [])?;
        // The disk's threads inherit this one's priority, and so a busy application cannot slow them.
        let start_threads = || {
            let tid = rustix::thread::gettid().as_raw_nonzero();
            output("chrt", &format!("--fifo --pid 10 {tid}"), &[])?;
            let (answers, asked) = mpsc::channel();
            let shared = Arc::clone(&medium);
            std::thread::spawn(move || answer_when_due(&shared, &asked));
            let server = Server { medium: Arc::clone(&medium), answers };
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
        let mut medium = lock(&self.medium);
        medium.model = model;
        medium.channels = vec![Instant::now(); model.channels];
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

//! One file of zeros behind FUSE, whose cache each open empties.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use fuser::{
    FileHandle, FopenFlags, INodeNo, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyOpen, Request,
};

const BYTES: u64 = 1 << 20;

struct Server(Arc<AtomicU32>);

impl fuser::Filesystem for Server {
    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&Duration::from_secs(3600), &crate::model_disk::attributes(inode, BYTES));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        self.0.fetch_add(1, Ordering::Relaxed);
        reply.opened(FileHandle(0), FopenFlags::empty());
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
        reply.data(&vec![0; BYTES.saturating_sub(offset).min(size.into()) as usize]);
    }
}

pub struct FuseFile {
    opens: Arc<AtomicU32>,
    _session: fuser::BackgroundSession,
}

impl FuseFile {
    pub fn at(path: &Path) -> Self {
        std::fs::write(path, []).unwrap();
        let opens = Arc::default();
        let session =
            fuser::spawn_mount(Server(Arc::clone(&opens)), path, &fuser::Config::default());
        Self { opens, _session: session.unwrap() }
    }

    pub fn opens(&self) -> u32 {
        self.opens.load(Ordering::Relaxed)
    }
}

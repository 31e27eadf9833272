//! Programs that move bytes without reading or writing them.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use rustix::fs::{Advice, copy_file_range, fadvise, ioctl_ficlone, sendfile};
use rustix::mm::{MapFlags, MsyncFlags, ProtFlags, mmap, msync};

use super::calls::*;

pub const BYTES: usize = 2 << 20;

fn empty(name: &str) -> File {
    File::options().read(true).write(true).create(true).truncate(true).open(name).unwrap()
}

pub fn cold(name: &str) -> File {
    let file = filled(name, 0);
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    file
}

pub fn mapped(file: &File, bytes: usize, flags: MapFlags) -> &'static mut [u8] {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is never removed, and nothing else uses its file.
    unsafe {
        let start =
            mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED | flags, file, 0).unwrap();
        std::slice::from_raw_parts_mut(start.cast(), bytes)
    }
}

/// Run this before any io_uring is closed. Some time afterwards the kernel interrupts the ring's
/// thread as a signal would, and that cuts a copy short.
pub fn copies() {
    let source = cold("copied.origin");
    assert_eq!(sendfile(empty("sent.copy"), &source, None, 1 << 30), Ok(BYTES));
    let (copy, mut from, mut to) = (empty("ranged.copy"), 0, 4096);
    while copy_file_range(&source, Some(&mut from), &copy, Some(&mut to), 1 << 40).unwrap() > 0 {}

    let (source, copy) = (filled("spliced.origin", 0), empty("spliced.copy"));
    let (reader, writer) = std::io::pipe().unwrap();
    let splice =
        |from: i32, to: i32| syscall(libc::SYS_splice, [from as usize, 0, to as usize, 0, 1 << 16]);
    while splice(source.as_raw_fd(), writer.as_raw_fd()) > 0 {
        splice(reader.as_raw_fd(), copy.as_raw_fd());
    }

    let (source, (sender, mut receiver)) =
        (filled("served.origin", 0), UnixStream::pair().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(300));
            receiver.read_exact(&mut vec![0; BYTES]).unwrap();
        });
        while sendfile(&sender, &source, None, BYTES).unwrap() > 0 {}
    });
    rustix::fs::syncfs(&copy).unwrap();
}

pub fn clone() {
    ioctl_ficlone(empty("cloned.copy"), filled("cloned.origin", 0)).unwrap();
}

pub fn mappings() {
    let read = mapped(&cold("faulted.origin"), BYTES, MapFlags::empty());
    assert!(read.iter().step_by(512).all(|&byte| byte == 7));
    let file = empty("dirtied.copy");
    file.set_len(BYTES as u64).unwrap();
    let written = mapped(&file, BYTES, MapFlags::empty());
    written.fill(1);
    // SAFETY: the range is the second half of the mapping.
    unsafe { msync(written[BYTES / 2..].as_mut_ptr().cast(), BYTES / 2, MsyncFlags::SYNC) }
        .unwrap();
}

/// Has the kernel read the whole of `data` into a mapping, with no fault.
pub fn populate() {
    let file = File::options().read(true).write(true).open("data").unwrap();
    mapped(&file, file.metadata().unwrap().len() as usize, MapFlags::POPULATE);
}

pub fn sync_everything() {
    rustix::fs::sync();
}

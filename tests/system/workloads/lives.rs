//! Programs for what a prediction needs: names, the page cache, extents and wake-ups.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate};

use super::calls::*;

pub fn names() {
    fs::create_dir_all("names/real").unwrap();
    std::os::unix::fs::symlink("real", "names/link").unwrap();
    let mut first = File::create("names/link/first").unwrap();
    first.write_all(b"one").unwrap();
    fs::rename("names/link/first", "./names/real/../link/second").unwrap();
    first.write_all(b"two").unwrap();
    File::open("names/real").unwrap().sync_all().unwrap();
    fs::write("names/real/second", "again").unwrap();
    File::options().append(true).create(true).open("names/real/second").unwrap();
    fs::remove_file("names/real/absent").unwrap_err();
    rustix::fs::unlinkat(File::open("names/link").unwrap(), "second", rustix::fs::AtFlags::empty())
        .unwrap();
    first.write_all(b"three").unwrap();
    // The folder is looked up a moment later, through this process.
    std::thread::sleep(Duration::from_millis(100));
}

/// Through each interface: a page that is cached, one that is not, and one that was advised.
pub fn cache() {
    let file = filled("cache.data", 0);
    fadvise(&file, 0, None, Advice::Random).unwrap();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    let (mut ring, aio) = (IoUring::new(4).unwrap(), Aio::new());
    let mut ways: [&mut dyn FnMut(u64); 3] = [
        &mut |offset| file.read_exact_at(&mut [0; 100], offset).unwrap(),
        &mut |offset| {
            aio.submit(&[Aio::iocb(&file, 0, offset as i64, buffer() as usize, 100)]);
            aio.reap(libc::SYS_io_getevents, 1);
        },
        &mut |offset| {
            submit(
                &mut ring,
                &[opcode::Read::new(Fd(file.as_raw_fd()), buffer(), 100).offset(offset).build()],
                1,
            );
            ring.completion().for_each(drop);
        },
    ];
    for (start, read) in (0..).step_by(1 << 18).zip(&mut ways) {
        read(start);
        read(start);
        syscall(
            libc::SYS_readahead,
            [file.as_raw_fd() as usize, start as usize + 65536, 4096, 0, 0],
        );
        std::thread::sleep(Duration::from_millis(200));
        read(start + 65536);
    }
}

/// A megabyte each of data, unwritten extent and hole.
pub fn prepare_extents(path: &std::path::Path) {
    let file = File::create(path).unwrap();
    file.write_all_at(&vec![7; 1 << 20], 0).unwrap();
    fallocate(&file, FallocateFlags::empty(), 1 << 20, 1 << 20).unwrap();
    file.set_len(3 << 20).and(file.sync_all()).unwrap();
}

pub const HANDOVERS: usize = 20;

/// One thread reads, and tells another to write, through a pipe and then through TCP.
pub fn handover() {
    fn relay(name: &str, mut sender: impl Write + Send, mut receiver: impl Read) {
        let (source, copy) =
            (filled(&format!("{name}.origin"), 0), filled(&format!("{name}.copy"), 0));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..HANDOVERS {
                    std::thread::sleep(Duration::from_millis(20));
                    source.read_exact_at(&mut [0], 0).and(sender.write_all(b"x")).unwrap();
                }
            });
            for _ in 0..HANDOVERS {
                receiver.read_exact(&mut [0]).and(copy.write_all_at(b"x", 0)).unwrap();
            }
        });
    }
    let (receiver, sender) = std::io::pipe().unwrap();
    relay("pipe", sender, receiver);
    // A guest has no network.
    if let Ok(listener) = TcpListener::bind("127.0.0.1:0")
        && let Ok(sender) = TcpStream::connect(listener.local_addr().unwrap())
    {
        sender.set_nodelay(true).unwrap();
        relay("tcp", sender, listener.accept().unwrap().0);
    }
}

/// Delivers more messages than a process may have open, by link and unlink, and then reads them.
pub fn maildir() {
    let names = |number: u32| (format!("new{number}"), format!("cur{number}"));
    for (new, cur) in (0..1500).map(names) {
        fs::write(&new, [7; 100]).and(fs::hard_link(&new, cur)).and(fs::remove_file(&new)).unwrap();
    }
    for (_, cur) in (0..1500).map(names) {
        assert_eq!(fs::read(cur).unwrap().len(), 100);
    }
}

/// Tries each read without waiting first.
pub fn impatient() {
    let file = super::moving::cold("impatient.data");
    fadvise(&file, 0, None, Advice::Random).unwrap();
    for offset in (0..200).map(|page| page * 8192) {
        let mut page = [0; 4096];
        let flags = rustix::io::ReadWriteFlags::NOWAIT;
        if rustix::io::preadv2(&file, &mut [std::io::IoSliceMut::new(&mut page)], offset, flags)
            .is_err()
        {
            file.read_exact_at(&mut page, offset).unwrap();
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

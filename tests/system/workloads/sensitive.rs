//! Programs that would notice a recorder that did more than watch. Each fails if it does.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use rustix::fs::inotify;

use super::calls::{buffer, syscall};

/// Long enough for the recorder to have come by.
fn linger() {
    std::thread::sleep(Duration::from_millis(400));
}

fn read_from(file: &File) {
    file.read_exact_at(&mut [0; 4096], 0).unwrap();
}

/// Holds one lease from before its file's first read, and one from after. Breaking either kills it.
pub fn leases() {
    let open = |name| File::options().read(true).write(true).open(name).unwrap();
    let control = |file: &File, command: i32, kind: i32| {
        syscall(libc::SYS_fcntl, [file.as_raw_fd() as usize, command as usize, kind as usize, 0, 0])
    };
    let [early, late] = ["early.leased", "late.leased"].map(open);
    assert_eq!(control(&early, libc::F_SETLEASE, libc::F_WRLCK), 0);
    read_from(&early);
    read_from(&late);
    // The recorder may have it open just now, which refuses a lease and breaks none.
    while control(&late, libc::F_SETLEASE, libc::F_WRLCK) != 0 {}
    linger();
    assert_eq!(
        [early, late].map(|file| control(&file, libc::F_GETLEASE, 0)),
        [i64::from(libc::F_WRLCK); 2]
    );
}

pub fn watched() {
    let file = File::open("watched/data").unwrap();
    let events = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
    inotify::add_watch(&events, "watched", inotify::WatchFlags::OPEN | inotify::WatchFlags::CLOSE)
        .unwrap();
    read_from(&file);
    linger();
    assert_eq!(rustix::io::read(&events, &mut [0; 256]), Err(rustix::io::Errno::AGAIN));
}

/// Unwinds its stack from inside `aio_suspend`, as cancelling its thread would.
pub fn unwinding() {
    static FRAMES: AtomicI32 = AtomicI32::new(0);
    extern "C" fn count_frames(_: i32) {
        let mut frames = [std::ptr::null_mut(); 64];
        // SAFETY: there is room for that many, and the first call is made outside the handler.
        FRAMES.store(unsafe { libc::backtrace(frames.as_mut_ptr(), 64) }, Ordering::Relaxed);
    }
    count_frames(0);
    let outside = FRAMES.load(Ordering::Relaxed);
    let (reader, _writer) = std::io::pipe().unwrap();
    let timer = [0, 0, 0, 200_000_i64];
    // SAFETY: the block and its buffer are leaked, and the block is plain integers and pointers.
    unsafe {
        let block: &mut libc::aiocb = Box::leak(Box::new(std::mem::zeroed()));
        (block.aio_fildes, block.aio_buf, block.aio_nbytes) =
            (reader.as_raw_fd(), buffer().cast(), 1);
        block.aio_sigevent.sigev_notify = libc::SIGEV_NONE;
        assert_eq!(libc::aio_read(block), 0);
        libc::signal(libc::SIGALRM, count_frames as *const () as usize);
        syscall(libc::SYS_setitimer, [0, timer.as_ptr() as usize, 0, 0, 0]);
        libc::aio_suspend(
            &(&raw const *block),
            1,
            &libc::timespec { tv_sec: 0, tv_nsec: 600_000_000 },
        );
    }
    assert!(
        FRAMES.load(Ordering::Relaxed) > outside + 2,
        "{FRAMES:?} frames, and {outside} outside"
    );
}

//! Page faults that are easily missed.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::sync::Barrier;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap};

use super::calls::syscall;
use super::moving::{BYTES, cold};

/// Each page takes a fault of its own.
fn touch_every_page(file: &File, flags: MapFlags) {
    // SAFETY: the mapping is never removed, and nothing changes its file.
    let bytes = unsafe {
        let start = mmap(std::ptr::null_mut(), BYTES, ProtFlags::READ, flags, file, 0).unwrap();
        madvise(start, BYTES, Advice::Random).unwrap();
        std::slice::from_raw_parts(start.cast::<u8>(), BYTES)
    };
    assert!(bytes.iter().step_by(4096).all(|&byte| byte == 7));
}

/// Data that looks like a library from outside.
pub fn private() {
    let file = cold("private.so.data");
    file.set_permissions(PermissionsExt::from_mode(0o755)).unwrap();
    touch_every_page(&file, MapFlags::PRIVATE);
}

/// Under a profiler's timer, whose handler every other time makes a call of its own.
pub fn signalled() {
    extern "C" fn handle(_: i32) {
        static TURNS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        if TURNS.fetch_add(1, std::sync::atomic::Ordering::Relaxed).is_multiple_of(2) {
            syscall(libc::SYS_write, [1, 0, 0, 0, 0]);
        }
    }
    let every = |microseconds: i64| {
        let timer = [0, microseconds, 0, microseconds];
        assert_eq!(syscall(libc::SYS_setitimer, [0, timer.as_ptr() as usize, 0, 0, 0]), 0);
    };
    let file = cold("signalled.origin");
    // SAFETY: the handler only counts and makes a system call.
    unsafe { libc::signal(libc::SIGALRM, handle as *const () as usize) };
    every(4000);
    touch_every_page(&file, MapFlags::SHARED);
    every(0);
}

/// Two threads at once, whose ids are equal in their low 16 bits. It sets sysctls.
pub fn namesake_threads() {
    let (files, both) = ([cold("first.origin"), cold("second.origin")], Barrier::new(2));
    let work = |file| {
        both.wait();
        touch_every_page(file, MapFlags::SHARED);
        rustix::thread::gettid().as_raw_nonzero().get()
    };
    let own = rustix::thread::gettid().as_raw_nonzero().get();
    std::fs::write("/proc/sys/kernel/pid_max", "1000000").unwrap();
    std::fs::write("/proc/sys/kernel/ns_last_pid", (own + 65535).to_string()).unwrap();
    std::thread::scope(|scope| {
        let other = scope.spawn(|| work(&files[1]));
        assert_eq!(work(&files[0]) + 65536, other.join().unwrap());
    });
}

/// On the second CPU: after bringing that online, and again after taking it off and back.
pub fn hotplug() {
    for name in ["plugged.origin", "replugged.origin"] {
        for state in ["0", "1"] {
            std::fs::write("/sys/devices/system/cpu/cpu1/online", state).unwrap();
        }
        let file = cold(name);
        std::thread::sleep(std::time::Duration::from_secs(2));
        let mut second = rustix::thread::CpuSet::new();
        second.set(1);
        rustix::thread::sched_setaffinity(None, &second).unwrap();
        touch_every_page(&file, MapFlags::SHARED);
    }
}

/// Stores into a new file in the folder `disk`, page by page, for three seconds.
pub fn stores() {
    let file = File::options().read(true).write(true).create_new(true).open("disk/stored").unwrap();
    file.set_len(1500 * 4096).unwrap();
    let pages = super::moving::mapped(&file, 1500 * 4096, MapFlags::empty());
    for byte in pages.iter_mut().step_by(4096) {
        *byte = 1;
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}

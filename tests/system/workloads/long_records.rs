//! What blktrace would do to get the kernel's 64-byte records. No release of it asks for them yet.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

/// `struct blk_user_trace_setup2`.
#[repr(C)]
struct Setup {
    name: [u8; 64],
    actions: u64,
    buffer_bytes: u32,
    buffers: u32,
    rest: [u64; 14],
}

const SETUP2: libc::Ioctl = libc::_IOWR::<Setup>(0x12, 142);
const START: libc::Ioctl = libc::_IO(0x12, 116);
const STOP: libc::Ioctl = libc::_IO(0x12, 117);
const TEARDOWN: libc::Ioctl = libc::_IO(0x12, 118);

/// Traces null_blk until `/tmp/stop` exists.
pub fn capture() {
    let device = File::open("/dev/nullb0").unwrap();
    let mut setup = Setup {
        name: [0; 64],
        actions: u64::MAX,
        buffer_bytes: 1 << 19,
        buffers: 4,
        rest: [0; 14],
    };
    let mut ask = |request| {
        // SAFETY: only the first request uses the pointer, and the structure is the one it names.
        let result = unsafe { libc::ioctl(device.as_raw_fd(), request, &raw mut setup) };
        assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
    };
    ask(SETUP2);
    ask(START);
    std::fs::write("null.blktrace.0", "").unwrap();
    while !Path::new("/tmp/stop").exists() {
        std::thread::sleep(Duration::from_millis(100));
    }
    ask(STOP);
    for cpu in 0..2 {
        let records = std::fs::read(format!("/sys/kernel/debug/block/nullb0/trace{cpu}")).unwrap();
        std::fs::write(format!("null.blktrace.{cpu}"), records).unwrap();
    }
    ask(TEARDOWN);
}

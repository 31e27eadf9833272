//! Raw calls, for the workloads to make.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use io_uring::IoUring;
use io_uring::squeue::Entry;

pub fn filled(name: &str, flags: i32) -> File {
    File::create(name)
        .and_then(|mut file| file.write_all(&vec![7; 2 << 20]).and(file.sync_all()))
        .unwrap();
    File::options().read(true).write(true).custom_flags(flags).open(name).unwrap()
}

pub fn buffer() -> *mut u8 {
    let bytes = vec![1_u8; 1 << 20].leak().as_mut_ptr();
    bytes.wrapping_add(bytes.align_offset(4096))
}

pub fn vectors(lengths: &[usize]) -> &'static [libc::iovec] {
    lengths
        .iter()
        .map(|&iov_len| libc::iovec { iov_base: buffer().cast(), iov_len })
        .collect::<Vec<_>>()
        .leak()
}

pub fn syscall(number: i64, [a, b, c, d, e]: [usize; 5]) -> i64 {
    // SAFETY: every pointer that these workloads pass is to leaked memory, or outlives its use.
    unsafe { libc::syscall(number, a, b, c, d, e, 0_usize) }
}

pub fn in_child(work: impl FnOnce()) {
    // SAFETY: these programs have one thread when they fork.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            work();
            libc::_exit(0);
        }
        assert!(libc::waitpid(child, &raw mut status, 0) == child && status == 0);
    }
}

pub struct Aio(pub usize);

impl Aio {
    pub fn new() -> Self {
        let mut id = 0_usize;
        assert_eq!(syscall(libc::SYS_io_setup, [512, (&raw mut id) as usize, 0, 0, 0]), 0);
        Self(id)
    }

    pub fn iocb(file: &File, opcode: u16, offset: i64, memory: usize, count: u64) -> libc::iocb {
        // SAFETY: an iocb is plain integers.
        let mut iocb: libc::iocb = unsafe { std::mem::zeroed() };
        (iocb.aio_fildes, iocb.aio_lio_opcode) = (file.as_raw_fd() as u32, opcode);
        (iocb.aio_offset, iocb.aio_buf, iocb.aio_nbytes) = (offset, memory as u64, count);
        iocb
    }

    pub fn submit(&self, iocbs: &[libc::iocb]) -> i64 {
        let list: Vec<_> = iocbs.iter().map(std::ptr::from_ref).collect();
        syscall(libc::SYS_io_submit, [self.0, list.len(), list.as_ptr() as usize, 0, 0])
    }

    pub fn reap(&self, call: i64, count: usize) {
        let (mut events, mut left) = (vec![[0_u64; 4]; count], count);
        // An io_uring that this thread has closed can cut the wait short.
        while left > 0 {
            let reaped = syscall(call, [self.0, left, left, events.as_mut_ptr() as usize, 0]);
            left -= usize::try_from(reaped).unwrap();
        }
    }
}

pub fn submit(ring: &mut IoUring, entries: &[Entry], wait_for: usize) {
    // SAFETY: every buffer is leaked.
    unsafe { ring.submission().push_multiple(entries) }.unwrap();
    ring.submit_and_wait(wait_for).unwrap();
}

/// Whether io_uring is older than Linux 5.17's.
pub fn is_old(ring: &IoUring) -> bool {
    !ring.params().is_feature_skip_cqe_on_success()
}

/// Every user_data is zero, unless the kernel is so old that its tracepoints show nothing else.
pub fn submit_traceably(ring: &mut IoUring, entries: &[Entry], wait_for: usize) {
    let step = u64::from(is_old(ring));
    let numbered = (0..).zip(entries).map(|(index, entry)| entry.clone().user_data(index * step));
    submit(ring, &Vec::from_iter(numbered), wait_for);
}

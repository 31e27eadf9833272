//! Synchronous calls: the `sync` mechanism, and every recorded call that was synchronous.

use std::io;
use std::time::Duration;

use iotape_traces::Op;

use super::calls::or_errno;
pub use super::null::pretend;
use super::queue::{Completion, Io, Queue};
use crate::clock::count_syscall;

const BLKDISCARD: libc::Ioctl = 0x1277;

pub struct Synchronous;

/// The `fallocate` mode for an allocation or a discard.
pub fn fallocate_mode(io: &Io) -> i32 {
    let punch = if io.op == Op::Discard {
        libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE
    } else {
        0
    };
    io.op_flags as i32 | punch
}

/// Makes the system call, and returns its result or a negated `errno`.
///
/// # Safety
///
/// The request's buffer and vectors must be valid.
pub unsafe fn call(io: &Io) -> i64 {
    let (fd, offset, length, flags) =
        (io.fd, io.offset as i64, io.length as usize, io.op_flags as i32);
    let whole = libc::iovec { iov_base: io.buffer.cast(), iov_len: length };
    let (vectors, count) =
        if io.segments > 0 { (io.vectors, io.segments.into()) } else { (&raw const whole, 1) };
    let plain = io.segments == 0 && flags == 0;
    count_syscall();
    // SAFETY: the caller vouches for the buffer and vectors; the other pointers are to locals.
    or_errno(unsafe {
        match io.op {
            Op::Read if plain => libc::pread(fd, whole.iov_base, length, offset) as i64,
            Op::Write if plain => libc::pwrite(fd, whole.iov_base, length, offset) as i64,
            Op::Read => libc::preadv2(fd, vectors, count, offset, flags) as i64,
            Op::Write => libc::pwritev2(fd, vectors, count, offset, flags) as i64,
            Op::Fsync => libc::fsync(fd).into(),
            Op::Fdatasync => libc::fdatasync(fd).into(),
            // Other file systems are none of a replay's business.
            Op::Sync | Op::Syncfs => libc::syncfs(fd).into(),
            Op::SyncRange => libc::sync_file_range(fd, offset, length as i64, io.op_flags).into(),
            Op::Truncate => libc::ftruncate(fd, offset).into(),
            Op::Discard if io.block_device => {
                libc::ioctl(fd, BLKDISCARD, &[io.offset, io.length]).into()
            }
            Op::Discard | Op::Allocate => {
                libc::fallocate(fd, fallocate_mode(io), offset, length as i64).into()
            }
            // It returns the error's number, and leaves `errno` alone.
            Op::Advise => return -i64::from(libc::posix_fadvise(fd, offset, length as i64, flags)),
            _ => return (-libc::EOPNOTSUPP).into(),
        }
    })
}

/// It supports nothing, so the replayer makes and times each call by itself.
impl Queue for Synchronous {
    fn supports(&self, _: Op) -> bool {
        false
    }

    unsafe fn submit(&self, batch: &[Io], done: &mut Vec<Completion>) -> io::Result<()> {
        // SAFETY: the caller vouches for each request's memory.
        let finish = |io: &Io| Completion { token: io.token, result: unsafe { call(io) } };
        done.extend(batch.iter().map(finish));
        Ok(())
    }

    fn reap(&self, _: u32, _: Duration, _: &mut Vec<Completion>) -> io::Result<()> {
        Ok(())
    }
}

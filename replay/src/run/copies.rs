//! Calls that move data from one descriptor to another, inside the kernel.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::LazyLock;

use iotape_traces::{Flags, Op, Request};

use crate::clock::count_syscall;
use crate::mechanism::{Io, or_errno, sync};
use crate::plan::usage::PIECE_BYTES;

/// These say that a file system cannot clone, or not those bytes; or that two are not one.
const REFUSALS: [i32; 4] = [libc::EOPNOTSUPP, libc::EXDEV, libc::EINVAL, libc::ENOSYS];

/// Stands for the pipe or the socket that a file was sent to.
static NOWHERE: LazyLock<Option<File>> =
    LazyLock::new(|| File::options().write(true).open("/dev/null").ok());

/// A file, and an offset in it.
#[derive(Clone, Copy)]
pub struct End {
    pub fd: RawFd,
    pub offset: u64,
}

/// Calls `step` with the bytes moved so far, until all are, or it moves none.
fn until_done(length: u64, mut step: impl FnMut(u64) -> i64) -> i64 {
    let mut moved = 0;
    loop {
        let result = step(moved);
        moved += result.max(0) as u64;
        if result <= 0 || moved >= length {
            return if moved == 0 { result } else { moved as i64 };
        }
    }
}

fn send(from: End, to: RawFd, length: u64) -> i64 {
    let mut offset = from.offset as i64;
    until_done(length, |moved| {
        count_syscall();
        // SAFETY: the only pointer is to a local.
        or_errno(unsafe { libc::sendfile(to, from.fd, &raw mut offset, (length - moved) as usize) }
            as i64)
    })
}

fn copy_range(from: End, to: End, length: u64) -> i64 {
    let (mut source, mut destination) = (from.offset as i64, to.offset as i64);
    until_done(length, |moved| {
        let left = (length - moved) as usize;
        count_syscall();
        // SAFETY: the only pointers are to locals.
        or_errno(unsafe {
            libc::copy_file_range(from.fd, &raw mut source, to.fd, &raw mut destination, left, 0)
        } as i64)
    })
}

fn clone(from: End, to: End, length: u64) -> i64 {
    let range = libc::file_clone_range {
        src_fd: from.fd.into(),
        src_offset: from.offset,
        src_length: length,
        dest_offset: to.offset,
    };
    count_syscall();
    // SAFETY: the call only reads the structure, which is the one that it takes.
    or_errno(unsafe { libc::ioctl(to.fd, libc::FICLONERANGE, &raw const range) }.into())
}

/// Copies between two files by the call that `destination` names, or else as `cp` would go on to. Gives
/// the result, and whether it had to go on so.
pub fn between(destination: &Request, from: End, to: End) -> (i64, bool) {
    let length = destination.length;
    let ways: [&dyn Fn() -> i64; 3] =
        [&|| clone(from, to, length), &|| copy_range(from, to, length), &|| {
            count_syscall();
            // SAFETY: the call takes no pointer.
            unsafe { libc::lseek(to.fd, to.offset as i64, libc::SEEK_SET) };
            send(from, to.fd, length)
        }];
    let first = match destination.op {
        Op::Clone => 0,
        _ if destination.flags.contains(Flags::COPY_RANGE) => 1,
        _ => 2,
    };
    let mut way = first;
    let mut result = ways[way]();
    while way < 2 && result < 0 && REFUSALS.contains(&(-result as i32)) {
        way += 1;
        result = ways[way]();
    }
    (if destination.op == Op::Clone { result.min(0) } else { result }, way != first)
}

/// Makes the one end of a copy that was a file.
///
/// # Safety
///
/// A write's buffer must be valid for its length, or for [`PIECE_BYTES`] if that is less.
pub unsafe fn one_end(io: &Io) -> i64 {
    if io.op == Op::Read {
        let nowhere = NOWHERE.as_ref().map_or(-1, AsRawFd::as_raw_fd);
        return send(End { fd: io.fd, offset: io.offset }, nowhere, io.length);
    }
    until_done(io.length, |moved| {
        let length = (io.length - moved).min(PIECE_BYTES);
        // SAFETY: the caller vouches for that much of the buffer, and there are no vectors.
        unsafe { sync::call(&Io { offset: io.offset + moved, length, segments: 0, ..*io }) }
    })
}

//! What the io_uring mechanisms share: a ring, submitting to it, and emptying its completions.

use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{Builder, EnterFlags, IoUring, opcode, squeue};
use iotape_traces::Op;
use parking_lot::Mutex;

use super::queue::{Completion, Io, Queue};
use crate::clock::{count_syscall, relax};

pub struct Ring {
    pub uring: IoUring,
    /// Whoever holds these may use the submission queue, and the completion queue.
    submitting: Mutex<()>,
    reaping: Mutex<()>,
}

impl Ring {
    pub fn new(builder: &mut Builder, depth: u32) -> io::Result<Self> {
        let entries = depth.next_power_of_two();
        let uring = match builder.clone().setup_submit_all().build(entries) {
            // Before Linux 5.18 a refused request ends its call, and `submit` makes another for the rest.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => builder.build(entries)?,
            other => other?,
        };
        Ok(Self { uring, submitting: Mutex::new(()), reaping: Mutex::new(()) })
    }

    /// Refuses a kernel whose `io_uring_enter` takes no timeout, which `get_events` needs.
    pub fn with_timed_waits(self) -> io::Result<Self> {
        match self.uring.params().is_feature_ext_arg() {
            true => Ok(self),
            false => Err(io::Error::other("this kernel's io_uring cannot wait with a timeout")),
        }
    }

    /// How many completions are waiting.
    pub fn ready(&self) -> u32 {
        let _reaping = self.reaping.lock();
        // SAFETY: the lock makes this the only view of the completion queue.
        unsafe { self.uring.completion_shared() }.len() as u32
    }

    fn take(&self, done: &mut Vec<Completion>) {
        let _reaping = self.reaping.lock();
        // SAFETY: the lock makes this the only view of the completion queue.
        let completions = unsafe { self.uring.completion_shared() };
        done.extend(
            completions.map(|cqe| Completion {
                token: cqe.user_data() as u32,
                result: cqe.result().into(),
            }),
        );
    }

    /// Asks the kernel for completions, and submits nothing.
    pub fn get_events(&self, minimum: u32, timeout: Duration) -> io::Result<()> {
        let timeout = Timespec::from(timeout);
        let arguments = SubmitArgs::new().timespec(&timeout);
        let flags = (EnterFlags::GETEVENTS | EnterFlags::EXT_ARG).bits();
        count_syscall();
        // SAFETY: `EXT_ARG` says that the argument is this type, and it outlives the call.
        match unsafe { self.uring.submitter().enter(0, minimum, flags, Some(&arguments)) } {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR)) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn enter(&self, count: usize, flags: EnterFlags) -> io::Result<usize> {
        count_syscall();
        // SAFETY: no argument is passed, and `submit`'s caller keeps each queued request's memory alive.
        match unsafe {
            self.uring.submitter().enter::<libc::sigset_t>(count as u32, 0, flags.bits(), None)
        } {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN)) => Ok(0),
            other => other,
        }
    }
}

fn entry(io: &Io) -> squeue::Entry {
    // A registered file's place goes where a descriptor would, and a flag tells them apart.
    let fd = Fd(io.registered_file.map_or(io.fd, |place| place as RawFd));
    let length = io.length as u32;
    macro_rules! transfer {
        ($opcode:ident, $($argument:expr),*) => {
            opcode::$opcode::new(fd, $($argument),*)
                .offset(io.offset)
                .rw_flags(io.op_flags as i32)
                .ioprio(io.priority)
                .build()
        };
    }
    let entry = match (io.op, u32::from(io.segments), io.registered_buffer) {
        (Op::Read, 0, None) => transfer!(Read, io.buffer, length),
        (Op::Write, 0, None) => transfer!(Write, io.buffer, length),
        (Op::Read, 0, Some(place)) => transfer!(ReadFixed, io.buffer, length, place),
        (Op::Write, 0, Some(place)) => transfer!(WriteFixed, io.buffer, length, place),
        (Op::Read, segments, _) => transfer!(Readv, io.vectors, segments),
        (Op::Write, segments, _) => transfer!(Writev, io.vectors, segments),
        (Op::Fsync, ..) => opcode::Fsync::new(fd).build(),
        (Op::Fdatasync, ..) => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
        (Op::SyncRange, ..) => {
            opcode::SyncFileRange::new(fd, length).offset(io.offset).flags(io.op_flags).build()
        }
        _ => opcode::Fallocate::new(fd, io.length)
            .offset(io.offset)
            .mode(super::sync::fallocate_mode(io))
            .build(),
    };
    let mut flags = squeue::Flags::empty();
    flags.set(squeue::Flags::ASYNC, io.force_async);
    flags.set(squeue::Flags::FIXED_FILE, io.registered_file.is_some());
    flags.set(squeue::Flags::IO_LINK, io.link == Some(false));
    flags.set(squeue::Flags::IO_HARDLINK, io.link == Some(true));
    entry.user_data(io.token.into()).flags(flags)
}

/// A way of learning of io_uring's completions.
pub trait Waiter: Send + Sync {
    const SPINS: bool = false;

    /// Returns whether the completion queue may be looked at.
    fn wait(&self, ring: &Ring, minimum: u32, timeout: Duration) -> io::Result<bool>;
}

pub struct Uring<W>(pub Ring, pub W);

impl<W: Waiter> Queue for Uring<W> {
    fn supports(&self, op: Op) -> bool {
        op.transfers()
            || !self.0.uring.params().is_setup_iopoll()
                && (op.syncs() || matches!(op, Op::Allocate | Op::Discard))
    }

    unsafe fn submit(&self, batch: &[Io], _: &mut Vec<Completion>) -> io::Result<()> {
        let ring = &self.0;
        let _submitting = ring.submitting.lock();
        // SAFETY: the lock makes this the only view of the submission queue.
        let mut queue = unsafe { ring.uring.submission_shared() };
        for io in batch {
            // SAFETY: the caller keeps the request's memory alive until it is reaped.
            while unsafe { queue.push(&entry(io)) }.is_err() {
                // A polling thread may post a completion before it moves the queue's head.
                queue.sync();
                relax();
            }
        }
        queue.sync();
        if ring.uring.params().is_setup_sqpoll() {
            return if queue.need_wakeup() {
                ring.enter(0, EnterFlags::SQ_WAKEUP).map(drop)
            } else {
                Ok(())
            };
        }
        let mut left = batch.len();
        while left > 0 {
            left -= ring.enter(left, EnterFlags::empty())?;
        }
        Ok(())
    }

    fn reap(&self, minimum: u32, timeout: Duration, done: &mut Vec<Completion>) -> io::Result<()> {
        if self.1.wait(&self.0, minimum, timeout)? {
            self.0.take(done);
        }
        Ok(())
    }

    fn spins(&self) -> bool {
        W::SPINS
    }

    fn register_files(&self, files: &[RawFd]) -> io::Result<()> {
        self.0.uring.submitter().register_files(files)
    }

    unsafe fn register_buffers(&self, buffers: &[libc::iovec]) -> io::Result<()> {
        // SAFETY: the caller keeps the memory for as long as the ring.
        unsafe { self.0.uring.submitter().register_buffers(buffers) }
    }

    fn adopt(&self) -> io::Result<()> {
        match self.0.uring.params().is_setup_single_issuer() {
            true => self.0.uring.submitter().register_enable_rings(),
            false => Ok(()),
        }
    }
}

//! Mechanisms submit and reap. They know nothing of time or batching.

mod aio;
mod aio_eventfd;
mod aio_getevents;
mod aio_ring;
mod eventfd;
mod null;
mod posix;
mod posix_notify;
mod posix_poll;
mod posix_suspend;
pub(crate) mod sync;
mod uring;
mod uring_eventfd;
mod uring_iopoll;
mod uring_poll;
mod uring_wait;

use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use iotape_traces::{Api, Op};

pub(crate) use posix_notify::SignalShield;

use crate::clock::{Spinning, monotonic_ns, nanoseconds, relax};
use crate::{Error, Mechanism};

/// One request, ready for the kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Io {
    /// Names it until it is reaped. It is below the queue's depth.
    pub token: u32,
    /// What to do.
    pub op: Op,
    /// The open file.
    pub fd: RawFd,
    /// Where in the file.
    pub offset: u64,
    /// How many bytes.
    pub length: u64,
    /// `length` bytes to read into or write from. Other requests may be using them too.
    pub buffer: *mut u8,
    /// The same bytes as `segments` vectors.
    pub vectors: *const libc::iovec,
    /// How many vectors, or 0 if the request is not vectored.
    pub segments: u16,
    /// `RWF_*` flags, the `fallocate` mode, or the `sync_file_range` flags.
    pub op_flags: u32,
    /// The I/O priority, or 0.
    pub priority: u16,
    /// Whether to skip io_uring's attempt to do it inline.
    pub force_async: bool,
    /// Whether the file is a block device.
    pub block_device: bool,
}

/// The end of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's token.
    pub token: u32,
    /// A byte count, zero, or a negated `errno`.
    pub result: i64,
}

/// One queue of some mechanism. Several threads may submit at once, while one reaps.
pub trait Queue: Send + Sync {
    /// Whether it can do this operation. The replayer makes a synchronous call for any other.
    fn supports(&self, op: Op) -> bool;

    /// Submits a batch, in one call where it can. Requests that are over at once, refused ones
    /// among them, go into `done`.
    ///
    /// # Safety
    ///
    /// Each request's file, buffer and vectors must stay valid until its completion is given,
    /// and its token must be below the queue's depth and not in flight.
    unsafe fn submit(&self, batch: &[Io], done: &mut Vec<Completion>) -> io::Result<()>;

    /// Adds to `done` every completion that is ready, after waiting up to `timeout` for there to
    /// be `minimum`. It may return early with fewer.
    fn reap(&self, minimum: u32, timeout: Duration, done: &mut Vec<Completion>) -> io::Result<()>;

    /// Whether `reap` burns CPU while it waits, so that it should not be called on an empty queue.
    fn spins(&self) -> bool {
        false
    }

    /// Called before the run, on the thread that will reap.
    fn adopt(&self) -> io::Result<()> {
        Ok(())
    }

    /// How many completions had to be found after their notification was lost.
    fn rescued(&self) -> u64 {
        0
    }
}

/// What the queues of one run share.
#[derive(Default)]
pub(crate) struct Kin {
    /// A ring whose polling thread the others join, so that pollers do not fill the CPUs.
    sqpoll_ring: Option<RawFd>,
}

impl Mechanism {
    /// The interface that it uses.
    pub fn api(self) -> Api {
        match self.name().split('-').next() {
            Some("aio") => Api::Aio,
            Some("uring") => Api::Uring,
            Some("posix") => Api::Posix,
            Some("sync") => Api::Sync,
            _ => Api::Imported,
        }
    }

    /// Whether this kernel lets this process use it. `uring-iopoll` needs a polled device too.
    pub fn check(self) -> Result<(), Error> {
        match self {
            Self::Recorded => Ok(()),
            _ => self.open(1, &mut Kin::default()).map(drop),
        }
    }

    /// Whether only the thread that submits can wait, so that threads cannot share a queue.
    pub(crate) fn is_per_thread(self) -> bool {
        matches!(self, Self::UringDefer | Self::PosixSuspend | Self::Sync | Self::Null)
    }

    pub(crate) fn open(self, depth: u32, kin: &mut Kin) -> Result<Box<dyn Queue>, Error> {
        fn boxed(queue: io::Result<impl Queue + 'static>) -> io::Result<Box<dyn Queue>> {
            Ok(Box::new(queue?))
        }
        let opened = match self {
            Self::AioGetevents => boxed(aio::Aio::<aio_getevents::Getevents>::open(depth)),
            Self::AioEventfd => boxed(aio::Aio::<aio_eventfd::Signalled>::open(depth)),
            Self::AioRing => boxed(aio::Aio::<aio_ring::Ring>::open(depth)),
            Self::Recorded | Self::UringWait => boxed(uring_wait::plain(depth)),
            Self::UringDefer => boxed(uring_wait::deferred(depth)),
            Self::UringSqpoll => boxed(uring_wait::sqpoll(depth, &mut kin.sqpoll_ring)),
            Self::UringEventfd => boxed(uring_eventfd::open(depth)),
            Self::UringPoll => boxed(uring_poll::open(depth)),
            Self::UringIopoll => boxed(uring_iopoll::open(depth)),
            Self::PosixPoll => boxed(Ok(posix::Posix::new(depth, posix_poll::Poll))),
            Self::PosixSuspend => boxed(Ok(posix::Posix::new(depth, posix_suspend::Suspend))),
            Self::PosixSignal => boxed(posix_notify::by_signal(depth)),
            Self::PosixThread => boxed(posix_notify::by_thread(depth)),
            Self::Sync => boxed(Ok(sync::Synchronous)),
            Self::Null => boxed(Ok(null::Null::default())),
        };
        opened.map_err(|cause| self.refusal(&cause))
    }

    fn refusal(self, cause: &io::Error) -> Error {
        let remedy = match (self.api(), cause.raw_os_error()) {
            (Api::Uring, Some(libc::EPERM)) => {
                "check kernel.io_uring_disabled, and a container's seccomp profile"
            }
            (Api::Aio, Some(libc::EAGAIN)) => "raise fs.aio-max-nr, or lower --depth",
            (_, Some(libc::ENOMEM)) => {
                "raise the locked-memory limit (ulimit -l), or lower --depth"
            }
            (_, Some(libc::ENOSYS | libc::EINVAL)) => {
                "this kernel lacks it; choose another --mechanism"
            }
            _ => "choose another --mechanism",
        };
        Error::Unsupported { mechanism: self.name().into(), reason: format!("{cause}; {remedy}") }
    }
}

/// Calls `ready` until it says so or the time is up, and at least once.
fn poll_until(timeout: Duration, mut ready: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    if ready()? || timeout.is_zero() {
        return Ok(());
    }
    let (_spinning, deadline) = (Spinning::begin(), monotonic_ns() + nanoseconds(timeout));
    while !ready()? && monotonic_ns() < deadline {
        relax();
    }
    Ok(())
}

/// Calls `wait` with the time that is left, until `ready` says so or the time is up.
fn wait_until(
    timeout: Duration,
    mut ready: impl FnMut() -> io::Result<bool>,
    mut wait: impl FnMut(Duration) -> io::Result<()>,
) -> io::Result<()> {
    let deadline = monotonic_ns() + nanoseconds(timeout);
    while !ready()? {
        match deadline.saturating_sub(monotonic_ns()) {
            0 => break,
            left => wait(Duration::from_nanos(left))?,
        }
    }
    Ok(())
}

/// A system call's return value, with failure as a negated `errno`.
fn or_errno(value: i64) -> i64 {
    if value < 0 {
        -i64::from(io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO))
    } else {
        value
    }
}

//! Mechanisms submit and reap. They know nothing of time or batching.

mod aio;
mod aio_eventfd;
mod aio_getevents;
mod aio_ring;
mod calls;
mod eventfd;
mod null;
mod posix;
mod posix_notify;
mod posix_poll;
mod posix_suspend;
mod queue;
pub(crate) mod sync;
mod uring;
mod uring_eventfd;
mod uring_iopoll;
mod uring_poll;
mod uring_wait;

use std::io;
use std::os::fd::RawFd;

use iotape_traces::Api;

pub(crate) use self::calls::{allows_real_time, libc_version, or_errno};
pub(crate) use self::posix_notify::SignalShield;
pub use self::queue::{Completion, Io, Queue};
use crate::{Error, Mechanism};

/// What the queues of one run share.
#[derive(Default)]
pub(crate) struct SharedPoller {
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
            _ => self.open(1, &mut SharedPoller::default()).map(drop),
        }
    }

    /// Whether only the thread that submits can wait, so that threads cannot share a queue.
    pub(crate) fn is_per_thread(self) -> bool {
        matches!(self, Self::UringDefer | Self::PosixSuspend | Self::Sync | Self::Null)
    }

    pub(crate) fn open(
        self,
        depth: u32,
        poller: &mut SharedPoller,
    ) -> Result<Box<dyn Queue>, Error> {
        fn boxed(queue: io::Result<impl Queue + 'static>) -> io::Result<Box<dyn Queue>> {
            Ok(Box::new(queue?))
        }
        let opened = match self {
            Self::AioGetevents => boxed(aio::Aio::<aio_getevents::Getevents>::open(depth)),
            Self::AioEventfd => boxed(aio::Aio::<aio_eventfd::Signalled>::open(depth)),
            Self::AioRing => boxed(aio::Aio::<aio_ring::Ring>::open(depth)),
            Self::Recorded | Self::UringWait => boxed(uring_wait::plain(depth)),
            Self::UringDefer => boxed(uring_wait::deferred(depth)),
            Self::UringSqpoll => boxed(uring_wait::sqpoll(depth, &mut poller.sqpoll_ring)),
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
            (Api::Aio, Some(libc::EAGAIN)) => "raise fs.aio-max-nr, or lower the depth",
            (_, Some(libc::ENOMEM)) => {
                "raise the locked-memory limit (ulimit -l), or lower the depth"
            }
            (_, Some(libc::ENOSYS | libc::EINVAL)) => {
                "this kernel lacks it; choose another mechanism"
            }
            _ => "choose another mechanism",
        };
        Error::Unsupported { mechanism: self.name().into(), reason: format!("{cause}; {remedy}") }
    }
}

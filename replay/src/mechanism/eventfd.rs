//! An eventfd watched by epoll.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, epoll, eventfd, poll};
use rustix::io::Errno;

use super::calls::or_errno;
use crate::clock::{count_syscall, timespec};

pub struct Watched {
    eventfd: OwnedFd,
    epoll: OwnedFd,
    has_pwait2: bool,
}

impl Watched {
    pub fn new() -> io::Result<Self> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &eventfd, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        let mut watched = Self { eventfd, epoll, has_pwait2: true };
        watched.has_pwait2 = watched.sleep(Duration::ZERO) != Err(Errno::NOSYS);
        Ok(watched)
    }

    pub fn fd(&self) -> RawFd {
        self.eventfd.as_raw_fd()
    }

    /// How many descriptors are ready. `epoll_wait` would round the timeout to milliseconds, so before
    /// Linux 5.11 the epoll itself is polled.
    fn sleep(&self, timeout: Duration) -> Result<usize, Errno> {
        let timeout = timespec(timeout);
        if !self.has_pwait2 {
            return poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], Some(&timeout));
        }
        let mut event = libc::epoll_event { events: 0, u64: 0 };
        // SAFETY: there is room for the one event asked for, and the timeout outlives the call.
        let ready = or_errno(unsafe {
            libc::syscall(
                libc::SYS_epoll_pwait2,
                self.epoll.as_raw_fd(),
                &raw mut event,
                1,
                &raw const timeout,
                0_usize,
                0_usize,
            )
        });
        usize::try_from(ready).map_err(|_| Errno::from_raw_os_error(-ready as i32))
    }

    /// Waits to be signalled, and returns how often it was: 0 if the time ran out.
    pub fn wait(&self, timeout: Duration) -> io::Result<u64> {
        count_syscall();
        match self.sleep(timeout) {
            Ok(1..) => {}
            Ok(0) | Err(Errno::INTR) => return Ok(0),
            Err(error) => return Err(error.into()),
        }
        let mut count = [0; 8];
        count_syscall();
        match rustix::io::read(&self.eventfd, &mut count) {
            Ok(_) | Err(Errno::AGAIN) => Ok(u64::from_ne_bytes(count)),
            Err(error) => Err(error.into()),
        }
    }
}

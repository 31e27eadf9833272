//! An eventfd watched by epoll.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::io::Errno;

use super::calls::or_errno;
use crate::clock::{count_syscall, timespec};

pub struct Watched {
    eventfd: OwnedFd,
    epoll: OwnedFd,
}

impl Watched {
    pub fn new() -> io::Result<Self> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &eventfd, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        Ok(Self { eventfd, epoll })
    }

    pub fn fd(&self) -> RawFd {
        self.eventfd.as_raw_fd()
    }

    /// Waits to be signalled, and returns how often it was: 0 if the time ran out.
    pub fn wait(&self, timeout: Duration) -> io::Result<u64> {
        let (mut event, timeout) = (libc::epoll_event { events: 0, u64: 0 }, timespec(timeout));
        count_syscall();
        // SAFETY: there is room for the one event asked for, and the timeout outlives the call.
        // The older `epoll_wait` would round the timeout to milliseconds.
        let ready = unsafe {
            libc::syscall(
                libc::SYS_epoll_pwait2,
                self.epoll.as_raw_fd(),
                &raw mut event,
                1,
                &raw const timeout,
                0_usize,
                0_usize,
            )
        };
        match or_errno(ready) {
            1 => {}
            code if code == 0 || code == -i64::from(libc::EINTR) => return Ok(0),
            code => return Err(io::Error::from_raw_os_error(-code as i32)),
        }
        let mut count = [0; 8];
        count_syscall();
        match rustix::io::read(&self.eventfd, &mut count) {
            Ok(_) | Err(Errno::AGAIN) => Ok(u64::from_ne_bytes(count)),
            Err(error) => Err(error.into()),
        }
    }
}

//! `uring-wait`, `uring-defer` and `uring-sqpoll`: three set-ups that all block in `io_uring_enter`.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use io_uring::IoUring;

use super::uring::{Ring, Uring, Waiter};

const SQPOLL_IDLE_MS: u32 = 100;

pub struct Enter {
    /// Completions reach the queue only when the kernel is entered.
    deferred: bool,
}

pub fn plain(depth: u32) -> io::Result<Uring<Enter>> {
    Ok(Uring(
        Ring::new(&mut IoUring::builder(), depth)?.with_timed_waits()?,
        Enter { deferred: false },
    ))
}

pub fn deferred(depth: u32) -> io::Result<Uring<Enter>> {
    let mut builder = IoUring::builder();
    // Disabled at first, because the single issuer is whichever thread enables it.
    builder.setup_single_issuer().setup_defer_taskrun().setup_r_disabled();
    Ok(Uring(Ring::new(&mut builder, depth)?, Enter { deferred: true }))
}

pub fn sqpoll(depth: u32, first: &mut Option<RawFd>) -> io::Result<Uring<Enter>> {
    let mut builder = IoUring::builder();
    builder.setup_sqpoll(SQPOLL_IDLE_MS);
    if let Some(first) = *first {
        builder.setup_attach_wq(first);
    }
    let ring = Ring::new(&mut builder, depth)?.with_timed_waits()?;
    first.get_or_insert(ring.uring.as_raw_fd());
    Ok(Uring(ring, Enter { deferred: false }))
}

impl Waiter for Enter {
    fn wait(&self, ring: &Ring, minimum: u32, timeout: Duration) -> io::Result<bool> {
        if ring.ready() < minimum && (self.deferred || !timeout.is_zero()) {
            ring.get_events(if timeout.is_zero() { 0 } else { minimum }, timeout)?;
        }
        Ok(true)
    }
}

//! `uring-eventfd`: the ring signals a registered eventfd, which epoll watches.

use std::io;
use std::time::Duration;

use io_uring::IoUring;

use super::calls::wait_until;
use super::eventfd::Watched;
use super::uring::{Ring, Uring, Waiter};

pub struct Signalled(Watched);

pub fn open(depth: u32) -> io::Result<Uring<Signalled>> {
    let (ring, watched) = (Ring::new(&mut IoUring::builder(), depth)?, Watched::new()?);
    ring.uring.submitter().register_eventfd(watched.fd())?;
    Ok(Uring(ring, Signalled(watched)))
}

impl Waiter for Signalled {
    fn wait(&self, ring: &Ring, minimum: u32, timeout: Duration) -> io::Result<bool> {
        // One signal may stand for many completions, so it is the queue that says how many.
        let signalled = std::cell::Cell::new(false);
        let wait =
            |left| self.0.wait(left).map(|count| signalled.set(signalled.get() || count > 0));
        if timeout.is_zero() {
            wait(timeout)?;
        } else {
            wait_until(timeout, || Ok(signalled.get() && ring.ready() >= minimum), wait)?;
        }
        Ok(signalled.get())
    }
}

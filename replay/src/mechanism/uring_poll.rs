//! `uring-poll`: spins on the completion queue.

use std::io;
use std::time::Duration;

use io_uring::IoUring;

use super::calls::poll_until;
use super::uring::{Ring, Uring, Waiter};

pub struct Poll;

pub fn open(depth: u32) -> io::Result<Uring<Poll>> {
    Ok(Uring(Ring::new(&mut IoUring::builder(), depth)?, Poll))
}

impl Waiter for Poll {
    const SPINS: bool = true;

    fn wait(&self, ring: &Ring, minimum: u32, timeout: Duration) -> io::Result<bool> {
        poll_until(timeout, || Ok(ring.ready() >= minimum)).map(|()| true)
    }
}

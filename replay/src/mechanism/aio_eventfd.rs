//! `aio-eventfd`: each completion signals an eventfd, which epoll watches.

use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use super::aio::{Context, Reaper};
use super::calls::wait_until;
use super::eventfd::Watched;
use super::queue::Completion;

pub struct Signalled(Watched);

impl Reaper for Signalled {
    fn new(_: &Context) -> io::Result<Self> {
        Watched::new().map(Self)
    }

    fn reap(
        &self,
        context: &Context,
        minimum: u32,
        timeout: Duration,
        done: &mut Vec<Completion>,
    ) -> io::Result<()> {
        let signals = std::cell::Cell::new(0);
        let wait = |left| self.0.wait(left).map(|count| signals.set(signals.get() + count));
        if timeout.is_zero() {
            wait(timeout)?;
        } else {
            wait_until(timeout, || Ok(signals.get() >= minimum.into()), wait)?;
        }
        // Every event is in the ring before its signal, so these calls never block.
        let (start, mut before) = (done.len(), usize::MAX);
        while done.len() - start < signals.get() as usize
            && std::mem::replace(&mut before, done.len()) != done.len()
        {
            context.getevents(0, Duration::ZERO, done)?;
        }
        Ok(())
    }

    fn eventfd(&self) -> Option<RawFd> {
        Some(self.0.fd())
    }
}

//! `aio-getevents`: blocks in `io_getevents`, with the reap batch as `min_nr`.

use std::io;
use std::time::Duration;

use super::aio::{Context, Reaper};
use super::queue::Completion;

pub struct Getevents;

impl Reaper for Getevents {
    fn new(_: &Context) -> io::Result<Self> {
        Ok(Self)
    }

    fn reap(
        &self,
        context: &Context,
        minimum: u32,
        timeout: Duration,
        done: &mut Vec<Completion>,
    ) -> io::Result<()> {
        context.getevents(minimum, timeout, done)
    }
}

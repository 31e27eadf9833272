//! `posix-poll`: calls `aio_error` on everything in flight, over and over.

use std::io;
use std::time::Duration;

use super::calls::poll_until;
use super::posix::{Blocks, Notice};
use super::queue::Completion;

pub struct Poll;

impl Notice for Poll {
    const SPINS: bool = true;

    fn reap(
        &self,
        blocks: &Blocks,
        minimum: u32,
        timeout: Duration,
        done: &mut Vec<Completion>,
    ) -> io::Result<()> {
        let wanted = done.len() + minimum as usize;
        poll_until(timeout, || {
            blocks.collect(|_| true, done);
            Ok(done.len() >= wanted)
        })
    }
}

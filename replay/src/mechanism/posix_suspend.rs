//! `posix-suspend`: blocks in `aio_suspend`.

use std::io;
use std::time::Duration;

use super::calls::wait_until;
use super::posix::{Blocks, Notice};
use super::queue::Completion;

pub struct Suspend;

impl Notice for Suspend {
    fn reap(
        &self,
        blocks: &Blocks,
        minimum: u32,
        timeout: Duration,
        done: &mut Vec<Completion>,
    ) -> io::Result<()> {
        let wanted = done.len() + minimum as usize;
        let ready = || {
            blocks.collect(|_| true, done);
            Ok(done.len() >= wanted)
        };
        wait_until(timeout, ready, |left| {
            let list: Vec<_> = blocks
                .in_flight
                .lock()
                .iter()
                .map(|&token| blocks.get(token).cast_const())
                .collect();
            let left = libc::timespec {
                tv_sec: left.as_secs() as i64,
                tv_nsec: left.subsec_nanos().into(),
            };
            // SAFETY: every block in the list is in flight, and the timeout outlives the call.
            // It fails only for a timeout or a signal, and the caller looks again either way.
            unsafe { libc::aio_suspend(list.as_ptr(), list.len() as i32, &raw const left) };
            Ok(())
        })
    }
}

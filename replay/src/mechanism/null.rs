//! `null`: every request succeeds at once, with no I/O.

use std::io;
use std::time::Duration;

use iotape_traces::Op;
use parking_lot::Mutex;

use super::queue::{Completion, Io, Queue};

#[derive(Default)]
pub struct Null(Mutex<Vec<Completion>>);

pub fn pretend(io: &Io) -> i64 {
    if io.op.transfers() { io.length as i64 } else { 0 }
}

impl Queue for Null {
    fn supports(&self, _: Op) -> bool {
        true
    }

    unsafe fn submit(&self, batch: &[Io], _: &mut Vec<Completion>) -> io::Result<()> {
        self.0
            .lock()
            .extend(batch.iter().map(|io| Completion { token: io.token, result: pretend(io) }));
        Ok(())
    }

    fn reap(&self, _: u32, _: Duration, done: &mut Vec<Completion>) -> io::Result<()> {
        done.append(&mut self.0.lock());
        Ok(())
    }
}

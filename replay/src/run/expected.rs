//! What a request has to achieve for the run to be a replay of it. One that fails is often quick.

use std::sync::atomic::{AtomicU64, Ordering};

use iotape_traces::{Op, Request};

/// The kernel moves no more in one call.
const MOST_BYTES: u64 = 0x7fff_0000;

#[derive(Clone, Copy, Default)]
pub enum Expected {
    /// It failed in the trace too, or the application was ready for it to.
    #[default]
    Anything,
    /// It succeeds, and moves at least this much.
    Bytes(u32),
}

/// The requests that fell short of that.
#[derive(Default)]
pub struct Shortfalls {
    pub errors: AtomicU64,
    pub short_transfers: AtomicU64,
}

impl Expected {
    /// `length` is the request's in this run. `had_eagain` says that the trace has such refusals.
    #[inline]
    pub fn of(request: &Request, length: u64, had_eagain: bool) -> Self {
        // Whether one that may not wait is refused depends on the moment. A call can be made again.
        let may_be_refused = had_eagain
            && request.queue.is_some()
            && request.op_flags as i32 & libc::RWF_NOWAIT != 0;
        // A read whose result was not seen may have met the end of its file.
        let has_known_size =
            request.op == Op::Write || request.op == Op::Read && request.result.is_some();
        if request.failed() || may_be_refused && request.op.transfers() {
            Self::Anything
        } else if !has_known_size {
            Self::Bytes(0)
        } else {
            Self::Bytes(request.bytes().min(length).min(MOST_BYTES) as u32)
        }
    }

    #[inline]
    pub fn is_met_by(self, result: i64) -> bool {
        !matches!(self, Self::Bytes(least) if result < least.into())
    }

    #[inline]
    pub fn check(self, result: i64, shortfalls: &Shortfalls) {
        if !self.is_met_by(result) {
            let count = if result < 0 { &shortfalls.errors } else { &shortfalls.short_transfers };
            count.fetch_add(1, Ordering::Relaxed);
        }
    }
}

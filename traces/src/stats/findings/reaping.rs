//! Tells a thread that was slow to reap from one that could not, as it was blocked in its submit calls.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{Request, limits};

/// A shorter submit call is only work.
const BLOCKED_NS: u64 = 200_000;

/// A thread's time in the longer calls.
#[derive(Clone, Copy, Default)]
struct Blocked {
    total_ns: u64,
    /// When the latest of those returned.
    until: u64,
}

impl Blocked {
    /// Up to a time that is no earlier than the start of the latest.
    fn up_to(self, time: u64) -> u64 {
        self.total_ns.saturating_sub(self.until.saturating_sub(time))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Waiting {
    /// When to look at its thread next: at `complete`, and then at `reap`.
    look_at: u64,
    complete: u64,
    reap: u64,
    thread: u32,
    blocked_before: Option<u64>,
}

/// A completion that waited long.
pub struct LateReap {
    pub complete: u64,
    pub delay: u64,
    /// Whether its thread spent most of that time blocked.
    pub was_blocked: bool,
}

#[derive(Default)]
pub struct Reaping {
    /// By thread.
    blocked: Vec<Blocked>,
    waiting: BinaryHeap<Reverse<Waiting>>,
}

impl Reaping {
    /// Takes each asynchronous request in turn, after [`next_judged`](Self::next_judged) up to its submit.
    #[inline]
    pub fn submit_call(&mut self, request: &Request) {
        let Some(accept) = request.accept.filter(|accept| accept - request.submit >= BLOCKED_NS)
        else {
            return;
        };
        let thread = request.thread.0 as usize;
        self.blocked.resize(self.blocked.len().max(thread + 1), Blocked::default());
        let blocked = &mut self.blocked[thread];
        // The requests of a batch share their call.
        blocked.total_ns += accept.saturating_sub(request.submit.max(blocked.until));
        blocked.until = blocked.until.max(accept);
    }

    pub fn add(&mut self, request: &Request, complete: u64, reap: u64) {
        if self.waiting.len() < limits::IN_FLIGHT {
            let thread = request.thread.0;
            self.waiting.push(Reverse(Waiting {
                look_at: complete,
                complete,
                reap,
                thread,
                blocked_before: None,
            }));
        }
    }

    /// The next of those that were reaped by `now`.
    #[inline]
    pub fn next_judged(&mut self, now: u64) -> Option<LateReap> {
        while self.waiting.peek()?.0.look_at <= now {
            let Reverse(own) = self.waiting.pop()?;
            let blocked =
                self.blocked.get(own.thread as usize).map_or(0, |thread| thread.up_to(own.look_at));
            let Some(before) = own.blocked_before else {
                self.waiting.push(Reverse(Waiting {
                    look_at: own.reap,
                    blocked_before: Some(blocked),
                    ..own
                }));
                continue;
            };
            let delay = own.reap - own.complete;
            return Some(LateReap {
                complete: own.complete,
                delay,
                was_blocked: blocked.saturating_sub(before) > delay / 2,
            });
        }
        None
    }
}

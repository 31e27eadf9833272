//! The causal engine: a request's cue says when it is due, from when others got where in this run.
//!
//! Cues only point back in the trace, so following them cannot deadlock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use iotape_traces::Milestone;
use parking_lot::Mutex;

/// Further back than the feeder ever is ahead of the workers.
const FAR_BEHIND: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiter {
    Worker(usize),
    /// By its vertex's id.
    Point(u64),
}

/// When one request reached each milestone in this run, and who is waiting to know.
#[derive(Default)]
pub struct Marks {
    /// One more than the time, or 0.
    times: [AtomicU64; 3],
    waiters: Mutex<Vec<Waiter>>,
    worker: usize,
}

/// A time, or else the worker whose request has yet to get there.
pub type Reached = Result<u64, usize>;

impl Marks {
    pub fn of(worker: usize) -> Arc<Self> {
        Arc::new(Self { worker, ..Self::default() })
    }

    /// Returns those who are to look again.
    #[inline]
    pub fn reach(&self, milestone: Milestone, now: u64) -> Vec<Waiter> {
        self.times[milestone as usize].store(now + 1, Ordering::Release);
        std::mem::take(&mut self.waiters.lock())
    }

    #[inline]
    fn time(&self, milestone: Milestone) -> Option<u64> {
        self.times[milestone as usize].load(Ordering::Acquire).checked_sub(1)
    }

    /// If it has not been reached, `waiter` will be among those that [`reach`](Self::reach) returns.
    #[inline]
    fn reached(&self, milestone: Milestone, waiter: Waiter) -> Reached {
        if let Some(time) = self.time(milestone) {
            return Ok(time);
        }
        let mut waiters = self.waiters.lock();
        if let Some(time) = self.time(milestone) {
            return Ok(time);
        }
        if !waiters.contains(&waiter) {
            waiters.push(waiter);
        }
        Err(self.worker)
    }
}

/// Requests whose ends are waited for together: the first so many, in whatever order they end.
#[derive(Default)]
pub struct Stream(Mutex<Members>);

#[derive(Default)]
struct Members {
    /// How many have ended and been let go, and when the last of those did.
    ended: u64,
    ended_at: u64,
    rest: VecDeque<Arc<Marks>>,
}

impl Members {
    fn let_go(&mut self, count: u64) {
        while self.ended < count
            && let Some(time) = self.rest.front().and_then(|marks| marks.time(Milestone::End))
        {
            self.rest.pop_front();
            self.ended += 1;
            self.ended_at = self.ended_at.max(time);
        }
    }
}

impl Stream {
    /// A wait for all that it has been given so far.
    pub fn so_far(self: &Arc<Self>) -> Awaited {
        let members = self.0.lock();
        Awaited::Ends { stream: Arc::clone(self), count: members.ended + members.rest.len() as u64 }
    }

    fn reached(&self, count: u64, waiter: Waiter) -> Reached {
        let mut members = self.0.lock();
        while members.ended < count {
            // The newest is the likeliest to end last, so waiting for that saves wake-ups.
            members.rest[(count - members.ended - 1) as usize].reached(Milestone::End, waiter)?;
            members.rest[0].reached(Milestone::End, waiter)?;
            members.let_go(count);
        }
        Ok(members.ended_at)
    }
}

/// Gives streams their members, and lets go of those that nobody has come to wait for.
#[derive(Default)]
pub struct Enrolment {
    latest: VecDeque<(Arc<Stream>, u64)>,
}

impl Enrolment {
    pub fn add(&mut self, stream: &Arc<Stream>, marks: &Arc<Marks>) {
        let mut members = stream.0.lock();
        members.rest.push_back(Arc::clone(marks));
        self.latest.push_back((Arc::clone(stream), members.ended + members.rest.len() as u64));
        drop(members);
        if self.latest.len() > FAR_BEHIND
            && let Some((old, count)) = self.latest.pop_front()
        {
            old.0.lock().let_go(count);
        }
    }
}

#[derive(Clone)]
pub enum Awaited {
    Milestone { marks: Arc<Marks>, milestone: Milestone, delay_ns: u64 },
    Ends { stream: Arc<Stream>, count: u64 },
}

/// One request's part in an order.
pub struct Cue {
    pub own: Arc<Marks>,
    pub awaited: Vec<Awaited>,
}

impl Cue {
    /// When what it waits for lets it go. Until that is known, `waiter` will be told when it may be.
    #[inline]
    pub fn ready(&self, waiter: Waiter) -> Reached {
        self.ready_less(0, waiter)
    }

    /// The same, with up to this much taken off each delay.
    #[inline]
    pub fn ready_less(&self, spared_ns: u64, waiter: Waiter) -> Reached {
        let mut ready = 0;
        for awaited in &self.awaited {
            ready = ready.max(match awaited {
                Awaited::Milestone { marks, milestone, delay_ns } => {
                    marks.reached(*milestone, waiter)? + delay_ns.saturating_sub(spared_ns)
                }
                Awaited::Ends { stream, count } => stream.reached(*count, waiter)?,
            });
        }
        Ok(ready)
    }

    /// How much of some work cannot begin before all that it waits for has happened.
    pub fn late_part(&self, work_ns: u64) -> u64 {
        let delay = |awaited: &Awaited| match awaited {
            Awaited::Milestone { delay_ns, .. } => *delay_ns,
            Awaited::Ends { .. } => 0,
        };
        self.awaited.iter().map(delay).fold(work_ns, u64::min)
    }
}

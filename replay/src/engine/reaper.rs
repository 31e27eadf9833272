//! Collects one queue's completions, on a worker between submits or on a thread of its own.

use std::sync::atomic::Ordering;
use std::time::Duration;

use iotape_traces::{QueueId, Wait};

use super::journal::Counters;
use super::{Run, Slot};
use crate::Error;
use crate::clock::{Clock, NEVER, nanoseconds, take_syscalls};
use crate::error::Doing;
use crate::mechanism::Completion;

/// The longest that a thread waits without looking whether the run is over.
pub const PATIENCE_NS: u64 = 50_000_000;
/// Asking the kernel whether a wait really slept costs two system calls, so only some are asked.
const WATCH_ONE_IN: u64 = 13;

pub struct Reaper<'a> {
    run: &'a Run,
    index: usize,
    pub slot: &'a Slot,
    done: Vec<Completion>,
    /// When the wait for the current batch began.
    waiting_since: Option<u64>,
    waits: u64,
}

fn sleeps_so_far() -> i64 {
    // SAFETY: `rusage` is plain integers, and the call only fills it in.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_nvcsw
    }
}

impl<'a> Reaper<'a> {
    pub fn new(run: &'a Run, index: usize) -> Self {
        Self {
            run,
            index,
            slot: &run.slots[index],
            done: Vec::new(),
            waiting_since: None,
            waits: 0,
        }
    }

    pub fn in_flight(&self) -> u32 {
        self.slot.in_flight.load(Ordering::SeqCst)
    }

    /// Waits for a batch of completions until `deadline` at the latest, and returns the time then.
    pub fn reap(
        &mut self,
        clock: &impl Clock,
        now: u64,
        deadline: u64,
        counters: &mut Counters,
    ) -> Result<u64, Error> {
        let in_flight = self.in_flight().max(1);
        let recorded = self.slot.recorded_minimum.load(Ordering::Relaxed).max(1);
        let mut minimum = self.run.policy.reap_minimum(in_flight, recorded).clamp(1, in_flight);
        let mut deadline = deadline.min(now + PATIENCE_NS);
        if minimum > 1 {
            let window = self.run.policy.reap_window().map_or(NEVER, nanoseconds);
            match self.waiting_since.get_or_insert(now).saturating_add(window) {
                closes if closes <= now => minimum = 1,
                // A mere glance would break up the batch.
                _ if deadline <= now => return Ok(now),
                closes => deadline = deadline.min(closes),
            }
        }

        let timeout = Duration::from_nanos(deadline.saturating_sub(now));
        let may_sleep = !timeout.is_zero() && !self.slot.queue.spins() && !self.run.is_null;
        let watched = (may_sleep && self.waits.is_multiple_of(WATCH_ONE_IN)).then(sleeps_so_far);
        self.slot.queue.reap(minimum, timeout, &mut self.done).doing("wait for completions")?;
        let (end, count) = (clock.now(), self.done.len() as u64);
        if count == 0 {
            return Ok(end);
        }
        if let Some(before) = watched {
            counters.sampled += count;
            counters.slept += if sleeps_so_far() > before { count } else { 0 };
        }
        self.waits += u64::from(may_sleep);
        counters.completions += count;
        counters.awaited += if may_sleep { count } else { 0 };
        self.waiting_since = None;
        let mut wait = Wait::new(now, end, self.slot.waiter, QueueId(self.index as u32), minimum);
        wait.reaped = Some(count as u32);
        settle(self.run, self.slot, &mut self.done, end, Some(wait));
        Ok(end)
    }

    /// The life of a reaping thread.
    pub fn serve(mut self, clock: &impl Clock) -> Result<(), Error> {
        while !self.run.state.over.load(Ordering::SeqCst) {
            let (now, mut counters) = (clock.now(), Counters::default());
            if self.in_flight() == 0 && self.slot.queue.spins() {
                clock.sleep_until(now + PATIENCE_NS);
            } else {
                self.reap(clock, now, NEVER, &mut counters)?;
            }
            counters.syscalls = take_syscalls();
            let mut totals = self.run.state.reapers.lock();
            *totals = totals.combine(counters, u64::wrapping_add);
        }
        Ok(())
    }
}

/// Records completions, frees their tokens, and wakes whoever they were holding up.
pub fn settle(
    run: &Run,
    slot: &Slot,
    done: &mut Vec<Completion>,
    time: u64,
    mut wait: Option<Wait>,
) {
    let (count, minimum) = (done.len() as u32, wait.map_or(0, |wait| wait.minimum));
    let tickets = &mut *slot.tickets.lock();
    let worker_of = |completion: &Completion| tickets.issued[completion.token as usize].worker;
    for group in done.chunk_by(|a, b| worker_of(a) == worker_of(b)) {
        let mut journal = run.posts[worker_of(&group[0])].journal.lock();
        journal.waits.extend(wait.take());
        for completion in group {
            let ticket = &tickets.issued[completion.token as usize];
            journal.update(ticket.sequence, |update| {
                (update.reap, update.result, update.reap_minimum) =
                    (Some(time), Some(completion.result), minimum);
            });
            ticket.membership.iter().for_each(|member| run.state.gates.lock().finish(member, time));
        }
    }
    tickets.free.extend(done.drain(..).map(|completion| completion.token));
    slot.reserved.fetch_sub(count, Ordering::SeqCst);
    slot.in_flight.fetch_sub(count, Ordering::SeqCst);
    if run.posts.len() > 1 || slot.inline.is_none() {
        run.wake_workers(false);
    }
}

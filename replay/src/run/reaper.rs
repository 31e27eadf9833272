//! Collects one queue's completions, on a worker between submits or on a thread of its own.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Duration;

use iotape_traces::{Milestone, QueueId, Wait};

use super::journal::Counters;
use super::shared::{Ending, Run, Slot};
use crate::Error;
use crate::clock::{Clock, NEVER, nanoseconds, take_syscalls};
use crate::error::Doing;
use crate::mechanism::Completion;

/// Asking the kernel whether a wait really slept costs two system calls, so only some are asked.
const WATCH_ONE_IN: u64 = 13;

pub struct Reaper<'a> {
    run: &'a Run,
    index: usize,
    pub slot: &'a Slot,
    done: Vec<Completion>,
    /// Those beyond what the application took at a time. They wait as if they were still in the queue.
    left_behind: VecDeque<Completion>,
    /// How many have been settled.
    pub reaped: u64,
    batch: Option<Wanted>,
    waits: u64,
}

/// The batch of completions being waited for.
struct Wanted {
    minimum: u32,
    since: u64,
    /// From then on, one will do.
    closes: u64,
}

impl Wanted {
    fn new(run: &Run, slot: &Slot, now: u64) -> Self {
        let in_flight = slot.in_flight().max(1);
        let recorded = slot.recorded_minimum.load(Ordering::Relaxed).max(1);
        let minimum = run.policy.reap_minimum(in_flight, recorded).clamp(1, in_flight);
        let window = run.policy.reap_window().filter(|_| minimum > 1);
        Self {
            minimum,
            since: now,
            closes: window.map_or(NEVER, |window| now + nanoseconds(window)),
        }
    }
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
        let (done, left_behind) = Default::default();
        Self {
            run,
            index,
            slot: &run.slots[index],
            done,
            left_behind,
            reaped: 0,
            batch: None,
            waits: 0,
        }
    }

    /// Waits for a batch of completions until `deadline` at the latest, and returns the time then.
    /// It takes no more than `most`, unless its batch is larger.
    pub fn reap(
        &mut self,
        clock: &impl Clock,
        now: u64,
        deadline: u64,
        most: u64,
        counters: &mut Counters,
    ) -> Result<u64, Error> {
        let batch = self.batch.get_or_insert_with(|| Wanted::new(self.run, self.slot, now));
        // A request that the kernel refused left the queue without ever being reaped.
        batch.minimum = batch.minimum.min(self.slot.in_flight().max(1));
        let (minimum, closes) =
            if now < batch.closes { (batch.minimum, batch.closes) } else { (1, NEVER) };
        let began = batch.since;
        let most = most.clamp(minimum.into(), u32::MAX.into()) as usize;
        let room = most.saturating_sub(self.done.len()).min(self.left_behind.len());
        self.done.extend(self.left_behind.drain(..room));
        let before = self.done.len();
        let timeout = deadline.min(closes).min(now + self.run.patience_ns).saturating_sub(now);
        let missing = minimum.saturating_sub(before as u32);
        let timeout = Duration::from_nanos(if missing == 0 { 0 } else { timeout });
        let may_sleep = !timeout.is_zero() && !self.slot.queue.spins() && !self.run.is_null;
        let watched = (may_sleep && self.waits.is_multiple_of(WATCH_ONE_IN)).then(sleeps_so_far);
        if missing > 0 {
            self.slot.queue.reap(missing, timeout, &mut self.done).doing("wait for completions")?;
        }
        let end = clock.now();
        let count = (self.done.len() - before) as u64;
        if count > 0 {
            let slept = watched.is_some_and(|before| sleeps_so_far() > before);
            counters.sampled += if watched.is_some() { count } else { 0 };
            counters.slept += if slept { count } else { 0 };
            counters.completions += count;
            counters.awaited += if may_sleep { count } else { 0 };
            self.waits += u64::from(may_sleep);
        }
        // A thread that had to wake early keeps what it got until the batch is whole.
        if (self.done.len() as u32) < minimum {
            self.batch.take_if(|batch| batch.minimum == 1);
            return Ok(end);
        }
        self.batch = None;
        if self.done.len() > most {
            self.left_behind.extend(self.done.drain(most..));
        }
        self.reaped += self.done.len() as u64;
        let mut wait =
            Wait::new(began, end, self.slot.plan.waiter, QueueId(self.index as u32), minimum);
        wait.reaped = Some(self.done.len() as u32);
        settle(self.run, self.slot, &mut self.done, end, Some(wait), self.slot.plan.inline);
        Ok(end)
    }

    /// One turn of a reaping thread.
    pub fn serve(&mut self, clock: &impl Clock) -> Result<(), Error> {
        let now = clock.now();
        let mut counters = Counters::default();
        if self.slot.in_flight() == 0 && self.slot.queue.spins() {
            clock.sleep_until(now + self.run.patience_ns);
        } else {
            self.reap(clock, now, NEVER, u64::MAX, &mut counters)?;
        }
        counters.syscalls = take_syscalls();
        let mut totals = self.run.state.reapers.lock();
        *totals = totals.combine(counters, u64::wrapping_add);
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
    by: Option<usize>,
) {
    let count = done.len() as u32;
    let minimum = wait.map_or(0, |wait| wait.minimum);
    let tickets = &mut *slot.tickets.lock();
    let worker_of = |completion: &Completion| tickets.issued[completion.token as usize].worker;
    for group in done.chunk_by(|a, b| worker_of(a) == worker_of(b)) {
        let mut journal = run.posts[worker_of(&group[0])].journal.lock();
        journal.waits.extend(wait.take());
        for completion in group {
            let ticket = &tickets.issued[completion.token as usize];
            journal.update(ticket.sequence, |update| {
                update.reap = Some(time);
                update.result = Some(completion.result);
                update.reap_minimum = minimum;
            });
            ticket.expected.check(completion.result, &run.state.shortfalls);
        }
    }
    for completion in done.drain(..) {
        let ticket = &mut tickets.issued[completion.token as usize];
        ticket.file = None;
        let marks = match std::mem::take(&mut ticket.ending) {
            Ending::Unmarked => None,
            Ending::Own(marks) => Some(marks),
            Ending::Ranked => tickets.ranked.pop_first().map(|(_, marks)| marks),
        };
        for marks in marks.into_iter().chain(ticket.size_marks.take()) {
            run.reach(&marks, Milestone::End, time, by);
        }
        tickets.free.push(completion.token);
    }
    slot.reserved.fetch_sub(count, Ordering::SeqCst);
    slot.in_flight.fetch_sub(count, Ordering::SeqCst);
    if run.posts.len() > 1 || slot.plan.inline.is_none() {
        run.wake_blocked_workers();
    }
}

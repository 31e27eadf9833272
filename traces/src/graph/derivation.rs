//! Goes through a trace's facts in time order, a chunk at a time, and tells the rules of each.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use super::dependency::{Dependency, Milestone};
use super::frontier::{Chain, Node};
use super::rules::Rules;
use super::thread::{Completion, SubmitCall};
use crate::{Api, Catalog, Flags, Gap, Request, RequestId, ThreadId, Wait, WakeUp, limits};

/// One chunk's. No wake-up is later than the next chunk's first row, but a wait or a gap may be.
pub struct Facts<'a> {
    pub first_id: u64,
    pub rows: &'a [Request],
    pub wake_ups: &'a [WakeUp],
    pub waits: &'a [Wait],
    pub gaps: &'a [Gap],
    pub catalog: &'a Catalog,
}

/// What a row says of a time after its submit.
enum Sequel {
    CallEnds,
    BatchIsAccepted,
    HelperEnds(Node),
    Delivered { receiver: ThreadId, completion: Completion, is_found_at_once: bool },
}

struct Upcoming {
    time: u64,
    request: RequestId,
    thread: ThreadId,
    sequel: Sequel,
}

impl Upcoming {
    /// What ends inside a call does so before that returns.
    #[inline]
    fn rank(&self) -> (u64, bool, RequestId) {
        (self.time, matches!(self.sequel, Sequel::BatchIsAccepted), self.request)
    }
}

/// The earliest is the greatest.
impl Ord for Upcoming {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank().cmp(&self.rank())
    }
}

impl PartialOrd for Upcoming {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Upcoming {
    fn eq(&self, other: &Self) -> bool {
        self.rank() == other.rank()
    }
}

impl Eq for Upcoming {}

#[derive(Default)]
pub struct Derivation {
    rules: Rules,
    upcoming: BinaryHeap<Upcoming>,
    /// In the order of their ends.
    waits: VecDeque<Wait>,
    /// Times in which events were lost, and the end of the last that has begun.
    losses: VecDeque<Range<u64>>,
    lost_until: Option<u64>,
    /// The thread and batch of the last row.
    last_call: Option<(ThreadId, u64)>,
    next_id: u64,
}

impl Derivation {
    /// Adds the dependencies of a chunk's rows to `graph`.
    pub fn take(&mut self, facts: &Facts, graph: &mut Vec<Dependency>) {
        if facts.first_id != self.next_id {
            *self = Self::default();
        }
        self.next_id = facts.first_id + facts.rows.len() as u64;
        // Under POSIX AIO a helper's wake-up shows what a wait was for.
        let waits = facts.waits.iter().filter(|wait| facts.catalog[wait.queue].api != Api::Posix);
        self.waits.extend(waits);
        // One of no length is a request that could not be read, and lost no wake-up.
        let losses = facts.gaps.iter().map(|gap| gap.start_ns..gap.end_ns);
        self.losses.extend(losses.filter(|times| !times.is_empty()));

        let mut wake_ups = facts.wake_ups;
        for (id, row) in (facts.first_id..).map(RequestId).zip(facts.rows) {
            self.advance(row.submit, &mut wake_ups);
            if self.lost_until < Some(row.submit) {
                self.submit(id, row, graph);
            }
        }
        if let Some(last) = wake_ups.last() {
            self.advance(last.time_ns, &mut wake_ups);
        }
        // Only a trace that no recorder wrote has so many ahead of their time.
        self.waits.drain(..self.waits.len().saturating_sub(limits::CHUNK_ROWS));
        self.losses.drain(..self.losses.len().saturating_sub(limits::CHUNK_ROWS));
    }

    /// Tells the rules all that happened up to `time`.
    #[inline]
    fn advance(&mut self, time: u64, wake_ups: &mut &[WakeUp]) {
        loop {
            let next_wake_up = wake_ups.first().map_or(u64::MAX, |own| own.time_ns);
            let next_sequel = self.upcoming.peek().map_or(u64::MAX, |own| own.time);
            let next_wait = self.waits.front().map_or(u64::MAX, |own| own.end);
            let next_loss = self.losses.front().map_or(u64::MAX, |own| own.start);
            let next = next_wake_up.min(next_sequel).min(next_wait).min(next_loss);
            if next > time {
                return;
            }
            if next == next_loss {
                self.lose();
            } else if next == next_sequel {
                self.follow_up();
            } else if next == next_wait {
                self.end_wait();
            } else if let Some(wake_up) = wake_ups.split_off_first() {
                self.rules.wake(wake_up);
            }
        }
    }

    /// With the events go the reasons for where each thread is.
    fn lose(&mut self) {
        self.lost_until = self.lost_until.max(self.losses.pop_front().map(|times| times.end));
        self.rules = Rules::default();
        self.upcoming.clear();
    }

    #[inline]
    fn follow_up(&mut self) {
        let Some(Upcoming { time, request, thread, sequel }) = self.upcoming.pop() else { return };
        match sequel {
            Sequel::CallEnds => self.rules.end_call(thread, request, time),
            Sequel::BatchIsAccepted => self.rules.accept(thread, time),
            Sequel::HelperEnds(end) => self.rules.serve(thread, end),
            Sequel::Delivered { receiver, completion, is_found_at_once } => {
                self.rules.deliver(thread, receiver, completion);
                if is_found_at_once {
                    self.rules.thread(receiver, time).find_completions(time);
                }
            }
        }
    }

    #[inline]
    fn end_wait(&mut self) {
        let Some(wait) = self.waits.pop_front() else { return };
        let thread = self.rules.thread(wait.thread, wait.start);
        if wait.minimum > 0 {
            thread.end_reaping(wait.start, wait.end);
        } else {
            thread.find_completions(wait.end);
        }
    }

    #[inline]
    fn submit(&mut self, id: RequestId, row: &Request, graph: &mut Vec<Dependency>) {
        let call = Some((row.thread, row.batch));
        let follows_in_call = std::mem::replace(&mut self.last_call, call) == call;
        if row.api.is_synchronous() {
            if !follows_in_call {
                self.rules.begin_call(row.thread, id, row.submit, graph);
            }
            self.expect(row.reap, id, row.thread, Sequel::CallEnds);
            return;
        }
        if !row.flags.contains(Flags::HELD_BACK) {
            let thread = self.rules.thread(row.thread, row.submit);
            let before = thread.submit_call.replace(SubmitCall { batch: row.batch, last: id });
            if before.is_none_or(|call| call.batch != row.batch) {
                self.rules.begin_call(row.thread, id, row.submit, graph);
                self.expect(row.accept, id, row.thread, Sequel::BatchIsAccepted);
            }
        }
        self.expect_delivery(id, row);
    }

    #[inline]
    fn expect_delivery(&mut self, id: RequestId, row: &Request) {
        let Some(delivery) = row.delivery else { return };
        let chain = match row.queue {
            Some(queue) if row.is_one_of_many() => Chain::Queue(queue),
            _ => Chain::Alone,
        };
        let end_at = |time: u64| Node { request: id, milestone: Milestone::End, time, chain };
        if let (Some(helper), Some(time)) = (delivery.helper(), row.complete) {
            self.expect(Some(time), id, helper, Sequel::HelperEnds(end_at(time)));
            if row.reap.is_none() {
                return;
            }
        }
        let delivered_at = row.end().unwrap_or(row.submit) + delivery.delay_ns();
        let completion = Completion {
            end: end_at(row.end().unwrap_or(delivered_at)),
            delivered_at,
            finished_at: if row.flags.contains(Flags::CQE_TIME) { None } else { row.complete },
        };
        let receiver = delivery.receiver();
        let is_found_at_once = row.api == Api::Posix;
        let sequel = Sequel::Delivered { receiver, completion, is_found_at_once };
        self.expect(Some(delivered_at), id, row.thread, sequel);
    }

    #[inline]
    fn expect(&mut self, time: Option<u64>, request: RequestId, thread: ThreadId, sequel: Sequel) {
        if let Some(time) = time
            && self.upcoming.len() < limits::IN_FLIGHT
        {
            self.upcoming.push(Upcoming { time, request, thread, sequel });
        }
    }
}

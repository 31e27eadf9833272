//! Goes through a trace's facts in time order, a chunk at a time, and tells the rules of each.

use std::collections::VecDeque;
use std::ops::Range;

use super::agenda::Agenda;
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

/// A call's return, or the end of its submitting.
#[derive(Clone, Copy)]
struct Return {
    thread: ThreadId,
    /// If it is synchronous.
    ends: Option<RequestId>,
}

/// What an asynchronous request's row says of its end.
#[derive(Clone, Copy)]
enum Ending {
    ByHelper {
        helper: ThreadId,
        end: Node,
    },
    Delivered {
        submitter: ThreadId,
        receiver: ThreadId,
        completion: Completion,
        is_found_at_once: bool,
    },
}

#[derive(Default)]
pub struct Derivation {
    pub(super) rules: Rules,
    returns: Agenda<Return>,
    endings: Agenda<Ending>,
    /// In the order of their ends.
    waits: VecDeque<Wait>,
    /// Times in which events were lost, and the end of the last that has begun.
    losses: VecDeque<Range<u64>>,
    pub(super) lost_until: Option<u64>,
    /// The thread and batch of the last row.
    last_call: Option<(ThreadId, u64)>,
    next_id: u64,
}

impl Derivation {
    /// Adds the dependencies of a chunk's rows to `graph`.
    pub fn take(&mut self, facts: &Facts, graph: &mut Vec<Dependency>) {
        self.begin(facts);
        let mut wake_ups = facts.wake_ups;
        for (id, row) in (facts.first_id..).map(RequestId).zip(facts.rows) {
            self.advance(row.submit, &mut wake_ups);
            self.submit(id, row, graph);
        }
        if let Some(last) = wake_ups.last() {
            self.advance(last.time_ns, &mut wake_ups);
        }
    }

    /// Takes a chunk's waits and gaps.
    pub(super) fn begin(&mut self, facts: &Facts) {
        if facts.first_id != self.next_id {
            *self = Self::default();
        }
        self.next_id = facts.first_id + facts.rows.len() as u64;
        // Only a trace that no recorder wrote has so many ahead of their time.
        self.waits.drain(..self.waits.len().saturating_sub(limits::CHUNK_ROWS));
        self.losses.drain(..self.losses.len().saturating_sub(limits::CHUNK_ROWS));
        // Under POSIX AIO a helper's wake-up shows what a wait was for.
        let waits = facts.waits.iter().filter(|wait| facts.catalog[wait.queue].api != Api::Posix);
        self.waits.extend(waits);
        // One of no length is a request that could not be read, and lost no wake-up.
        let losses = facts.gaps.iter().map(|gap| gap.start_ns..gap.end_ns);
        self.losses.extend(losses.filter(|times| !times.is_empty()));
    }

    /// Tells the rules all that happened up to `time`.
    #[inline]
    pub(super) fn advance(&mut self, time: u64, wake_ups: &mut &[WakeUp]) {
        loop {
            let next_wake_up = wake_ups.first().map_or(u64::MAX, |own| own.time_ns);
            let next_ending = self.endings.next_time();
            let next_return = self.returns.next_time();
            let next_wait = self.waits.front().map_or(u64::MAX, |own| own.end);
            let next_loss = self.losses.front().map_or(u64::MAX, |own| own.start);
            let next = next_wake_up.min(next_ending).min(next_return).min(next_wait).min(next_loss);
            if next > time {
                return;
            }
            // What ends inside a call does so before that returns.
            if next == next_loss {
                self.lose();
            } else if next == next_ending {
                self.end_request();
            } else if next == next_return {
                self.end_call(next);
            } else if next == next_wait {
                self.end_wait();
            } else if let Some(wake_up) = wake_ups.split_off_first() {
                self.rules.wake(wake_up);
            }
        }
    }

    fn lose(&mut self) {
        self.lost_until = self.lost_until.max(self.losses.pop_front().map(|times| times.end));
        self.rules.forget();
        self.returns = Agenda::default();
        self.endings = Agenda::default();
    }

    #[inline]
    fn end_call(&mut self, now: u64) {
        match self.returns.pop() {
            Some(Return { thread, ends: Some(request) }) => {
                self.rules.end_call(thread, request, now)
            }
            Some(Return { thread, ends: None }) => self.rules.accept(thread, now),
            None => {}
        }
    }

    #[inline]
    fn end_request(&mut self) {
        match self.endings.pop() {
            Some(Ending::ByHelper { helper, end }) => self.rules.serve(helper, end),
            Some(Ending::Delivered { submitter, receiver, completion, is_found_at_once }) => {
                self.rules.deliver(submitter, receiver, completion);
                if is_found_at_once {
                    let now = completion.delivered_at;
                    self.rules.thread(receiver, now).find_completions(now);
                }
            }
            None => {}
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
    pub(super) fn submit(&mut self, id: RequestId, row: &Request, graph: &mut Vec<Dependency>) {
        if self.lost_until >= Some(row.submit) {
            return;
        }
        let call = Some((row.thread, row.batch));
        let follows_in_call = std::mem::replace(&mut self.last_call, call) == call;
        if row.api.is_synchronous() {
            if !follows_in_call {
                self.rules.begin_call(row.thread, id, row.submit, graph);
            }
            self.expect_return(row.reap, id, Return { thread: row.thread, ends: Some(id) });
            return;
        }
        if !row.flags.contains(Flags::HELD_BACK) {
            let thread = self.rules.thread(row.thread, row.submit);
            let before = thread.submit_call.replace(SubmitCall { batch: row.batch, last: id });
            if before.is_none_or(|call| call.batch != row.batch) {
                self.rules.begin_call(row.thread, id, row.submit, graph);
                self.expect_return(row.accept, id, Return { thread: row.thread, ends: None });
            }
        }
        self.expect_delivery(id, row);
    }

    #[inline]
    fn expect_delivery(&mut self, id: RequestId, row: &Request) {
        let Some(delivery) = row.delivery else { return };
        if self.endings.len() >= limits::IN_FLIGHT {
            return;
        }
        let chain = match row.queue {
            Some(queue) if row.is_one_of_many() => Chain::Queue(queue),
            _ => Chain::Alone,
        };
        let end_at = |time: u64| Node { request: id, milestone: Milestone::End, time, chain };
        if let (Some(helper), Some(time)) = (delivery.helper(), row.complete) {
            self.endings.push((time, id.0), Ending::ByHelper { helper, end: end_at(time) });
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
        let ending = Ending::Delivered {
            submitter: row.thread,
            receiver: delivery.receiver(),
            completion,
            is_found_at_once: row.api == Api::Posix,
        };
        self.endings.push((delivered_at, id.0), ending);
    }

    #[inline]
    fn expect_return(&mut self, time: Option<u64>, id: RequestId, call: Return) {
        if let Some(time) = time
            && self.returns.len() < limits::IN_FLIGHT
        {
            self.returns.push((time, id.0), call);
        }
    }
}

//! The rules for one thread: which of its sleeps since its last request were waits for completions.

use arrayvec::ArrayVec;

use super::dependency::Milestone;
use super::frontier::{Chain, Edge, Frontier, Node};
use crate::{RequestId, ThreadId};

/// A thread's share of time on timers is taken over about this long.
const TIMER_MEMORY_NS: u64 = 4_000_000_000;
/// A sleep that ends within this of a completion is taken to have been for it.
const WAKING_NS: u64 = 1_000_000;

/// The end of an asynchronous request, put where a thread will find it.
#[derive(Clone, Copy)]
pub struct Completion {
    pub end: Node,
    pub delivered_at: u64,
    /// When the kernel had finished it, if that was seen.
    pub finished_at: Option<u64>,
}

/// Sleep that counts as fixed time, unless a completion turns out to be what it was for.
#[derive(Clone, Copy, Default)]
struct UnexplainedSleep {
    /// The latest sleep, if the outside ended it.
    outside_ns: u64,
    /// Timers since the thread's last request, and the fixed time that they took.
    timers: u32,
    timed_ns: u64,
    woken_at: u64,
}

impl UnexplainedSleep {
    /// Whether it sleeps again and again, with no request in between.
    fn is_polling(self) -> bool {
        self.timers > 1
    }

    /// How much of it was a wait for a completion.
    fn spent_awaiting(self, completion: &Completion) -> u64 {
        let finished = completion.finished_at.unwrap_or(completion.delivered_at.min(self.woken_at));
        let was_woken_by_it = finished.abs_diff(self.woken_at) <= WAKING_NS;
        let outside = if was_woken_by_it { self.outside_ns } else { 0 };
        let polled = if self.is_polling() { self.timed_ns } else { 0 };
        outside + polled.saturating_sub(self.woken_at.saturating_sub(finished))
    }
}

/// How things stood when a call that waits for completions began.
struct Reaping {
    since: u64,
    frontier: Frontier,
    unexplained: UnexplainedSleep,
}

/// The call in which a thread last submitted to a queue.
#[derive(Clone, Copy)]
pub struct SubmitCall {
    pub batch: u64,
    pub last: RequestId,
}

pub struct Thread {
    pub id: ThreadId,
    pub frontier: Frontier,
    /// When it was last seen to do anything, or to wake.
    pub active_at: u64,
    pub submit_call: Option<SubmitCall>,
    /// When it last reached a milestone of its own.
    pub reached_at: u64,
    /// Those that it has yet to find. One stands for the earlier ones of its queue.
    completions: ArrayVec<Completion, 3>,
    unexplained: UnexplainedSleep,
    /// Whether it has ever been seen to sleep for a completion. If not, it spins for them.
    sleeps_for_completions: bool,
    reaping: Option<Reaping>,
    on_timers_ns: u64,
    timers_counted_since: u64,
}

impl Thread {
    pub fn new(id: ThreadId, frontier: Frontier, now: u64) -> Self {
        Self {
            id,
            frontier,
            active_at: now,
            submit_call: None,
            reached_at: 0,
            completions: ArrayVec::new(),
            unexplained: UnexplainedSleep::default(),
            sleeps_for_completions: false,
            reaping: None,
            on_timers_ns: 0,
            timers_counted_since: now,
        }
    }

    /// It has reached a milestone of a request of its own.
    #[inline]
    pub fn reach(&mut self, request: RequestId, milestone: Milestone, time: u64) -> Node {
        let node = Node { request, milestone, time, chain: Chain::Thread(self.id) };
        self.frontier.reset(node);
        self.active_at = time;
        self.reached_at = time;
        self.unexplained = UnexplainedSleep::default();
        self.reaping = None;
        node
    }

    /// It has read a query, for which it now works. All its sleep until then was idleness.
    pub fn take_up(&mut self, position: Frontier, now: u64) {
        self.frontier = position;
        self.active_at = self.active_at.max(now);
        self.unexplained = UnexplainedSleep::default();
        self.reaping = None;
    }

    #[inline]
    pub fn deliver(&mut self, mut new: Completion) {
        if let [only] = &mut self.completions[..]
            && new.end.implies(&only.end)
        {
            *only = new;
            return;
        }
        if let Some(later) = self.completions.iter().find(|old| old.end.implies(&new.end)) {
            new.end = later.end;
        }
        self.completions.retain(|old| !new.end.implies(&old.end));
        if self.completions.is_full() {
            self.completions.remove(0);
        }
        self.completions.push(new);
    }

    /// It has found, by now, whatever was delivered before then.
    #[inline]
    pub fn find_completions(&mut self, now: u64) {
        if !self.completions.is_empty() {
            self.find_any(now);
        }
    }

    fn find_any(&mut self, now: u64) {
        let Some(&latest) = self.completions.iter().rfind(|own| own.delivered_at <= now) else {
            return;
        };
        let at_once = latest.delivered_at.max(self.active_at).min(now);
        let slept_ns = self.unexplained.spent_awaiting(&latest);
        if slept_ns > 0 {
            self.frontier.waited(slept_ns);
            self.sleeps_for_completions = true;
            self.take_completions(at_once, now);
        } else if self.sleeps_for_completions || self.unexplained.woken_at > 0 {
            // It was busy with something else.
            self.take_completions(now, now);
        } else {
            self.frontier.waited(latest.end.time.saturating_sub(self.active_at));
            self.take_completions(at_once, now);
        }
    }

    fn take_completions(&mut self, found_at: u64, now: u64) {
        for Completion { end, .. } in self.completions.iter().filter(|own| own.delivered_at <= now)
        {
            let edge =
                Edge { from: *end, slack: found_at.saturating_sub(end.time), is_place: false };
            self.frontier.edges.retain(|old| !old.from.is(end));
            self.frontier.add(edge, Chain::Thread(self.id));
        }
        self.completions.retain(|own| own.delivered_at > now);
        self.active_at = self.active_at.max(found_at);
        self.unexplained.outside_ns = 0;
        self.unexplained.timed_ns = 0;
    }

    /// It falls asleep, inside a call that waits for completions or elsewhere.
    pub fn sleep(&mut self, since: u64, is_reaping: bool) {
        if !is_reaping {
            self.reaping = None;
            self.find_completions(since);
        } else if self.reaping.is_none() {
            self.reaping = Some(self.begin_reaping(since));
        }
    }

    fn begin_reaping(&mut self, since: u64) -> Reaping {
        self.find_completions(since);
        Reaping { since, frontier: self.frontier.clone(), unexplained: self.unexplained }
    }

    /// A call that waited for completions returns. If it got any, it was a wait for them.
    #[inline]
    pub fn end_reaping(&mut self, began: u64, now: u64) {
        let began = began.max(self.reached_at);
        let before = match self.reaping.take() {
            Some(reaping) if reaping.since >= began => reaping,
            _ => self.begin_reaping(began),
        };
        let Some(latest) = self.completions.last() else { return };
        // One that went on long after that was waiting for its timeout, or for the network.
        let until = match latest.finished_at {
            Some(finished) if finished + WAKING_NS < now => finished,
            _ => now,
        };
        let was_there = latest.finished_at.unwrap_or(now.saturating_sub(WAKING_NS)) <= began;
        let slept_ns = if was_there { before.unexplained.spent_awaiting(latest) } else { 0 };
        self.frontier = before.frontier;
        self.frontier.waited(slept_ns + until.saturating_sub(began));
        self.sleeps_for_completions = true;
        self.take_completions(now, now);
    }

    /// Another thread has woken it, from where that one is now.
    pub fn woken_by(&mut self, waker: &Frontier, slept_ns: u64) {
        self.frontier.waited(slept_ns);
        for &edge in &waker.edges {
            self.frontier.add(edge, Chain::Thread(self.id));
        }
        self.unexplained.outside_ns = 0;
    }

    pub fn woken_from_outside(&mut self, slept_ns: u64) {
        self.unexplained.outside_ns = slept_ns;
        self.unexplained.woken_at = self.active_at;
    }

    /// How much longer it spends on timers than on everything else.
    pub fn sleepiness(&self, now: u64) -> f64 {
        let counted = now.saturating_sub(self.timers_counted_since);
        self.on_timers_ns as f64 / counted.saturating_sub(self.on_timers_ns).max(1) as f64
    }

    pub fn is_polling(&self) -> bool {
        self.unexplained.is_polling()
    }

    pub fn count_timer(&mut self, slept_ns: u64, now: u64) {
        self.on_timers_ns = self.on_timers_ns.saturating_add(slept_ns);
        self.unexplained.timers = self.unexplained.timers.saturating_add(1);
        self.unexplained.outside_ns = 0;
        self.unexplained.woken_at = now;
        let counted = now.saturating_sub(self.timers_counted_since);
        if counted > TIMER_MEMORY_NS {
            self.timers_counted_since += counted / 2;
            self.on_timers_ns /= 2;
        }
    }

    /// A timer has woken it, and the sleep is to last as long in a replay.
    pub fn keep_pause(&mut self, slept_ns: u64) {
        self.unexplained.timed_ns = self.unexplained.timed_ns.saturating_add(slept_ns);
    }

    /// A timer has woken it, and it is to wake again when the others have got as far as `work`.
    pub fn keep_place(&mut self, slept_ns: u64, work: Node) {
        self.frontier.edges.retain(|edge| !edge.is_place);
        self.frontier.waited(slept_ns);
        self.frontier.add(Edge::place(work), Chain::Thread(self.id));
    }
}

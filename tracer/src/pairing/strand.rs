//! One thread's way through the recording: what it has waited for since its last request.

use arrayvec::ArrayVec;
use iotape_traces::Milestone;

use super::frontier::{Anchor, Entry, Frontier, Stream};

/// A thread's share of time on timers is taken over about this long.
const MEMORY_NS: u64 = 4_000_000_000;
/// A sleep that ends within this of a completion is taken to have been for it.
const WAKING_NS: u64 = 1_000_000;

/// The end of an asynchronous request, put where a thread will find it.
#[derive(Clone, Copy)]
struct Posted {
    end: Anchor,
    at: u64,
    /// When the kernel had finished it, if that was seen.
    finished: Option<u64>,
}

/// Sleep that counts as fixed, unless a completion turns out to be what it was for.
#[derive(Clone, Copy, Default)]
struct Doubt {
    /// The latest sleep, if the outside ended it.
    outside_ns: u64,
    /// Timers since the thread's last request, and the fixed time that they took.
    timers: u32,
    timed_ns: u64,
    woken_at: u64,
}

impl Doubt {
    /// Whether it sleeps again and again, with no request in between.
    fn is_polling(self) -> bool {
        self.timers > 1
    }

    /// How much of it was a wait for a completion.
    fn awaiting(self, posted: &Posted) -> u64 {
        let finished = posted.finished.unwrap_or(posted.at.min(self.woken_at));
        let outside =
            if finished.abs_diff(self.woken_at) <= WAKING_NS { self.outside_ns } else { 0 };
        let polled = if self.is_polling() { self.timed_ns } else { 0 };
        outside + polled.saturating_sub(self.woken_at.saturating_sub(finished))
    }
}

/// A call that waits for completions, and how things stood when it began.
struct Wait {
    began: u64,
    frontier: Frontier,
    doubt: Doubt,
}

#[derive(Default)]
pub struct Strand {
    pub tid: u32,
    pub frontier: Frontier,
    /// When it was last seen to do anything, or to wake.
    pub active_at: u64,
    posted: ArrayVec<Posted, 3>,
    doubt: Doubt,
    /// Whether it has ever been seen to sleep for a completion. If not, it spins for them.
    sleeps_for_completions: bool,
    wait: Option<Wait>,
    /// All its time on timers, since the time beside it.
    on_timers_ns: u64,
    counted_since: u64,
}

impl Strand {
    pub fn new(tid: u32, now: u64) -> Self {
        Self { tid, active_at: now, counted_since: now, ..Self::default() }
    }

    pub fn stream(&self) -> Stream {
        Stream::Thread(self.tid)
    }

    /// It has reached a milestone of a request of its own.
    #[inline]
    pub fn reach(&mut self, request: u64, milestone: Milestone, time: u64) -> Anchor {
        let anchor = Anchor { request, milestone, time, stream: self.stream() };
        self.frontier.reset(anchor);
        self.active_at = time;
        self.doubt = Doubt::default();
        if let Some(wait) = &mut self.wait {
            wait.began = time;
            wait.frontier.reset(anchor);
            wait.doubt = self.doubt;
        }
        anchor
    }

    #[inline]
    pub fn post(&mut self, end: Anchor, finished: Option<u64>, at: u64) {
        let end =
            self.posted.iter().map(|old| old.end).find(|old| old.implies(&end)).unwrap_or(end);
        self.posted.retain(|old| !end.implies(&old.end));
        if self.posted.is_full() {
            self.posted.remove(0);
        }
        self.posted.push(Posted { end, at, finished });
    }

    /// It has found, by now, whatever was posted before then.
    #[inline]
    pub fn learn(&mut self, now: u64) {
        let Some(&latest) = self.posted.iter().rfind(|posted| posted.at <= now) else { return };
        let at_once = latest.at.max(self.active_at).min(now);
        let learned_at = match self.doubt.awaiting(&latest) {
            0 if self.sleeps_for_completions || self.doubt.woken_at > 0 => now,
            0 => {
                self.frontier.waited(latest.end.time.saturating_sub(self.active_at));
                at_once
            }
            slept => {
                self.frontier.waited(slept);
                self.sleeps_for_completions = true;
                at_once
            }
        };
        self.take_posted(learned_at, now);
    }

    fn take_posted(&mut self, learned_at: u64, now: u64) {
        let own = self.stream();
        for &Posted { end, .. } in self.posted.iter().filter(|posted| posted.at <= now) {
            let entry =
                Entry { anchor: end, slack: learned_at.saturating_sub(end.time), is_place: false };
            self.frontier.0.retain(|old| {
                (old.anchor.request, old.anchor.milestone) != (end.request, end.milestone)
            });
            self.frontier.add(entry, own);
        }
        self.posted.retain(|posted| posted.at > now);
        self.active_at = self.active_at.max(learned_at);
        self.doubt.outside_ns = 0;
        self.doubt.timed_ns = 0;
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub fn begin_wait(&mut self, now: u64) {
        self.learn(now);
        self.wait = Some(Wait { began: now, frontier: self.frontier.clone(), doubt: self.doubt });
    }

    /// A call that could have reaped returns. If it did, it was a wait for that.
    #[inline]
    pub fn end_wait(&mut self, now: u64) {
        let Some((wait, latest)) = self.wait.take().zip(self.posted.last()) else {
            return self.learn(now);
        };
        // One that went on long after it was waiting for its timeout, or for the network.
        let until = latest.finished.filter(|&finished| finished + WAKING_NS < now).unwrap_or(now);
        let was_there = latest.finished.unwrap_or(now.saturating_sub(WAKING_NS)) <= wait.began;
        let before = if was_there { wait.doubt.awaiting(latest) } else { 0 };
        self.frontier = wait.frontier;
        self.frontier.waited(before + until.saturating_sub(wait.began));
        self.sleeps_for_completions = true;
        self.take_posted(now, now);
    }

    /// Another thread has woken it, from where that one is now.
    pub fn woken_by(&mut self, waker: &Frontier, slept_ns: u64) {
        self.frontier.waited(slept_ns);
        for &entry in &waker.0 {
            self.frontier.add(entry, Stream::Thread(self.tid));
        }
        self.doubt.outside_ns = 0;
    }

    pub fn woken_from_outside(&mut self, slept_ns: u64) {
        self.doubt.outside_ns = slept_ns;
        self.doubt.woken_at = self.active_at;
    }

    /// How much longer it spends on timers than on everything else.
    pub fn sleepiness(&self, now: u64) -> f64 {
        let awake = now.saturating_sub(self.counted_since).saturating_sub(self.on_timers_ns);
        self.on_timers_ns as f64 / awake.max(1) as f64
    }

    pub fn is_polling(&self) -> bool {
        self.doubt.is_polling()
    }

    pub fn count_timer(&mut self, slept_ns: u64, now: u64) {
        self.on_timers_ns += slept_ns;
        self.doubt.timers += 1;
        self.doubt.outside_ns = 0;
        self.doubt.woken_at = now;
        let counted = now.saturating_sub(self.counted_since);
        if counted > MEMORY_NS {
            self.counted_since += counted / 2;
            self.on_timers_ns /= 2;
        }
    }

    /// A timer has woken it. `work` is where the others had got to, if they worked meanwhile.
    pub fn woken_by_timer(&mut self, slept_ns: u64, work: Option<Anchor>) {
        let Some(anchor) = work else {
            self.doubt.timed_ns += slept_ns;
            return;
        };
        self.frontier.0.retain(|entry| !entry.is_place);
        self.frontier.waited(slept_ns);
        self.frontier.add(Entry { anchor, slack: 0, is_place: true }, self.stream());
    }
}

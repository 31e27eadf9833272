//! Reduces who woke whom to dependencies between requests. `docs/prediction.md` has the rules.

use arrayvec::ArrayVec;
use iotape_traces::{Dependency, Event, Milestone, RequestId, Result, Sink, limits};
use rustc_hash::FxHashMap;

use super::frontier::{Anchor, Entry, Frontier};
use super::strand::Strand;
use crate::wire::Cause;

/// Beyond this many threads, the half that have been quiet longest are forgotten.
const MOST_STRANDS: usize = 1 << 14;
/// A thread on a timer is in the background of those that are this many times less sleepy.
const BACKGROUND: f64 = 4.0;
/// A longer sleep is no mere pause between requests.
const LONGEST_PAUSE_NS: u64 = 50_000_000;
/// A request that has been quiet for longer has more likely ended unseen than it is still work.
const LONGEST_REQUEST_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct WakeUps {
    pub are_seen: bool,
    strands: FxHashMap<u32, Box<Strand>>,
    /// The latest milestone of the requests of each of the last few threads, the newest last.
    work: ArrayVec<(u32, Anchor), 8>,
}

impl WakeUps {
    /// A thread that is new here starts from where the others have got to.
    #[inline]
    pub fn strand(&mut self, tid: u32, now: u64) -> &mut Strand {
        if self.strands.len() > MOST_STRANDS {
            let mut times: Vec<_> = self.strands.values().map(|strand| strand.active_at).collect();
            let middle = *times.select_nth_unstable(MOST_STRANDS / 2).1;
            self.forget_quiet_since(middle);
        }
        self.strands.entry(tid).or_insert_with(|| {
            let mut strand = Strand::new(tid, now);
            strand.frontier.0.extend(self.work.last().map(|&(_, anchor)| place(anchor)));
            Box::new(strand)
        })
    }

    pub fn forget_quiet_since(&mut self, time: u64) {
        self.strands.retain(|_, strand| strand.active_at > time || strand.is_waiting());
    }

    /// Events were lost, and with them the reasons for where each thread is.
    pub fn forget(&mut self) {
        self.strands.clear();
        self.work.clear();
    }

    #[inline]
    fn worked(&mut self, tid: u32, anchor: Anchor) {
        match self.work.iter().rposition(|&(own, _)| own == tid) {
            Some(index) => drop(self.work.remove(index)),
            None if self.work.is_full() => drop(self.work.remove(0)),
            None => {}
        }
        self.work.push((tid, anchor));
    }

    /// A thread begins a call with this request. Writes what that waited for.
    #[inline]
    pub fn begin_call(
        &mut self,
        tid: u32,
        id: RequestId,
        now: u64,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if !self.are_seen {
            return Ok(());
        }
        let latest = self.work.last().map(|&(_, anchor)| place(anchor));
        let strand = self.strand(tid, now);
        strand.learn(now);
        let is_in_reach = |entry: &Entry| id.0 - entry.anchor.request <= limits::REACH;
        if !strand.frontier.0.iter().all(is_in_reach) {
            let is_held_by_it =
                strand.frontier.0.iter().any(|entry| !is_in_reach(entry) && entry.slack == 0);
            strand.frontier.0.retain(|entry| is_in_reach(entry));
            if is_held_by_it || strand.frontier.0.is_empty() {
                strand.frontier.0.extend(latest.filter(is_in_reach));
            }
        }
        let is_alone = strand.frontier.0.len() == 1;
        for entry in &strand.frontier.0 {
            if is_alone || !entry.goes_without_saying(strand.stream(), now) {
                // Rounded, since the rest is noise that would take a byte to store.
                let rounded = Entry { slack: (entry.slack + 128) & !255, ..*entry };
                let Anchor { request, milestone, .. } = entry.anchor;
                let dependency =
                    Dependency::new(id, RequestId(request), milestone, rounded.delay(now));
                sink.event(Event::Dependency(dependency))?;
            }
        }
        let anchor = strand.reach(id.0, Milestone::Submit, now);
        if latest.is_none() {
            // A replay starts with this request, and so every thread starts from it.
            for strand in self.strands.values_mut() {
                strand.frontier.reset(anchor);
            }
        }
        self.worked(tid, anchor);
        Ok(())
    }

    /// A thread's call has submitted its last request, or if it is synchronous has ended.
    #[inline]
    pub fn end_call(&mut self, tid: u32, id: RequestId, milestone: Milestone, now: u64) {
        if self.are_seen {
            let anchor = self.strand(tid, now).reach(id.0, milestone, now);
            let is_over = |(own, last): &(u32, Anchor)| {
                *own == tid && (last.request, last.milestone) == (id.0, Milestone::End)
            };
            if !self.work.last().is_some_and(is_over) {
                self.worked(tid, anchor);
            }
        }
    }

    /// The end of one of `submitter`'s asynchronous requests is now there for `finder` to find.
    #[inline]
    pub fn post(
        &mut self,
        submitter: u32,
        finder: u32,
        end: Anchor,
        finished: Option<u64>,
        now: u64,
    ) {
        if self.are_seen {
            self.strand(finder, now).post(end, finished, now);
            self.worked(submitter, end);
        }
    }

    pub fn is_waiting(&self, tid: u32) -> bool {
        self.strands.get(&tid).is_some_and(|strand| strand.is_waiting())
    }

    /// `since` is when the thread fell asleep, if that was seen.
    pub fn wake(&mut self, cause: Cause, waker: u32, woken: u32, since: Option<u64>, now: u64) {
        let from = match cause {
            Cause::ByThread | Cause::AsClient | Cause::Newborn => {
                let waker = self.strand(waker, now);
                waker.learn(now);
                Some(waker.frontier.clone())
            }
            // A client that was answered during the sleep has only passed that answer on.
            Cause::ByClient => {
                let client =
                    self.strands.get(&waker).filter(|client| Some(client.active_at) >= since);
                client.map(|client| client.frontier.clone())
            }
            Cause::ByTimer | Cause::ByKernel => None,
        };
        if cause == Cause::Newborn {
            self.strands.remove(&woken);
        }
        let is_known = self.strands.contains_key(&woken) && cause != Cause::AsClient;
        let strand = self.strand(woken, since.unwrap_or(now));
        let since = since.unwrap_or(0).clamp(strand.active_at.min(now), now);
        let slept_ns = now - since;
        if !is_known {
            strand.frontier = from.clone().unwrap_or_else(|| std::mem::take(&mut strand.frontier));
        }
        if !strand.is_waiting() {
            strand.learn(since);
        }
        strand.active_at = now;
        match from {
            Some(_) if !is_known => {}
            Some(from) => strand.woken_by(&from, slept_ns),
            None if cause == Cause::ByTimer => self.timer_ends(woken, since, now),
            None => strand.woken_from_outside(slept_ns),
        }
    }

    fn timer_ends(&mut self, tid: u32, since: u64, now: u64) {
        let strand = self.strand(tid, now);
        strand.count_timer(now - since, now);
        let sleepiness = strand.sleepiness(now);
        if sleepiness < 1.0 && !strand.is_polling() && now - since <= LONGEST_PAUSE_NS {
            // A thread that is mostly at work sets its own pace.
            return strand.woken_by_timer(now - since, None);
        }
        let most_sleepy = sleepiness / BACKGROUND;
        let is_foreground = |other: u32| {
            let strand = self.strands.get(&other);
            other != tid && strand.is_none_or(|strand| strand.sleepiness(now) < most_sleepy)
        };
        let is_going_on = |anchor: &Anchor| {
            anchor.time > since
                || anchor.milestone != Milestone::End && now < anchor.time + LONGEST_REQUEST_NS
        };
        let work =
            self.work.iter().rfind(|(other, anchor)| is_going_on(anchor) && is_foreground(*other));
        let work = work.map(|&(_, anchor)| anchor);
        self.strand(tid, now).woken_by_timer(now - since, work);
    }

    /// A helper of the C library has done a request, and has nothing else to pass on.
    pub fn served(&mut self, tid: u32, end: Anchor) {
        if self.are_seen {
            let mut frontier = Frontier::default();
            frontier.reset(end);
            self.strand(tid, end.time).frontier = frontier;
        }
    }
}

fn place(anchor: Anchor) -> Entry {
    Entry { anchor, slack: 0, is_place: true }
}

#[cfg(test)]
mod tests;

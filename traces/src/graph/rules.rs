//! The rules between threads: how a wake-up hands one's position on to another.
//!
//! They are told what happened in time order. `docs/prediction.md` has them as a table.

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;

use super::dependency::{Dependency, Milestone};
use super::frontier::{Chain, Edge, Frontier, Node};
use super::thread::{Completion, Thread};
use crate::{ClientId, RequestId, Sleeper, ThreadId, WakeUp, Waker, limits};

/// Beyond this many threads, or clients, the half that have been quiet longest are forgotten.
const MOST_REMEMBERED: usize = 1 << 14;
/// A thread on a timer is in the background of those that are this many times less sleepy.
const BACKGROUND: f64 = 4.0;
/// A longer sleep is no mere pause between requests.
const LONGEST_PAUSE_NS: u64 = 50_000_000;
/// A request that has been quiet for longer has more likely ended unseen than it is still work.
const LONGEST_REQUEST_NS: u64 = 1_000_000_000;

/// The last time that a traced thread woke a client, and where that thread was.
struct Answer {
    time: u64,
    frontier: Frontier,
}

#[derive(Clone, Copy)]
struct Work {
    thread: ThreadId,
    latest: Node,
}

#[derive(Default)]
pub struct Rules {
    threads: Vec<Thread>,
    /// By id: where among those it was last put. Another may be there by now.
    places: Vec<u32>,
    answers: FxHashMap<ClientId, Answer>,
    /// Of the last few threads that had a request move on, the newest last.
    work: ArrayVec<Work, 8>,
}

/// The time up to which the quieter half were last active.
fn median(times: impl Iterator<Item = u64>) -> u64 {
    let mut times = Vec::from_iter(times);
    let middle = times.len() / 2;
    *times.select_nth_unstable(middle).1
}

impl Rules {
    /// A thread that is new here starts from where the others have got to.
    #[inline(always)]
    pub fn thread(&mut self, id: ThreadId, now: u64) -> &mut Thread {
        let place = self.place_of(id).unwrap_or_else(|| self.meet(id, now));
        &mut self.threads[place]
    }

    #[inline(always)]
    fn place_of(&self, id: ThreadId) -> Option<usize> {
        let place = *self.places.get(id.0 as usize)? as usize;
        (self.threads.get(place)?.id == id).then_some(place)
    }

    #[cold]
    fn meet(&mut self, id: ThreadId, now: u64) -> usize {
        if self.threads.len() >= MOST_REMEMBERED {
            let quiet_until = median(self.threads.iter().map(|thread| thread.active_at));
            self.threads.retain(|thread| thread.active_at > quiet_until);
            for (place, thread) in (0..).zip(&self.threads) {
                self.places[thread.id.0 as usize] = place;
            }
        }
        self.places.resize(self.places.len().max(id.0 as usize + 1), 0);
        self.places[id.0 as usize] = self.threads.len() as u32;
        let edges = self.work.last().map(|work| Edge::place(work.latest)).into_iter().collect();
        self.threads.push(Thread::new(id, Frontier { edges }, now));
        self.threads.len() - 1
    }

    /// Events were lost, and with them the reasons for where each thread is.
    pub fn forget(&mut self) {
        self.threads.clear();
        self.answers = FxHashMap::default();
        self.work.clear();
    }

    #[inline(always)]
    fn worked(&mut self, thread: ThreadId, latest: Node) {
        match self.work.last_mut() {
            Some(last) if last.thread == thread => last.latest = latest,
            _ => self.change_worker(Work { thread, latest }),
        }
    }

    fn change_worker(&mut self, new: Work) {
        match self.work.iter().rposition(|work| work.thread == new.thread) {
            Some(index) => _ = self.work.remove(index),
            None if self.work.is_full() => _ = self.work.remove(0),
            None => {}
        }
        self.work.push(new);
    }

    /// A thread begins a call with this request. Adds what that waited for to `graph`.
    #[inline]
    pub fn begin_call(
        &mut self,
        id: ThreadId,
        request: RequestId,
        now: u64,
        graph: &mut Vec<Dependency>,
    ) {
        let latest = self.work.last().map(|work| Edge::place(work.latest));
        let thread = self.thread(id, now);
        thread.find_completions(now);
        let edges = &mut thread.frontier.edges;
        let is_in_reach = |edge: &Edge| request.0 - edge.from.request.0 <= limits::REACH;
        if !edges.iter().all(is_in_reach) {
            let was_held_by_it = edges.iter().any(|edge| !is_in_reach(edge) && edge.slack == 0);
            edges.retain(|edge| is_in_reach(edge));
            if was_held_by_it || edges.is_empty() {
                edges.extend(latest.filter(is_in_reach));
            }
        }
        for edge in &*edges {
            if edges.len() == 1 || !edge.goes_without_saying(Chain::Thread(id), now) {
                let Node { request: on, milestone, .. } = edge.from;
                graph.push(Dependency::new(request, on, milestone, edge.delay(now)));
            }
        }
        let node = thread.reach(request, Milestone::Submit, now);
        if latest.is_none() {
            self.start_all_from(node);
        }
        self.worked(id, node);
    }

    /// A thread has read a query that arrived at this node.
    pub fn begin_query(&mut self, id: ThreadId, arrival: Node) {
        if self.work.is_empty() {
            self.start_all_from(arrival);
        }
        self.worked(id, arrival);
    }

    /// A replay starts with its first request or query, and so every thread starts from that.
    fn start_all_from(&mut self, first: Node) {
        for thread in &mut self.threads {
            thread.frontier.reset(first);
        }
        for answer in self.answers.values_mut() {
            answer.frontier.reset(first);
        }
    }

    /// A synchronous request ends.
    #[inline]
    pub fn end_call(&mut self, id: ThreadId, request: RequestId, now: u64) {
        let node = self.thread(id, now).reach(request, Milestone::End, now);
        self.worked(id, node);
    }

    /// A thread's call has submitted the last of its batch.
    #[inline]
    pub fn accept(&mut self, id: ThreadId, now: u64) {
        let thread = self.thread(id, now);
        let Some(call) = thread.submit_call else { return };
        let node = thread.reach(call.last, Milestone::Accept, now);
        thread.find_completions(now);
        let has_ended_inside = self.work.last().is_some_and(|work| {
            work.latest.request == call.last && work.latest.milestone == Milestone::End
        });
        if !has_ended_inside {
            self.worked(id, node);
        }
    }

    /// The end of one of `submitter`'s asynchronous requests is now there for `receiver` to find.
    #[inline]
    pub fn deliver(&mut self, submitter: ThreadId, receiver: ThreadId, completion: Completion) {
        self.thread(receiver, completion.delivered_at).deliver(completion);
        self.worked(submitter, completion.end);
    }

    /// A helper of the C library has done a request, and has nothing else to pass on.
    pub fn serve(&mut self, helper: ThreadId, end: Node) {
        self.thread(helper, end.time).frontier.reset(end);
    }

    pub fn wake(&mut self, wake_up: &WakeUp) {
        if wake_up.waker == Waker::Cpu {
            return;
        }
        let now = wake_up.time_ns;
        let from = self.position_of_waker(wake_up);
        match wake_up.sleeper {
            Sleeper::Thread(id) => self.wake_thread(id, from, wake_up),
            Sleeper::Client(client) => {
                if self.answers.len() > MOST_REMEMBERED {
                    let quiet_until = median(self.answers.values().map(|answer| answer.time));
                    self.answers.retain(|_, answer| answer.time > quiet_until);
                }
                if let Some(frontier) = from {
                    self.answers.insert(client, Answer { time: now, frontier });
                }
            }
        }
    }

    /// `None` where the waker does not follow from any request.
    fn position_of_waker(&mut self, wake_up: &WakeUp) -> Option<Frontier> {
        match wake_up.waker {
            Waker::Thread(id) | Waker::Parent(id) => {
                let waker = self.thread(id, wake_up.time_ns);
                waker.find_completions(wake_up.time_ns);
                Some(waker.frontier.clone())
            }
            // A client that was answered during the sleep has only passed that answer on.
            Waker::Client(client) => {
                let answer = self.answers.get(&client)?;
                (Some(answer.time) >= wake_up.asleep_since).then(|| answer.frontier.clone())
            }
            Waker::Timer | Waker::Kernel | Waker::OwnRequest | Waker::Cpu => None,
        }
    }

    fn wake_thread(&mut self, id: ThreadId, from: Option<Frontier>, wake_up: &WakeUp) {
        let now = wake_up.time_ns;
        let mut is_new = self.place_of(id).is_none();
        if let Waker::Parent(_) = wake_up.waker {
            // Its id may have been another's.
            *self.thread(id, now) = Thread::new(id, Frontier::default(), now);
            is_new = true;
        }
        let thread = self.thread(id, wake_up.asleep_since.unwrap_or(now));
        let since = wake_up.asleep_since.unwrap_or(0).max(thread.active_at).min(now);
        thread.sleep(since, wake_up.is_reaping);
        thread.active_at = now;
        match (from, wake_up.waker) {
            (Some(from), _) if is_new => thread.frontier = from,
            (Some(from), _) => thread.woken_by(&from, now - since),
            (None, Waker::Timer) => self.end_timer(id, since, now),
            (None, Waker::OwnRequest) => thread.frontier.waited(now - since),
            (None, _) => thread.woken_from_outside(now - since),
        }
    }

    fn end_timer(&mut self, id: ThreadId, since: u64, now: u64) {
        let slept_ns = now - since;
        let thread = self.thread(id, now);
        thread.count_timer(slept_ns, now);
        let sleepiness = thread.sleepiness(now);
        if sleepiness < 1.0 && !thread.is_polling() && slept_ns <= LONGEST_PAUSE_NS {
            // A thread that is mostly at work sets its own pace.
            return thread.keep_pause(slept_ns);
        }
        let is_foreground = |work: &Work| {
            let other = self.place_of(work.thread).map(|place| &self.threads[place]);
            work.thread != id
                && other.is_none_or(|other| other.sleepiness(now) < sleepiness / BACKGROUND)
        };
        let went_on = |Work { latest, .. }: &Work| {
            latest.time > since
                || latest.milestone != Milestone::End && now < latest.time + LONGEST_REQUEST_NS
        };
        match self.work.iter().rfind(|work| went_on(work) && is_foreground(work)).copied() {
            Some(work) => self.thread(id, now).keep_place(slept_ns, work.latest),
            None => self.thread(id, now).keep_pause(slept_ns),
        }
    }
}

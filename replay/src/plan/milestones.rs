//! Causal pacing for a trace that has dependencies: each request waits for milestones of earlier ones.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use iotape_traces::{Dependency, Milestone, Request, RequestId, limits};
use parking_lot::Mutex;

const LONGEST_NS: u64 = limits::TIME_NS / 2;

/// When one request reached each milestone in this run, and who is waiting to know.
#[derive(Default)]
pub struct Marks {
    /// One more than the time, or 0.
    times: [AtomicU64; 3],
    waiters: Mutex<Vec<usize>>,
    pub worker: usize,
}

impl Marks {
    /// Returns the workers to wake.
    #[inline]
    pub fn reach(&self, milestone: Milestone, now: u64) -> Vec<usize> {
        self.times[milestone as usize].store(now + 1, Ordering::Release);
        std::mem::take(&mut self.waiters.lock())
    }

    /// If it has not been reached, `worker` will be among those that [`reach`](Self::reach) returns.
    #[inline]
    fn reached(&self, milestone: Milestone, worker: usize) -> Option<u64> {
        let time = || self.times[milestone as usize].load(Ordering::Acquire).checked_sub(1);
        time().or_else(|| {
            let mut waiters = self.waiters.lock();
            if !waiters.contains(&worker) {
                waiters.push(worker);
            }
            time()
        })
    }
}

#[derive(Clone)]
struct Awaited {
    marks: Arc<Marks>,
    milestone: Milestone,
    delay_ns: u64,
}

/// One request's part in the order.
pub struct Cue {
    pub own: Arc<Marks>,
    /// If it is [one of many](Request::is_one_of_many): its place among the recorded ends.
    pub rank: Option<(u64, u64)>,
    /// How many of its worker's requests the application had reaped by then, if its reaps were seen.
    pub reaped_before: Option<u64>,
    awaited: Vec<Awaited>,
}

impl Cue {
    /// When it is due; or, until that is known, the worker whose request it is waiting for.
    #[inline]
    pub fn due(&self, worker: usize) -> Result<u64, usize> {
        let mut due = 0;
        for Awaited { marks, milestone, delay_ns } in &self.awaited {
            due = due.max(marks.reached(*milestone, worker).ok_or(marks.worker)? + delay_ns);
        }
        Ok(due)
    }
}

enum Row {
    Made(Arc<Marks>),
    /// What it would have waited for, and how long after its submit it reached each milestone.
    LeftOut(Box<(Vec<Awaited>, [u64; 3])>),
}

/// When the application reaped one worker's asynchronous requests.
#[derive(Default)]
struct Reaping {
    reaped: u64,
    /// The times of those that it has yet to.
    to_come: BinaryHeap<Reverse<u64>>,
    has_unseen: bool,
}

impl Reaping {
    /// How many were reaped before this request went.
    fn next(&mut self, request: &Request) -> Option<u64> {
        while self.to_come.peek().is_some_and(|first| first.0 <= request.submit) {
            self.to_come.pop();
            self.reaped += 1;
        }
        if request.queue.is_some() && !self.has_unseen {
            self.has_unseen = request.reap.is_none() || self.to_come.len() >= limits::IN_FLIGHT;
            self.to_come.extend(request.reap.map(Reverse));
        }
        (!self.has_unseen).then_some(self.reaped)
    }
}

/// Turns dependencies into cues, remembering as many rows as one can reach back.
pub struct Cues {
    speed: f64,
    recent: VecDeque<Row>,
    next_id: u64,
    /// The latest request that is made, and its recorded submit.
    latest: Option<(Arc<Marks>, u64)>,
    /// By worker.
    reaping: Vec<Reaping>,
}

impl Cues {
    pub fn new(speed: f64) -> Self {
        Self { speed, recent: VecDeque::new(), next_id: 0, latest: None, reaping: Vec::new() }
    }

    fn remember(&mut self, id: RequestId, row: Row) {
        if id.0 != self.next_id {
            self.recent.clear();
        } else if self.recent.len() as u64 == limits::REACH {
            self.recent.pop_front();
        }
        self.recent.push_back(row);
        self.next_id = id.0 + 1;
    }

    fn scaled(&self, ns: u64) -> u64 {
        ((ns as f64 / self.speed) as u64).min(LONGEST_NS)
    }

    fn awaited(&self, request: &Request, dependencies: &[Dependency]) -> Vec<Awaited> {
        let mut awaited = Vec::with_capacity(dependencies.len().max(1));
        for &Dependency { on, milestone, delay_ns, .. } in dependencies {
            let place = (self.recent.len() as u64 + on.0).checked_sub(self.next_id);
            let delay_ns = self.scaled(delay_ns);
            match place.and_then(|place| self.recent.get(place as usize)) {
                Some(Row::Made(marks)) => {
                    awaited.push(Awaited { marks: Arc::clone(marks), milestone, delay_ns })
                }
                Some(Row::LeftOut(row)) => {
                    let added = self.scaled(row.1[milestone as usize]) + delay_ns;
                    let later = |own: &Awaited| Awaited {
                        delay_ns: (own.delay_ns + added).min(LONGEST_NS),
                        ..own.clone()
                    };
                    awaited.extend(row.0.iter().map(later));
                }
                None => {}
            }
        }
        // With what it waited for lost, it keeps its place.
        if let Some((marks, submit)) = self.latest.as_ref().filter(|_| awaited.is_empty()) {
            let delay_ns = self.scaled(request.submit - submit);
            awaited.push(Awaited {
                marks: Arc::clone(marks),
                milestone: Milestone::Submit,
                delay_ns,
            });
        }
        awaited
    }

    /// What waited for a row that is not replayed waits for what it did, and for as long as it took.
    pub fn leave_out(&mut self, id: RequestId, request: &Request, dependencies: &[Dependency]) {
        let mut awaited = self.awaited(request, dependencies);
        awaited.truncate(limits::DEPENDENCIES);
        let took =
            Milestone::ALL.map(|own| own.of(request).map_or(0, |time| time - request.submit));
        self.remember(id, Row::LeftOut(Box::new((awaited, took))));
    }

    /// `dependencies` is `None` for a request that goes with the one before it, in one batch.
    pub fn next(
        &mut self,
        id: RequestId,
        request: &Request,
        dependencies: Option<&[Dependency]>,
        worker: usize,
    ) -> Cue {
        let awaited = dependencies.map(|own| self.awaited(request, own)).unwrap_or_default();
        let own = Arc::new(Marks { worker, ..Marks::default() });
        self.latest = Some((Arc::clone(&own), request.submit));
        self.remember(id, Row::Made(Arc::clone(&own)));
        let rank = request.end().filter(|_| request.is_one_of_many()).map(|end| (end, id.0));
        if self.reaping.len() <= worker {
            self.reaping.resize_with(worker + 1, Reaping::default);
        }
        Cue { own, rank, reaped_before: self.reaping[worker].next(request), awaited }
    }
}

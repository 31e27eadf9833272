//! The event loop. Each thread that a replay would have is a *post* here: the workers, then one for each
//! log, then those that work for queries, and last the lookout for obstacles.

use std::collections::VecDeque;
use std::sync::Arc;

use iotape_traces::graph::Vertices;
use iotape_traces::{Api, Milestone, Op, Request, Result};

use super::agenda::{Agenda, Event};
use super::kernel_time;
use super::output::Output;
use super::requests::{Call, Ending, Requests};
use super::servers::Servers;
use super::storage::Storage;
use crate::Timer;
use crate::clock::NEVER;
use crate::plan::assignment::Assignment;
use crate::plan::schedule::Timing;
use crate::run::cue::{Marks, Waiter};
use crate::run::lane::{Call as _, Commit, calls_for};
use crate::run::pacer::{Pacer, Turn};
use crate::run::points::{Passed, Point, Points};
use crate::run::processors::Processors;

/// The graph is read this far beyond the furthest that any thread has got, unless so many are then waiting.
const LOOKAHEAD: u64 = 1 << 13;
const MOST_PENDING: u64 = 1 << 16;
/// The result is written this long after the fact, as a point's time may be known only later.
const LAG_NS: u64 = 10_000_000;
/// Threads that share a CPU take turns of this length.
const SLICE_NS: u64 = 1_500_000;

pub struct Job {
    /// Its place in the graph.
    pub id: u64,
    pub row: Request,
    pub slot: Option<usize>,
    pub timing: Timing,
}

#[derive(Clone, Copy)]
struct Post {
    wakes_at: u64,
    /// `NEVER` while it waits for a request.
    busy_until: u64,
    work_ns: u64,
}

struct Worker {
    jobs: VecDeque<Job>,
    pacer: Pacer,
    /// While it is in a call that waits: what to mark as that returns.
    in_call: Option<Arc<Marks>>,
}

/// A sync of a log that is under way.
struct LogSync {
    commits: Vec<Commit<Request>>,
    calls: std::vec::IntoIter<Request>,
    began: u64,
}

/// A replay fills the space between the parts of a write, as a real file would be left with holes. The server
/// itself would have written no more than the parts.
fn calls_without_filling(commits: &mut [Commit<Request>]) -> Vec<Request> {
    let parts: u64 = commits.iter().filter_map(|commit| Some(commit.write?.length)).sum();
    let mut calls = calls_for(commits);
    for write in calls.iter_mut().filter(|call| call.op == Op::Write && call.length > parts) {
        write.offset += write.length - parts;
        write.lengthen(parts);
    }
    calls
}

pub struct Engine<'a> {
    agenda: Agenda,
    pub storage: Storage<'a>,
    pub output: Output<'a>,
    pub points: Points<Request>,
    requests: Requests,
    posts: Vec<Post>,
    workers: Vec<Worker>,
    syncs: Vec<Option<LogSync>>,
    burning: Vec<Option<Point<Request>>>,
    processors: Option<Arc<Processors>>,
    cpus: Servers,
    probe_ns: u64,
    passed: Vec<Passed>,
    /// How many jobs and points are not over, and the furthest in the graph that has begun.
    pending: u64,
    furthest: u64,
}

impl<'a> Engine<'a> {
    pub fn new(
        assignment: &Assignment,
        probe_ns: u64,
        storage: Storage<'a>,
        output: Output<'a>,
    ) -> Self {
        let application = assignment.application.as_ref();
        let processors = application.and_then(Processors::of).map(Arc::new);
        let (lanes, burners) = application.map_or((0, 0), |own| (own.lanes, own.burners));
        let workers = assignment.workers;
        let worker =
            |_| Worker { jobs: VecDeque::new(), pacer: Pacer::new(Timer::Sleep), in_call: None };
        Self {
            agenda: Agenda::default(),
            storage,
            output,
            points: Points::new(workers, lanes, burners, processors.clone()),
            requests: Requests::new(&assignment.slots),
            posts: vec![
                Post { wakes_at: NEVER, busy_until: 0, work_ns: 0 };
                workers + lanes + burners + 1
            ],
            workers: (0..workers).map(worker).collect(),
            syncs: (0..lanes).map(|_| None).collect(),
            burning: (0..burners).map(|_| None).collect(),
            processors,
            cpus: Servers::new(application.and_then(|own| own.cpus).map_or(0, u64::from)),
            probe_ns,
            passed: Vec::new(),
            pending: 0,
            furthest: 0,
        }
    }

    pub fn now(&self) -> u64 {
        self.agenda.now
    }

    #[inline]
    pub fn add_job(&mut self, worker: usize, job: Job) {
        self.pending += 1;
        self.workers[worker].jobs.push_back(job);
        if self.workers[worker].jobs.len() == 1 {
            self.wake(worker, self.agenda.now);
        }
    }

    pub fn add_point(&mut self, point: Point<Request>) {
        self.pending += 1;
        self.points.add(point);
        self.settle();
    }

    /// Runs until it needs more of the graph than it has been given, which is up to `id`.
    #[inline]
    pub fn run_within(&mut self, id: u64) -> Result<()> {
        let has_enough = |engine: &Self| {
            engine.pending >= MOST_PENDING
                || id > engine.furthest + LOOKAHEAD
                    && engine.pending > Vertices::FURTHEST_COMMIT as u64
        };
        while has_enough(self) && self.step()? {}
        Ok(())
    }

    /// Runs to the end, and returns whether all was done.
    pub fn run_out(&mut self) -> Result<bool> {
        while self.pending > 0 || self.points.has_unfinished() {
            if !self.step()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns false if nothing is left to happen.
    fn step(&mut self) -> Result<bool> {
        let next_point = self.points.next_time().map_or(NEVER, |time| time + LAG_NS);
        match self.agenda.next_by(next_point) {
            Some(Event::Wake(post)) => self.attend(post as usize),
            Some(Event::Done(ticket)) => self.end(ticket)?,
            Some(Event::Storage(chore)) => self.storage.attend(chore, &mut self.agenda),
            None if next_point == NEVER => return Ok(false),
            None => self.agenda.now = self.agenda.now.max(next_point),
        }
        let now = self.agenda.now;
        if now >= iotape_traces::limits::TIME_NS / 2 {
            return Err(iotape_traces::Error::Limit { what: "years of modelled time", limit: 18 });
        }
        if let Some(processors) = &self.processors {
            processors.review(now);
        }
        let horizon = now.saturating_sub(LAG_NS);
        if now >= next_point {
            self.points.take_passed(horizon, &mut self.passed);
            for passed in self.passed.drain(..) {
                self.pending -= 1;
                self.furthest = self.furthest.max(passed.id);
                if let Some(turn) = passed.turn() {
                    self.output.turn(turn)?;
                }
            }
        }
        self.output.advance(horizon, &mut self.storage.device).map(|()| true)
    }

    #[inline]
    fn wake(&mut self, post: usize, time: u64) {
        let own = &mut self.posts[post];
        let time = time.max(own.busy_until).max(self.agenda.now);
        if time < own.wakes_at {
            own.wakes_at = time;
            self.agenda.add(time, Event::Wake(post as u32));
        }
    }

    #[inline]
    fn reach(&mut self, marks: &Marks, milestone: Milestone, time: u64) {
        for waiter in marks.reach(milestone, time) {
            match waiter {
                Waiter::Worker(worker) => self.wake(worker, self.agenda.now),
                point => {
                    self.points.rouse(point);
                    self.settle();
                }
            }
        }
    }

    fn settle(&mut self) {
        self.points.settle();
        while let Some(post) = self.points.to_wake.pop() {
            self.wake(post, self.agenda.now);
        }
    }

    /// Gives when some work that begins now is done.
    #[inline]
    fn compute(&mut self, cpu_ns: u64) -> u64 {
        let now = self.agenda.now;
        if cpu_ns == 0 { now } else { self.cpus.take(now, now, cpu_ns) + cpu_ns }
    }

    fn attend(&mut self, post: usize) {
        let now = self.agenda.now;
        if self.posts[post].wakes_at != now {
            return;
        }
        self.posts[post].wakes_at = NEVER;
        let first_burner = self.workers.len() + self.syncs.len();
        while self.posts[post].busy_until <= now {
            let work_ns = self.posts[post].work_ns;
            if work_ns > 0 {
                let slice_ns = work_ns.min(SLICE_NS.max(work_ns / 64));
                self.posts[post].work_ns -= slice_ns;
                self.posts[post].busy_until = self.compute(slice_ns);
                break;
            }
            let next = if post < self.workers.len() {
                self.step_worker(post)
            } else if post < first_burner {
                self.step_log(post, post - self.workers.len())
            } else if post + 1 < self.posts.len() {
                self.step_burner(post, post - first_burner)
            } else {
                Err(self.points.meet_obstacles(now).unwrap_or(NEVER))
            };
            if post >= self.workers.len() {
                self.settle();
            }
            if let Err(time) = next {
                return self.wake(post, time);
            }
        }
        self.wake(post, now);
    }

    /// Like the other steps, it does one thing, or says when to try again.
    #[inline]
    fn step_worker(&mut self, post: usize) -> Result<(), u64> {
        let now = self.agenda.now;
        let Worker { jobs, pacer, .. } = &mut self.workers[post];
        let job = jobs.front().ok_or(NEVER)?;
        let turn = match &self.processors {
            Some(processors) => pacer.turn_on(processors, &job.timing, now, post),
            None => pacer.turn(&job.timing, now, post),
        };
        let due = match turn {
            Turn::Now(due) => due,
            Turn::NotBefore(time) => return Err(time),
            Turn::After(_) => return Err(NEVER),
            Turn::Work(cpu_ns) => {
                self.posts[post].work_ns = cpu_ns;
                return Ok(());
            }
        };
        if job.slot.is_some_and(|slot| !self.requests.has_room(slot, post)) {
            return Err(NEVER);
        }
        let job = jobs.pop_front().ok_or(NEVER)?;
        pacer.taken(due, now);
        let ends_batch = jobs.front().is_none_or(|next| next.row.batch != job.row.batch);
        self.submit(post, job, ends_batch);
        Ok(())
    }

    #[inline]
    fn submit(&mut self, post: usize, Job { id, mut row, slot, timing }: Job, ends_batch: bool) {
        let now = self.agenda.now;
        self.furthest = self.furthest.max(id);
        row.due = if let Timing::At(due) = timing { Some(due) } else { None };
        let (marks, rank) = match timing {
            Timing::Causal(causal) => (Some(causal.cue.own), causal.rank),
            _ => (None, None),
        };
        let ending = match (marks.clone(), rank) {
            (Some(marks), Some(rank)) => Ending::Ranked(rank, marks),
            (Some(marks), None) => Ending::Own(marks),
            (None, _) => Ending::Unmarked,
        };
        if let Some(marks) = &marks {
            self.reach(marks, Milestone::Submit, now);
        }
        // Native AIO does buffered I/O inside its submit call.
        if slot.is_none()
            || row.api == Api::Aio && row.op.transfers() && !self.storage.is_direct(&row)
        {
            self.workers[post].in_call = marks;
            return self.call(post, row, slot, ending);
        }
        let returns_at = now + kernel_time::of_submit(&row, self.probe_ns);
        if let Some(marks) = &marks {
            self.reach(marks, Milestone::Accept, returns_at);
        }
        if ends_batch {
            self.workers[post].pacer.submitted(now, returns_at);
            self.posts[post].busy_until = returns_at;
        }
        let call = Call { post, slot, returns_at, blocks: false, ending };
        self.requests.submit(row, call, &mut self.storage, &mut self.output, &mut self.agenda);
    }

    /// Makes a request that its thread waits for.
    #[inline]
    fn call(&mut self, post: usize, row: Request, slot: Option<usize>, ending: Ending) {
        let cpu_ns = kernel_time::of_call(&row, self.storage.is_direct(&row), self.probe_ns);
        if let Some(processors) = &self.processors {
            processors.demand(cpu_ns, None);
        }
        self.posts[post].busy_until = NEVER;
        let call = Call { post, slot, returns_at: self.compute(cpu_ns), blocks: true, ending };
        self.requests.submit(row, call, &mut self.storage, &mut self.output, &mut self.agenda);
    }

    #[inline]
    fn end(&mut self, ticket: u32) -> Result<()> {
        let now = self.agenda.now;
        let ended =
            self.requests.end(ticket, &mut self.storage, &mut self.output, &mut self.agenda)?;
        let Some(ended) = ended else { return Ok(()) };
        if ended.caller.is_none_or(|post| post < self.workers.len()) {
            self.pending -= 1;
        }
        if let Some(worker) = ended.caller.and_then(|post| self.workers.get_mut(post)) {
            worker.pacer.submitted(now, now);
            if let Some(marks) = worker.in_call.take() {
                self.reach(&marks, Milestone::Accept, now);
            }
        }
        if let Some(marks) = &ended.marks {
            self.reach(marks, Milestone::End, now);
        }
        for post in ended.held_up {
            self.wake(post, now);
        }
        if let Some(post) = ended.caller {
            self.posts[post].busy_until = now;
            self.posts[post].wakes_at = now;
            self.attend(post);
        }
        Ok(())
    }

    fn step_log(&mut self, post: usize, lane: usize) -> Result<(), u64> {
        let now = self.agenda.now;
        let Some(sync) = &mut self.syncs[lane] else {
            let (_, mut commits) = self.points.next_sync(lane, now)?;
            let calls = calls_without_filling(&mut commits).into_iter();
            self.syncs[lane] = Some(LogSync { commits, calls, began: now });
            return Ok(());
        };
        match sync.calls.next() {
            Some(mut row) => {
                row.due = None;
                self.call(post, row, None, Ending::Unmarked);
            }
            None => {
                self.points.end_sync(lane, &sync.commits, sync.began..now);
                self.syncs[lane] = None;
            }
        }
        Ok(())
    }

    fn step_burner(&mut self, post: usize, burner: usize) -> Result<(), u64> {
        let now = self.agenda.now;
        if let Some(point) = self.burning[burner].take() {
            let time = now.max(point.not_before);
            self.points.act(point, time);
            return Ok(());
        }
        let point = self.points.next_work(burner, now)?;
        self.posts[post].work_ns = point.work.cpu_ns;
        self.burning[burner] = Some(point);
        Ok(())
    }
}

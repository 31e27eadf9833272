//! Reads the trace ahead of the workers, and turns its requests into their jobs.

use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::time::Duration;

use iotape_traces::graph::{Vertex, Vertices};
use iotape_traces::{Dependency, Flags, Op, Request, RequestId, Step, Trace};

use super::clients::Clients;
use super::job::{Job, Transfer};
use super::router::{Router, Tally};
use super::shared::Run;
use crate::plan::application::Application;
use crate::plan::assignment::Assignment;
use crate::plan::schedule::{Schedule, Timing};
use crate::plan::usage::Usage;
use crate::scratch::Layout;
use crate::{Error, Options, Pace};

const PARCEL: usize = 2048;

pub struct Feeder<'a> {
    pub trace: &'a Trace,
    pub usage: &'a Usage,
    pub assignment: &'a Assignment,
    /// Absent when no I/O is really done.
    pub layout: Option<&'a Layout>,
    pub options: &'a Options,
    pub lowers_real_time: bool,
    /// The page cache is asked about one buffered read in this many.
    pub sample_one_in: u64,
}

impl Feeder<'_> {
    pub fn feed(&self, run: &Run, inboxes: Vec<Sender<Vec<Job>>>) -> Result<Tally, Error> {
        let mut schedule = Schedule::new(self.usage, self.options, inboxes.len());
        let mut router = Router::new(run, self.usage, self.assignment, self.layout);
        router.lowers_real_time = self.lowers_real_time;
        router.sample_one_in = self.sample_one_in;
        match &self.assignment.application {
            Some(application) => {
                self.feed_vertices(application, run, &inboxes, &mut router, &mut schedule)?
            }
            None => self.feed_rows(run, &inboxes, &mut router, &mut schedule)?,
        }
        Ok(router.tally)
    }

    fn feed_vertices(
        &self,
        application: &Application,
        run: &Run,
        inboxes: &[Sender<Vec<Job>>],
        router: &mut Router,
        schedule: &mut Schedule,
    ) -> Result<(), Error> {
        let mut parcels: Vec<Vec<Job>> = inboxes.iter().map(|_| Vec::new()).collect();
        let mut reader = self.trace.reader().with_wake_ups();
        let mut graph = Vertices::new(self.trace.header(), &application.profile);
        let mut clients = Clients::new(self.usage.began(), application.load);
        loop {
            let chunk = reader.next_chunk()?;
            let mut vertices = graph.take(chunk.as_ref()).peekable();
            while vertices.peek().is_some() {
                if !self.wait_for_room(run) {
                    return Ok(());
                }
                for _ in 0..PARCEL {
                    let Some(vertex) = vertices.next() else { break };
                    let Some(step) = vertex.step() else {
                        if let Some(point) =
                            clients.point(&vertex, schedule, |row| router.log_job(row))
                        {
                            run.state.fed.fetch_add(1, Ordering::Relaxed);
                            run.with_points(|points| points.add(point));
                        }
                        continue;
                    };
                    let is_other_end = |next: &Vertex| {
                        next.step().is_some_and(|next| step.row.is_source_of(next.row))
                    };
                    let destination = vertices.next_if(is_other_end);
                    let destination = destination.as_ref().and_then(Vertex::step);
                    if let Some((worker, mut job)) = job_for(step, destination, router, schedule) {
                        if let Timing::Causal(causal) = &mut job.timing {
                            causal.work = vertex.work;
                            causal.work.cpu_ns =
                                vertex.work.cpu_ns.saturating_sub(self.usage.probe_cost_ns);
                        }
                        parcels[worker].push(job);
                    }
                }
                send(&mut parcels, inboxes, run);
            }
            if chunk.is_none() {
                run.with_points(|points| points.have_all_come = true);
                return Ok(());
            }
        }
    }

    fn feed_rows(
        &self,
        run: &Run,
        inboxes: &[Sender<Vec<Job>>],
        router: &mut Router,
        schedule: &mut Schedule,
    ) -> Result<(), Error> {
        let mut parcels: Vec<Vec<Job>> = inboxes.iter().map(|_| Vec::new()).collect();
        // The plan's reader checked the wake-ups too, and a salvage must pass over the same chunks.
        let mut reader = match self.options.pace {
            Pace::Causal => self.trace.reader().with_dependencies(),
            _ => self.trace.reader().with_wake_ups(),
        };
        // A chunk's last row, if the next chunk may start with its other end.
        let mut held = None;
        loop {
            let chunk = reader.next_chunk()?;
            let carried: Option<(RequestId, Request, Vec<Dependency>)> = held.take();
            let carried =
                carried.iter().map(|(id, row, needs)| Step { id: *id, row, dependencies: needs });
            let mut steps =
                carried.chain(chunk.iter().flat_map(|chunk| chunk.steps.iter())).peekable();
            while steps.peek().is_some() {
                if !self.wait_for_room(run) {
                    return Ok(());
                }
                for _ in 0..PARCEL {
                    let Some(step) = steps.next() else { break };
                    if may_be_source(step.row) && steps.peek().is_none() && chunk.is_some() {
                        held = Some((step.id, *step.row, step.dependencies.to_vec()));
                        break;
                    }
                    let destination = steps.next_if(|next| step.row.is_source_of(next.row));
                    if let Some((worker, job)) = job_for(step, destination, router, schedule) {
                        parcels[worker].push(job);
                    }
                }
                send(&mut parcels, inboxes, run);
            }
            if chunk.is_none() {
                return Ok(());
            }
        }
    }

    /// Waits for the workers to take what they have, and for the journals to be emptied, so that
    /// memory stays bounded. Returns false if the run is stopping.
    fn wait_for_room(&self, run: &Run) -> bool {
        let state = &run.state;
        let longest_pause =
            Duration::from_millis(if self.options.pace == Pace::Max { 2 } else { 5 });
        let mut pause = Duration::from_micros(200);
        while !state.stopping.load(Ordering::Relaxed) {
            let uncollected = state
                .fed
                .load(Ordering::Relaxed)
                .saturating_sub(state.collected.load(Ordering::Relaxed));
            if !run.lookahead_is_full() && uncollected < run.lookahead * 3 / 2 {
                return true;
            }
            std::thread::sleep(pause);
            pause = longest_pause.min(pause * 2);
        }
        false
    }
}

fn may_be_source(row: &Request) -> bool {
    row.op == Op::CloneSource || row.op == Op::Read && row.flags.intersects(Flags::COPIES)
}

/// A row's worker and its job, unless it is left out. A copy's `destination` goes in the same job.
#[inline]
fn job_for(
    step: Step,
    destination: Option<Step>,
    router: &mut Router,
    schedule: &mut Schedule,
) -> Option<(usize, Job)> {
    let mut job_of = |step: Step| {
        let Some(route) = router.route(step.row, destination.is_some()) else {
            schedule.leave_out(step);
            return None;
        };
        let timing = schedule.next(step, route.worker, route.target);
        Some((route.worker, router.job(step.row, route, timing)))
    };
    match (job_of(step), destination.and_then(job_of)) {
        (Some((worker, mut source)), Some((_, destination))) => {
            source.transfer = Some(Box::new(Transfer::CopiedTo(destination)));
            Some((worker, source))
        }
        (source, destination) => source.or(destination),
    }
}

fn send(parcels: &mut [Vec<Job>], inboxes: &[Sender<Vec<Job>>], run: &Run) {
    for (worker, parcel) in parcels.iter_mut().enumerate().filter(|(_, parcel)| !parcel.is_empty())
    {
        run.state.fed.fetch_add(parcel.len() as u64, Ordering::Relaxed);
        // Room is kept only where it is sure to be filled, or many workers would hoard it.
        let next = Vec::with_capacity(if parcel.len() == PARCEL { PARCEL } else { 0 });
        // A worker hangs up only when the run is stopping.
        let _ = inboxes[worker].send(std::mem::replace(parcel, next));
        if run.posts[worker].is_starved.swap(false, Ordering::SeqCst) {
            run.posts[worker].bell.ring();
        }
    }
}

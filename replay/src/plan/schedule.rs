//! When each request is due. Under causal pacing, this turns the trace's graph into cues.

use std::sync::Arc;

use iotape_traces::graph::{Link, Links, Order, Place, Splice, StreamId, Vertex, Work};
use iotape_traces::{Dependency, Request, RequestId, Step, limits};

use super::reaping::Reaping;
use super::usage::Usage;
use crate::run::cue::{Awaited, Cue, Enrolment, Marks, Stream};
use crate::{Options, Pace};

/// The first request is due this long after the start, so that every thread is ready by then.
pub const LEAD_NS: u64 = 3_000_000;

pub enum Timing {
    AtOnce,
    At(u64),
    Causal(Box<Causal>),
}

pub struct Causal {
    pub cue: Cue,
    /// How long it goes after both its cue and its worker are ready.
    pub think_ns: u64,
    /// How much of the time until then its thread was on a CPU.
    pub work: Work,
    /// If it is [one of many](Request::is_one_of_many): its place among the recorded ends.
    pub rank: Option<(u64, u64)>,
    /// How many of its worker's requests the application had reaped by then, if that is known.
    pub reaped_before: Option<u64>,
}

impl Timing {
    #[inline]
    pub fn causal(&self) -> Option<&Causal> {
        if let Self::Causal(causal) = self { Some(causal) } else { None }
    }
}

/// What a worker has been given so far.
#[derive(Clone)]
struct Worker {
    batch: Option<u64>,
    /// When that batch began, and when its last request was done with submitting.
    batch_submit: u64,
    free_at: u64,
    reaping: Reaping,
}

pub struct Schedule<'a> {
    usage: &'a Usage,
    options: &'a Options,
    workers: Vec<Worker>,
    splice: Splice<Arc<Marks>>,
    order: Order<Arc<Marks>>,
    streams: Vec<Arc<Stream>>,
    enrolment: Enrolment,
}

fn stream(streams: &mut Vec<Arc<Stream>>, StreamId(id): StreamId) -> &Arc<Stream> {
    if streams.len() <= id {
        streams.resize_with(id + 1, Arc::default);
    }
    &streams[id]
}

impl<'a> Schedule<'a> {
    pub fn new(usage: &'a Usage, options: &'a Options, workers: usize) -> Self {
        let start = usage.first_submit;
        let worker = Worker {
            batch: None,
            batch_submit: start,
            free_at: start,
            reaping: Reaping::default(),
        };
        Self {
            usage,
            options,
            workers: vec![worker; workers],
            splice: Splice::default(),
            order: Order::default(),
            streams: Vec::new(),
            enrolment: Enrolment::default(),
        }
    }

    fn scaled(&self, ns: u64) -> u64 {
        ((ns as f64 / self.options.speed) as u64).min(limits::TIME_NS / 2)
    }

    /// A row is not to be replayed.
    pub fn leave_out(&mut self, step: Step) {
        if self.options.pace == Pace::Causal && self.usage.has_dependencies {
            self.splice.leave_out(step);
        }
    }

    /// Requests come in submit order. `target` is equal for those that share a file.
    #[inline]
    pub fn next(&mut self, step: Step, index: usize, target: usize) -> Timing {
        let worker = &mut self.workers[index];
        // io_uring stamps each request of a batch as it is picked up, but the batch began at once.
        let begins_batch = worker.batch.replace(step.row.batch) != Some(step.row.batch)
            || step.row.api.is_synchronous();
        if begins_batch {
            worker.batch_submit = step.row.submit;
        }
        let since_start = worker.batch_submit.saturating_sub(self.usage.first_submit);
        match self.options.pace {
            Pace::Max => Timing::AtOnce,
            Pace::Auto | Pace::Recorded => Timing::At(LEAD_NS + self.scaled(since_start)),
            Pace::Causal if self.usage.has_dependencies => {
                Timing::Causal(Box::new(self.by_dependencies(step, index, begins_batch)))
            }
            Pace::Causal => Timing::Causal(Box::new(self.by_order(step.row, index, target))),
        }
    }

    /// The recorder's own cost was part of every delay.
    #[inline]
    fn awaited(&self, link: Link<Arc<Marks>>) -> Awaited {
        let delay_ns = self.scaled(link.delay_ns().saturating_sub(self.usage.probe_cost_ns));
        Awaited::Milestone { delay_ns, milestone: link.milestone, marks: link.on }
    }

    /// What one dependency of the next vertex comes to.
    pub fn awaited_for(&self, dependency: &Dependency) -> Vec<Awaited> {
        self.splice.links_of([dependency]).into_iter().map(|link| self.awaited(link)).collect()
    }

    /// Takes a vertex that is no row. Its dependency on `but_for` is left to the caller.
    pub fn next_point(&mut self, vertex: &Vertex, but_for: Option<RequestId>) -> Cue {
        let others = vertex.dependencies.iter().filter(|dependency| Some(dependency.on) != but_for);
        let awaited = self.splice.links_of(others).into_iter().map(|link| self.awaited(link));
        let cue = Cue { own: Marks::of(usize::MAX), awaited: awaited.collect() };
        self.splice.keep_vertex(vertex.id, vertex.time_ns, Arc::clone(&cue.own));
        cue
    }

    fn by_dependencies(&mut self, step: Step, worker: usize, begins_batch: bool) -> Causal {
        let links = if begins_batch { self.splice.links_or_place(step) } else { Links::new() };
        let awaited = links.into_iter().map(|link| self.awaited(link)).collect();
        let cue = Cue { own: Marks::of(worker), awaited };
        self.splice.keep(step, Arc::clone(&cue.own));
        let end = if step.row.is_one_of_many() { step.row.end() } else { None };
        Causal {
            cue,
            think_ns: 0,
            work: Work::default(),
            rank: end.map(|end| (end, step.id.0)),
            reaped_before: self.workers[worker].reaping.next(step.row),
        }
    }

    fn by_order(&mut self, request: &Request, index: usize, target: usize) -> Causal {
        let worker = &mut self.workers[index];
        let place = Place {
            process: self.usage.catalog[request.thread].pid,
            file: target,
            began_at: worker.batch_submit,
            free_at: worker.free_at,
        };
        worker.free_at = request.accept.unwrap_or(request.submit);
        let own = Marks::of(index);
        let precondition = self.order.next(request, place, Arc::clone(&own), |id, marks| {
            self.enrolment.add(stream(&mut self.streams, id), marks);
        });
        let awaited = precondition.streams.iter().map(|&id| stream(&mut self.streams, id).so_far());
        let cue = Cue { own, awaited: awaited.collect() };
        Causal {
            cue,
            think_ns: self.scaled(precondition.think_ns),
            work: Work::default(),
            rank: None,
            reaped_before: None,
        }
    }
}

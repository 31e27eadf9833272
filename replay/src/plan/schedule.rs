//! When each request is due.

use iotape_traces::{Dependency, Request, RequestId, limits};

use super::dependencies::{History, Membership, Precondition, Surroundings};
use super::milestones::{Cue, Cues};
use super::usage::Usage;
use crate::{Options, Pace};

/// The first request is due this long after the start, so that every thread is ready by then.
pub const LEAD_NS: u64 = 3_000_000;

/// A row of the trace.
pub type Step<'a> = (RequestId, &'a Request, &'a [Dependency]);

pub enum Timing {
    AtOnce,
    At(u64),
    /// Causal, by what had ended before it.
    After(Box<(Precondition, Option<Membership>)>),
    /// Causal, by what it is known to have waited for.
    Cued(Box<Cue>),
}

impl Timing {
    /// The streams that wait for the request.
    pub fn membership(&self) -> Option<Membership> {
        if let Self::After(causal) = self { causal.1 } else { None }
    }

    #[inline]
    pub fn cue(&self) -> Option<&Cue> {
        if let Self::Cued(cue) = self { Some(cue) } else { None }
    }
}

/// The last request of a worker.
#[derive(Clone, Copy)]
struct Previous {
    batch: Option<u64>,
    /// When its batch began, and when it was done with submitting.
    batch_submit: u64,
    free_at: u64,
}

pub struct Schedule<'a> {
    usage: &'a Usage,
    options: &'a Options,
    previous: Vec<Previous>,
    history: History,
    cues: Cues,
}

impl<'a> Schedule<'a> {
    pub fn new(usage: &'a Usage, options: &'a Options, workers: usize) -> Self {
        let start = usage.first_submit;
        let previous = vec![Previous { batch: None, batch_submit: start, free_at: start }; workers];
        Self {
            usage,
            options,
            previous,
            history: History::default(),
            cues: Cues::new(options.speed),
        }
    }

    /// A row is not to be replayed.
    pub fn leave_out(&mut self, (id, request, dependencies): Step) {
        if self.options.pace == Pace::Causal && self.usage.has_dependencies {
            self.cues.leave_out(id, request, dependencies);
        }
    }

    /// Requests come in submit order. `target` is equal for those that share a file.
    #[inline]
    pub fn next(
        &mut self,
        (id, request, dependencies): Step,
        worker: usize,
        target: usize,
    ) -> Timing {
        let scale = |ns: u64| ((ns as f64 / self.options.speed) as u64).min(limits::TIME_NS / 2);
        let previous = &mut self.previous[worker];
        // io_uring stamps each request of a batch as it is picked up, but the batch began at once.
        let begins_batch = previous.batch.replace(request.batch) != Some(request.batch)
            || request.api.is_synchronous();
        if begins_batch {
            previous.batch_submit = request.submit;
        }
        match self.options.pace {
            Pace::Max => Timing::AtOnce,
            Pace::Recorded => Timing::At(
                LEAD_NS + scale(previous.batch_submit.saturating_sub(self.usage.first_submit)),
            ),
            Pace::Causal if self.usage.has_dependencies => {
                let dependencies = begins_batch.then_some(dependencies);
                Timing::Cued(Box::new(self.cues.next(id, request, dependencies, worker)))
            }
            Pace::Causal => {
                let process = self.usage.catalog[request.thread].pid;
                let mut as_batched = *request;
                as_batched.submit = previous.batch_submit;
                let around = Surroundings { process, target, previous: previous.free_at };
                let (mut condition, membership) = self.history.next(&as_batched, &around);
                condition.think_ns = scale(condition.think_ns);
                previous.free_at = request.accept.unwrap_or(request.submit);
                Timing::After(Box::new((condition, membership)))
            }
        }
    }
}

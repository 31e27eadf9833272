//! Reads the trace ahead of the workers, and turns its requests into their jobs.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use iotape_traces::{FileId, Flags, Op, QueueId, Request, Trace};
use rustc_hash::FxHashMap;

use super::causal::{History, Setting};
use super::{Job, LEAD_NS, LOOKAHEAD, Run, Timing};
use crate::scratch::Layout;
use crate::shape::Shape;
use crate::survey::{Lane, Survey};
use crate::{Error, Options, Pace};

/// An open file, and whether it is a block device, by recorded file and by slot.
pub type Descriptors = FxHashMap<(FileId, Option<usize>), (RawFd, bool)>;

/// Where one thread's requests for one queue and file go.
#[derive(Clone, Copy)]
struct Route {
    worker: usize,
    slot: Option<usize>,
    fd: RawFd,
    block_device: bool,
    target: Option<(usize, i32)>,
}

pub struct Feeder<'a> {
    pub survey: &'a Survey,
    pub shape: &'a Shape,
    /// Absent when no I/O is really done.
    pub layout: Option<&'a Layout>,
    pub descriptors: &'a Descriptors,
    pub options: &'a Options,
    /// Whether files are laid on a device, where they have no size to change.
    pub is_raw: bool,
}

/// The last request of a worker.
#[derive(Clone, Copy)]
struct Previous {
    batch: Option<u64>,
    /// When its batch began, and when it was done with submitting.
    batch_submit: u64,
    free_at: u64,
}

impl Feeder<'_> {
    /// Returns how many requests were skipped, as they would resize a device or had failed to allocate.
    pub fn feed(
        &self,
        trace: &Trace,
        run: &Run,
        inboxes: Vec<Sender<Vec<Job>>>,
    ) -> Result<u64, Error> {
        let start = self.survey.first_submit;
        let mut previous =
            vec![Previous { batch: None, batch_submit: start, free_at: start }; inboxes.len()];
        let mut parcels: Vec<Vec<Job>> = inboxes.iter().map(|_| Vec::new()).collect();
        let (mut reader, mut history, mut skipped) = (trace.reader(), History::default(), 0);
        let mut last: Option<(_, Route)> = None;
        while let Some(chunk) = reader.next_chunk()? {
            for part in chunk.requests.chunks(2048) {
                if !self.wait_for_room(run) {
                    return Ok(skipped);
                }
                for request in part {
                    let key = (request.thread, Lane::of(request), request.file);
                    let route = last
                        .filter(|(last, _)| *last == key)
                        .map_or_else(|| self.route(request), |(_, route)| route);
                    last = Some((key, route));
                    let has_no_size = self.is_raw || route.block_device;
                    if request.op == Op::Allocate && request.failed()
                        || has_no_size && matches!(request.op, Op::Allocate | Op::Truncate)
                    {
                        skipped += 1;
                        continue;
                    }
                    let timing =
                        self.timing(request, route, &mut previous[route.worker], &mut history, run);
                    let parcel = &mut parcels[route.worker];
                    if parcel.is_empty() && inboxes.len() == 1 {
                        parcel.reserve_exact(part.len());
                    }
                    parcel.push(self.job(request, route, timing));
                }
                for (worker, parcel) in
                    parcels.iter_mut().enumerate().filter(|(_, parcel)| !parcel.is_empty())
                {
                    run.state.fed.fetch_add(parcel.len() as u64, Ordering::Relaxed);
                    // A worker hangs up only when the run is stopping.
                    let _ = inboxes[worker].send(std::mem::take(parcel));
                    run.posts[worker]
                        .thread
                        .get()
                        .into_iter()
                        .for_each(std::thread::Thread::unpark);
                }
            }
        }
        Ok(skipped)
    }

    /// Returns false if the run is stopping.
    fn wait_for_room(&self, run: &Run) -> bool {
        let state = &run.state;
        let unwritten =
            || state.fed.load(Ordering::Relaxed) - state.written.load(Ordering::Relaxed);
        let (mut pause, began) = (Duration::from_micros(200), Instant::now());
        while !state.stopping.load(Ordering::Relaxed) {
            // Each worker may be part-way through a parcel that counts as taken.
            if !run.lookahead_is_full()
                && unwritten() < LOOKAHEAD * 3 / 2 + 2048 * run.posts.len() as u64
            {
                state.feeder_is_stalled.store(false, Ordering::Relaxed);
                return true;
            }
            // Longer than the collector ever lags: what is unwritten is being held for batches.
            state
                .feeder_is_stalled
                .store(began.elapsed() > Duration::from_millis(200), Ordering::Relaxed);
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(if self.options.pace == Pace::Max {
                2
            } else {
                10
            }));
        }
        false
    }

    fn route(&self, request: &Request) -> Route {
        let worker = self.shape.worker_of[&request.thread];
        let slot = Lane::of(request).map(|lane| self.shape.slot_of[&(lane, worker)]);
        let own = self.descriptors.get(&(request.file, slot));
        let (fd, block_device) =
            own.or(self.descriptors.get(&(request.file, None))).copied().unwrap_or((-1, false));
        Route {
            worker,
            slot,
            fd,
            block_device,
            target: self.layout.map(|layout| layout.files[&request.file]),
        }
    }

    #[inline]
    fn timing(
        &self,
        request: &Request,
        route: Route,
        previous: &mut Previous,
        history: &mut History,
        run: &Run,
    ) -> Timing {
        let scale = |ns: u64| {
            ((ns as f64 / self.options.speed) as u64).min(iotape_traces::limits::TIME_NS / 2)
        };
        // io_uring stamps each request of a batch as it is picked up, but the batch began at once.
        let continues =
            previous.batch.replace(request.batch) == Some(request.batch) && route.slot.is_some();
        previous.batch_submit = if continues { previous.batch_submit } else { request.submit };
        match self.options.pace {
            Pace::Max => Timing::AtOnce,
            Pace::Recorded => {
                Timing::At(LEAD_NS + scale(previous.batch_submit - self.survey.first_submit))
            }
            Pace::Causal => {
                let process = self.survey.catalog[request.thread].pid;
                let target = route.target.map_or(request.file.0 as usize, |(target, _)| target);
                let mut as_batched = *request;
                as_batched.submit = previous.batch_submit;
                let (mut condition, membership) = history
                    .next(&as_batched, &Setting { process, target, previous: previous.free_at });
                condition.think_ns = scale(condition.think_ns);
                previous.free_at = request.accept.unwrap_or(request.submit);
                membership.iter().for_each(|member| run.state.gates.lock().expect(member));
                Timing::After(Box::new((condition, membership)))
            }
        }
    }

    #[inline]
    fn job(&self, request: &Request, route: Route, timing: Timing) -> Job {
        let target = self
            .layout
            .zip(route.target)
            .map(|(layout, (index, flags))| (&layout.targets[index], flags));
        let (offset, length) = target
            .map_or((request.offset, request.length), |(target, flags)| {
                target.place(request, flags)
            });
        let mut row = Request::new(0, request.thread, request.op, request.file).at(offset, length);
        row.queue = route.slot.map(|slot| QueueId(slot as u32));
        (row.batch, row.reap_minimum) = (request.batch, request.reap_minimum);
        (row.op_flags, row.segments, row.priority) =
            (request.op_flags, request.segments, request.priority);
        row.flags = request.flags & Flags::FORCE_ASYNC;
        let (slot, base) =
            (route.slot.map(|slot| slot as u16), target.map_or(0, |(target, _)| target.base));
        Job { row, slot, fd: route.fd, base, block_device: route.block_device, timing }
    }
}

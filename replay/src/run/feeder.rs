//! Reads the trace ahead of the workers, and turns its requests into their jobs.

use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::time::Duration;

use iotape_traces::{Flags, Op, QueueId, Request, Trace};

use super::descriptors::Descriptor;
use super::job::Job;
use super::shared::{LOOKAHEAD, Run};
use crate::plan::assignment::Assignment;
use crate::plan::schedule::{Schedule, Timing};
use crate::plan::usage::{BEST_ORDINARY_PRIORITY, Lane, Usage, is_real_time};
use crate::scratch::Layout;
use crate::{Error, Options, Pace};

const PARCEL: usize = 2048;

/// Where one thread's requests for one queue and file go.
#[derive(Clone, Copy)]
struct Route {
    worker: usize,
    slot: Option<usize>,
    descriptor: Descriptor,
    /// The index of its target, and the flags that that is opened with.
    target: usize,
    open_flags: i32,
    block_device: bool,
    /// Whether it lies on a device, or in a file, that others share.
    is_fixed_in_size: bool,
}

pub struct Feeder<'a> {
    pub trace: &'a Trace,
    pub usage: &'a Usage,
    pub assignment: &'a Assignment,
    /// Absent when no I/O is really done.
    pub layout: Option<&'a Layout>,
    pub options: &'a Options,
    pub lowers_real_time: bool,
}

impl Feeder<'_> {
    /// Returns how many requests were skipped, as they would resize a device or had failed to allocate.
    pub fn feed(&self, run: &Run, inboxes: Vec<Sender<Vec<Job>>>) -> Result<u64, Error> {
        let mut schedule = Schedule::new(self.usage, self.options, inboxes.len());
        let mut parcels: Vec<Vec<Job>> = inboxes.iter().map(|_| Vec::new()).collect();
        let mut reader = self.trace.reader();
        let mut skipped = 0;
        // Neighbours are mostly alike, so a route is looked up once for each run of them.
        let alike = |a: &Request, b: &Request| {
            (a.thread, Lane::of(a), a.file) == (b.thread, Lane::of(b), b.file)
        };
        while let Some(chunk) = reader.next_chunk()? {
            for part in chunk.requests.chunks(PARCEL) {
                if !self.wait_for_room(run) {
                    return Ok(skipped);
                }
                for requests in part.chunk_by(alike) {
                    let route = self.route(&requests[0], run);
                    let parcel = &mut parcels[route.worker];
                    parcel.reserve(requests.len());
                    for request in requests {
                        if request.op == Op::Allocate && request.failed()
                            || route.is_fixed_in_size
                                && matches!(request.op, Op::Allocate | Op::Truncate)
                        {
                            skipped += 1;
                            continue;
                        }
                        let timing = schedule.next(request, route.worker, route.target);
                        if let Some(member) = timing.membership() {
                            run.state.gates.lock().expect(&member);
                        }
                        parcel.push(self.job(request, route, timing));
                    }
                }
                for (worker, parcel) in
                    parcels.iter_mut().enumerate().filter(|(_, parcel)| !parcel.is_empty())
                {
                    run.state.fed.fetch_add(parcel.len() as u64, Ordering::Relaxed);
                    // A worker hangs up only when the run is stopping.
                    let _ = inboxes[worker].send(std::mem::take(parcel));
                    run.posts[worker].bell.ring();
                }
            }
        }
        Ok(skipped)
    }

    /// Waits for the workers to take what they have, and for the journals to be emptied, so that
    /// memory stays bounded. Returns false if the run is stopping.
    fn wait_for_room(&self, run: &Run) -> bool {
        let state = &run.state;
        let longest_pause =
            Duration::from_millis(if self.options.pace == Pace::Max { 2 } else { 10 });
        let mut pause = Duration::from_micros(200);
        while !state.stopping.load(Ordering::Relaxed) {
            let uncollected = state
                .fed
                .load(Ordering::Relaxed)
                .saturating_sub(state.collected.load(Ordering::Relaxed));
            if !run.lookahead_is_full() && uncollected < LOOKAHEAD * 3 / 2 {
                return true;
            }
            std::thread::sleep(pause);
            pause = longest_pause.min(pause * 2);
        }
        false
    }

    fn route(&self, request: &Request, run: &Run) -> Route {
        let worker = self.assignment.worker_of[&request.thread];
        let slot = Lane::of(request).map(|lane| self.assignment.slot_of[&(lane, worker)]);
        let (target, open_flags) =
            self.layout.map_or((request.file.0 as usize, 0), |layout| layout.files[&request.file]);
        let block_device = self.layout.is_some_and(|layout| layout.targets[target].is_device);
        Route {
            worker,
            slot,
            descriptor: run.descriptors.of(request.file, slot),
            target,
            open_flags,
            block_device,
            is_fixed_in_size: block_device || self.layout.is_some_and(|layout| layout.is_stacked),
        }
    }

    #[inline]
    fn job(&self, request: &Request, route: Route, timing: Timing) -> Job {
        let target = self.layout.map(|layout| &layout.targets[route.target]);
        let (offset, length) = target.map_or((request.offset, request.length), |target| {
            target.place(request, route.open_flags)
        });
        let mut row = Request::new(0, request.thread, request.op, request.file).at(offset, length);
        row.queue = route.slot.map(|slot| QueueId(slot as u32));
        row.batch = request.batch;
        row.reap_minimum = request.reap_minimum;
        row.op_flags = request.op_flags;
        row.segments = request.segments;
        row.flags = request.flags & Flags::FORCE_ASYNC;
        row.priority = match self.lowers_real_time && is_real_time(request.priority) {
            true => BEST_ORDINARY_PRIORITY,
            false => request.priority,
        };
        Job {
            row,
            slot: route.slot.map(|slot| slot as u16),
            descriptor: route.descriptor,
            base: target.map_or(0, |target| target.base),
            block_device: route.block_device,
            timing,
        }
    }
}

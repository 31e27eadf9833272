//! Says where each request goes in a run, and what it keeps on the way.

use iotape_traces::{Api, FileId, Flags, Op, QueueId, Request, ThreadId};

use super::descriptors::Descriptor;
use super::expected::Expected;
use super::job::{Job, Transfer};
use super::mapped::touched;
use super::shared::Run;
use crate::plan::assignment::Assignment;
use crate::plan::namespace::Namespace;
use crate::plan::schedule::Timing;
use crate::plan::sizes::Sizes;
use crate::plan::usage::{BEST_ORDINARY_PRIORITY, Lane, Usage, did_nothing, is_real_time};
use crate::scratch::{Layout, Target};

const LINKS: Flags = Flags::LINKED.union(Flags::AFTER_LINK);
const REGISTERED: Flags = Flags::FIXED_FILE.union(Flags::FIXED_BUFFER);

/// A thread, a queue and a file.
type Origin = (ThreadId, Option<Lane>, FileId);

/// Where one thread's requests for one queue and file go.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub worker: usize,
    slot: Option<usize>,
    descriptor: Descriptor,
    registered_file: Option<u32>,
    /// The flags that its queue can honour.
    kept: Flags,
    /// Equal for the routes that share a file.
    pub target: usize,
    place: Option<&'a Target>,
    open_flags: i32,
    /// Whether it is to wait for the requests that give its file its size.
    minds_size: bool,
}

/// Requests that were not made, or not as they were recorded.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// They would resize a device, or had failed to allocate.
    pub resizes_left_out: u64,
    pub refused_left_out: u64,
    pub namings_left_out: u64,
    pub clones_left_out: u64,
    pub syncs_narrowed: u64,
    pub links_dropped: u64,
    pub registrations_dropped: u64,
}

pub struct Router<'a> {
    run: &'a Run,
    usage: &'a Usage,
    assignment: &'a Assignment,
    layout: Option<&'a Layout>,
    pub lowers_real_time: bool,
    pub sample_one_in: u64,
    pub tally: Tally,
    /// Neighbours are mostly alike, so a route is looked up once for each run of them.
    last: Option<(Origin, Route<'a>)>,
    namespace: Namespace<'a>,
    sizes: Sizes,
    /// By worker: the batch of its last request, if that was linked to the next.
    open_links: Vec<Option<u64>>,
    rng: fastrand::Rng,
}

impl<'a> Router<'a> {
    pub fn new(
        run: &'a Run,
        usage: &'a Usage,
        assignment: &'a Assignment,
        layout: Option<&'a Layout>,
    ) -> Self {
        Self {
            run,
            usage,
            assignment,
            layout,
            lowers_real_time: false,
            sample_one_in: 1,
            tally: Tally::default(),
            last: None,
            namespace: Namespace::new(&usage.catalog),
            sizes: Sizes::default(),
            open_links: vec![None; assignment.workers],
            rng: fastrand::Rng::with_seed(0),
        }
    }

    /// `None` for a row that is left out. `is_paired` says that it is one end of a copy, with the other.
    #[inline]
    pub fn route(&mut self, request: &Request, is_paired: bool) -> Option<Route<'a>> {
        if did_nothing(request) {
            self.tally.refused_left_out += u64::from(request.counts());
            return None;
        }
        let key = (request.thread, Lane::of(request), request.file);
        let route = match self.last {
            Some((last, route)) if last == key => route,
            _ => self.last.insert((key, self.look_up(request))).1,
        };
        let is_stacked = self.layout.is_some_and(|layout| layout.is_stacked);
        let is = |test: fn(&Target) -> bool| route.place.is_some_and(test);
        let is_fixed_in_size = is_stacked || is(|target| target.is_device);
        let left_out = match request.op {
            Op::Clone | Op::CloneSource if !is_paired => &mut self.tally.clones_left_out,
            Op::Allocate if request.failed() => &mut self.tally.resizes_left_out,
            Op::Allocate | Op::Truncate if is_fixed_in_size => &mut self.tally.resizes_left_out,
            op if op.names() && is(|target| !target.is_living) => &mut self.tally.namings_left_out,
            _ if is_stacked && is(|target| target.is_folder) => &mut self.tally.namings_left_out,
            _ => return Some(route),
        };
        *left_out += u64::from(request.counts());
        None
    }

    fn look_up(&self, request: &Request) -> Route<'a> {
        let worker = self.assignment.worker_of[&request.thread];
        let slot = Lane::of(request).map(|lane| self.assignment.slot_of[&(lane, worker)]);
        let (target, open_flags) =
            self.layout.map_or((request.file.0 as usize, 0), |layout| layout.files[&request.file]);
        let descriptor = self.run.descriptors.of(request.file, slot);
        let mut kept = Flags::FORCE_ASYNC | Flags::COPIES | Flags::STAND_IN;
        let mut registered_file = None;
        if let Some(ring) =
            slot.map(|slot| &self.run.slots[slot]).filter(|slot| slot.api == Api::Uring)
        {
            if let Descriptor::Open(fd, _) = descriptor {
                registered_file =
                    ring.registered_files.binary_search(&fd).ok().map(|place| place as u32);
            }
            kept |= LINKS;
            kept.set(Flags::FIXED_FILE, registered_file.is_some());
            kept.set(Flags::FIXED_BUFFER, ring.has_registered_buffers);
        }
        let place = self.layout.map(|layout| &layout.targets[target]);
        let minds_size = place.is_some_and(Target::has_racing_size);
        Route {
            worker,
            slot,
            descriptor,
            registered_file,
            kept,
            target,
            place,
            open_flags,
            minds_size,
        }
    }

    /// For a write or a sync of a log, which its station may make any number of times.
    pub fn log_job(&mut self, request: &Request) -> Job {
        let route = Route { minds_size: false, ..self.look_up(request) };
        self.job(request, route, Timing::AtOnce)
    }

    #[inline]
    fn flags(&mut self, request: &Request, route: &Route) -> Flags {
        let mut flags = request.flags;
        if self.usage.flags.intersects(LINKS | REGISTERED) {
            let link = flags.contains(Flags::LINKED).then_some(request.batch);
            let follows =
                std::mem::replace(&mut self.open_links[route.worker], link) == Some(request.batch);
            // The first release did not say which request a link was to.
            let is_meant =
                flags.contains(Flags::AFTER_LINK) || !self.usage.flags.contains(Flags::AFTER_LINK);
            flags.set(Flags::AFTER_LINK, follows && is_meant);
            flags.set(
                Flags::FIXED_BUFFER,
                flags.contains(Flags::FIXED_BUFFER)
                    && request.op.transfers()
                    && request.segments == 0,
            );
            let lost = request.flags - (flags & route.kept);
            self.tally.links_dropped += u64::from(lost.contains(Flags::LINKED));
            self.tally.registrations_dropped += u64::from(lost.intersects(REGISTERED));
        }
        flags & route.kept
    }

    #[inline]
    pub fn job(&mut self, request: &Request, route: Route, timing: Timing) -> Job {
        let (offset, length) = route.place.map_or((request.offset, request.length), |target| {
            target.place(request, route.open_flags)
        });
        let mut row = Request::new(0, request.thread, request.op, request.file).at(offset, length);
        row.queue = route.slot.map(|slot| QueueId(slot as u32));
        row.batch = request.batch;
        row.reap_minimum = request.reap_minimum;
        row.op_flags = request.op_flags;
        row.segments = request.segments;
        row.flags = self.flags(request, &route);
        row.priority = match self.lowers_real_time && is_real_time(request.priority) {
            true => BEST_ORDINARY_PRIORITY,
            false => request.priority,
        };
        let loser = self.usage.has_naming.then(|| self.namespace.follow(request, route.target));
        let is_living =
            |&loser: &usize| self.layout.is_some_and(|layout| layout.targets[loser].is_living);
        let is_mapped = request.api == Api::Mmap;
        let is_buffered_read =
            request.op == Op::Read && route.open_flags & libc::O_DIRECT == 0 && !is_mapped;
        self.tally.syncs_narrowed += u64::from(request.op == Op::Sync);
        row.api = if is_mapped { Api::Mmap } else { Api::Sync };
        let sized = if route.minds_size { route.place } else { None };
        let size_order = sized.map(|target| {
            let mut as_sent = request.at(offset, length);
            as_sent.flags = row.flags;
            Box::new(self.sizes.next(
                &as_sent,
                route.worker,
                (route.target, target),
                route.open_flags,
            ))
        });
        Job {
            size_order,
            expected: Expected::of(request, length, self.usage.has_eagain),
            transfer: is_mapped.then(|| {
                let touched =
                    touched(request).map(|distance| offset.saturating_add_signed(distance));
                Box::new(Transfer::Mapped { touched, bytes: request.bytes().min(length) })
            }),
            slot: route.slot.map(|slot| slot as u16),
            descriptor: route.descriptor,
            base: route.place.map_or(0, |target| target.base),
            appends: Target::appends(request, route.open_flags),
            block_device: route.place.is_some_and(|target| target.is_device),
            registered_file: route
                .registered_file
                .filter(|_| row.flags.contains(Flags::FIXED_FILE)),
            was_cancelled: request.result == Some(-i64::from(libc::ECANCELED)),
            is_sampled: is_buffered_read && self.rng.u64(..self.sample_one_in) == 0,
            replaces: loser
                .flatten()
                .filter(|_| request.op == Op::Rename)
                .filter(is_living)
                .map(|loser| loser as u32),
            row,
            timing,
        }
    }
}

//! Gives each delay to the requests that it held up.
//!
//! A synchronous request has those of its thread. An asynchronous one has those of its submit call, then of
//! io_uring's workers if it went to one, and otherwise its time at the disk.

use std::collections::VecDeque;
use std::ops::Range;

use super::limits::Limits;
use super::tally::{ReasonShare, Tally, Waited};
use crate::reader::Rows;
use crate::stats::scope::Scope;
use crate::stats::{Class, Timeline};
use crate::{Delay, Flags, Header, IoLimit, NoteKind, Op, Reason, Request, ThreadId};

/// The most that are held, of a thread's requests, and of the workers' delays.
const MOST_HELD: usize = 1 << 14;
const MOST_SLOWEST: usize = 16;
/// The slot of [`Reasons::over_time`] for operations of no class, and for waits in no request.
const REST: usize = Class::ALL.len();

/// The kernel's reasons for a trace's long waits.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reasons {
    /// Of all its requests, the largest first.
    pub all: Vec<ReasonShare>,
    /// Of each operation's.
    pub by_op: Vec<(Op, Vec<ReasonShare>)>,
    /// Of the waits in calls that are no requests, such as `stat` or `close`.
    pub other_calls: Vec<ReasonShare>,
    /// For each slice of the timeline: how long reads, writes, syncs and all else waited in it.
    pub over_time: Vec<[Waited; REST + 1]>,
    /// The limits of a cgroup's that were last reached: on reads, and on writes.
    pub limits: [Option<IoLimit>; 2],
    /// Of the slowest requests, each after its latency and its submit.
    slowest: Vec<(u64, u64, Reason)>,
}

impl Reasons {
    /// Those of one operation.
    pub fn of(&self, op: Op) -> &[ReasonShare] {
        self.by_op.iter().find(|own| own.0 == op).map_or(&[], |own| &own.1)
    }

    /// What took at least a third of one of the slowest requests.
    pub fn of_slow(&self, request: &Request) -> Option<Reason> {
        self.slowest.iter().find(|own| own.1 == request.submit).map(|own| own.2)
    }

    /// What an operation's kind waited for between two times.
    pub(crate) fn during(&self, timeline: &Timeline, op: Op, times: Range<u64>) -> Waited {
        let slices = timeline.locate(times.start).0..timeline.locate(times.end).0 + 1;
        let mut waited = Waited::default();
        for slice in self.over_time.iter().take(slices.end).skip(slices.start) {
            waited.merge(&slice[slot(op)]);
        }
        waited
    }
}

fn slot(op: Op) -> usize {
    Class::timing(op).map_or(REST, |class| class as usize)
}

fn overlap(delay: &Delay, times: &Range<u64>) -> u64 {
    delay.end_ns.min(times.end).saturating_sub(delay.start_ns.max(times.start))
}

/// A request that may yet get more delays.
struct Open {
    op: Op,
    times: Range<u64>,
    /// When its thread's call returned.
    call_end: u64,
    /// When a worker was done with it, if it went to one.
    worker_end: Option<u64>,
    /// The part of its time at the disk that was in the block layer's queue.
    queue_ns: u64,
    is_limited: bool,
    /// Whether it is in the times that are analysed.
    counts: bool,
    waited: Option<Box<Waited>>,
}

#[derive(Default)]
struct Caller {
    open: Vec<Open>,
    /// When the last of their calls returned.
    busy_until: u64,
    delays: VecDeque<Delay>,
}

struct Totals {
    timeline: Timeline,
    counted: Range<u64>,
    /// A part of a trace has the delays of requests that it left out.
    counts_other_calls: bool,
    by_op: Vec<Tally>,
    other_calls: Tally,
    reasons: Reasons,
}

pub struct Attribution {
    callers: Vec<Caller>,
    /// How many delays have come since theirs were last counted.
    held: usize,
    /// Requests that went to io_uring's workers, and those workers' delays.
    handed_over: VecDeque<Open>,
    workers: VecDeque<Delay>,
    limits: Limits,
    totals: Totals,
}

impl Totals {
    fn spread(&mut self, slot: usize, times: &Range<u64>, waited: &Waited) {
        let first = self.timeline.locate(times.start).0;
        for (index, slice) in self.reasons.over_time.iter_mut().enumerate().skip(first) {
            let start = self.timeline.start_ns + index as u64 * self.timeline.slice_ns;
            if start >= times.end {
                break;
            }
            let inside = times.end.min(start + self.timeline.slice_ns) - times.start.max(start);
            slice[slot].add_part(waited, inside as f64 / (times.end - times.start) as f64);
        }
    }

    #[inline]
    fn close(&mut self, open: Open) {
        let latency_ns = open.times.end - open.times.start;
        match open.waited {
            _ if !open.counts => {}
            None => self.by_op[open.op as usize].add(latency_ns, None),
            Some(ref waited) => self.close_slow(&open, waited.within(latency_ns), latency_ns),
        }
    }

    fn close_slow(&mut self, open: &Open, mut waited: Waited, latency_ns: u64) {
        if open.is_limited {
            Limits::blame(&mut waited);
        }
        waited.shift(Reason::Device, Reason::QueueFull, open.queue_ns);
        self.by_op[open.op as usize].add(latency_ns, Some(&waited));
        self.spread(slot(open.op), &open.times, &waited);
        let slowest = &mut self.reasons.slowest;
        let place = slowest.partition_point(|own| own.0 >= latency_ns);
        if place < MOST_SLOWEST
            && let Some(reason) = waited.greatest().filter(|&own| waited.of(own) >= latency_ns / 3)
        {
            slowest.insert(place, (latency_ns, open.times.start, reason));
            slowest.truncate(MOST_SLOWEST);
        }
    }

    fn give(&mut self, delay: &Delay, time_ns: u64, open: &mut Open) {
        open.waited.get_or_insert_default().add(delay.reason(), time_ns);
        if delay.reason() == Reason::Other && open.counts {
            self.by_op[open.op as usize].vote(delay.stack.innermost().unwrap_or_default(), time_ns);
        }
    }

    /// Outside a request, a wait that has no known reason may be for anything, such as a child.
    fn outside_requests(&mut self, delay: &Delay) {
        let reason = delay.reason();
        if self.counts_other_calls
            && self.counted.contains(&delay.start_ns)
            && !matches!(reason, Reason::Cpu | Reason::Other)
        {
            let waited = Waited::only(reason, delay.end_ns - delay.start_ns);
            self.other_calls.add(waited.total(), Some(&waited));
            self.spread(REST, &(delay.start_ns..delay.end_ns), &waited);
        }
    }
}

impl Caller {
    /// Gives out the delays that began before `time`, by which every request of theirs has come.
    fn give_out(&mut self, time: u64, totals: &mut Totals) {
        while let Some(delay) = self.delays.pop_front_if(|delay| delay.start_ns < time) {
            let mut is_taken = false;
            for open in &mut self.open {
                if let time_ns @ 1.. = overlap(&delay, &(open.times.start..open.call_end)) {
                    totals.give(&delay, time_ns, open);
                    is_taken = true;
                }
            }
            if !is_taken {
                totals.outside_requests(&delay);
            }
        }
    }

    #[inline]
    fn close(&mut self, totals: &mut Totals, handed_over: &mut VecDeque<Open>) {
        if !self.delays.is_empty() {
            self.give_out(self.busy_until, totals);
        }
        for open in self.open.drain(..) {
            match open.worker_end {
                Some(_) => handed_over.push_back(open),
                None => totals.close(open),
            }
        }
    }
}

/// An asynchronous request's time at the disk, if that is known and long.
#[inline]
pub fn at_the_disk(request: &Request, is_direct: bool, call_end: u64) -> Option<Box<Waited>> {
    let reaches_disk =
        request.op.transfers() && (is_direct || request.flags.contains(Flags::CACHE_MISS));
    let (reason, time_ns) = match request.block {
        _ if reaches_disk => (Reason::Device, request.complete?.saturating_sub(call_end)),
        Some(block) if request.op.syncs() => (Reason::Flush, block.device_ns()),
        _ => return None,
    };
    (time_ns >= Delay::LEAST_NS).then(|| Box::new(Waited::only(reason, time_ns)))
}

impl Attribution {
    /// `None` for a trace that has no reasons.
    pub fn new(header: &Header, scope: &Scope) -> Option<Self> {
        let over_time = vec![Default::default(); scope.timeline.slices.len()];
        let is_part =
            header.has_note(&NoteKind::PartOfLargerTrace) || header.has_note(&NoteKind::AsyncOnly);
        header.has_reasons.then(|| Self {
            callers: Vec::new(),
            held: 0,
            handed_over: VecDeque::new(),
            workers: VecDeque::new(),
            limits: Limits::default(),
            totals: Totals {
                timeline: scope.timeline.clone(),
                counted: scope.times.clone(),
                counts_other_calls: !is_part && header.replay.is_none(),
                by_op: vec![Tally::default(); Op::ALL.len()],
                other_calls: Tally::default(),
                reasons: Reasons { over_time, ..Reasons::default() },
            },
        })
    }

    #[inline]
    fn caller(callers: &mut Vec<Caller>, thread: ThreadId) -> &mut Caller {
        if callers.len() <= thread.0 as usize {
            callers.resize_with(thread.0 as usize + 1, Caller::default);
        }
        &mut callers[thread.0 as usize]
    }

    /// Takes a chunk's delays, ahead of its requests.
    pub fn begin(&mut self, rows: &Rows) {
        self.limits.take(&rows.events.context.loads);
        self.workers.drain(..self.workers.len().saturating_sub(MOST_HELD));
        if self.held > MOST_HELD {
            self.shed();
        }
        self.held += rows.events.delays.len();
        for delay in &rows.events.delays {
            if delay.is_worker {
                self.workers.push_back(delay.clone());
                continue;
            }
            Self::caller(&mut self.callers, delay.thread).delays.push_back(delay.clone());
        }
    }

    /// Threads that make no requests would hold their delays until the end.
    fn shed(&mut self) {
        if self.callers.iter().map(|caller| caller.delays.len()).sum::<usize>() > 2 * MOST_HELD {
            for caller in self.callers.iter_mut().filter(|caller| caller.delays.len() > 1) {
                let older = caller.delays.range(..caller.delays.len() / 2);
                let time = older.map(|delay| delay.start_ns).fold(0, u64::max);
                caller.give_out(time + 1, &mut self.totals);
            }
        }
        self.held = 0;
    }

    #[inline]
    pub fn request(&mut self, request: &Request, is_direct: bool, scope: &Scope) {
        let Some(end) = request.end_for(scope.end_at_complete) else { return };
        let is_synchronous = request.api.is_synchronous();
        let call_end =
            if is_synchronous { end } else { request.accept.unwrap_or(request.submit).min(end) };
        let went_to_worker = request.flags.contains(Flags::IO_WQ);
        let caller = Self::caller(&mut self.callers, request.thread);
        if caller.busy_until <= request.submit || caller.open.len() == MOST_HELD {
            caller.close(&mut self.totals, &mut self.handed_over);
        }
        caller.busy_until = caller.busy_until.max(call_end);
        let queue_ns = request.block.map_or(0, |block| block.queue_ns());
        caller.open.push(Open {
            op: request.op,
            times: request.submit..end,
            call_end,
            worker_end: went_to_worker.then(|| request.complete.unwrap_or(end)),
            queue_ns: if queue_ns >= Delay::LEAST_NS { queue_ns } else { 0 },
            is_limited: self.limits.hold(request.op, request.submit..end),
            counts: scope.times.contains(&request.submit),
            waited: if is_synchronous || went_to_worker && !is_direct {
                None
            } else {
                at_the_disk(request, is_direct, call_end)
            },
        });
    }

    /// Every request that was submitted before `time` has come.
    pub fn advance(&mut self, time: u64) {
        let is_over = |open: &Open| open.times.end < time;
        while let Some(mut open) = self.handed_over.pop_front_if(|open| is_over(open)) {
            // The trace does not say which worker had it, so it gets the mix of all that were waiting.
            let times = open.call_end..open.worker_end.unwrap_or(0);
            let first = self.workers.partition_point(|delay| delay.end_ns <= times.start);
            let mut mix = Waited::default();
            for delay in self.workers.range(first..).take(64) {
                mix.add(delay.reason(), overlap(delay, &times));
            }
            let mix = mix.within(times.end.saturating_sub(times.start));
            if mix.total() > 0 {
                let waited = open.waited.get_or_insert_default();
                // What was taken for the disk's time had the worker's in it.
                waited.remove(Reason::Device, mix.total());
                waited.merge(&mix);
            }
            self.totals.close(open);
        }
        for open in self.handed_over.drain(..self.handed_over.len().saturating_sub(MOST_HELD)) {
            self.totals.close(open);
        }
    }

    pub fn finish(mut self) -> Reasons {
        for caller in &mut self.callers {
            caller.give_out(u64::MAX, &mut self.totals);
            caller.close(&mut self.totals, &mut self.handed_over);
        }
        self.advance(u64::MAX);
        let Totals { by_op, other_calls, reasons, .. } = self.totals;
        let mut all = Tally::default();
        for tally in &by_op {
            all.merge(tally);
        }
        Reasons {
            all: all.shares(),
            by_op: Op::ALL.iter().zip(&by_op).map(|(&op, tally)| (op, tally.shares())).collect(),
            other_calls: other_calls.shares(),
            limits: self.limits.latest,
            ..reasons
        }
    }
}

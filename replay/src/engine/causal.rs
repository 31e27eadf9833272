//! Causal pacing: a request waits for what had completed before it in the recording.
//!
//! Each request belongs to a few streams and waits on a few. It may go once none of those holds
//! an unfinished request that, in the recording, ended before it began.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use iotape_traces::{Request, ThreadId};
use rustc_hash::FxHashMap;

use crate::survey::Lane;

/// A recorded time, and a place in the trace to break ties.
type Moment = (u64, u64);
type Streams = [Option<u32>; 3];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stream {
    Thread(ThreadId),
    Queue(Lane),
    WritesTo(usize),
    SyncsBy(Option<u32>),
}

/// The streams that wait for a request, and when it ended in the recording.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Membership {
    ended: Moment,
    streams: Streams,
}

#[derive(Clone, Copy)]
pub struct Precondition {
    began: Moment,
    streams: Streams,
    /// How long after the last thing that it waited for it was submitted.
    pub think_ns: u64,
}

#[derive(Default)]
struct Gate {
    unfinished: BTreeSet<Moment>,
    last_finished_at: u64,
}

/// The replay's side: what is still unfinished.
#[derive(Default)]
pub struct Gates {
    streams: Vec<Gate>,
    /// Workers that have been turned away, and what each waits for.
    waiting: Vec<(usize, Precondition)>,
    /// Those that have since been let through, and when.
    admitted: FxHashMap<usize, u64>,
}

impl Gates {
    pub fn expect(&mut self, member: &Membership) {
        for stream in member.streams.into_iter().flatten().map(|stream| stream as usize) {
            if self.streams.len() <= stream {
                self.streams.resize_with(stream + 1, Gate::default);
            }
            self.streams[stream].unfinished.insert(member.ended);
        }
    }

    /// Returns the workers that this lets through.
    pub fn finish(&mut self, member: &Membership, now: u64) -> Vec<usize> {
        for stream in member.streams.into_iter().flatten() {
            let gate = &mut self.streams[stream as usize];
            gate.unfinished.remove(&member.ended);
            gate.last_finished_at = now;
        }
        let passing =
            self.waiting.extract_if(.., |(_, condition)| condition.met_at(&self.streams).is_some());
        let workers: Vec<_> = passing.map(|(worker, _)| worker).collect();
        self.admitted.extend(workers.iter().map(|&worker| (worker, now)));
        workers
    }

    /// When the last of what a worker's next request waits for finished. If some has not, the
    /// worker will be among those that [`finish`](Self::finish) returns.
    pub fn pass(&mut self, worker: usize, condition: &Precondition) -> Option<u64> {
        let opened = self.admitted.remove(&worker).or_else(|| condition.met_at(&self.streams));
        if opened.is_none() && self.waiting.iter().all(|(waiter, _)| *waiter != worker) {
            self.waiting.push((worker, *condition));
        }
        opened
    }
}

impl Precondition {
    fn met_at(&self, streams: &[Gate]) -> Option<u64> {
        let mut gates =
            self.streams.into_iter().flatten().filter_map(|stream| streams.get(stream as usize));
        gates.try_fold(0, |latest: u64, gate| {
            let is_open = gate.unfinished.first().is_none_or(|&first| first >= self.began);
            is_open.then(|| latest.max(gate.last_finished_at))
        })
    }
}

/// The recording's side: works out each request's streams and think time.
#[derive(Default)]
pub struct History {
    numbers: FxHashMap<Stream, u32>,
    /// By stream: its latest recorded end so far.
    last_end: Vec<u64>,
    in_flight: BinaryHeap<Reverse<Membership>>,
    sequence: u64,
}

/// What the streams need to know of a request's surroundings.
pub struct Setting {
    pub process: Option<u32>,
    pub target: usize,
    /// When the request before it on its worker was done with submitting.
    pub previous: u64,
}

impl History {
    pub fn next(
        &mut self,
        request: &Request,
        setting: &Setting,
    ) -> (Precondition, Option<Membership>) {
        self.sequence += 1;
        let began = (request.submit, self.sequence);
        while let Some(&Reverse(member)) =
            self.in_flight.peek().filter(|first| first.0.ended < began)
        {
            member
                .streams
                .into_iter()
                .flatten()
                .for_each(|stream| self.last_end[stream as usize] = member.ended.0);
            self.in_flight.pop();
        }

        let (writes, syncs) = (Stream::WritesTo(setting.target), Stream::SyncsBy(setting.process));
        let (joins, awaits) = match request.op {
            op if op.syncs() => (Some(syncs), Some(writes)),
            op if op.modifies() => (Some(writes), Some(syncs)),
            _ => (None, None),
        };
        let mut streams = |third| {
            [Some(Stream::Thread(request.thread)), Lane::of(request).map(Stream::Queue), third]
                .map(|stream| stream.map(|stream| self.number(stream)))
        };
        let (joined, awaited) = (streams(joins), streams(awaits));

        let ends = awaited.into_iter().flatten().map(|stream| self.last_end[stream as usize]);
        let think_ns = request.submit.saturating_sub(ends.fold(setting.previous, u64::max));
        let membership =
            request.end().map(|end| Membership { ended: (end, self.sequence), streams: joined });
        if self.in_flight.len() < iotape_traces::limits::IN_FLIGHT {
            self.in_flight.extend(membership.map(Reverse));
        }
        (Precondition { began, streams: awaited, think_ns }, membership)
    }

    fn number(&mut self, stream: Stream) -> u32 {
        *self.numbers.entry(stream).or_insert_with(|| {
            self.last_end.push(0);
            self.last_end.len() as u32 - 1
        })
    }
}

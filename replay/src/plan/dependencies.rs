//! Causal pacing for a trace that has no dependencies: a request waits for what had completed before it in the recording.
//!
//! Each request belongs to a few streams and waits on a few. It may go once none of those holds
//! an unfinished request that, in the recording, ended before it began.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use iotape_traces::{Request, ThreadId};
use rustc_hash::FxHashMap;

use super::usage::Lane;

/// A recorded time, and a place in the trace to break ties.
pub type Moment = (u64, u64);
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
    pub ended: Moment,
    pub streams: Streams,
}

#[derive(Clone, Copy)]
pub struct Precondition {
    pub began: Moment,
    pub streams: Streams,
    /// How long after the last thing that it waited for it was submitted.
    pub think_ns: u64,
}

/// Works out each request's streams and think time.
#[derive(Default)]
pub struct History {
    numbers: FxHashMap<Stream, u32>,
    /// By stream: its latest recorded end so far.
    last_end: Vec<u64>,
    in_flight: BinaryHeap<Reverse<Membership>>,
    sequence: u64,
}

/// What the streams need to know of a request's surroundings.
pub struct Surroundings {
    pub process: Option<u32>,
    pub target: usize,
    /// When the request before it on its worker was done with submitting.
    pub previous: u64,
}

impl History {
    pub fn next(
        &mut self,
        request: &Request,
        around: &Surroundings,
    ) -> (Precondition, Option<Membership>) {
        self.sequence += 1;
        let began = (request.submit, self.sequence);
        while let Some(&Reverse(member)) =
            self.in_flight.peek().filter(|first| first.0.ended < began)
        {
            for stream in member.streams.into_iter().flatten() {
                self.last_end[stream as usize] = member.ended.0;
            }
            self.in_flight.pop();
        }

        let writes = Stream::WritesTo(around.target);
        let syncs = Stream::SyncsBy(around.process);
        let (joins, awaits) = match request.op {
            op if op.syncs() => (Some(syncs), Some(writes)),
            op if op.modifies() => (Some(writes), Some(syncs)),
            _ => (None, None),
        };
        let mut streams = |third| {
            [Some(Stream::Thread(request.thread)), Lane::of(request).map(Stream::Queue), third]
                .map(|stream| stream.map(|stream| self.number(stream)))
        };
        let joined = streams(joins);
        let awaited = streams(awaits);

        let ends = awaited.into_iter().flatten().map(|stream| self.last_end[stream as usize]);
        let think_ns = request.submit.saturating_sub(ends.fold(around.previous, u64::max));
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

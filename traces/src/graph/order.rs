//! The graph of a trace that has no wake-ups: a request waits for what had ended before it began.
//!
//! That may be any number of requests, so they are grouped in *streams*. A request belongs to a few and
//! waits on a few. It may go once all have ended that those streams had been given by then.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;

use crate::{QueueId, Request, ThreadId, limits};

/// Streams are numbered from 0 as they appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub usize);

type Streams = ArrayVec<StreamId, 3>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stream {
    Thread(ThreadId),
    Queue(QueueId),
    WritesTo(usize),
    SyncsBy(Option<u32>),
}

/// What the rule needs to know of a request, beside its row.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// Its thread's process.
    pub process: Option<u32>,
    /// A number that is equal for requests on one file, however that was opened.
    pub file: usize,
    /// When its batch began.
    pub began_at: u64,
    /// When its thread was done with submitting the request before.
    pub free_at: u64,
}

/// What a request waits for.
#[derive(Clone, Debug)]
pub struct Precondition {
    /// The streams, each as far as it has been given its ends.
    pub streams: Streams,
    /// How long after the last of those, and after its thread was free, it went.
    pub think_ns: u64,
}

/// Derives the graph from order alone. `T` is whatever its user knows a request by.
pub struct Order<T> {
    ids: FxHashMap<Stream, StreamId>,
    /// By stream: its latest end so far.
    last_end: Vec<u64>,
    /// The end and number of each request in flight.
    ends: BinaryHeap<Reverse<(u64, u64)>>,
    in_flight: FxHashMap<u64, (Streams, T)>,
    requests: u64,
}

impl<T> Default for Order<T> {
    fn default() -> Self {
        Self {
            ids: FxHashMap::default(),
            last_end: Vec::new(),
            ends: BinaryHeap::new(),
            in_flight: FxHashMap::default(),
            requests: 0,
        }
    }
}

impl<T> Order<T> {
    /// Takes the next request. First `ended` is given those that had ended by then, once for each of their streams.
    pub fn next(
        &mut self,
        request: &Request,
        place: Place,
        handle: T,
        mut ended: impl FnMut(StreamId, &T),
    ) -> Precondition {
        while let Some(&Reverse((end, number))) = self.ends.peek()
            && end <= place.began_at
            && let Some((streams, handle)) = self.in_flight.remove(&number)
        {
            self.ends.pop();
            for stream in streams {
                self.last_end[stream.0] = end;
                ended(stream, &handle);
            }
        }

        let writes = Stream::WritesTo(place.file);
        let syncs = Stream::SyncsBy(place.process);
        let mut awaited = Streams::new();
        awaited.push(self.id_of(Stream::Thread(request.thread)));
        awaited.extend(request.queue.map(|queue| self.id_of(Stream::Queue(queue))));
        let mut joined = awaited.clone();
        if request.op.syncs() {
            joined.push(self.id_of(syncs));
            awaited.push(self.id_of(writes));
        } else if request.op.modifies() {
            joined.push(self.id_of(writes));
            awaited.push(self.id_of(syncs));
        }

        self.requests += 1;
        if let Some(end) = request.end()
            && self.ends.len() < limits::IN_FLIGHT
        {
            self.ends.push(Reverse((end, self.requests)));
            self.in_flight.insert(self.requests, (joined, handle));
        }
        let ends = awaited.iter().map(|stream| self.last_end[stream.0]);
        let think_ns = place.began_at.saturating_sub(ends.fold(place.free_at, u64::max));
        Precondition { streams: awaited, think_ns }
    }

    fn id_of(&mut self, stream: Stream) -> StreamId {
        *self.ids.entry(stream).or_insert_with(|| {
            self.last_end.push(0);
            StreamId(self.last_end.len() - 1)
        })
    }
}

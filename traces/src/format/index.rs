//! The index: which stretch of a file holds which times and requests.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Malformed;

/// Past this many, neighbours are merged, so that a writer's memory is bounded.
const MOST_SPANS: usize = if cfg!(test) { 16 } else { 1 << 14 };
/// More than a span takes once encoded.
const SPAN_BYTES: usize = 80;
const MOST_BYTES: usize = 2 << 20;

/// One chunk, or several in a row. The order of the fields is the file format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// Where it starts in the file.
    pub offset: u64,
    pub requests: Range<u64>,
    /// The requests that its late updates are about lie within these.
    pub updated: Range<u64>,
    /// From its first submit or wait to the last news of any of its requests.
    pub first_ns: u64,
    pub reach_ns: u64,
    /// Whether it has gaps, notes or refused requests.
    pub has_caveats: bool,
    pub has_cpu: bool,
}

impl Span {
    fn absorb(&mut self, next: &Self) {
        self.requests = hull(&self.requests, &next.requests);
        self.updated = hull(&self.updated, &next.updated);
        self.first_ns = self.first_ns.min(next.first_ns);
        self.reach_ns = self.reach_ns.max(next.reach_ns);
        self.has_caveats |= next.has_caveats;
        self.has_cpu |= next.has_cpu;
    }
}

/// The least range that holds both.
pub fn hull(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    match (one.is_empty(), other.is_empty()) {
        (true, _) => other.clone(),
        (_, true) => one.clone(),
        _ => one.start.min(other.start)..one.end.max(other.end),
    }
}

pub fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// Where the last span ends, and the index's own chunk starts.
    pub end_offset: u64,
    pub spans: Vec<Span>,
}

impl Index {
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let config = bincode::config::standard().with_limit::<MOST_BYTES>();
        let decoded = bincode::serde::decode_from_slice(bytes, config);
        decoded.map(|(index, _)| index).map_err(|_| "the index does not fit the format")
    }

    pub fn encode(&self) -> std::io::Result<Vec<u8>> {
        bincode::serde::encode_to_vec(self, bincode::config::standard())
            .map_err(std::io::Error::other)
    }

    /// The number of the span that holds the chunk at `offset`.
    pub fn find(&self, offset: u64) -> Option<usize> {
        let after = self.spans.partition_point(|span| span.offset <= offset);
        after.checked_sub(1).filter(|_| offset < self.end_offset)
    }

    /// The spans that bear on `times`: those with a request in flight then, and those that ran
    /// beside such a request, since any of them may begin or end a stall.
    pub fn spans_for(&self, times: &Range<u64>) -> Range<usize> {
        let begun = self.spans.iter().filter(|span| span.first_ns < times.end);
        let until = begun.map(|span| span.reach_ns).fold(times.end, u64::max);
        let in_flight = self.spans.iter().filter(|span| span.reach_ns >= times.start);
        let from = in_flight.map(|span| span.first_ns).fold(times.start, u64::min);
        let first = self.spans.iter().position(|span| span.reach_ns >= from);
        let last = self.spans.iter().rposition(|span| span.first_ns <= until);
        first.zip(last).map_or(0..0, |(first, last)| first..last + 1)
    }
}

/// Builds an index as chunks are written.
pub struct Indexer {
    index: Index,
    chunks_per_span: u64,
    chunks: u64,
}

impl Indexer {
    pub fn starting_at(offset: u64) -> Self {
        Self {
            index: Index { end_offset: offset, spans: Vec::new() },
            chunks_per_span: 1,
            chunks: 0,
        }
    }

    /// How much has been written.
    pub fn offset(&self) -> u64 {
        self.index.end_offset
    }

    /// More than the index would take.
    pub fn bytes(&self) -> u64 {
        (self.index.spans.len() * SPAN_BYTES) as u64
    }

    pub fn add(&mut self, chunk: &Span, bytes: usize) {
        let mut chunk = Span { offset: self.index.end_offset, ..chunk.clone() };
        self.index.end_offset += bytes as u64;
        if !chunk.updated.is_empty() {
            // Whoever reads the oldest of its requests reads the later ones too.
            self.extend_reach(chunk.updated.start, chunk.reach_ns);
            chunk.reach_ns = 0;
        }
        if chunk.has_caveats && !chunk.updated.is_empty() {
            for span in &mut self.index.spans {
                span.has_caveats |= overlap(&span.requests, &chunk.updated);
            }
        }
        let spans = &mut self.index.spans;
        if spans.len() == MOST_SPANS && self.chunks.is_multiple_of(self.chunks_per_span) {
            let merge = |[first, second]: &mut [Span; 2]| {
                first.absorb(second);
                first.clone()
            };
            *spans = spans.as_chunks_mut().0.iter_mut().map(merge).collect();
            self.chunks_per_span *= 2;
        }
        match spans.last_mut() {
            Some(last) if !self.chunks.is_multiple_of(self.chunks_per_span) => last.absorb(&chunk),
            _ => spans.push(chunk),
        }
        self.chunks += 1;
    }

    fn extend_reach(&mut self, request: u64, until_ns: u64) {
        let with_requests =
            self.index.spans.iter_mut().rev().filter(|span| !span.requests.is_empty());
        // A flight recorder may have let the request go. Then the first span stands in.
        if let Some(span) = with_requests.take_while(|span| request < span.requests.end).last() {
            span.reach_ns = span.reach_ns.max(until_ns);
        }
    }

    pub fn finish(mut self, first_unfinished: Option<u64>) -> Index {
        if let Some(request) = first_unfinished {
            self.extend_reach(request, u64::MAX);
        }
        self.index
    }
}

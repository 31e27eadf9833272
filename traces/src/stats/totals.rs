use std::hint::select_unpredictable;

use super::Distribution;
use crate::{Api, Flags, Op, Request};

/// Kinds of request whose latencies should not be mixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// Reads.
    Read,
    /// Writes, and whatever else changes a file.
    Write,
    /// Flushes.
    Sync,
}

impl Class {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Sync];

    /// The class of an operation.
    #[inline]
    pub fn of(op: Op) -> Self {
        match op {
            Op::Read => Self::Read,
            _ if op.syncs() => Self::Sync,
            _ => Self::Write,
        }
    }

    /// The class whose latencies an operation's belong with. `sync_file_range` has none: it
    /// flushes no device, and often waits for nothing. Nor has a change to a folder.
    #[inline]
    pub fn timing(op: Op) -> Option<Self> {
        (op != Op::SyncRange && !op.names()).then(|| Self::of(op))
    }

    /// A place for each class, and a fourth for what has none.
    #[inline]
    pub(super) fn index(class: Option<Self>) -> usize {
        class.map_or(Self::ALL.len(), |class| class as usize)
    }

    /// `reads`, `writes` or `syncs`.
    pub fn name(self) -> &'static str {
        ["reads", "writes", "syncs"][self as usize]
    }
}

/// Counts and latencies for some requests.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Totals {
    /// All of them.
    pub requests: u64,
    /// Reads.
    pub reads: u64,
    /// Writes.
    pub writes: u64,
    /// Flushes of any kind.
    pub syncs: u64,
    /// Discards.
    pub discards: u64,
    /// Bytes read.
    pub bytes_read: u64,
    /// Bytes written.
    pub bytes_written: u64,
    /// Bytes discarded.
    pub bytes_discarded: u64,
    /// Requests that failed.
    pub errors: u64,
    /// Their latencies. Only the first 512 files and threads of a trace have these.
    pub latency: Option<Box<Distribution>>,
}

impl Totals {
    /// Empty, and ready to keep latencies.
    pub fn timed() -> Self {
        Self { latency: Some(Box::default()), ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, request: &Request, latency: Option<u64>) {
        self.requests += 1;
        self.errors += u64::from(request.failed());
        match request.op {
            // With no branch between the two, as they may come in any order.
            Op::Read | Op::Write => {
                let (count, bytes) = select_unpredictable(
                    request.op == Op::Read,
                    (&mut self.reads, &mut self.bytes_read),
                    (&mut self.writes, &mut self.bytes_written),
                );
                *count += 1;
                *bytes = bytes.saturating_add(request.bytes());
            }
            Op::Discard => {
                self.discards += 1;
                let bytes =
                    if request.failed() || request.unfinished() { 0 } else { request.length };
                self.bytes_discarded = self.bytes_discarded.saturating_add(bytes);
            }
            op => self.syncs += u64::from(op.syncs()),
        }
        if let (Some(distribution), Some(latency)) = (&mut self.latency, latency) {
            distribution.record(latency);
        }
    }

    /// Adds all of another's. Latencies are kept only if both have them.
    pub fn merge(&mut self, other: &Self) {
        self.requests += other.requests;
        self.reads += other.reads;
        self.writes += other.writes;
        self.syncs += other.syncs;
        self.bytes_read = self.bytes_read.saturating_add(other.bytes_read);
        self.bytes_written = self.bytes_written.saturating_add(other.bytes_written);
        self.discards += other.discards;
        self.bytes_discarded = self.bytes_discarded.saturating_add(other.bytes_discarded);
        self.errors += other.errors;
        match (&mut self.latency, &other.latency) {
            (Some(mine), Some(theirs)) => mine.merge(theirs),
            // The percentiles of a part would pass for those of the whole.
            _ => self.latency = None,
        }
    }

    /// The usual figures of their latencies, if any are known.
    pub fn percentiles(&self) -> Option<super::Percentiles> {
        self.latency.as_ref()?.percentiles()
    }
}

/// How many files, and how many threads, have percentiles.
pub(super) const MOST_TIMED: usize = 512;

/// Totals for each thread, by the number in its id.
#[derive(Default)]
pub(super) struct Groups {
    totals: Vec<Option<Box<Totals>>>,
    seen: usize,
}

impl Groups {
    #[inline]
    pub fn at(&mut self, id: u32) -> &mut Totals {
        if self.totals.len() <= id as usize {
            self.totals.resize(id as usize + 1, None);
        }
        self.totals[id as usize].get_or_insert_with(|| {
            self.seen += 1;
            Box::new(if self.seen <= MOST_TIMED { Totals::timed() } else { Totals::default() })
        })
    }

    /// The busiest first.
    pub fn ranked<Id>(self, id: fn(u32) -> Id) -> Vec<(Id, Totals)> {
        let used = (0..).zip(self.totals).filter_map(|(index, totals)| Some((id(index), *totals?)));
        let mut ranked: Vec<_> = used.collect();
        ranked.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.requests));
        ranked
    }
}

/// The buffered reads that the page cache is known to have served, and not to have.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CachedReads {
    pub bytes_served: u64,
    hits: u64,
    misses: u64,
}

impl CachedReads {
    #[inline]
    pub fn add(&mut self, request: &Request) {
        let is_known = request.flags.intersects(Flags::CACHE_HIT | Flags::CACHE_MISS);
        if is_known && request.op == Op::Read && request.api != Api::Mmap {
            self.hits += u64::from(request.flags.contains(Flags::CACHE_HIT));
            self.misses += u64::from(request.flags.contains(Flags::CACHE_MISS));
            if request.flags.contains(Flags::CACHE_HIT) {
                self.bytes_served = self.bytes_served.saturating_add(request.bytes());
            }
        }
    }

    pub fn less(self, part: Self) -> Self {
        Self {
            hits: self.hits.saturating_sub(part.hits),
            misses: self.misses.saturating_sub(part.misses),
            bytes_served: self.bytes_served.saturating_sub(part.bytes_served),
        }
    }

    pub fn hit_share(self) -> Option<f64> {
        let known = self.hits + self.misses;
        (known > 0).then(|| self.hits as f64 / known as f64)
    }
}

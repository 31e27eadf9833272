use super::Distribution;
use crate::{Op, Request};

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
    /// flushes no device, and often waits for nothing.
    #[inline]
    pub fn timing(op: Op) -> Option<Self> {
        (op != Op::SyncRange).then(|| Self::of(op))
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
    /// Bytes read.
    pub bytes_read: u64,
    /// Bytes written.
    pub bytes_written: u64,
    /// Requests that failed.
    pub errors: u64,
    /// Their latencies. Only the first 512 files and threads of a trace have these.
    pub latency: Option<Box<Distribution>>,
}

impl Totals {
    pub(super) fn timed() -> Self {
        Self { latency: Some(Box::default()), ..Self::default() }
    }

    #[inline]
    pub(super) fn add(&mut self, request: &Request, latency: Option<u64>) {
        self.requests += 1;
        self.errors += u64::from(request.failed());
        match request.op {
            Op::Read => {
                self.reads += 1;
                self.bytes_read = self.bytes_read.saturating_add(request.bytes());
            }
            Op::Write => {
                self.writes += 1;
                self.bytes_written = self.bytes_written.saturating_add(request.bytes());
            }
            op => self.syncs += u64::from(op.syncs()),
        }
        if let (Some(distribution), Some(latency)) = (&mut self.latency, latency) {
            distribution.record(latency);
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.requests += other.requests;
        self.reads += other.reads;
        self.writes += other.writes;
        self.syncs += other.syncs;
        self.bytes_read = self.bytes_read.saturating_add(other.bytes_read);
        self.bytes_written = self.bytes_written.saturating_add(other.bytes_written);
        self.errors += other.errors;
        if let (Some(mine), Some(theirs)) = (&mut self.latency, &other.latency) {
            mine.merge(theirs);
        }
    }

    /// The usual figures of their latencies, if any are known.
    pub fn percentiles(&self) -> Option<super::Percentiles> {
        self.latency.as_ref()?.percentiles()
    }
}

/// Totals for each file or thread, by the number in its id.
#[derive(Default)]
pub(super) struct Groups {
    totals: Vec<Option<Box<Totals>>>,
    seen: usize,
}

impl Groups {
    const MOST_TIMED: usize = 512;

    #[inline]
    pub fn at(&mut self, id: u32) -> &mut Totals {
        if self.totals.len() <= id as usize {
            self.totals.resize(id as usize + 1, None);
        }
        self.totals[id as usize].get_or_insert_with(|| {
            self.seen += 1;
            Box::new(if self.seen <= Self::MOST_TIMED {
                Totals::timed()
            } else {
                Totals::default()
            })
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

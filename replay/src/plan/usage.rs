//! A first pass over the trace: its threads, queues and files, and how each is used.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use iotape_traces::graph::{Profile, Surveyor};
use iotape_traces::stats::Survey;
use iotape_traces::{
    Api, Catalog, Caveats, Extents, FileId, Flags, Note, NoteKind, Op, Origin, QueueId, Recorded,
    Request, ThreadId, Trace,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::counters::Counters;
use crate::options::MOST_DEPTH;
use crate::{Error, Options, Pace};

/// What a copy took from a pipe or a socket is written from a buffer, this much at a time.
pub const PIECE_BYTES: u64 = 1 << 20;
const MOST_RELATIONS: usize = 2_000_000;
/// Files whose extents come after this many ranges are taken to be all data.
const MOST_EXTENTS: usize = 1 << 19;

#[derive(Default)]
pub struct Usage {
    pub catalog: Catalog,
    pub caveats: Caveats,
    pub requests: u64,
    pub first_submit: u64,
    pub last_submit: u64,
    /// When each submitting thread was first and last active.
    pub threads: BTreeMap<ThreadId, (u64, u64)>,
    pub queues: BTreeMap<Lane, QueueUse>,
    pub files: BTreeMap<FileId, FileUse>,
    /// Which queue uses which file.
    pub pairs: FxHashSet<(FileId, Option<Lane>)>,
    pub longest_read: u64,
    pub longest_write: u64,
    /// Every flag that any request had.
    pub flags: Flags,
    /// Whether any request failed with `EAGAIN`.
    pub has_eagain: bool,
    pub has_dependencies: bool,
    /// Whether anything is created, renamed or unlinked.
    pub has_naming: bool,
    /// Whether its buffered requests say if the page cache served them.
    pub knows_cache: bool,
    /// Whether it has any read that the page cache is not known to have served.
    pub has_cold_reads: bool,
    pub extents: FxHashMap<FileId, Extents>,
    pub recorded: Option<Recorded>,
    pub profile: Profile,
    pub counters: Counters,
    /// Whether it is a recording that did not look for queries.
    pub lacks_turns: bool,
    /// What the recorder added to each call.
    pub probe_cost_ns: u64,
    survey: Survey,
    /// Whether the requests have an order but no times.
    pub untimed: bool,
    /// How many times a thread is listed under a queue.
    relations: usize,
}

/// The top three bits of an I/O priority are its class.
pub const REAL_TIME_PRIORITY: u16 = 1 << 13;
pub const BEST_ORDINARY_PRIORITY: u16 = 2 << 13;

pub fn is_real_time(priority: u16) -> bool {
    priority & 7 << 13 == REAL_TIME_PRIORITY
}

/// Whether the recorded kernel refused a row for its arguments. Not all of those are in the trace, so
/// a replay might do real work in its place. A link stays, since its failure cancels the rest of its chain.
pub fn did_nothing(row: &Request) -> bool {
    let is_refusal =
        |result: i64| [libc::EINVAL, libc::EFAULT, libc::EBADF].contains(&(-result as i32));
    row.flags.contains(Flags::REJECTED)
        || row.result.is_some_and(|result| result < 0 && is_refusal(result))
            && !row.flags.intersects(Flags::LINKED | Flags::AFTER_LINK)
}

/// A recorded queue, or the one that a thread's asynchronous requests imply if they name none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Lane {
    Queue(QueueId),
    Implied(ThreadId),
}

impl Lane {
    #[inline]
    pub fn of(request: &Request) -> Option<Self> {
        // No queue does the later operations, whatever an imported file says.
        (!request.api.is_synchronous()
            && request.op < Op::Create
            && !request.flags.intersects(Flags::COPIES))
        .then(|| request.queue.map_or(Self::Implied(request.thread), Self::Queue))
    }
}

#[derive(Default)]
pub struct QueueUse {
    pub api: Option<Api>,
    pub submitters: BTreeSet<ThreadId>,
    pub waiters: BTreeSet<ThreadId>,
    /// Every flag that any of its requests had.
    pub flags: Flags,
    /// The files that it had registered.
    pub registered: BTreeSet<FileId>,
    pub requests: u64,
    /// Those with a real-time I/O priority.
    pub real_time: u64,
    /// The most in flight at once, or 0 if no end was observed.
    pub depth: u32,
    pub largest_batch: u32,
    pub longest: u64,
    /// Requests with vectors, RWF flags or a priority, which POSIX AIO cannot express.
    pub elaborate: u64,
    ends: BinaryHeap<Reverse<u64>>,
    batch: (u64, u32),
}

#[derive(Clone, Copy, Default)]
pub struct FileUse {
    pub modified: bool,
    /// How many requests came before its first.
    pub first_request: u64,
    /// Whether that one made it.
    pub is_created: bool,
    /// Whether it is created, renamed or unlinked.
    pub is_named: bool,
    /// Whether any of its rows is a real one, and no stand-in.
    pub is_real: bool,
    /// All its rows, and those that a replay needs it open for.
    pub rows: u64,
    pub uses: u64,
    pub reads: u64,
    /// The end of the furthest range touched.
    pub extent: u64,
    pub longest: u64,
    /// The offsets and lengths of its reads and writes, or-ed together.
    pub alignment_bits: u64,
    pub transfers: u64,
    /// The bytes of its writes that named no offset.
    pub appended: u64,
    /// Discards that were not holes punched in a file: the synchronous ones, and the queued.
    pub device_discards: [u64; 2],
}

impl Usage {
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let header = trace.header();
        let mut surveyor = Surveyor::new(header);
        let mut usage = Self {
            untimed: header.untimed,
            has_dependencies: header.has_wake_ups,
            lacks_turns: header.origin == Origin::Recording && !header.has_turns,
            // A call is two events.
            probe_cost_ns: header.probe_cost_ns.unwrap_or(0).saturating_mul(2),
            ..Self::default()
        };
        let mut reader = trace.reader().with_wake_ups();
        let mut ranges = 0;
        let mut waiters = FxHashMap::<QueueId, BTreeSet<ThreadId>>::default();
        while let Some(chunk) = reader.next_chunk()? {
            // Neighbours are mostly alike, so the maps are searched once for each run of them.
            let alike = |a: &Request, b: &Request| {
                (a.thread, Lane::of(a), a.api, a.file) == (b.thread, Lane::of(b), b.api, b.file)
            };
            for run in chunk.steps.rows().split(did_nothing).flat_map(|rows| rows.chunk_by(alike)) {
                usage.add(run);
            }
            surveyor.take(&chunk);
            usage.counters.take(chunk.loads);
            usage.has_dependencies |= chunk.steps.have_dependencies();
            for extents in chunk.extents {
                ranges += extents.count();
                if ranges <= MOST_EXTENTS {
                    usage.extents.entry(extents.file).or_insert_with(|| extents.clone());
                }
            }
            for wait in chunk.waits {
                usage.relations +=
                    usize::from(waiters.entry(wait.queue).or_default().insert(wait.thread));
            }
            if usage.relations + usage.pairs.len() > MOST_RELATIONS {
                let what = "pairings of files, threads and queues";
                return Err(
                    iotape_traces::Error::Limit { what, limit: MOST_RELATIONS as u64 }.into()
                );
            }
        }
        for (id, waiters) in waiters {
            usage.queues.entry(Lane::Queue(id)).and_modify(|queue| queue.waiters = waiters);
        }
        for queue in usage.queues.values_mut() {
            queue.ends = BinaryHeap::new();
        }
        // A replay has looked at only some of its reads.
        usage.knows_cache = usage.flags.intersects(Flags::CACHE_HIT | Flags::CACHE_MISS)
            && trace.header().origin != Origin::Replay;
        usage.profile = surveyor.finish();
        let threads = usage.threads.len() as u64;
        usage.recorded = (!usage.untimed).then(|| usage.survey.finish(&usage.profile, threads));
        usage.catalog = reader.catalog().clone();
        usage.caveats = reader.caveats().clone();
        if usage.requests == 0 { Err(Error::NoRequests) } else { Ok(usage) }
    }

    /// The options with the pace that they come to for this trace.
    pub fn resolved(&self, options: &Options) -> Options {
        let mut options = options.clone();
        if options.pace == Pace::Auto {
            let can_predict = self.has_dependencies && !self.has_lost_queries();
            let predicts = can_predict && options.speed == 1.0 || options.is_for_prediction();
            options.pace = if predicts { Pace::Causal } else { Pace::Recorded };
        }
        options
    }

    /// Whether it is a copy of a paced server's trace that could not keep the queries.
    pub fn has_lost_queries(&self) -> bool {
        self.caveats.notes.iter().any(|note| note.kind == Some(NoteKind::QueriesDropped))
    }

    /// What a result must still say of it.
    pub fn inherited_notes(&self) -> impl Iterator<Item = Note> {
        let is_variation = |note: &&Note| {
            matches!(note.kind, Some(NoteKind::Tenants { .. } | NoteKind::CallsConverted))
        };
        let losses = self.caveats.losses().into_iter();
        let losses = losses.map(|loss| NoteKind::InputLoss { loss }.into());
        losses.chain(self.caveats.notes.iter().filter(is_variation).cloned())
    }

    /// When the first of its rows or queries was.
    pub fn began(&self) -> u64 {
        self.profile.served_ns.map_or(u64::MAX, |(first, _)| first).min(self.first_submit)
    }

    fn add(&mut self, run: &[Request]) {
        let first = &run[0];
        if self.files.is_empty() {
            self.first_submit = first.submit;
        }
        self.last_submit = run[run.len() - 1].submit;
        self.pairs.insert((first.file, Lane::of(first)));
        let active = self.threads.entry(first.thread).or_insert((first.submit, first.submit));
        let first_use = FileUse {
            first_request: self.requests,
            is_created: first.op == Op::Create,
            ..FileUse::default()
        };
        let file = self.files.entry(first.file).or_insert(first_use);
        let mut queue = Lane::of(first).map(|lane| self.queues.entry(lane).or_default());
        if let Some(queue) = &mut queue {
            queue.api = Some(first.api);
            self.relations += usize::from(queue.submitters.insert(first.thread));
        }
        for request in run {
            active.1 = active.1.max(request.end().unwrap_or(request.submit));
            file.add(request);
            if let Some(queue) = &mut queue {
                queue.add(request);
            }
            self.flags |= request.flags;
            self.has_cold_reads |= request.op == Op::Read
                && request.bytes() > 0
                && !request.flags.intersects(Flags::CACHE_HIT | Flags::STAND_IN);
            self.has_eagain |= request.result == Some(-i64::from(libc::EAGAIN));
            self.requests += u64::from(request.counts());
            if request.takes_time() {
                self.survey.add(request);
            }
            match request.op {
                Op::Create | Op::Rename | Op::Unlink => self.has_naming = true,
                _ if request.api == Api::Mmap => {}
                Op::Write if request.flags.intersects(Flags::COPIES) => {
                    self.longest_write = self.longest_write.max(request.length.min(PIECE_BYTES));
                }
                _ if request.flags.intersects(Flags::COPIES) => {}
                Op::Read => self.longest_read = self.longest_read.max(request.length),
                Op::Write => self.longest_write = self.longest_write.max(request.length),
                _ => {}
            }
        }
    }
}

impl FileUse {
    fn add(&mut self, request: &Request) {
        self.modified |= request.op.modifies();
        self.reads += u64::from(request.op == Op::Read && request.api != Api::Mmap);
        self.is_named |= request.op.names();
        self.is_real |= !request.flags.contains(Flags::STAND_IN);
        self.rows += 1;
        self.uses +=
            u64::from(!(request.op.names() || request.op == Op::Allocate && request.failed()));
        if (matches!(request.op, Op::Read | Op::CloneSource) || request.op.modifies())
            && !request.failed()
        {
            self.extent = self.extent.max(request.offset + request.length);
        }
        if request.op == Op::Discard && request.op_flags & libc::FALLOC_FL_PUNCH_HOLE as u32 == 0 {
            self.device_discards[usize::from(request.api != Api::Sync)] += 1;
        }
        if request.op.transfers() {
            self.transfers += 1;
            if request.op == Op::Write && request.flags.contains(Flags::IMPLIED_OFFSET) {
                self.appended = self.appended.saturating_add(request.length);
            }
            self.longest = self.longest.max(request.length);
            self.alignment_bits |= if request.failed() || request.api == Api::Mmap {
                0
            } else {
                request.offset | request.length
            };
        }
    }
}

impl QueueUse {
    fn add(&mut self, request: &Request) {
        self.flags |= request.flags;
        if request.flags.contains(Flags::FIXED_FILE) {
            self.registered.insert(request.file);
        }
        self.requests += 1;
        self.real_time += u64::from(is_real_time(request.priority));
        self.elaborate += u64::from(
            request.op.transfers()
                && (request.segments | request.priority != 0 || request.op_flags != 0),
        );
        self.longest = self.longest.max(if request.op.transfers() { request.length } else { 0 });
        self.batch = (
            request.batch,
            if self.batch.0 == request.batch { self.batch.1.saturating_add(1) } else { 1 },
        );
        self.largest_batch = self.largest_batch.max(self.batch.1);
        while self.ends.peek().is_some_and(|end| end.0 <= request.submit) {
            self.ends.pop();
        }
        if let Some(end) = request.end().filter(|_| self.depth < MOST_DEPTH) {
            self.ends.push(Reverse(end));
            self.depth = self.depth.max(self.ends.len() as u32);
        }
    }
}

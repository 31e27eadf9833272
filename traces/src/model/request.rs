//! Requests and waits: the rows of a trace.

use std::num::NonZeroU64;

use crate::{Api, Delivery, FileId, Op, QueueId, ThreadId};

bitflags::bitflags! {
    /// How a request was made, and what happened to it on the way.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Flags: u32 {
        /// It used a registered buffer.
        const FIXED_BUFFER = 1 << 0;
        /// It used a registered file.
        const FIXED_FILE = 1 << 1;
        /// The next request on its ring waited for it.
        const LINKED = 1 << 2;
        /// It carried `IOSQE_ASYNC`.
        const FORCE_ASYNC = 1 << 3;
        /// It asked for no CQE on success.
        const SKIP_CQE = 1 << 4;
        /// Its completion signals an eventfd.
        const EVENTFD = 1 << 5;
        /// It asked for a signal on completion.
        const NOTIFY_SIGNAL = 1 << 6;
        /// It asked for a callback thread on completion.
        const NOTIFY_THREAD = 1 << 7;
        /// It named no offset: the file's position or end decided the one shown.
        const IMPLIED_OFFSET = 1 << 8;
        /// io_uring handed it to a worker thread.
        const IO_WQ = 1 << 9;
        /// Its `complete` time is when the CQE was posted, not when the kernel finished.
        const CQE_TIME = 1 << 10;
        /// Its CQE overflowed the ring.
        const CQE_OVERFLOW = 1 << 11;
        /// The application took its completion from the AIO ring, with no system call.
        const RING_REAPED = 1 << 12;
        /// Its end could not be observed, so the lack of one does not mean that it hung.
        const END_UNSEEN = 1 << 13;
        /// The submitting call refused it. Readers leave it out.
        const REJECTED = 1 << 14;
        /// It waited for the [linked](Self::LINKED) request before it on its ring.
        const AFTER_LINK = 1 << 15;
        /// It raced others for its file's end or position, and may have had the offset of one of them.
        const OFFSET_INFERRED = 1 << 16;
        /// The page cache had all that it needed.
        const CACHE_HIT = 1 << 17;
        /// The page cache lacked some of what it needed.
        const CACHE_MISS = 1 << 18;
        /// An earlier request's read-ahead, or advice, had asked for its pages. A mapped read with this is
        /// itself such advice, and touched nothing.
        const READ_AHEAD = 1 << 19;
        /// It is one end of a `sendfile`.
        const SENDFILE = 1 << 20;
        /// It is one end of a `splice`.
        const SPLICE = 1 << 21;
        /// It is one end of a `copy_file_range`.
        const COPY_RANGE = 1 << 22;
        /// The kernel held it back, behind a timeout or a drain, and its `submit` is when that let it go.
        const HELD_BACK = 1 << 23;
        /// It is no request, but a wait for the disk in some other call, such as `stat` or `close`. Its
        /// operation, file and range are what a replay does in its place.
        const STAND_IN = 1 << 24;
    }
}

impl Flags {
    /// Those of the calls that copy inside the kernel.
    pub const COPIES: Self = Self::SENDFILE.union(Self::SPLICE).union(Self::COPY_RANGE);
}

/// The time that a request spent in and beneath the block layer. Where it had several bios, time that
/// they shared counts once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockTime {
    queue_ns: u64,
    /// Never zero, so that a request with none takes no more room.
    device_ns: NonZeroU64,
}

impl BlockTime {
    /// `None` if no time was spent at a device.
    #[inline]
    pub fn new(queue_ns: u64, device_ns: u64) -> Option<Self> {
        let [queue_ns, device_ns] =
            [queue_ns, device_ns].map(|time| time.min(crate::limits::TIME_NS));
        Some(Self { queue_ns, device_ns: NonZeroU64::new(device_ns)? })
    }

    /// While something of it waited to be issued, and nothing was at the device.
    #[inline]
    pub fn queue_ns(self) -> u64 {
        self.queue_ns
    }

    /// While something of it was at the device.
    #[inline]
    pub fn device_ns(self) -> u64 {
        self.device_ns.get()
    }
}

/// A request's place in its trace: the first is 0, the next 1, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(pub u64);

/// One read, write, sync, or other [operation](Op) on a file.
///
/// Times are nanoseconds since the trace began. One that was not observed is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// When a replay should have submitted it.
    pub due: Option<u64>,
    /// When the submitting call began, or the kernel picked it up.
    pub submit: u64,
    /// When the submitting call returned, or turned to waiting.
    pub accept: Option<u64>,
    /// When the kernel finished it, or posted its CQE ([`Flags::CQE_TIME`]).
    pub complete: Option<u64>,
    /// When the application learned of it.
    pub reap: Option<u64>,
    /// The thread that submitted it.
    pub thread: ThreadId,
    /// Its AIO context or ring. Synchronous calls have none.
    pub queue: Option<QueueId>,
    /// A number shared by the requests that one call submitted.
    pub batch: u64,
    /// The interface used.
    pub api: Api,
    /// What it does.
    pub op: Op,
    /// The file or device.
    pub file: FileId,
    /// Where it starts, in bytes.
    pub offset: u64,
    /// How many bytes it asked for.
    pub length: u64,
    /// What the kernel returned: a byte count, zero, or a negated `errno`.
    pub result: Option<i64>,
    /// How it was made, and what happened on the way.
    pub flags: Flags,
    /// `RWF_*` flags, the `fallocate` mode, or the `sync_file_range` flags. For a page fault, the low
    /// bits of the number of the 4 KiB page that was touched.
    pub op_flags: u32,
    /// How many vectors it had, or 0 if it was not vectored.
    pub segments: u16,
    /// Its I/O priority, or 0 for the default.
    pub priority: u16,
    /// The minimum asked for by the wait that collected it, or 0 if none was seen.
    pub reap_minimum: u32,
    /// Its time below the file system, if it is known to have reached a device.
    pub block: Option<BlockTime>,
    /// Who was given its end, if it is asynchronous and the trace has wake-ups.
    pub delivery: Option<Delivery>,
}

impl Request {
    /// For a write: whether it has `RWF_DSYNC` or `RWF_SYNC`.
    pub(crate) fn asks_for_sync(&self) -> bool {
        const RWF_DSYNC_OR_SYNC: u32 = 0x6;
        self.api != Api::Mmap && self.op_flags & RWF_DSYNC_OR_SYNC != 0
    }

    /// A synchronous request of which only the start is known. Set the other fields as needed.
    #[inline]
    pub fn new(submit: u64, thread: ThreadId, op: Op, file: FileId) -> Self {
        Self {
            due: None,
            submit,
            accept: None,
            complete: None,
            reap: None,
            thread,
            queue: None,
            batch: 0,
            api: Api::Sync,
            op,
            file,
            offset: 0,
            length: 0,
            result: None,
            flags: Flags::empty(),
            op_flags: 0,
            segments: 0,
            priority: 0,
            reap_minimum: 0,
            block: None,
            delivery: None,
        }
    }

    /// The same request over `length` bytes at `offset`.
    #[must_use]
    #[inline]
    pub fn at(self, offset: u64, length: u64) -> Self {
        Self { offset, length, ..self }
    }

    /// Where its latency ends: `reap`, or `complete` if the reap was invisible.
    #[inline]
    pub fn end(&self) -> Option<u64> {
        self.reap.or(self.complete)
    }

    /// The same, or for an asynchronous request its `complete` if `at_complete` asks for that.
    #[inline]
    pub(crate) fn end_for(&self, at_complete: bool) -> Option<u64> {
        if at_complete && !self.api.is_synchronous() { self.complete } else { self.end() }
    }

    /// The time from `submit` to [`end`](Self::end).
    #[inline]
    pub fn latency(&self) -> Option<u64> {
        Some(self.end()?.saturating_sub(self.submit))
    }

    /// Its time in the kernel above the block layer, if it is known to have reached a device.
    #[inline]
    pub fn file_system_ns(&self) -> Option<u64> {
        let block = self.block?;
        let finished = if self.api.is_synchronous() { self.reap } else { self.complete };
        Some(finished?.saturating_sub(self.submit + block.queue_ns() + block.device_ns()))
    }

    /// Whether it and the next row are the two ends of one copy or clone.
    #[inline]
    pub fn is_source_of(&self, next: &Self) -> bool {
        let is_pair = match (self.op, next.op) {
            (Op::Read, Op::Write) => (self.flags & next.flags).intersects(Flags::COPIES),
            ops => ops == (Op::CloneSource, Op::Clone),
        };
        is_pair && (self.thread, self.batch) == (next.thread, next.batch)
    }

    /// Whether it was still in flight when the trace ended.
    #[inline]
    pub fn unfinished(&self) -> bool {
        self.end().is_none() && self.result.is_none() && !self.flags.contains(Flags::END_UNSEEN)
    }

    /// Whether the kernel returned an error.
    #[inline]
    pub fn failed(&self) -> bool {
        self.result.is_some_and(|result| result < 0)
    }

    /// The bytes it moved, or the bytes it asked for if its result was not observed.
    #[inline]
    pub fn bytes(&self) -> u64 {
        match self.result {
            _ if !self.op.transfers() || self.unfinished() => 0,
            Some(result) => (result.max(0) as u64).min(self.length),
            None => self.length,
        }
    }

    /// Whether it is one of a chunk's requests, and not only one of its [`Steps`](crate::Steps).
    #[inline]
    pub fn counts(&self) -> bool {
        !matches!(self.op, Op::Advise | Op::CloneSource)
            && !self.flags.intersects(Flags::REJECTED | Flags::STAND_IN)
    }

    /// Whether it is part of a run's length: a request, or a stand-in.
    #[inline]
    pub fn takes_time(&self) -> bool {
        self.counts() || self.flags.contains(Flags::STAND_IN)
    }

    /// Whether a [`Dependency`](crate::Dependency) on its end is met by as many ends of its queue's
    /// like requests, whichever those are. A program that waits on a queue takes them as they come.
    #[inline]
    pub fn is_one_of_many(&self) -> bool {
        self.queue.is_some()
            && self.op.transfers()
            && !self.flags.intersects(Flags::LINKED | Flags::AFTER_LINK)
    }

    /// Adds what `update` knows. The update's id is not checked.
    #[inline(always)]
    pub fn apply(&mut self, update: &Update) {
        self.accept = update.accept.or(self.accept);
        self.complete = update.complete.or(self.complete);
        self.reap = update.reap.or(self.reap);
        self.result = update.result.or(self.result);
        self.offset = update.offset.unwrap_or(self.offset);
        self.length = update.length.unwrap_or(self.length);
        self.flags |= update.flags;
        self.block = update.block.or(self.block);
        self.delivery = update.delivery.or(self.delivery);
        self.reap_minimum = self.reap_minimum.max(update.reap_minimum);
    }

    /// The latest time that it mentions.
    #[inline]
    pub(crate) fn last_time(&self) -> u64 {
        let [accept, complete, reap] =
            [self.accept, self.complete, self.reap].map(|time| time.unwrap_or(0));
        self.submit.max(accept).max(complete).max(reap)
    }
}

/// Later news of a request. Each field that is set replaces the request's; flags add up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Update {
    /// The request.
    pub id: RequestId,
    /// See [`Request::accept`].
    pub accept: Option<u64>,
    /// See [`Request::complete`].
    pub complete: Option<u64>,
    /// See [`Request::reap`].
    pub reap: Option<u64>,
    /// See [`Request::result`].
    pub result: Option<i64>,
    /// Flags to add.
    pub flags: Flags,
    /// See [`Request::reap_minimum`].
    pub reap_minimum: u32,
    /// See [`Request::offset`]. An append's is known only once it has run.
    pub offset: Option<u64>,
    /// See [`Request::length`]. It is known late where the kernel chooses the buffer.
    pub length: Option<u64>,
    /// See [`Request::block`].
    pub block: Option<BlockTime>,
    /// See [`Request::delivery`].
    pub delivery: Option<Delivery>,
}

impl Update {
    /// An update that says nothing yet.
    #[inline]
    pub fn new(id: RequestId) -> Self {
        Self {
            id,
            accept: None,
            complete: None,
            reap: None,
            result: None,
            flags: Flags::empty(),
            reap_minimum: 0,
            offset: None,
            length: None,
            block: None,
            delivery: None,
        }
    }

    /// The application learned of `result` at `time`.
    pub fn reaped(id: RequestId, time: u64, result: i64) -> Self {
        Self { reap: Some(time), result: Some(result), ..Self::new(id) }
    }

    /// The request gains `flags`.
    pub fn flagged(id: RequestId, flags: Flags) -> Self {
        Self { flags, ..Self::new(id) }
    }

    pub(crate) fn absorb(&mut self, later: &Self) {
        self.accept = later.accept.or(self.accept);
        self.complete = later.complete.or(self.complete);
        self.reap = later.reap.or(self.reap);
        self.result = later.result.or(self.result);
        self.offset = later.offset.or(self.offset);
        self.length = later.length.or(self.length);
        self.flags |= later.flags;
        self.block = later.block.or(self.block);
        self.delivery = later.delivery.or(self.delivery);
        self.reap_minimum = self.reap_minimum.max(later.reap_minimum);
    }

    #[inline]
    pub(crate) fn ends(&self) -> [Option<u64>; 3] {
        [self.accept, self.complete, self.reap]
    }

    /// Whether its request is no longer [unfinished](Request::unfinished) after it.
    pub(crate) fn finishes(&self) -> bool {
        self.complete.or(self.reap).is_some()
            || self.result.is_some()
            || self.flags.intersects(Flags::END_UNSEEN | Flags::REJECTED)
    }
}

/// One reaping call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// When the call began.
    pub start: u64,
    /// When it returned.
    pub end: u64,
    /// The calling thread.
    pub thread: ThreadId,
    /// The queue that it waited on.
    pub queue: QueueId,
    /// How many completions it asked for.
    pub minimum: u32,
    /// How many it got, where the call says so.
    pub reaped: Option<u32>,
}

impl Wait {
    /// A call that lasted from `start` to `end`.
    pub fn new(start: u64, end: u64, thread: ThreadId, queue: QueueId, minimum: u32) -> Self {
        Self { start, end, thread, queue, minimum, reaped: None }
    }
}

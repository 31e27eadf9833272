//! Each event of the probes' as a type of its own, sorted by who takes it.

use iotape_traces::{Api, Flags, Op};

use super::wire::{
    self, BareCqe, CallFacts, CopyCall, CpuReading, DelayFacts, DirectStep, DiskWait, FaultEnd,
    FaultStart, FileFacts, Fill, Kind, Link, Naming, QueuedBio, RawEvent, ServedBio, SocketCall,
    Text, ThreadFacts, Unseen, WaitCall, Wake,
};

/// When an event happened, by the kernel's clock, and on which thread, as the kernel numbers it.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub time: u64,
    pub tid: u32,
}

/// What a request's completion will be known by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The kernel's address of its queue. For POSIX AIO, the process.
    pub queue: u64,
    /// For a synchronous call, the open file.
    pub request: u64,
}

/// A request as it begins.
#[derive(Clone, Copy, Debug)]
pub struct Submission {
    pub api: Api,
    pub op: Op,
    pub key: Key,
    /// Native AIO: its place in the batch. io_uring: its `user_data`. Otherwise its buffer.
    pub tag: u64,
    /// A fingerprint.
    pub file: u64,
    pub offset: u64,
    pub length: u64,
    pub flags: Flags,
    pub op_flags: u32,
    pub setup_flags: u32,
    pub segments: u16,
    pub priority: u16,
    pub appends: bool,
    pub has_chosen_buffer: bool,
    /// Whether nothing else is in flight on its ring.
    pub is_alone: bool,
}

/// How a request or a call ended.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub result: i64,
    /// In its file: where a call's transfer began, or where an asynchronous request's ended.
    pub position: Option<u64>,
}

pub enum AioEvent {
    Submit(Submission),
    /// If even the iocb could not be read, its key has no request.
    Unreadable(Submission),
    Finished(Key, Outcome),
    Wait(WaitCall),
    Reaped(Key, Outcome),
    RingReaped(Key, Outcome),
    Return {
        result: i64,
    },
    QueueGone {
        queue: u64,
    },
}

pub enum UringEvent {
    Submit(Submission),
    Unreadable(Submission),
    Unrecorded(Submission),
    Refused(Key),
    Linked(Link),
    LinkEnds(Key),
    IoWq(Key),
    Finished(Key, Outcome),
    /// With the length that the kernel used, if that was read.
    Cqe(Key, Outcome, Option<u64>),
    BareCqe(BareCqe),
    Overflow(BareCqe),
    Wait(WaitCall),
    Sleep,
    Return,
    QueueGone {
        queue: u64,
    },
}

pub enum PosixEvent {
    Submit(Submission),
    Unreadable(Key),
    Suspend { process: u64 },
    Reaped(Key, Outcome),
}

/// Of a synchronous call.
pub enum CallEvent {
    Begins(Submission),
    Unreadable,
    Naming,
    Copy { is_clone: bool, call: CopyCall },
    Return { outcome: Outcome, has_missed: bool },
}

pub enum BlockEvent {
    /// With the interface of the request that it may name.
    Queued(QueuedBio, Api),
    Served(ServedBio),
    Flushed(ServedBio),
    DirectStep(DirectStep),
}

pub enum ThreadEvent {
    Title(Text),
    Named(ThreadFacts),
    Wake(Wake),
    CpuTime(CpuReading),
    Unseen(Unseen),
    CrowdedOut,
    Gone,
}

/// Of a file's description, or of what a call did by name.
pub enum Piece {
    Filesystem(Text),
    Container(Text),
    Component(Text),
    File(FileFacts),
    Spelling(Text),
    Spelled,
    Named(Op, Naming),
}

pub enum Message {
    Aio(AioEvent),
    Uring(UringEvent),
    Posix(PosixEvent),
    Call(CallEvent),
    Fault(Op, FaultStart),
    FaultEnds(FaultEnd),
    DiskWait(DiskWait),
    DiskWaitEnds,
    SocketRead(SocketCall),
    SocketSent(SocketCall),
    Delay(DelayFacts),
    CallStack(CallFacts),
    Filled(Fill),
    Block(BlockEvent),
    Thread(ThreadEvent),
    Piece(Piece),
}

/// A C string's bytes.
pub fn until_zero(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

impl Outcome {
    #[inline]
    pub fn new(result: i64, position: u64) -> Self {
        Self { result, position: (position <= i64::MAX as u64).then_some(position) }
    }
}

impl Submission {
    #[inline(always)]
    fn new(api: Api, op: Op, request: &wire::request) -> Self {
        let flags = u32::from(request.flags);
        let own = wire::F_APPENDS | wire::F_CHOSEN_BUFFER | wire::F_ALONE;
        Self {
            api,
            op,
            key: Key { queue: request.queue, request: request.key },
            // SAFETY: each member of the union is a `u64`.
            tag: unsafe { request.member1.user_data },
            file: request.file,
            offset: request.offset,
            length: request.length as u64,
            flags: Flags::from_bits_retain(flags & !own),
            op_flags: request.op_flags,
            setup_flags: request.setup_flags,
            segments: request.segments,
            priority: request.priority,
            appends: flags & wire::F_APPENDS != 0,
            has_chosen_buffer: flags & wire::F_CHOSEN_BUFFER != 0,
            is_alone: flags & wire::F_ALONE != 0,
        }
    }
}

impl RawEvent {
    #[inline]
    pub fn stamp(&self) -> Stamp {
        Stamp { time: self.time, tid: self.tid }
    }

    /// Pieces have no time, and are taken as they come.
    #[inline]
    pub fn is_piece(&self) -> bool {
        self.kind as u8 >= Kind::EV_PATH as u8
    }

    /// Not inlined: the compiler would then carry the pieces of every kind through each arm.
    #[inline(never)]
    pub fn decode(&self) -> Message {
        use Message::{Aio, Block, Call, Posix, Thread, Uring};

        let api = Api::ALL[usize::from(self.api)];
        let op = || Op::ALL[usize::from(self.op)];
        let body = &self.member1;
        let key = |own: wire::outcome| Key { queue: own.queue, request: own.key };
        let outcome = |own: wire::outcome| Outcome::new(own.result, own.position);
        // SAFETY: each arm reads the member that `bpf/event.h` gives for its kind, which the probe wrote.
        unsafe {
            let request = || Submission::new(api, op(), &body.request);
            match (self.kind, api) {
                (Kind::EV_SUBMIT, Api::Aio) => Aio(AioEvent::Submit(request())),
                (Kind::EV_SUBMIT, Api::Uring) => Uring(UringEvent::Submit(request())),
                (Kind::EV_SUBMIT, _) => Posix(PosixEvent::Submit(request())),
                (Kind::EV_CALL, _) => Call(CallEvent::Begins(request())),
                (Kind::EV_UNREADABLE, Api::Aio) => Aio(AioEvent::Unreadable(request())),
                (Kind::EV_UNREADABLE, Api::Uring) => Uring(UringEvent::Unreadable(request())),
                (Kind::EV_UNREADABLE, Api::Posix) => Posix(PosixEvent::Unreadable(request().key)),
                (Kind::EV_UNREADABLE, _) => Call(CallEvent::Unreadable),
                (Kind::EV_UNRECORDED, _) => Uring(UringEvent::Unrecorded(request())),
                (Kind::EV_WAIT, Api::Aio) => Aio(AioEvent::Wait(body.wait)),
                (Kind::EV_WAIT, Api::Uring) => Uring(UringEvent::Wait(body.wait)),
                (Kind::EV_WAIT, _) => Posix(PosixEvent::Suspend { process: body.wait.queue }),
                (Kind::EV_SLEEP, _) => Uring(UringEvent::Sleep),
                (Kind::EV_RETURN, Api::Aio) => {
                    Aio(AioEvent::Return { result: body.returned.result })
                }
                (Kind::EV_RETURN, Api::Uring) => Uring(UringEvent::Return),
                (Kind::EV_RETURN, _) => Call(CallEvent::Return {
                    outcome: Outcome::new(body.returned.result, body.returned.position),
                    has_missed: body.returned.has_missed,
                }),
                (Kind::EV_FINISHED, Api::Aio) => {
                    Aio(AioEvent::Finished(key(body.outcome), outcome(body.outcome)))
                }
                (Kind::EV_FINISHED, _) => {
                    Uring(UringEvent::Finished(key(body.outcome), outcome(body.outcome)))
                }
                (Kind::EV_CQE, _) => {
                    Uring(UringEvent::Cqe(key(body.outcome), outcome(body.outcome), None))
                }
                (Kind::EV_SETTLED_CQE, _) => {
                    let wire::settled_cqe { outcome: own, length } = body.settled_cqe;
                    Uring(UringEvent::Cqe(key(own), outcome(own), Some(length)))
                }
                (Kind::EV_BARE_CQE, _) => Uring(UringEvent::BareCqe(body.bare_cqe)),
                (Kind::EV_CQE_OVERFLOW, _) => Uring(UringEvent::Overflow(body.bare_cqe)),
                (Kind::EV_REAPED, Api::Aio) => {
                    Aio(AioEvent::Reaped(key(body.outcome), outcome(body.outcome)))
                }
                (Kind::EV_REAPED, _) => {
                    Posix(PosixEvent::Reaped(key(body.outcome), outcome(body.outcome)))
                }
                (Kind::EV_RING_REAPED, _) => {
                    Aio(AioEvent::RingReaped(key(body.outcome), outcome(body.outcome)))
                }
                (Kind::EV_IO_WQ, _) => Uring(UringEvent::IoWq(key(body.outcome))),
                (Kind::EV_REFUSED, _) => Uring(UringEvent::Refused(key(body.outcome))),
                (Kind::EV_LINKED, _) => Uring(UringEvent::Linked(body.link)),
                (Kind::EV_LINK_ENDS, _) => Uring(UringEvent::LinkEnds(key(body.outcome))),
                (Kind::EV_QUEUE_GONE, Api::Aio) => {
                    Aio(AioEvent::QueueGone { queue: body.outcome.queue })
                }
                (Kind::EV_QUEUE_GONE, _) => {
                    Uring(UringEvent::QueueGone { queue: body.outcome.queue })
                }
                (Kind::EV_WAKE, _) => Thread(ThreadEvent::Wake(body.wake)),
                (Kind::EV_CPU_TIME, _) => Thread(ThreadEvent::CpuTime(body.cpu_time)),
                (Kind::EV_DELAY, _) => Message::Delay(body.delay),
                (Kind::EV_CALL_STACK, _) => Message::CallStack(body.call_stack),
                (Kind::EV_SOCKET_READ, _) => Message::SocketRead(body.socket_call),
                (Kind::EV_SOCKET_SENT, _) => Message::SocketSent(body.socket_call),
                (Kind::EV_DISK_WAIT, _) => Message::DiskWait(body.disk_wait),
                (Kind::EV_DISK_WAIT_ENDS, _) => Message::DiskWaitEnds,
                (Kind::EV_FILLED, _) => Message::Filled(body.fill),
                (Kind::EV_NAMING, _) => Call(CallEvent::Naming),
                (Kind::EV_COPY, _) => {
                    Call(CallEvent::Copy { is_clone: op() == Op::Clone, call: body.copy })
                }
                (Kind::EV_FAULT, _) => Message::Fault(op(), body.fault_start),
                (Kind::EV_FAULT_ENDS, _) => Message::FaultEnds(body.fault_end),
                (Kind::EV_UNSEEN, _) => Thread(ThreadEvent::Unseen(body.unseen)),
                (Kind::EV_QUEUED, _) => Block(BlockEvent::Queued(body.queued_bio, api)),
                (Kind::EV_SERVED, _) => Block(BlockEvent::Served(body.served_bio)),
                (Kind::EV_FLUSHED, _) => Block(BlockEvent::Flushed(body.served_bio)),
                (Kind::EV_DIRECT_STEP, _) => Block(BlockEvent::DirectStep(body.direct_step)),
                (Kind::EV_CROWDED_OUT, _) => Thread(ThreadEvent::CrowdedOut),
                (Kind::EV_THREAD_GONE, _) => Thread(ThreadEvent::Gone),
                (Kind::EV_TITLE, _) => Thread(ThreadEvent::Title(body.text)),
                (Kind::EV_THREAD, _) => Thread(ThreadEvent::Named(body.thread)),
                (Kind::EV_PATH, _) => Message::Piece(Piece::Component(body.text)),
                (Kind::EV_FILESYSTEM, _) => Message::Piece(Piece::Filesystem(body.text)),
                (Kind::EV_CONTAINER, _) => Message::Piece(Piece::Container(body.text)),
                (Kind::EV_FILE, _) => Message::Piece(Piece::File(body.file)),
                (Kind::EV_TEXT, _) => Message::Piece(Piece::Spelling(body.text)),
                (Kind::EV_SPELLED, _) => Message::Piece(Piece::Spelled),
                (Kind::EV_NAMED, _) => Message::Piece(Piece::Named(op(), body.named)),
            }
        }
    }
}

//! The layout of what the probes share with user space. `bpf/event.h` is its one definition.

use iotape_traces::{Api, Delay, Flags, Op, limits};

#[allow(non_camel_case_types, dead_code, clippy::all, reason = "bindgen wrote it")]
mod generated {
    type shared_u64 = std::sync::atomic::AtomicU64;

    include!("../../bpf/objects/event.rs");
}

pub use self::generated::{
    bare_cqe as BareCqe, call_stack as CallFacts, cause as Cause, config as Config,
    copy as CopyCall, cpu_time as CpuReading, cursor as Cursor, delay as DelayFacts,
    delay_kind as DelayKind, direct_step as DirectStep, disk_wait as DiskWait, event as RawEvent,
    fault_end as FaultEnd, fault_start as FaultStart, file_facts as FileFacts, fill as Fill,
    kind as Kind, link as Link, load as Load, named as Naming, neighbour_slot as NeighbourSlot,
    queued_bio as QueuedBio, served_bio as ServedBio, socket_call as SocketCall, source as Source,
    stack_slot as StackSlot, text as Text, thread as ThreadFacts, unseen as Unseen,
    wait as WaitCall, wake as Wake, *,
};

// These stand in for the header's, to have the types that they are used with.
pub const LEASE_SLOTS: usize = generated::LEASE_SLOTS as usize;
pub const NEIGHBOUR_SLOTS: usize = generated::NEIGHBOUR_SLOTS as usize;
pub const OPCODE_UNKNOWN: usize = generated::OPCODE_UNKNOWN as usize;
pub const PARTIES: usize = generated::PARTIES as usize;
pub const STACKED: u8 = generated::STACKED as u8;
pub const URING_OPCODES: usize = generated::URING_OPCODES as usize;
pub const WATCHED_NUMBERS: usize = generated::WATCHED_NUMBERS as usize;

// SAFETY: it is integers with no padding between them.
unsafe impl aya::Pod for Config {}

/// The probes use the trace format's own codes for these.
macro_rules! assert_same {
    ($($theirs:ident == $ours:expr),* $(,)?) => {
        $(const _: () = assert!($theirs == $ours as u32);)*
    };
}

assert_same! {
    LONG_SLEEP_NS == Delay::LEAST_NS,
    WATCHED_DISKS == limits::DISKS,
    API_AIO == Api::Aio, API_URING == Api::Uring, API_POSIX == Api::Posix, API_SYNC == Api::Sync,
    API_MMAP == Api::Mmap,
    OP_READ == Op::Read, OP_WRITE == Op::Write, OP_FSYNC == Op::Fsync, OP_FDATASYNC == Op::Fdatasync,
    OP_DISCARD == Op::Discard, OP_ALLOCATE == Op::Allocate, OP_SYNC_RANGE == Op::SyncRange,
    OP_TRUNCATE == Op::Truncate, OP_CREATE == Op::Create, OP_RENAME == Op::Rename,
    OP_UNLINK == Op::Unlink, OP_ADVISE == Op::Advise, OP_SYNC == Op::Sync, OP_SYNCFS == Op::Syncfs,
    OP_CLONE == Op::Clone,
    F_FIXED_BUFFER == Flags::FIXED_BUFFER.bits(), F_FIXED_FILE == Flags::FIXED_FILE.bits(),
    F_LINKED == Flags::LINKED.bits(), F_FORCE_ASYNC == Flags::FORCE_ASYNC.bits(),
    F_SKIP_CQE == Flags::SKIP_CQE.bits(), F_EVENTFD == Flags::EVENTFD.bits(),
    F_NOTIFY_SIGNAL == Flags::NOTIFY_SIGNAL.bits(), F_NOTIFY_THREAD == Flags::NOTIFY_THREAD.bits(),
    F_IMPLIED_OFFSET == Flags::IMPLIED_OFFSET.bits(), F_SENDFILE == Flags::SENDFILE.bits(),
    F_SPLICE == Flags::SPLICE.bits(), F_COPY_RANGE == Flags::COPY_RANGE.bits(),
}

pub const F_FIXED_BUFFER: u32 = 1;
pub const F_FIXED_FILE: u32 = 2;
pub const F_LINKED: u32 = 4;
pub const F_FORCE_ASYNC: u32 = 8;
pub const F_SKIP_CQE: u32 = 16;
pub const F_EVENTFD: u32 = 32;
pub const F_NOTIFY_SIGNAL: u32 = 64;
pub const F_NOTIFY_THREAD: u32 = 128;
pub const F_IMPLIED_OFFSET: u32 = 256;
pub const F_SENDFILE: u32 = 1048576;
pub const F_SPLICE: u32 = 2097152;
pub const F_COPY_RANGE: u32 = 4194304;
pub const F_ALONE: u32 = 8192;
pub const F_APPENDS: u32 = 16384;
pub const F_CHOSEN_BUFFER: u32 = 32768;
pub const FILE_BLOCK_DEVICE: u32 = 1;
pub const FILE_DELETED: u32 = 2;
pub const FILE_PATH_CUT: u32 = 4;
pub const FILE_IS_LOCAL: u32 = 8;
pub const FILE_IS_WATCHED: u32 = 16;
pub const LEASE_SLOTS: u32 = 16384;
pub const BIO_REMAPPED: u32 = 1;
pub const BIO_SPLIT: u32 = 2;
pub const BIO_FLUSHES: u32 = 4;
pub const BIO_FOR_SYNCS: u32 = 8;
pub const BIO_WRITES: u32 = 16;
pub const NAME_BYTES: u32 = 48;
pub const NO_POSITION: i32 = -1;
pub const LONG_SLEEP_NS: u32 = 500000;
pub const STACK_SLOTS: u32 = 4096;
pub const STACK_FRAMES: u32 = 63;
pub const THREAD_NAME_BYTES: u32 = 16;
pub const URING_OPCODES: u32 = 128;
pub const OPCODE_UNKNOWN: u32 = 127;
pub const WATCHED_DISKS: u32 = 32;
pub const WATCHED_NUMBERS: u32 = 128;
pub const STACKED: u32 = 128;
pub const NEIGHBOUR_SLOTS: u32 = 2048;
pub const SLOT_FREE: u32 = 0;
pub const SLOT_CLAIMED: u32 = 1;
pub type __u8 = ::std::ffi::c_uchar;
pub type __u16 = ::std::ffi::c_ushort;
pub type __u32 = ::std::ffi::c_uint;
pub type __s64 = ::std::ffi::c_longlong;
pub type __u64 = ::std::ffi::c_ulonglong;
#[repr(u8)]
#[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
pub enum kind {
    EV_SUBMIT = 0,
    EV_CALL = 1,
    EV_UNREADABLE = 2,
    EV_UNRECORDED = 3,
    EV_WAIT = 4,
    EV_SLEEP = 5,
    EV_RETURN = 6,
    EV_FINISHED = 7,
    EV_CQE = 8,
    EV_SETTLED_CQE = 9,
    EV_BARE_CQE = 10,
    EV_CQE_OVERFLOW = 11,
    EV_REAPED = 12,
    EV_RING_REAPED = 13,
    EV_IO_WQ = 14,
    EV_REFUSED = 15,
    EV_LINKED = 16,
    EV_LINK_ENDS = 17,
    EV_QUEUE_GONE = 18,
    EV_WAKE = 19,
    EV_CPU_TIME = 20,
    EV_DELAY = 21,
    EV_CALL_STACK = 22,
    EV_SOCKET_READ = 23,
    EV_SOCKET_SENT = 24,
    EV_DISK_WAIT = 25,
    EV_DISK_WAIT_ENDS = 26,
    EV_FILLED = 27,
    EV_NAMING = 28,
    EV_COPY = 29,
    EV_FAULT = 30,
    EV_FAULT_ENDS = 31,
    EV_UNSEEN = 32,
    EV_QUEUED = 33,
    EV_SERVED = 34,
    EV_FLUSHED = 35,
    EV_DIRECT_STEP = 36,
    EV_CROWDED_OUT = 37,
    EV_THREAD_GONE = 38,
    EV_TITLE = 39,
    EV_THREAD = 40,
    EV_PATH = 41,
    EV_FILESYSTEM = 42,
    EV_CONTAINER = 43,
    EV_FILE = 44,
    EV_TEXT = 45,
    EV_SPELLED = 46,
    EV_NAMED = 47,
}
#[repr(u32)]
#[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
pub enum cause {
    WOKEN_BY_THREAD = 0,
    WOKEN_BY_CLIENT = 1,
    WOKEN_BY_TIMER = 2,
    WOKEN_BY_KERNEL = 3,
    WOKEN_AS_CLIENT = 4,
    WOKEN_NEWBORN = 5,
    WOKEN_BY_CPU = 6,
}
#[repr(u32)]
#[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
pub enum source {
    FROM_RECORDED = 0,
    FROM_ELSEWHERE = 1,
    FROM_COMPAT = 2,
    FROM_POPULATING = 3,
    FROM_LOOKUPS = 4,
    FROM_SWAP = 5,
    FROM_URING = 6,
    FROM_PROGRAM = 7,
}
pub const API_AIO: api = 0;
pub const API_URING: api = 1;
pub const API_POSIX: api = 2;
pub const API_SYNC: api = 3;
pub const API_IMPORTED: api = 4;
pub const API_MMAP: api = 5;
pub type api = ::std::ffi::c_uint;
pub const OP_READ: op = 0;
pub const OP_WRITE: op = 1;
pub const OP_FSYNC: op = 2;
pub const OP_FDATASYNC: op = 3;
pub const OP_DISCARD: op = 4;
pub const OP_ALLOCATE: op = 5;
pub const OP_SYNC_RANGE: op = 6;
pub const OP_TRUNCATE: op = 7;
pub const OP_CREATE: op = 8;
pub const OP_RENAME: op = 9;
pub const OP_UNLINK: op = 10;
pub const OP_ADVISE: op = 11;
pub const OP_SYNC: op = 12;
pub const OP_SYNCFS: op = 13;
pub const OP_CLONE: op = 14;
pub const OP_CLONE_SOURCE: op = 15;
pub type op = ::std::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct request {
    pub queue: __u64,
    pub key: __u64,
    pub file: __u64,
    pub offset: __u64,
    pub length: __s64,
    pub member1: request__bindgen_ty_1,
    pub op_flags: __u32,
    pub setup_flags: __u32,
    pub flags: __u16,
    pub segments: __u16,
    pub priority: __u16,
    pub unused: __u16,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub union request__bindgen_ty_1 {
    pub place: __u64,
    pub user_data: __u64,
    pub buffer: __u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct wait {
    pub queue: __u64,
    pub minimum: __s64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct returned {
    pub result: __s64,
    pub position: __u64,
    pub has_missed: bool,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct outcome {
    pub queue: __u64,
    pub key: __u64,
    pub result: __s64,
    pub position: __u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct settled_cqe {
    pub outcome: outcome,
    pub length: __u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct bare_cqe {
    pub queue: __u64,
    pub user_data: __u64,
    pub result: __s64,
    pub is_mixed: bool,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct link {
    pub queue: __u64,
    pub key: __u64,
    pub before: __u64,
    pub is_before_recorded: bool,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct wake {
    pub asleep_since: __u64,
    pub woken: __u32,
    pub cause: cause,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct cpu_time {
    pub used_ns: __u64,
    pub cpus_allowed: __u32,
    pub cpu: __u32,
    pub is_pinned: bool,
}
#[repr(u32)]
#[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
pub enum delay_kind {
    DELAY_SLEEP = 0,
    DELAY_IOWAIT = 1,
    DELAY_RUNNABLE = 2,
    DELAY_RECLAIM = 3,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct delay {
    pub since: __u64,
    pub woken_at: __u64,
    pub stack: __u64,
    pub kind: delay_kind,
    pub is_worker: bool,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct call_stack {
    pub began: __u64,
    pub weight_ns: __u64,
    pub stack: __u64,
    pub is_of_queue: bool,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct stack_slot {
    pub hash: __u64,
    pub frames: [__u64; 63usize],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct socket_call {
    pub connection: __u64,
    pub arrived: __u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct disk_wait {
    pub bytes_read: __u64,
    pub is_reading: bool,
    pub is_closing: bool,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct fill {
    pub inode: __u64,
    pub first: __u64,
    pub pages: __u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct copy_end {
    pub file: __u64,
    pub offset: __u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct copy {
    pub from: copy_end,
    pub to: copy_end,
    pub length: __s64,
    pub flags: __u32,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct span {
    pub offset: __u64,
    pub length: __u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct fault_start {
    pub span: span,
    pub file: __u64,
    pub page: __u32,
    pub has_brought_in: bool,
    pub is_advice: bool,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct fault_end {
    pub span: span,
    pub bytes_moved: __u64,
    pub is_cut_short: bool,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct unseen {
    pub read: __u64,
    pub written: __u64,
    pub source: source,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct queued_bio {
    pub bio: __u64,
    pub parent: __u64,
    pub queue: __u64,
    pub key: __u64,
    pub bytes: __u32,
    pub flags: __u16,
    pub place: __u8,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct served_bio {
    pub bio: __u64,
    pub issued: __u64,
    pub place: __u8,
    pub goes_on: bool,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct direct_step {
    pub inode: __u64,
    pub offset: __u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct thread {
    pub process: __u32,
    pub own_tid: __u32,
    pub own_pid: __u32,
    pub is_compat: bool,
    pub name: [__u8; 16usize],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct text {
    pub piece: __u32,
    pub mount_namespace: __u32,
    pub bytes: [__u8; 48usize],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct named {
    pub file: __u64,
    pub size: __u64,
    pub op_flags: __u32,
    pub has_acted: bool,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct file_facts {
    pub fingerprint: __u64,
    pub inode: __u64,
    pub size: __u64,
    pub device: __u32,
    pub generation: __u32,
    pub open_flags: __u32,
    pub flags: __u32,
    pub own_tid: __u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct event {
    pub time: __u64,
    pub tid: __u32,
    pub kind: kind,
    pub api: __u8,
    pub op: __u8,
    pub lap: __u8,
    pub member1: event__bindgen_ty_1,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub union event__bindgen_ty_1 {
    pub request: request,
    pub wait: wait,
    pub returned: returned,
    pub outcome: outcome,
    pub settled_cqe: settled_cqe,
    pub bare_cqe: bare_cqe,
    pub link: link,
    pub wake: wake,
    pub cpu_time: cpu_time,
    pub delay: delay,
    pub call_stack: call_stack,
    pub socket_call: socket_call,
    pub disk_wait: disk_wait,
    pub fill: fill,
    pub copy: copy,
    pub fault_start: fault_start,
    pub fault_end: fault_end,
    pub unseen: unseen,
    pub queued_bio: queued_bio,
    pub served_bio: served_bio,
    pub direct_step: direct_step,
    pub thread: thread,
    pub text: text,
    pub file: file_facts,
    pub named: named,
}
#[repr(C)]
pub struct cursor {
    pub head: shared_u64,
    pub lost: shared_u64,
    pub first_lost_time: shared_u64,
    pub last_handled: shared_u64,
    pub in_timer: shared_u64,
    pub counted_read: shared_u64,
    pub counted_written: shared_u64,
    pub claimed: shared_u64,
    pub tail: shared_u64,
    pub era: shared_u64,
    pub calibrator: shared_u64,
    pub cgroup: shared_u64,
    pub hotplug_steps: shared_u64,
    pub more_padding: [shared_u64; 3usize],
    pub other_opcodes: [shared_u64; 128usize],
}
pub const OURS: party = 0;
pub const WRITE_BACK: party = 1;
pub const OTHERS: party = 2;
pub const PARTIES: party = 3;
pub type party = ::std::ffi::c_uint;
#[repr(C)]
pub struct load {
    pub requests: shared_u64,
    pub time: shared_u64,
    pub read: shared_u64,
    pub written: shared_u64,
}
#[repr(C)]
pub struct neighbour_slot {
    pub tag: shared_u64,
    pub own_pid: shared_u64,
    pub name: [shared_u64; 2usize],
    pub read: shared_u64,
    pub written: shared_u64,
}
pub const TARGET_CHILDREN: target = 0;
pub const TARGET_PROCESS: target = 1;
pub const TARGET_CGROUP: target = 2;
pub const TARGET_ALL: target = 3;
pub type target = ::std::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct config {
    pub spawner: __u64,
    pub pid_namespace: __u64,
    pub mount_namespace: __u64,
    pub target: __u32,
    pub own_pid: __u32,
    pub ring_shift: __u32,
    pub async_only: __u32,
    pub predicts: __u32,
    pub through_perf: __u32,
    pub page_order: __u32,
    pub watches_stacked: __u32,
    pub multipath_places: __u32,
    pub reasons: __u32,
}

//! What the probes send. This mirrors `bpf/event.h`.

use bytemuck::{Pod, Zeroable};

pub mod kind {
    pub const SUBMIT: u8 = 1;
    pub const CALL: u8 = 2;
    pub const WAIT: u8 = 3;
    pub const SLEEP: u8 = 4;
    pub const RETURN: u8 = 5;
    pub const POSIX_RETURN: u8 = 6;
    pub const FINISHED: u8 = 7;
    pub const CQE: u8 = 8;
    pub const CQE_OVERFLOW: u8 = 9;
    pub const REAPED: u8 = 10;
    pub const RING_REAPED: u8 = 11;
    pub const IO_WQ: u8 = 12;
    pub const KEY_REUSED: u8 = 13;
    pub const UNREADABLE: u8 = 14;
    pub const QUEUE_GONE: u8 = 15;
    pub const THREAD_GONE: u8 = 16;
    pub const THREAD: u8 = 17;
    pub const PATH: u8 = 18;
    pub const FILESYSTEM: u8 = 19;
    pub const FILE: u8 = 20;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RawEvent {
    pub time: u64,
    pub tid: u32,
    pub kind: u8,
    pub api: u8,
    pub op: u8,
    pub lap: u8,
    pub body: Body,
}

/// `struct request`. The union's other members are casts of this.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Body {
    pub queue: u64,
    pub key: u64,
    pub file: u64,
    pub offset: u64,
    /// A length, a result or a minimum, by the kind of event.
    pub value: i64,
    pub tag: u64,
    pub op_flags: u32,
    pub setup_flags: u32,
    pub flags: u16,
    pub segments: u16,
    pub priority: u16,
    pub unused: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Name {
    pub process: u64,
    pub own_tid: u32,
    pub own_pid: u32,
    text: [u8; 48],
}

impl Name {
    pub fn text(&self) -> &[u8] {
        self.text.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FileFacts {
    pub fingerprint: u64,
    pub inode: u64,
    pub size: u64,
    pub device: u32,
    pub generation: u32,
    pub open_flags: u32,
    pub flags: u32,
    unused: [u64; 3],
}

impl FileFacts {
    pub const BLOCK_DEVICE: u32 = 1 << 0;
    pub const DELETED: u32 = 1 << 1;
    pub const PATH_CUT: u32 = 1 << 2;
}

pub const URING_OPCODES: usize = 128;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Config {
    pub target_id: u64,
    pub pid_namespace: u64,
    pub target: u32,
    pub own_pid: u32,
    pub ring_shift: u32,
    pub async_only: u32,
}

// SAFETY: `bytemuck::Pod`, derived above, makes the same promise: no padding, and any bits are valid.
unsafe impl aya::Pod for Config {}

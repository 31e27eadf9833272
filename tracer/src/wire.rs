//! What the probes send. This mirrors `bpf/event.h`.

use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};
use iotape_traces::Api;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, strum::FromRepr)]
#[repr(u8)]
pub enum Kind {
    None,
    Submit,
    Call,
    Wait,
    Sleep,
    Return,
    Finished,
    Cqe,
    CqeOfData,
    CqeOverflow,
    Reaped,
    RingReaped,
    IoWq,
    Linked,
    LinkEnds,
    KeyReused,
    Unreadable,
    QueueGone,
    Wake,
    Filled,
    Naming,
    Copy,
    Fault,
    FaultEnds,
    Unseen,
    Queued,
    Served,
    Flushed,
    Turn,
    CrowdedOut,
    ThreadGone,
    Title,
    Thread,
    Path,
    Filesystem,
    Container,
    File,
    Text,
    Spelled,
    Named,
}

/// The `op` of a [`Kind::Wake`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Cause {
    ByThread,
    ByClient,
    ByTimer,
    ByKernel,
    AsClient,
    Newborn,
}

/// The `op` of a [`Kind::Unseen`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::FromRepr)]
#[repr(u8)]
pub enum Source {
    Recorded,
    Elsewhere,
    Compat,
    Populating,
    Lookups,
    Swap,
    Uring,
}

/// The bits of a bio's [`Body::flags`].
pub mod bio {
    pub const REMAPPED: u16 = 1 << 0;
    pub const FLUSHES: u16 = 1 << 2;
    pub const FOR_SYNCS: u16 = 1 << 3;
    pub const GOES_ON: u16 = 1 << 4;
}

/// The bits of [`Body::flags`] that pairing looks at.
pub mod flag {
    pub const IMPLIED_OFFSET: u16 = 1 << 8;
    pub const ALONE: u16 = 1 << 13;
    pub const APPENDS: u16 = 1 << 14;
    pub const CHOSEN_BUFFER: u16 = 1 << 15;
    /// Those that the trace format lacks.
    pub const OWN: u16 = ALONE | APPENDS | CHOSEN_BUFFER;
}

pub const UNRECORDED: u64 = 1;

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

impl RawEvent {
    pub fn kind(&self) -> Kind {
        Kind::from_repr(self.kind).unwrap_or(Kind::None)
    }

    pub fn api(&self) -> Api {
        Api::ALL[usize::from(self.api)]
    }

    /// The queue, and the request within it.
    pub fn key(&self) -> (u64, u64) {
        (self.body.queue, self.body.key)
    }

    /// The file position that came with a request's end.
    pub fn position(&self) -> Option<u64> {
        Some(self.body.offset).filter(|&offset| offset <= i64::MAX as u64)
    }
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
        until_zero(&self.text)
    }
}

fn until_zero(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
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
    pub own_tid: u32,
    unused: [u32; 5],
}

impl FileFacts {
    pub const BLOCK_DEVICE: u32 = 1 << 0;
    pub const DELETED: u32 = 1 << 1;
    pub const PATH_CUT: u32 = 1 << 2;
    pub const IS_LOCAL: u32 = 1 << 3;
    pub const IS_WATCHED: u32 = 1 << 4;
}

pub const LEASE_SLOTS: usize = 16384;

pub const URING_OPCODES: usize = 128;
pub const OPCODE_UNKNOWN: usize = 127;

#[repr(C)]
pub struct Cursor {
    pub head: AtomicU64,
    pub lost: AtomicU64,
    pub first_lost_time: AtomicU64,
    last_handled: AtomicU64,
    in_timer: AtomicU64,
    pub counted_read: AtomicU64,
    pub counted_written: AtomicU64,
    claimed: AtomicU64,
    pub tail: AtomicU64,
    pub era: AtomicU64,
    pub rehearser: AtomicU64,
    pub hotplug_steps: AtomicU64,
    more_padding: [u64; 4],
    pub other_opcodes: [AtomicU64; URING_OPCODES],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Config {
    pub target_id: u64,
    pub pid_namespace: u64,
    pub mount_namespace: u64,
    pub target: u32,
    pub own_pid: u32,
    pub ring_shift: u32,
    pub async_only: u32,
    pub predicts: u32,
    pub through_perf: u32,
    pub page_order: u32,
    pub watches_stacked: u32,
    pub multipath_places: u32,
    pub unused: u32,
}

// SAFETY: `bytemuck::Pod`, derived above, makes the same promise: no padding, and any bits are valid.
unsafe impl aya::Pod for Config {}

pub const WATCHED_NUMBERS: usize = 128;
pub const STACKED: u8 = 1 << 7;

pub const NEIGHBOUR_SLOTS: usize = 2048;
pub const SLOT_FREE: u64 = 0;
pub const SLOT_CLAIMED: u64 = 1;

#[repr(C)]
pub struct Load {
    pub requests: AtomicU64,
    pub time: AtomicU64,
    pub read: AtomicU64,
    pub written: AtomicU64,
}

#[repr(C)]
pub struct NeighbourSlot {
    pub tag: AtomicU64,
    pub own_pid: AtomicU64,
    pub name: [AtomicU64; 2],
    pub read: AtomicU64,
    pub written: AtomicU64,
}

#[cfg(test)]
mod tests {
    use iotape_traces::{Flags, Op};

    use super::*;

    /// The declarations between the braces that follow `opening` in the header, less comments.
    fn members(opening: &str, separator: char) -> Vec<String> {
        let code: String = HEADER
            .split("/*")
            .map(|part| part.split_once("*/").map_or(part, |cut| cut.1))
            .collect();
        let body =
            code.split_once(&format!("{opening} {{")).unwrap().1.split(['{', '}']).next().unwrap();
        body.split(separator)
            .map(str::trim)
            .filter(|member| !member.is_empty())
            .map(Into::into)
            .collect()
    }

    const HEADER: &str = include_str!("../bpf/event.h");

    fn offset_in_c(structure: &str, field: &str) -> usize {
        let mut offset = 0;
        for member in members(&format!("struct {structure}"), ';') {
            let words: Vec<_> = member.split([' ', '[', ']']).collect();
            if words.get(1) == Some(&field) || words[0] == field {
                return offset;
            }
            let bytes = words[0][1..].parse::<usize>().map_or(1, |bits| bits / 8);
            offset += bytes * words.get(2).map_or(1, |count| count.parse().unwrap());
        }
        panic!("{structure} has no {field}");
    }

    macro_rules! assert_layout {
        ($type:ty = $structure:literal: $($field:ident $(= $in_c:literal)?),*) => {$(
            let name = *[stringify!($field) $(, $in_c)?].last().unwrap();
            assert_eq!(std::mem::offset_of!($type, $field), offset_in_c($structure, name), "{name}");
        )*};
    }

    #[test]
    fn the_structures_agree_with_the_header() {
        assert_layout!(RawEvent = "event": time, tid, kind, api, op, lap, body = "union");
        assert_layout!(Body = "request": queue, key, file, offset, value = "length", tag, op_flags, setup_flags, flags, segments, priority, unused);
        assert_layout!(Name = "name": process, own_tid, own_pid, text);
        assert_layout!(FileFacts = "file_facts": fingerprint, inode, size, device, generation, open_flags, flags, own_tid);
        assert_layout!(Cursor = "cursor": head, lost, first_lost_time, counted_read, counted_written, tail, era, rehearser, hotplug_steps, other_opcodes);
        assert_layout!(Load = "load": requests, time, read, written);
        assert_layout!(NeighbourSlot = "neighbour_slot": tag, own_pid, name, read, written);
        assert!(HEADER.contains(&format!("NEIGHBOUR_SLOTS {NEIGHBOUR_SLOTS}\n")));
        assert_layout!(Config = "config": target_id, pid_namespace, mount_namespace, target, own_pid, ring_shift, async_only, predicts, through_perf, page_order, watches_stacked, multipath_places, unused);
        assert!(HEADER.contains(&format!("LEASE_SLOTS {LEASE_SLOTS}\n")));
    }

    #[test]
    fn the_numbers_agree_with_the_header() {
        let names = |opening| -> Vec<_> {
            let bare = |member: &String| {
                member.split_once('_').unwrap().1.replace(" = 1", "").replace('_', "")
            };
            members(opening, ',').iter().map(bare).collect()
        };
        let spelled = |value: &dyn std::fmt::Debug| format!("{value:?}").to_uppercase();
        assert_eq!(
            names("enum kind"),
            Vec::from_iter((1..).map_while(Kind::from_repr).map(|kind| spelled(&kind)))
        );
        let causes = (0..).map_while(Cause::from_repr);
        assert_eq!(names("enum cause"), Vec::from_iter(causes.map(|cause| spelled(&cause))));
        let sources = (0..).map_while(Source::from_repr);
        assert_eq!(names("enum source"), Vec::from_iter(sources.map(|source| spelled(&source))));
        assert_eq!(names("enum op"), Vec::from_iter(Op::ALL.iter().map(|op| spelled(op))));
        assert_eq!(names("enum api"), Vec::from_iter(Api::ALL.iter().map(|api| spelled(api))));
        let own = [
            ("F_ALONE", flag::ALONE.into()),
            ("F_APPENDS", flag::APPENDS.into()),
            ("F_CHOSEN_BUFFER", flag::CHOSEN_BUFFER.into()),
            ("F_IMPLIED_OFFSET", flag::IMPLIED_OFFSET.into()),
            ("F_SENDFILE", Flags::SENDFILE.bits()),
            ("F_SPLICE", Flags::SPLICE.bits()),
            ("F_COPY_RANGE", Flags::COPY_RANGE.bits()),
            ("BIO_REMAPPED", bio::REMAPPED.into()),
            ("BIO_FLUSHES", bio::FLUSHES.into()),
            ("BIO_FOR_SYNCS", bio::FOR_SYNCS.into()),
            ("BIO_GOES_ON", bio::GOES_ON.into()),
            ("STACKED", STACKED.into()),
            ("FILE_BLOCK_DEVICE", FileFacts::BLOCK_DEVICE),
            ("FILE_DELETED", FileFacts::DELETED),
            ("FILE_PATH_CUT", FileFacts::PATH_CUT),
            ("FILE_IS_LOCAL", FileFacts::IS_LOCAL),
            ("FILE_IS_WATCHED", FileFacts::IS_WATCHED),
        ];
        let shared = Flags::all()
            .iter_names()
            .take(9)
            .map(|(name, flag)| (format!("F_{name}"), flag.bits()));
        let header = HEADER.split_whitespace().collect::<Vec<_>>().join(" ");
        for (name, bit) in own.map(|(name, bit)| (name.to_owned(), bit)).into_iter().chain(shared) {
            assert!(header.contains(&format!("#define {name} (1 << {})", bit.ilog2())), "{name}");
        }
        assert!(
            header.contains(&format!("UNRECORDED {UNRECORDED} "))
                && header.contains(&format!("URING_OPCODES {URING_OPCODES} "))
                && header.contains(&format!("OPCODE_UNKNOWN {OPCODE_UNKNOWN} "))
                && header.contains(&format!("WATCHED_NUMBERS {WATCHED_NUMBERS} "))
                && header.contains(&format!("WATCHED_DISKS {} ", iotape_traces::limits::DISKS))
        );
    }
}

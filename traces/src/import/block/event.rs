//! One event of the block layer, whichever tool wrote it down.

use crate::import::cells::{Bad, whole};
use crate::import::names::Names;
use crate::import::parser::{Item, Marks, Stage, imported};
use crate::{File, FileId, Op, Thread, ThreadId, text};

const RWF_DSYNC: u32 = 2;
/// Added to every time, as tools print one from just before their origin as a wrapped number.
pub const BIAS_NS: u64 = 3_600_000_000_000;

/// What a request asks for.
#[derive(Clone, Copy)]
pub struct Kind {
    /// `None` for a flush, and for a command that moves no data.
    pub op: Option<Op>,
    pub preflush: bool,
    pub fua: bool,
}

impl Kind {
    /// From the kernel's letters, such as `FWFS`. An F before the operation is a flush, and one
    /// after it is FUA. A barrier, the B of old kernels, was both.
    pub fn from_letters(letters: &[u8]) -> Option<Self> {
        let is = |byte: &u8, letter: u8| byte.to_ascii_uppercase() == letter;
        let preflush = is(letters.first()?, b'F');
        let rest = &letters[usize::from(preflush)..];
        let has = |letter| rest.iter().any(|byte| is(byte, letter));
        let op = match rest.first().map(u8::to_ascii_uppercase) {
            Some(b'R') => Some(Op::Read),
            Some(b'W') => Some(Op::Write),
            Some(b'D' | b'E') => Some(Op::Discard),
            _ => None,
        };
        let kind = Self { op, preflush: preflush || has(b'B'), fua: has(b'F') || has(b'B') };
        letters.iter().all(u8::is_ascii_alphabetic).then_some(kind)
    }

    pub fn op_flags(self) -> u32 {
        if self.fua && self.op == Some(Op::Write) { RWF_DSYNC } else { 0 }
    }
}

pub struct BlockEvent<'a> {
    pub time: u64,
    pub stage: Stage,
    pub device: (u32, u32),
    pub pid: u32,
    pub process: &'a [u8],
    pub kind: Kind,
    pub offset: u64,
    pub length: u64,
    pub error: i64,
    pub gap_ns: Option<u64>,
}

impl BlockEvent<'_> {
    pub fn into_item(self, names: &mut Names) -> Item {
        let ((major, minor), Kind { op, preflush, fua }) = (self.device, self.kind);
        let file = names.file(&[&major.to_le_bytes(), &minor.to_le_bytes()], || File {
            block_device: true,
            ..File::opened(format!("block_{major}_{minor}"), true)
        });
        let thread = match self.stage {
            // The kernel gives a thread's id, and never its process's.
            Stage::Queue | Stage::Insert | Stage::Issue => names
                .thread(&[&self.pid.to_le_bytes()], || {
                    Thread::new(self.pid, self.pid, text::from_bytes(self.process))
                }),
            _ => ThreadId(0),
        };
        let mut request = imported(self.time, thread, op.unwrap_or(Op::Read), file)
            .at(self.offset, op.map_or(0, |_| self.length));
        request.op_flags = self.kind.op_flags();
        request.result = (self.error != 0).then_some(-self.error.abs());
        let marks = Marks { stage: self.stage, preflush, fua, gap_ns: self.gap_ns };
        Item { request, block: Some(marks) }
    }
}

/// An item that says only that events are missing before `time`, if they are.
pub fn gap(time: u64, gap_ns: Option<u64>) -> Option<Item> {
    let marks = Marks { stage: Stage::Other, preflush: false, fua: false, gap_ns: Some(gap_ns?) };
    Some(Item { request: imported(time, ThreadId(0), Op::Read, FileId(0)), block: Some(marks) })
}

/// A device number such as `8,0`.
pub fn device(word: &[u8]) -> Option<(u32, u32)> {
    let (major, minor) = std::str::from_utf8(word).ok()?.split_once(',')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// What is in the brackets that end an event's text, and the error that it stands for if the
/// event is a completion. Other events have the process's name there.
pub fn bracketed(text: &[u8], stage: Stage) -> Result<(&[u8], i64), Bad> {
    let open = memchr::memchr(b'[', text).filter(|_| text.ends_with(b"]"));
    let open = open.ok_or("it does not end in brackets, as in a torn line")?;
    let inside = &text[open + 1..text.len() - 1];
    let stored = || whole(inside.strip_prefix(b"-").unwrap_or(inside), "error").unwrap_or(0);
    Ok((inside, if stage == Stage::Complete { errno(stored() as u16) } else { 0 }))
}

/// The kernel stores a negative error number in sixteen unsigned bits.
pub fn errno(stored: u16) -> i64 {
    (stored as i16).into()
}

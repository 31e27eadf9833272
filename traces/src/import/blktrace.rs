//! blktrace's binary records, version 7, in either byte order.

use std::io::{BufRead, BufReader, Read};

use rustc_hash::FxHashMap;

use super::block::BlockEvent;
use super::names::Names;
use super::parser::{Item, Records, Stage, Trouble};
use super::stream::{Stream, is_cut};
use crate::{Error, NoteKind, Op, Result};

const MAGIC: u32 = 0x6561_7400;
const RECORD_BYTES: usize = 48;

/// Categories, in the upper half of a record's action.
const WRITE: u32 = 1 << 17;
const FLUSH: u32 = 1 << 18;
const PASSTHROUGH: u32 = 1 << 25;
const NOTIFY: u32 = 1 << 26;
const DISCARD: u32 = 1 << 29;
const FUA: u32 = 1 << 31;
/// Set in the lower half when a cgroup id leads the payload.
const CGROUP: u32 = 1 << 8;

/// A record's fields, in the capturing machine's byte order.
#[derive(Clone, Copy)]
struct Fields<'a> {
    bytes: &'a [u8],
    big_endian: bool,
}

impl Fields<'_> {
    #[inline]
    fn at(self, offset: usize, width: usize) -> u64 {
        let mut word = [0; 8];
        word[..width]
            .copy_from_slice(self.bytes.get(offset..offset + width).unwrap_or(&[0; 8][..width]));
        if self.big_endian {
            u64::from_be_bytes(word) >> (64 - 8 * width)
        } else {
            u64::from_le_bytes(word)
        }
    }

    fn version_at(self, offset: usize) -> Option<u8> {
        let magic = self.at(offset, 4) as u32;
        (magic & !0xff == MAGIC).then_some(magic as u8)
    }
}

/// The byte order, if these bytes start a capture. One in the newer layout is refused by name.
pub fn recognise(head: &[u8]) -> Result<Option<bool>> {
    let orders = [false, true].map(|big_endian| Fields { bytes: head, big_endian });
    let Some(fields) = orders.into_iter().find(|fields| fields.version_at(0).is_some()) else {
        return Ok(None);
    };
    // Some kernels wrote the long records under the old number, which shows in where the next starts.
    let next_if_long = 64 + fields.at(50, 2) as usize;
    let is_long = fields.version_at(RECORD_BYTES + fields.at(46, 2) as usize).is_none()
        && (fields.version_at(next_if_long).is_some() || head.len() == next_if_long);
    match fields.version_at(0) {
        Some(7) if !is_long => Ok(Some(fields.big_endian)),
        Some(7 | 8) => Err(Error::Unrecognised(
            "this is blktrace's version 8 layout (blk_io_trace2, 64-byte records), which cannot be read; convert it with blkparse and import the text".into(),
        )),
        version => Err(Error::Unrecognised(format!("this is blktrace version {}, and only 7 can be read; convert it with blkparse", version.unwrap_or(0)))),
    }
}

pub struct Capture {
    reader: BufReader<Stream>,
    big_endian: bool,
    /// Where the latest record starts, and where the next does.
    offset: u64,
    next: u64,
    payload: Vec<u8>,
    processes: FxHashMap<u32, Vec<u8>>,
    sequence: Option<(u64, u64)>,
}

impl Capture {
    pub fn new(stream: Stream, big_endian: bool) -> Self {
        Self {
            reader: BufReader::with_capacity(1 << 16, stream),
            big_endian,
            offset: 0,
            next: 0,
            payload: Vec::new(),
            processes: FxHashMap::default(),
            sequence: None,
        }
    }

    /// Moves on to the next magic number, so that `--skip-bad` can go on.
    fn resynchronise(&mut self) -> std::io::Result<()> {
        let magic =
            if self.big_endian { (MAGIC | 7).to_be_bytes() } else { (MAGIC | 7).to_le_bytes() };
        loop {
            let buffer = self.reader.fill_buf()?;
            let (found, length) = (memchr::memmem::find(buffer, &magic), buffer.len());
            self.reader.consume(found.unwrap_or(length));
            self.next += found.unwrap_or(length) as u64;
            if found.is_some() || length == 0 {
                return Ok(());
            }
        }
    }
}

impl Records for Capture {
    fn next(&mut self, names: &mut Names) -> Result<Option<Item>, Trouble> {
        let cut_short = |error: std::io::Error| match is_cut(&error) {
            true => Trouble::Bad("the file ends in the middle of a record".into()),
            false => error.into(),
        };
        while !self.reader.fill_buf().map_err(cut_short)?.is_empty() {
            let mut bytes = [0; RECORD_BYTES];
            self.offset = self.next;
            self.reader.read_exact(&mut bytes).map_err(cut_short)?;
            self.next += RECORD_BYTES as u64;
            let fields = Fields { bytes: &bytes, big_endian: self.big_endian };
            if fields.version_at(0) != Some(7) {
                self.resynchronise().map_err(cut_short)?;
                return Err(Trouble::Bad("no record starts here".into()));
            }
            self.payload.resize(fields.at(46, 2) as usize, 0);
            self.reader.read_exact(&mut self.payload).map_err(cut_short)?;
            self.next += self.payload.len() as u64;

            let (action, pid, device) =
                (fields.at(28, 4) as u32, fields.at(32, 4) as u32, fields.at(36, 4) as u32);
            // First, because a notice's low bits look like those of an event.
            if action & NOTIFY != 0 {
                if action & 0xff == 0 && self.processes.len() < crate::limits::NAMES {
                    let name = self
                        .payload
                        .get(if action & CGROUP != 0 { 8 } else { 0 }..)
                        .unwrap_or_default();
                    self.processes.insert(
                        pid,
                        name.iter().copied().take_while(|&byte| byte != 0).take(16).collect(),
                    );
                }
                continue;
            }
            let (cpu, sequence) = (fields.at(40, 4), fields.at(4, 4));
            if self
                .sequence
                .replace((cpu, sequence))
                .is_some_and(|last| last.0 == cpu && sequence > last.1 + 2)
            {
                names.count(NoteKind::SequenceJumps);
            }
            let stage = match action & 0xff {
                1 => Stage::Queue,
                6 => Stage::Requeue,
                7 => Stage::Issue,
                8 => Stage::Complete,
                _ => continue,
            };
            let length = if action & PASSTHROUGH != 0 { 0 } else { fields.at(24, 4) };
            let offset = match fields.at(16, 8).checked_mul(512) {
                None if length > 0 => {
                    return Err(Trouble::Bad("the sector is beyond any disk".into()));
                }
                offset => offset.unwrap_or(0),
            };
            let op = if action & DISCARD != 0 {
                Op::Discard
            } else if action & WRITE != 0 {
                Op::Write
            } else {
                Op::Read
            };
            let event = BlockEvent {
                time: fields.at(8, 8),
                stage,
                device: (device >> 20, device & 0xf_ffff),
                pid,
                process: self.processes.get(&pid).map_or(&[], Vec::as_slice),
                op,
                preflush: action & FLUSH != 0,
                fua: action & FUA != 0,
                offset,
                length,
                error: super::blkparse::errno(fields.at(44, 2) as u16),
            };
            return Ok(Some(event.into_item(names)));
        }
        Ok(None)
    }

    fn place(&self) -> String {
        format!("byte {}", self.offset)
    }
}

//! blktrace's binary records, of 48 or 64 bytes, in either byte order.

use std::io::{BufRead, BufReader, Read};

use rustc_hash::FxHashMap;

use crate::import::block::{BIAS_NS, BlockEvent, Kind, Sequences, errno, gap};
use crate::import::names::Names;
use crate::import::parser::{Item, Records, Stage, Trouble};
use crate::import::stream::{Stream, is_cut};
use crate::{Error, Op, Result};

const MAGIC: u32 = 0x6561_7400;

/// A record's size, and the offset and width of each field that the two layouts keep apart.
struct Layout {
    bytes: usize,
    action: (usize, usize),
    pid: usize,
    /// The CPU, the error and the payload's length follow it.
    device: usize,
}

/// `struct blk_io_trace`, version 7.
const SHORT: Layout = Layout { bytes: 48, action: (28, 4), pid: 32, device: 36 };
/// `struct blk_io_trace2`, version 8.
const LONG: Layout = Layout { bytes: 64, action: (32, 8), pid: 28, device: 40 };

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

    fn payload_bytes(self, layout: &Layout) -> usize {
        self.at(layout.device + 10, 2) as usize
    }
}

/// How a capture's records are written.
#[derive(Clone, Copy)]
pub struct Form {
    big_endian: bool,
    /// That of the records which say that they are version 7.
    layout: &'static Layout,
}

/// Their form, if these bytes start a capture.
pub fn recognise(head: &[u8]) -> Result<Option<Form>> {
    let orders = [false, true].map(|big_endian| Fields { bytes: head, big_endian });
    let Some(fields) = orders.into_iter().find(|fields| fields.version_at(0).is_some()) else {
        return Ok(None);
    };
    if let Some(version) = fields.version_at(0).filter(|version| !matches!(version, 7 | 8)) {
        return Err(Error::Unrecognised(format!(
            "this is blktrace version {version}, and only 7 and 8 can be read; convert it with blkparse"
        )));
    }
    // Some kernels wrote the long records under the old number, which shows in where the next starts.
    let fits = |layout: &Layout| {
        let next = layout.bytes + fields.payload_bytes(layout);
        fields.version_at(next).is_some() || head.len() == next
    };
    let layout = if !fits(&SHORT) && fits(&LONG) { &LONG } else { &SHORT };
    Ok(Some(Form { big_endian: fields.big_endian, layout }))
}

pub struct Capture {
    reader: BufReader<Stream>,
    form: Form,
    /// Where the latest record starts, and where the next does.
    offset: u64,
    next: u64,
    payload: Vec<u8>,
    processes: FxHashMap<u32, Vec<u8>>,
    sequences: Sequences,
}

impl Capture {
    pub fn new(stream: Stream, form: Form) -> Self {
        Self {
            reader: BufReader::with_capacity(1 << 16, stream),
            form,
            offset: 0,
            next: 0,
            payload: Vec::new(),
            processes: FxHashMap::default(),
            sequences: Sequences::default(),
        }
    }

    /// Moves on to the next magic number, so that `--skip-bad` can go on.
    fn resynchronise(&mut self) -> std::io::Result<()> {
        let magics = [MAGIC | 7, MAGIC | 8].map(if self.form.big_endian {
            u32::to_be_bytes
        } else {
            u32::to_le_bytes
        });
        loop {
            let buffer = self.reader.fill_buf()?;
            let found = buffer.windows(4).position(|word| magics.iter().any(|magic| magic == word));
            let length = buffer.len();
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
            let (mut bytes, big_endian) = ([0; LONG.bytes], self.form.big_endian);
            self.offset = self.next;
            self.reader.read_exact(&mut bytes[..SHORT.bytes]).map_err(cut_short)?;
            let layout = match (Fields { bytes: &bytes, big_endian }).version_at(0) {
                Some(7) => self.form.layout,
                Some(8) => &LONG,
                _ => {
                    self.next += SHORT.bytes as u64;
                    self.resynchronise().map_err(cut_short)?;
                    return Err(Trouble::Bad("no record starts here".into()));
                }
            };
            self.reader.read_exact(&mut bytes[SHORT.bytes..layout.bytes]).map_err(cut_short)?;
            let fields = Fields { bytes: &bytes, big_endian };
            self.payload.resize(fields.payload_bytes(layout), 0);
            self.reader.read_exact(&mut self.payload).map_err(cut_short)?;
            self.next += (layout.bytes + self.payload.len()) as u64;

            // The long layout's further categories are those of zones and of writing zeroes.
            let action = fields.at(layout.action.0, layout.action.1) as u32;
            let (pid, device) =
                (fields.at(layout.pid, 4) as u32, fields.at(layout.device, 4) as u32);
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
            let (device, cpu) =
                ((device >> 20, device & 0xf_ffff), fields.at(layout.device + 4, 4));
            let time = fields.at(8, 8).wrapping_add(BIAS_NS);
            let gap_ns = self.sequences.follow((device, cpu), (fields.at(4, 4), time), names);
            let stage = match action & 0xff {
                1 => Stage::Queue,
                6 => Stage::Requeue,
                7 => Stage::Issue,
                8 => Stage::Complete,
                other => {
                    if other == 4 {
                        self.sequences.note_unfiltered();
                    }
                    let Some(gap) = gap(time, gap_ns) else { continue };
                    return Ok(Some(gap));
                }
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
                time,
                stage,
                device,
                pid,
                process: self.processes.get(&pid).map_or(&[], Vec::as_slice),
                kind: Kind { op: Some(op), preflush: action & FLUSH != 0, fua: action & FUA != 0 },
                offset,
                length,
                error: errno(fields.at(layout.device + 8, 2) as u16),
                gap_ns,
            };
            return Ok(Some(event.into_item(names)));
        }
        Ok(None)
    }

    fn place(&self) -> String {
        format!("byte {}", self.offset)
    }
}

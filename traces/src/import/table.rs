//! The formats that are tables: MSR Cambridge, Alibaba, Tencent, SPC, and iotape's own CSV.

use super::Format;
use super::cells::{Bad, Cells, quote, scaled, seconds, whole};
use super::names::Names;
use super::parser::{Item, LineParser, OWN_BATCH, imported};
use crate::export::csv::{COLUMNS, unescape};
use crate::{Api, BlockTime, File, Flags, Op, Queue, QueueId, Request, Thread, limits, text};

/// Each format's columns in their usual order. `|` separates the names that one goes by.
fn columns(format: Format) -> &'static [&'static str] {
    match format {
        Format::Msr => &[
            "timestamp",
            "hostname|host",
            "disknumber|disk",
            "type|iotype|op",
            "offset",
            "size",
            "responsetime|latency",
        ],
        Format::Alibaba => {
            &["deviceid|device", "opcode|op", "offset", "length|size", "timestamp|time"]
        }
        Format::Tencent => &["timestamp", "offset", "size", "iotype", "volumeid"],
        Format::Spc => &["asu", "lba", "size", "opcode", "timestamp|seconds|time"],
        _ => &COLUMNS,
    }
}

/// The columns of iotape's CSV without which there is no request.
const CSV_REQUIRED: [usize; 5] = [1, 10, 11, 12, 13];

fn plain(name: &[u8]) -> Vec<u8> {
    name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase).collect()
}

pub struct Table {
    format: Format,
    cells: Cells,
    /// Where each of the format's columns is.
    places: Vec<usize>,
    /// How many cells the header row has, if there is one.
    width: Option<usize>,
    block_size: u64,
}

impl Table {
    pub fn new(format: Format, delimiter: u8, block_size: u64) -> Self {
        Self {
            format,
            cells: Cells::new(delimiter),
            places: (0..columns(format).len()).collect(),
            width: None,
            block_size,
        }
    }

    /// Where each of the format's columns is named in the latest line.
    fn named_places(&self) -> Vec<Option<usize>> {
        let found: Vec<_> =
            (0..self.cells.len()).map(|index| plain(self.cells.get(index))).collect();
        let place = |names: &&str| {
            found
                .iter()
                .position(|cell| names.split('|').any(|name| plain(name.as_bytes()) == *cell))
        };
        columns(self.format).iter().map(place).collect()
    }

    fn first_missing(&self, places: &[Option<usize>]) -> Option<usize> {
        let is_required =
            |index: usize| self.format != Format::Csv || CSV_REQUIRED.contains(&index);
        (0..places.len()).find(|&index| places[index].is_none() && is_required(index))
    }

    fn take_as_header(&mut self) -> bool {
        let places = self.named_places();
        let is_header = self.first_missing(&places).is_none();
        if is_header {
            self.places = places.into_iter().map(|place| place.unwrap_or(usize::MAX)).collect();
            self.width = Some(self.cells.len());
        }
        is_header
    }

    #[inline]
    fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(self.places[column])
    }

    fn block_request(&self, names: &mut Names) -> Result<Request, Bad> {
        let (found, expected) = (self.cells.len(), self.width.unwrap_or(self.places.len()));
        // SPC allows further cells, so long as they are not another request.
        let has_second =
            || (expected + 2..found).any(|index| direction(self.cells.get(index)).is_ok());
        if found > expected && (self.format != Format::Spc || has_second()) {
            return Err(format!(
                "it has {found} cells and should have {expected}, as if two lines ran together"
            ));
        }
        let cell = |column| self.cell(column);
        let (time, op, offset, length, disk) = match self.format {
            Format::Msr => (
                scaled(cell(0), "timestamp", 100)?,
                direction(cell(3))?,
                whole(cell(4), "offset")?,
                whole(cell(5), "size")?,
                cell(2),
            ),
            Format::Alibaba => (
                scaled(cell(4), "timestamp", 1000)?,
                direction(cell(1))?,
                whole(cell(2), "offset")?,
                whole(cell(3), "length")?,
                cell(0),
            ),
            Format::Tencent => {
                let op = *[Op::Read, Op::Write]
                    .get(whole(cell(3), "I/O type")? as usize)
                    .ok_or("the I/O type is neither 0 nor 1")?;
                (
                    scaled(cell(0), "timestamp", 1_000_000_000)?,
                    op,
                    scaled(cell(1), "offset", 512)?,
                    scaled(cell(2), "size", 512)?,
                    cell(4),
                )
            }
            _ => (
                seconds(cell(4), "timestamp")?,
                direction(cell(3))?,
                scaled(cell(1), "LBA", self.block_size)?,
                whole(cell(2), "size")?,
                cell(0),
            ),
        };
        let disk = whole(disk, "disk number")?;
        let (prefix, took) = match self.format {
            Format::Msr => (cell(1), Some(scaled(cell(6), "response time", 100)?)),
            Format::Spc => (&b"asu"[..], None),
            _ => (&b"disk"[..], None),
        };
        let file = names.file(&[prefix, &disk.to_le_bytes()], || {
            File::opened(format!("{}_{disk}", text::from_bytes(prefix)), true)
        });
        let mut request = imported(time, names.only_thread(), op, file).at(offset, length);
        request.complete = took.map(|took| time.saturating_add(took));
        Ok(request)
    }

    fn own_request(&self, names: &mut Names) -> Result<Request, Bad> {
        if let Some(width) = self.width.filter(|&width| self.cells.len() > width) {
            return Err(format!(
                "it has more cells than the header's {width}, as if two lines ran together"
            ));
        }
        let optional = |column: usize| {
            Some(self.cell(column))
                .filter(|cell| !cell.is_empty())
                .map(|cell| whole(cell, COLUMNS[column]))
                .transpose()
        };
        let needed = |column: usize| whole(self.cell(column), COLUMNS[column]);
        let small = |column: usize| {
            optional(column)?
                .map(u32::try_from)
                .transpose()
                .map_err(|_| format!("the {} is too large", COLUMNS[column]))
        };
        let short = |column: usize| {
            u16::try_from(small(column)?.unwrap_or(0))
                .map_err(|_| format!("the {} is too large", COLUMNS[column]))
        };
        let word = |column| std::str::from_utf8(self.cell(column)).unwrap_or_default();
        let name = |column| unescape(&text::from_bytes(self.cell(column)));

        let op = Op::from_name(word(10))
            .ok_or_else(|| format!("the op {} is unknown", quote(self.cell(10))))?;
        let api =
            if self.cell(9).is_empty() { Some(Api::Imported) } else { Api::from_name(word(9)) };
        let api = api.ok_or_else(|| format!("the api {} is unknown", quote(self.cell(9))))?;
        let (submit, offset, length) = (needed(1)?, needed(12)?, needed(13)?);
        let (pid, tid, open_flags, size) = (small(5)?, small(6)?, small(21)?, optional(22)?);
        let result = match self.cell(14).strip_prefix(b"-") {
            Some(code) => Some((whole(code, "result")? as i64).wrapping_neg()),
            None => optional(14)?.map(|count| count.min(i64::MAX as u64) as i64),
        };
        if submit.max(optional(0)?.unwrap_or(0)) > limits::TIME_NS / 2 {
            return Err(
                "its times should count from the start of the trace, and not from 1970".into()
            );
        }
        if self.width.is_some() && self.places[19] != usize::MAX && self.cell(19).is_empty() {
            return Err("its last cells are missing, as in a torn line".into());
        }

        let file =
            names.file(&[self.cell(11), self.cell(21), self.cell(22), self.cell(26)], || File {
                container: Some(name(26)).filter(|name| !name.is_empty()),
                open_flags,
                size,
                ..File::new(name(11))
            });
        let thread = names.thread(&[self.cell(5), self.cell(6), self.cell(20)], || Thread {
            pid,
            tid,
            name: name(20),
        });
        let mut request = Request::new(submit, thread, op, file).at(offset, length);
        (request.due, request.accept, request.complete, request.reap) =
            (optional(0)?, optional(2)?, optional(3)?, optional(4)?);
        (request.api, request.result, request.queue) = (api, result, small(7)?.map(QueueId));
        request.batch = optional(8)?.unwrap_or(OWN_BATCH);
        request.flags = small(15)?.map_or(Flags::END_UNSEEN, Flags::from_bits_retain);
        (request.op_flags, request.reap_minimum) =
            (small(16)?.unwrap_or(0), small(19)?.unwrap_or(0));
        (request.segments, request.priority) = (short(17)?, short(18)?);
        request.block = BlockTime::new(optional(24)?.unwrap_or(0), optional(25)?.unwrap_or(0));
        request.queue.into_iter().for_each(|queue| names.queue(queue, Queue::new(api)));
        Ok(request)
    }
}

fn direction(cell: &[u8]) -> Result<Op, Bad> {
    let is = |short: &[u8], long: &[u8]| {
        cell.eq_ignore_ascii_case(short) || cell.eq_ignore_ascii_case(long)
    };
    match () {
        () if is(b"r", b"read") => Ok(Op::Read),
        () if is(b"w", b"write") => Ok(Op::Write),
        () if cell.is_empty() => Err("the operation is missing, as in a torn line".into()),
        () => Err(format!("the operation {} is neither a read nor a write", quote(cell))),
    }
}

impl LineParser for Table {
    fn parse(&mut self, line: &[u8], names: &mut Names) -> Result<Option<Item>, Bad> {
        self.cells.split(line);
        match if self.format == Format::Csv {
            self.own_request(names)
        } else {
            self.block_request(names)
        } {
            Ok(request) => Ok(Some(Item::request(request))),
            Err(_) if self.take_as_header() => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    fn resembles(&mut self, line: &[u8]) -> bool {
        self.cells.split(line);
        let is_number = |column| {
            self.cell(column)
                .first()
                .is_some_and(|first| first.is_ascii_digit() || b"+'.".contains(first))
        };
        let is_direction = |column| direction(self.cell(column)).is_ok();
        let fits = self.width.is_some() || self.cells.len() <= self.places.len();
        match self.format {
            Format::Msr => fits && is_direction(3) && is_number(0) && is_number(5),
            Format::Alibaba => {
                fits && is_direction(1) && is_number(2) && (is_number(0) || is_number(4))
            }
            Format::Tencent => {
                fits && (0..5).all(is_number) && matches!(whole(self.cell(3), ""), Ok(0 | 1))
            }
            Format::Spc => is_direction(3) && (0..3).all(is_number),
            _ => {
                is_number(1)
                    && std::str::from_utf8(self.cell(10))
                        .is_ok_and(|op| Op::from_name(op).is_some())
            }
        }
    }

    fn header_fault(&mut self, line: &[u8]) -> Option<Bad> {
        self.cells.split(line);
        let places = self.named_places();
        let missing = columns(self.format)[self.first_missing(&places)?].split('|').next()?;
        let is_moved =
            (0..).zip(&places).any(|(usual, place)| place.is_some_and(|place| place != usual));
        let is_own = self.format != Format::Csv || places[1].is_some();
        (is_moved && is_own && 2 * places.iter().flatten().count() > self.cells.len()).then(|| {
            format!(
                "it reads as {}, but its header has no column named {missing}; name one so",
                self.format.name()
            )
        })
    }

    fn has_header(&self) -> bool {
        self.width.is_some()
    }
}

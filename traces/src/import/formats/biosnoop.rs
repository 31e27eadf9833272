//! biosnoop, from BCC or libbpf-tools. It prints each request when it completes:
//!
//! ```text
//! TIME(s)  COMM  PID  DISK  T  SECTOR  BYTES  [P]  [QUE(ms)]  LAT(ms)
//! ```

use crate::import::block::{BIAS_NS, Kind};
use crate::import::cells::{Bad, decimal, quote, scaled, seconds, starts_as_number, whole};
use crate::import::names::Names;
use crate::import::parser::{Item, LineParser, imported};
use crate::{File, NoteKind, Op, Thread, text};

/// BCC puts no space after the bytes, and pads them and the next number to this width.
const WIDTH: usize = 7;
const NO_DISK: &[u8] = b"unknown";

pub struct Biosnoop {
    delimiter: u8,
    /// How many times end a row, if a header has said.
    times: Option<usize>,
}

struct Line<'a> {
    time: &'a [u8],
    process: &'a [&'a [u8]],
    pid: &'a [u8],
    disk: &'a [u8],
    kind: Kind,
    sector: &'a [u8],
    bytes: &'a [u8],
    latency: &'a [u8],
    times: usize,
}

/// Parts the bytes from what has run into them: the pattern's letter, or a long time.
fn unglue(cell: &[u8]) -> (&[u8], &[u8]) {
    let is_size = |&end: &usize| {
        cell[end] != b'0' && whole(&cell[..end], "").is_ok_and(|bytes| bytes % 512 == 0)
    };
    let end = match cell.last() {
        Some(b'R' | b'S' | b'?') => Some(cell.len() - 1),
        _ if cell.contains(&b'.') => {
            (WIDTH..=cell.len().saturating_sub(WIDTH).min(10)).find(is_size)
        }
        _ => None,
    };
    cell.split_at(end.unwrap_or(cell.len()))
}

impl<'a> Line<'a> {
    /// A process's name may hold anything, so the operation is sought from the right.
    fn of(cells: &'a [&'a [u8]]) -> Option<Self> {
        let is_operation = |pair: &[&[u8]]| {
            Kind::from_letters(pair[0]).is_some()
                && starts_as_number(pair[2])
                && { whole(pair[1], "").is_ok() || pair[1] == b"-1" }
                && !pair[1].contains(&b'.')
        };
        let (front, back) = cells.split_at(cells.windows(3).rposition(is_operation)?);
        let (time, process, pid, disk): (_, _, _, &[u8]) = match front {
            // Some kernels give BCC no name for the disk.
            [time, process @ .., pid] if starts_as_number(pid) => (time, process, pid, NO_DISK),
            [time, process @ .., pid, disk] => (time, process, pid, disk),
            _ => return None,
        };
        let [letters, sector, size, rest @ ..] = back else { return None };
        let (bytes, glued) = unglue(size);
        let (kind, latency) = (Kind::from_letters(letters)?, rest.last().copied().unwrap_or(glued));
        let times = rest.iter().chain([&glued]).filter(|cell| cell.contains(&b'.')).count();
        let is_whole = rest.len() <= 3 && starts_as_number(pid) && !process.iter().any(is_time);
        is_whole.then_some(Self { time, process, pid, disk, kind, sector, bytes, latency, times })
    }
}

fn is_time(cell: &&[u8]) -> bool {
    cell.contains(&b'.') && cell.len() >= 8 && seconds(cell, "").is_ok()
}

/// A request that another CPU reported first has a time just below zero, signed or wrapped.
fn biased(cell: &[u8]) -> Result<u64, Bad> {
    Ok(match cell.strip_prefix(b"-") {
        Some(before) => BIAS_NS.saturating_sub(seconds(before, "time")?),
        None => seconds(cell, "time")?.wrapping_add(BIAS_NS),
    })
}

impl Biosnoop {
    pub fn new(delimiter: u8) -> Self {
        Self { delimiter, times: None }
    }

    fn cells<'a>(&self, line: &'a [u8]) -> Vec<&'a [u8]> {
        let parts = line.split(|&byte| byte == self.delimiter || b" \t\"".contains(&byte));
        parts.filter(|part| !part.is_empty()).collect()
    }
}

impl LineParser for Biosnoop {
    fn parse(&mut self, line: &[u8], names: &mut Names) -> Result<Option<Item>, Bad> {
        let cells = self.cells(line);
        let has = |name: &str| cells.iter().any(|cell| cell.eq_ignore_ascii_case(name.as_bytes()));
        let Some(row) = Line::of(&cells) else {
            if ["TIME(s)", "COMM", "SECTOR", "LAT(ms)"].into_iter().all(has) {
                self.times = Some(1 + usize::from(has("QUE(ms)")));
            } else if has("lost") && (has("samples") || has("events")) {
                names.count(NoteKind::LostEvents);
            } else {
                return Err("its columns are not biosnoop's, as in a torn line".into());
            }
            return Ok(None);
        };
        if self.times.is_some_and(|times| row.times < times) {
            return Err("its latency is missing, as in a torn line".into());
        }
        let (end, took) = (biased(row.time)?, decimal(row.latency, "latency", 6)?);
        let (pid, length) = (whole(row.pid, "process id")?, whole(row.bytes, "size")?);
        let pid = u32::try_from(pid).map_err(|_| format!("{} is no process id", quote(row.pid)))?;
        // A command that is passed through to the device has the sector -1.
        let has_sector = whole(row.sector, "").is_ok_and(|sector| sector < u64::MAX);
        // BCC prints all but a write as R. A flush has no bytes and no sector, and on some kernels no disk.
        let is_placeless = !has_sector || matches!(row.disk, NO_DISK | b"<unknown>");
        let is_bare_flush = length == 0 && row.kind.op == Some(Op::Read) && is_placeless;
        let (op, offset, length) = match row.kind.op.filter(|_| length > 0 && has_sector) {
            Some(op) => (op, scaled(row.sector, "sector", 512)?, length),
            None if row.kind.preflush || is_bare_flush => (Op::Fsync, 0, 0),
            None => {
                names.count(NoteKind::OtherCommands);
                return Ok(None);
            }
        };
        let file = names.file(&[row.disk], || File {
            block_device: true,
            ..File::opened(text::from_bytes(row.disk), true)
        });
        let thread = names.thread(&[&pid.to_le_bytes()], || {
            Thread::new(pid, pid, text::from_bytes(&row.process.join(&b' ')))
        });
        let mut request = imported(end, thread, op, file).at(offset, length);
        request.op_flags = if op == Op::Write { row.kind.op_flags() } else { 0 };
        request.complete = Some(end.saturating_add(took));
        Ok(Some(Item::request(request)))
    }

    fn resembles(&mut self, line: &[u8]) -> bool {
        let cells = self.cells(line);
        let is_like = |row: Line| biased(row.time).is_ok() && row.times > 0;
        Line::of(&cells).is_some_and(is_like)
    }

    fn has_header(&self) -> bool {
        self.times.is_some()
    }
}

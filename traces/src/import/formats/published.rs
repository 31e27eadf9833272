//! A row of a published trace: MSR Cambridge, Alibaba, Tencent, SPC, SYSTOR '17, DiskSim or MQSim.

use super::table_row::TableRow;
use crate::import::Format;
use crate::import::cells::{Bad, decimal, quote, scaled, seconds, whole};
use crate::import::names::Names;
use crate::import::parser::imported;
use crate::{File, NoteKind, Op, Request, text};

/// A format's columns in their usual order. `|` separates the names that one goes by.
pub fn columns(format: Format) -> &'static [&'static str] {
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
        Format::Systor => &["timestamp", "response", "iotype", "lun", "offset", "size"],
        Format::Disksim | Format::Mqsim => &[
            "time|arrivaltime|requestarrivaltime",
            "device|devno|devicenumber",
            "sector|blkno|blocknumber|startingsectoraddress",
            "sectors|bcount|requestsize",
            "flags|requestflags|typeofrequest",
        ],
        _ => &["asu", "lba", "size", "opcode", "timestamp|seconds|time"],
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

/// DiskSim's flags are hexadecimal, and the lowest means a read. MQSim has only that one.
fn flagged_direction(cell: &[u8]) -> Result<Op, Bad> {
    let hexadecimal = || {
        let digits = std::str::from_utf8(cell).ok()?;
        u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
    };
    let flags = hexadecimal().map_or_else(|| whole(cell, "request type"), Ok)?;
    Ok(if flags & 1 == 1 { Op::Read } else { Op::Write })
}

pub fn resembles(row: &TableRow, format: Format) -> bool {
    let is_number = |column| row.is_number(column);
    let is_direction = |column| direction(row.cell(column)).is_ok();
    let value = |column| whole(row.cell(column), "").ok();
    let are_five_numbers = row.fits() && (0..5).all(is_number);
    match format {
        Format::Msr => row.fits() && is_direction(3) && is_number(0) && is_number(5),
        Format::Alibaba => {
            row.fits() && is_direction(1) && is_number(2) && (is_number(0) || is_number(4))
        }
        Format::Tencent => {
            let is_fios_average = value(2) <= Some(2) && [3, 4].map(value) == [Some(0); 2];
            are_five_numbers && matches!(value(3), Some(0 | 1)) && !is_fios_average
        }
        Format::Systor => row.fits() && is_direction(2) && [0, 3, 4].into_iter().all(is_number),
        Format::Disksim | Format::Mqsim => {
            let most_flags = if format == Format::Mqsim { 1 } else { 99 };
            are_five_numbers && value(3) > Some(0) && value(4).is_none_or(|own| own <= most_flags)
        }
        _ => is_direction(3) && (0..3).all(is_number),
    }
}

/// `None` for a row that is in order but is no request.
pub fn request(
    row: &TableRow,
    format: Format,
    block_size: u64,
    names: &mut Names,
) -> Result<Option<Request>, Bad> {
    // SPC allows further cells, so long as they are not another request.
    let cells = &row.cells;
    let has_second =
        || (row.usual_width() + 2..cells.len()).any(|index| direction(cells.get(index)).is_ok());
    if format != Format::Spc || has_second() {
        row.check_width()?;
    }
    let cell = |column| row.cell(column);
    let (time, op, offset, length, disk) = match format {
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
        Format::Tencent => (
            scaled(cell(0), "timestamp", 1_000_000_000)?,
            *[Op::Read, Op::Write]
                .get(whole(cell(3), "I/O type")? as usize)
                .ok_or("the I/O type is neither 0 nor 1")?,
            scaled(cell(1), "offset", 512)?,
            scaled(cell(2), "size", 512)?,
            cell(4),
        ),
        Format::Systor => {
            let time = seconds(cell(0), "timestamp")?;
            let (offset, length) = (whole(cell(4), "offset")?, whole(cell(5), "size")?);
            // The type was taken from the response, which the capture sometimes missed.
            if cell(2).is_empty() {
                names.count(NoteKind::NoDirection);
                return Ok(None);
            }
            (time, direction(cell(2))?, offset, length, cell(3))
        }
        Format::Disksim | Format::Mqsim => (
            match format {
                Format::Disksim => decimal(cell(0), "time", 6)?,
                _ => whole(cell(0), "time")?,
            },
            flagged_direction(cell(4))?,
            scaled(cell(2), "sector", 512)?,
            scaled(cell(3), "sector count", 512)?,
            cell(1),
        ),
        _ => (
            seconds(cell(4), "timestamp")?,
            direction(cell(3))?,
            scaled(cell(1), "LBA", block_size)?,
            whole(cell(2), "size")?,
            cell(0),
        ),
    };
    let disk = whole(disk, "disk number")?;
    let (prefix, took): (&[u8], _) = match format {
        Format::Msr => (cell(1), Some(scaled(cell(6), "response time", 100)?)),
        Format::Systor if cell(1).is_empty() => (b"lun", None),
        Format::Systor => (b"lun", Some(seconds(cell(1), "response time")?)),
        Format::Spc => (b"asu", None),
        _ => (b"disk", None),
    };
    let file = names.file(&[prefix, &disk.to_le_bytes()], || {
        File::opened(format!("{}_{disk}", text::from_bytes(prefix)), true)
    });
    let mut request = imported(time, names.only_thread(), op, file).at(offset, length);
    request.complete = took.map(|took| time.saturating_add(took));
    Ok(Some(request))
}

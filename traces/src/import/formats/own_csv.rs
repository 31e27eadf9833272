//! A row of iotape's own CSV.

use super::table_row::TableRow;
use crate::export::csv::{COLUMNS, unescape};
use crate::import::cells::{Bad, quote, whole};
use crate::import::names::Names;
use crate::import::parser::OWN_BATCH;
use crate::{Api, BlockTime, File, Flags, Op, Queue, QueueId, Request, Thread, limits, text};

/// The columns without which there is no request.
pub const REQUIRED: [usize; 5] = [1, 10, 11, 12, 13];

pub fn resembles(row: &TableRow) -> bool {
    row.is_number(1)
        && std::str::from_utf8(row.cell(10)).is_ok_and(|op| Op::from_name(op).is_some())
}

pub fn request(row: &TableRow, names: &mut Names) -> Result<Request, Bad> {
    if let Some(width) = row.width.filter(|&width| row.cells.len() > width) {
        return Err(format!(
            "it has more cells than the header's {width}, as if two lines ran together"
        ));
    }
    let optional = |column: usize| {
        Some(row.cell(column))
            .filter(|cell| !cell.is_empty())
            .map(|cell| whole(cell, COLUMNS[column]))
            .transpose()
    };
    let needed = |column: usize| whole(row.cell(column), COLUMNS[column]);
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
    let word = |column| std::str::from_utf8(row.cell(column)).unwrap_or_default();
    let name = |column| unescape(&text::from_bytes(row.cell(column)));

    let op = Op::from_name(word(10))
        .ok_or_else(|| format!("the op {} is unknown", quote(row.cell(10))))?;
    let api = if row.cell(9).is_empty() { Some(Api::Imported) } else { Api::from_name(word(9)) };
    let api = api.ok_or_else(|| format!("the api {} is unknown", quote(row.cell(9))))?;
    let (submit, offset, length) = (needed(1)?, needed(12)?, needed(13)?);
    let (pid, tid, open_flags, size) = (small(5)?, small(6)?, small(21)?, optional(22)?);
    let result = match row.cell(14).strip_prefix(b"-") {
        Some(code) => Some((whole(code, "result")? as i64).wrapping_neg()),
        None => optional(14)?.map(|count| count.min(i64::MAX as u64) as i64),
    };
    if submit.max(optional(0)?.unwrap_or(0)) > limits::TIME_NS / 2 {
        return Err("its times should count from the start of the trace, and not from 1970".into());
    }
    if row.has_named(19) && row.cell(19).is_empty() {
        return Err("its last cells are missing, as in a torn line".into());
    }

    let file = names.file(&[row.cell(11), row.cell(21), row.cell(22), row.cell(26)], || File {
        container: Some(name(26)).filter(|name| !name.is_empty()),
        open_flags,
        size,
        ..File::new(name(11))
    });
    let thread = names.thread(&[row.cell(5), row.cell(6), row.cell(20)], || Thread {
        pid,
        tid,
        name: name(20),
        container: None,
    });
    let mut request = Request::new(submit, thread, op, file).at(offset, length);
    (request.due, request.accept, request.complete, request.reap) =
        (optional(0)?, optional(2)?, optional(3)?, optional(4)?);
    (request.api, request.result, request.queue) = (api, result, small(7)?.map(QueueId));
    request.batch = optional(8)?.unwrap_or(OWN_BATCH);
    request.flags = small(15)?.map_or(Flags::END_UNSEEN, Flags::from_bits_retain);
    (request.op_flags, request.reap_minimum) = (small(16)?.unwrap_or(0), small(19)?.unwrap_or(0));
    (request.segments, request.priority) = (short(17)?, short(18)?);
    request.block = BlockTime::new(optional(24)?.unwrap_or(0), optional(25)?.unwrap_or(0));
    request.queue.into_iter().for_each(|queue| names.queue(queue, Queue::new(api)));
    Ok(request)
}

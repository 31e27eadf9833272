use std::io::Write;

use rustc_hash::FxHashMap;

use crate::{BlockTime, Reader, Result, text};

pub const COLUMNS: [&str; 27] = [
    "due_ns",
    "submit_ns",
    "accept_ns",
    "complete_ns",
    "reap_ns",
    "pid",
    "tid",
    "queue",
    "batch",
    "api",
    "op",
    "path",
    "offset",
    "length",
    "result",
    "flags",
    "op_flags",
    "segments",
    "priority",
    "reap_minimum",
    "thread",
    "open_flags",
    "file_size",
    "file_system_ns",
    "queue_ns",
    "device_ns",
    "container",
];

/// Makes text safe in a terminal and in a spreadsheet, in a way that [`unescape`] undoes.
/// An apostrophe keeps a spreadsheet from reading it as a formula or a number.
fn escape(name: &str) -> String {
    let mut escaped = text::printable(&name.replace("\\u{", "\\u{5c}u{")).into_owned();
    if escaped.ends_with(' ') {
        escaped.replace_range(escaped.len() - 1.., "\\u{20}");
    }
    if escaped.starts_with(|first: char| first != '/' && !first.is_alphabetic()) {
        escaped.insert(0, '\'');
    }
    // Some spreadsheets split at semicolons, which would start a new cell inside the name.
    if escaped.contains([',', '"', ';']) {
        format!("\"{}\"", escaped.replace('"', "\"\""))
    } else {
        escaped
    }
}

pub fn unescape(cell: &str) -> String {
    let mut parts = cell.strip_prefix('\'').unwrap_or(cell).split("\\u{");
    let mut name = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let decoded = part.split_once('}').and_then(|(hex, rest)| {
            Some((char::from_u32(u32::from_str_radix(hex, 16).ok()?)?, rest))
        });
        match decoded {
            Some((character, rest)) => name.extend([character].into_iter().chain(rest.chars())),
            None => name.extend(["\\u{", part]),
        }
    }
    name
}

fn number(line: &mut Vec<u8>, value: Option<impl itoa::Integer>) {
    value.into_iter().for_each(|value| line.extend(itoa::Buffer::new().format(value).as_bytes()));
    line.push(b',');
}

fn words(line: &mut Vec<u8>, cells: &[&str]) {
    cells.iter().for_each(|cell| line.extend(cell.as_bytes().iter().chain(b",")));
}

pub(super) fn write(reader: &mut Reader, out: &mut impl Write) -> Result<()> {
    writeln!(out, "{}", COLUMNS.join(","))?;
    let line = &mut Vec::new();
    while let Some(chunk) = reader.next_chunk()? {
        let (mut paths, mut names) = (FxHashMap::default(), FxHashMap::default());
        for request in chunk.requests {
            let (file, thread) = (&chunk.catalog[request.file], &chunk.catalog[request.thread]);
            line.clear();
            [request.due, Some(request.submit), request.accept, request.complete, request.reap]
                .into_iter()
                .for_each(|time| number(line, time));
            [thread.pid, thread.tid, request.queue.map(|queue| queue.0)]
                .into_iter()
                .for_each(|id| number(line, id));
            number(line, Some(request.batch));
            words(
                line,
                &[
                    request.api.name(),
                    request.op.name(),
                    paths.entry(request.file).or_insert_with(|| escape(&file.path)),
                ],
            );
            [request.offset, request.length]
                .into_iter()
                .for_each(|bytes| number(line, Some(bytes)));
            number(line, request.result);
            for value in [
                request.flags.bits(),
                request.op_flags,
                request.segments.into(),
                request.priority.into(),
                request.reap_minimum,
            ] {
                number(line, Some(value));
            }
            words(line, &[names.entry(request.thread).or_insert_with(|| escape(&thread.name))]);
            [file.open_flags.map(u64::from), file.size]
                .into_iter()
                .for_each(|value| number(line, value));
            number(line, request.file_system_ns());
            number(line, request.block.map(BlockTime::queue_ns));
            number(line, request.block.map(BlockTime::device_ns));
            line.extend(file.container.as_deref().map(escape).unwrap_or_default().as_bytes());
            line.push(b'\n');
            out.write_all(line)?;
        }
    }
    Ok(())
}

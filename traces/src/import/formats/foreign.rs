//! Formats that are known and cannot be read, each with what to do instead.

use crate::import::block::Kind;
use crate::import::cells::{seconds, words};

pub const CUSTOM_BLKPARSE: &str = "it looks like blkparse's output with a custom -f format, which cannot be read; \
    import the .blktrace files themselves, or run blkparse without -f";

/// From a file's first bytes.
pub fn binary(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [0x89, b'I', b'O', b'T', ..] => {
            "it is an iotape trace already; use it as it is, decompressed if need be"
        }
        [b'P', b'K', 3, 4, ..] => {
            "it is a zip archive or a spreadsheet; unpack it, or save it as CSV"
        }
        [b'B', b'Z', b'h', ..] => "only gzip, xz and zstd are undone; pipe it in through bzcat",
        [0x17, 0x08, 0x44, ..] => {
            "it is trace-cmd's trace.dat; import what `trace-cmd report -t` prints"
        }
        _ if head.starts_with(b"PERFILE2") => {
            "it is perf.data; import what `perf script --ns` prints"
        }
        _ if head.get(257..262) == Some(b"ustar") => "it is a tar archive; unpack it first",
        _ => return None,
    })
}

/// From a text's header row.
pub fn by_header(sample: &[Vec<u8>]) -> Option<&'static str> {
    const KNOWN: [(&[&str], &str); 3] = [
        (
            &["sector", "length", "op", "replay_delay"],
            "it is a load or result of blkreplay, which cannot be read; import the blktrace capture that it was made from",
        ),
        (
            &["time(ms)", "disk", "comm", "lat(ms)"],
            "it is from bpftrace's biosnoop.bt, which prints no sector, size or direction; use the biosnoop of BCC or libbpf-tools",
        ),
        (
            &["comm", "type", "block", "latms"],
            "it is from iosnoop of perf-tools, which cannot be read; import ftrace's own block_rq_issue and block_rq_complete events",
        ),
    ];
    sample.iter().take(100).find_map(|line| {
        let line = line.to_ascii_lowercase();
        let cells = Vec::from_iter(line.split(|byte| b" \t;,\"".contains(byte)));
        let is_its = |names: &[&str]| names.iter().all(|name| cells.contains(&name.as_bytes()));
        KNOWN.iter().find(|(names, _)| is_its(names)).map(|known| known.1)
    })
}

/// From the shape of most of a text's lines.
pub fn by_lines(sample: &[Vec<u8>]) -> Option<&'static str> {
    let lines = &sample[..sample.len().min(100)];
    let most_are = |is_its: fn(&[u8]) -> bool| {
        2 * lines.iter().filter(|line| is_its(line)).count() > lines.len()
    };
    if most_are(is_system_call) {
        Some(
            "it is the output of strace, which cannot be read; record the program with `iotape record -- PROGRAM`",
        )
    } else if most_are(is_hashed_block) {
        Some(
            "it is one of FIU's traces, with a hash of each block, which cannot be read; \
             convert it to CSV with the columns submit_ns, op, path, offset and length",
        )
    } else {
        None
    }
}

/// `[pid] [time] name(arguments) = result`, or a half of one that another thread's line has cut.
fn is_system_call(line: &[u8]) -> bool {
    let has = |part: &str| memchr::memmem::find(line, part.as_bytes()).is_some();
    let call = words(line).find(|word| word[0].is_ascii_lowercase()).unwrap_or_default();
    call.contains(&b'(') && (has(" = ") || has("<unfinished")) || has("<... ") && has(" resumed>")
}

/// `time pid process sector sectors R|W major minor MD5`.
fn is_hashed_block(line: &[u8]) -> bool {
    let cells = Vec::from_iter(words(line));
    matches!(cells[..], [_, _, .., b"R" | b"W", _, _, hash] if hash.len() >= 32 && hash.iter().all(u8::is_ascii_hexdigit))
}

/// Whether text that no parser can read has blkparse's summary, or its actions and operations.
pub fn is_custom_blkparse(sample: &[Vec<u8>]) -> bool {
    let is_summary = |line: &Vec<u8>| {
        words(line).take(2).eq([&b"Reads"[..], b"Queued:"]) || line.starts_with(b"Input file ")
    };
    let is_event = |line: &&Vec<u8>| {
        let cells = Vec::from_iter(line.split(|byte| b" \t;,|".contains(byte)));
        let is_action = |cell: &[u8]| matches!(cell, [b'Q' | b'G' | b'I' | b'D' | b'C']);
        let is_operation = |cell: &[u8]| {
            cell.len() <= 5 && Kind::from_letters(cell).is_some_and(|kind| kind.op.is_some())
        };
        let action = cells.iter().position(|cell| is_action(cell));
        action.is_some_and(|at| {
            (0..).zip(&cells).any(|(index, cell)| index != at && is_operation(cell))
        }) && cells.iter().any(|cell| seconds(cell, "").is_ok())
    };
    sample.iter().any(is_summary) || 2 * sample.iter().filter(is_event).count() > sample.len()
}

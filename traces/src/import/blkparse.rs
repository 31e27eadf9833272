//! blkparse's default text output.

use super::block::BlockEvent;
use super::cells::{Bad, quote, scaled, seconds, whole, words};
use super::names::Names;
use super::parser::{Item, LineParser, Stage};
use crate::Op;

/// How the lines of its closing summary begin.
const SUMMARY: [&str; 12] = [
    "cpu",
    "total",
    "read",
    "write",
    "io unplugs",
    "throughput",
    "events",
    "skips",
    "input file",
    "pc ",
    "all devices",
    "allocation",
];

pub struct Blkparse;

fn device(word: &[u8]) -> Option<(u32, u32)> {
    let (major, minor) = std::str::from_utf8(word).ok()?.split_once(',')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Whether another event's device, CPU, sequence number and time follow this one's.
fn has_second_event(line: &[u8]) -> bool {
    let is_start = |words: &[&[u8]]| {
        words[0].contains(&b',')
            && words[1..3].iter().all(|word| whole(word, "").is_ok())
            && seconds(words[3], "").is_ok()
    };
    memchr::memchr_iter(b',', line).nth(1).is_some()
        && words(line).skip(1).collect::<Vec<_>>().windows(4).any(is_start)
}

/// `-s` heads each process's summary with its name and id: `fio (4711)`.
fn is_process_heading(line: &[u8]) -> bool {
    let inside = line.rsplit(|&byte| byte == b'(').next().and_then(|end| end.strip_suffix(b")"));
    !line.contains(&b'+')
        && inside.is_some_and(|id| whole(id.strip_suffix(b", ...").unwrap_or(id), "").is_ok())
}

impl LineParser for Blkparse {
    fn parse(&mut self, line: &[u8], names: &mut Names) -> Result<Option<Item>, Bad> {
        let mut words = words(line);
        let mut next = || words.next().unwrap_or_default();
        let first = next();
        let Some(device) = device(first) else {
            let line = line.trim_ascii().to_ascii_lowercase();
            let is_summary = SUMMARY.iter().any(|start| line.starts_with(start.as_bytes()))
                || line.ends_with(b"):")
                || is_process_heading(&line)
                || line.windows(5).any(|word| word == b" wait");
            return if is_summary {
                Ok(None)
            } else {
                Err(format!(
                    "{} is not a device number such as 8,0, as in a torn line",
                    quote(first)
                ))
            };
        };
        if has_second_event(line) {
            return Err("it holds two events, as if two lines ran together".into());
        }
        let (_cpu, _sequence) = (whole(next(), "CPU")?, whole(next(), "sequence number")?);
        let (time, pid) = (seconds(next(), "time")?, whole(next(), "process id")? as u32);
        let stage = match next() {
            b"Q" | b"q" => Stage::Queue,
            b"D" | b"d" => Stage::Issue,
            b"R" | b"r" => Stage::Requeue,
            b"C" | b"c" => Stage::Complete,
            action
                if (1..=2).contains(&action.len())
                    && action.iter().all(u8::is_ascii_alphabetic) =>
            {
                return Ok(None);
            }
            action => {
                return Err(format!("the action {} is unknown, as in a torn line", quote(action)));
            }
        };
        let kind = next().to_ascii_uppercase();
        let brackets = line.iter().position(|&byte| byte == b'[').filter(|_| line.ends_with(b"]"));
        let bracketed = brackets
            .map(|open| &line[open + 1..line.len() - 1])
            .ok_or("it does not end in brackets, as in a torn line")?;
        let (offset, length) = match (next(), next()) {
            (sector, b"+") => {
                (scaled(sector, "sector", 512)?, scaled(next(), "sector count", 512)?)
            }
            (sector, after) if stage == Stage::Complete && after.starts_with(b"[") => {
                (scaled(sector, "sector", 512).unwrap_or(0), 0)
            }
            _ => (0, 0),
        };

        // An F before the operation's letter is a flush, and one after it is FUA.
        let preflush = kind.starts_with(b"F");
        let letters = &kind[usize::from(preflush)..];
        let (op, length) = match letters.first() {
            Some(b'R') => (Op::Read, length),
            Some(b'W') => (Op::Write, length),
            Some(b'D' | b'E') => (Op::Discard, length),
            _ => (Op::Read, 0),
        };
        let error = if stage == Stage::Complete {
            whole(bracketed.strip_prefix(b"-").unwrap_or(bracketed), "error").unwrap_or(0)
        } else {
            0
        };
        let (fua, error) = (letters.contains(&b'F'), errno(error as u16));
        Ok(Some(
            BlockEvent {
                time,
                stage,
                device,
                pid,
                process: bracketed,
                op,
                preflush,
                fua,
                offset,
                length,
                error,
            }
            .into_item(names),
        ))
    }

    fn resembles(&mut self, line: &[u8]) -> bool {
        words(line).next().and_then(device).is_some()
            && words(line).nth(3).is_some_and(|time| seconds(time, "").is_ok())
    }
}

/// The kernel stores a negative error number in sixteen unsigned bits.
pub fn errno(stored: u16) -> i64 {
    (stored as i16).into()
}

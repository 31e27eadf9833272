//! fio's iolog, versions 2 and 3.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::import::cells::{Bad, quote, scaled, whole, words};
use crate::import::names::Names;
use crate::import::parser::{Item, LineParser, imported};
use crate::{File, NoteKind, Op, Thread, limits, text};

#[derive(Default)]
pub struct Iolog {
    /// Which of the jobs that shared a file this is, if each is read by itself.
    job: Option<usize>,
    /// Whether the user has said that further logs follow in turn.
    is_in_turn: bool,
    version: Option<u8>,
    has_header: bool,
    /// Hashes of the paths that the log adds. `None` if its first request comes before any is.
    added: Option<FxHashSet<u64>>,
    has_requests: bool,
    /// Where the current log's times start, and the latest time so far.
    base: u64,
    latest: u64,
    /// The time set by version 2's last `wait`.
    waited: u64,
}

/// Splits the last word off.
fn last_word(line: &[u8]) -> (&[u8], &[u8]) {
    let start = line.iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
    (line[..start].trim_ascii_end(), &line[start..])
}

/// A line's front, action, offset and length. It is read from the right, as a path may have spaces.
fn fields(line: &[u8]) -> (&[u8], Vec<u8>, &[u8], &[u8]) {
    let (front, length) = last_word(line);
    if length.first().is_some_and(u8::is_ascii_alphabetic) {
        return (front, length.to_ascii_lowercase(), b"", b"");
    }
    let (front, offset) = last_word(front);
    if offset.first().is_some_and(u8::is_ascii_alphabetic) {
        return (front, offset.to_ascii_lowercase(), length, b"");
    }
    let (front, action) = last_word(front);
    (front, action.to_ascii_lowercase(), offset, length)
}

fn op_of(action: &[u8]) -> Option<Option<Op>> {
    Some(match action {
        b"read" => Some(Op::Read),
        b"write" => Some(Op::Write),
        b"trim" => Some(Op::Discard),
        b"sync" => Some(Op::Fsync),
        b"datasync" => Some(Op::Fdatasync),
        b"sync_file_range" => Some(Op::SyncRange),
        b"add" | b"open" | b"close" | b"wait" => None,
        _ => return None,
    })
}

pub fn is_header(line: &[u8]) -> bool {
    line.get(..12).is_some_and(|start| start.eq_ignore_ascii_case(b"fio version "))
}

/// Whether a line of a version 2 log lets any time pass.
pub fn is_wait(line: &[u8]) -> bool {
    let (_, action, time, _) = fields(line);
    action == b"wait" && whole(time, "").is_ok_and(|time| time > 0)
}

impl Iolog {
    pub fn new(job: Option<usize>, is_in_turn: bool) -> Self {
        Self { job, is_in_turn, ..Self::default() }
    }

    /// Whether the lines so far have had no times.
    pub fn is_untimed(&self) -> bool {
        self.version == Some(2) && self.waited == 0 && self.latest == 0
    }

    fn take_as_header(&mut self, line: &[u8], names: &mut Names) -> Result<bool, Bad> {
        if !line.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(b"fio")) {
            return Ok(false);
        }
        let line = line.to_ascii_lowercase();
        let [b"fio", b"version", version, b"iolog"] = words(&line).collect::<Vec<_>>()[..] else {
            return Ok(false);
        };
        let [version @ (b'2' | b'3')] = *version else {
            return Err(format!(
                "iolog version {} is unknown; 2 and 3 can be read",
                quote(version)
            ));
        };
        self.has_header = true;
        if self.version.replace(version - b'0').is_some() {
            names.count(if self.is_in_turn { NoteKind::FurtherLogs } else { NoteKind::JobsOrRuns });
            (self.base, self.waited) = (self.latest, 0);
        }
        Ok(true)
    }

    /// Jobs that share a log write over each other, and leave one line inside another.
    fn check_path(&mut self, path: &[u8], action: &[u8], is_request: bool) -> Result<(), Bad> {
        let hash = FxBuildHasher.hash_one(path);
        if matches!(action, b"add" | b"open") && (self.added.is_some() || !self.has_requests) {
            let added = self.added.get_or_insert_default();
            added.extend((added.len() <= limits::NAMES).then_some(hash));
        }
        self.has_requests |= is_request;
        let is_splice = |(word, next): (&[u8], &[u8])| {
            op_of(word).is_some() && next[0].is_ascii_digit()
                || word.last().is_some_and(u8::is_ascii_digit) && next[0] == b'/'
        };
        match &self.added {
            Some(added) if added.contains(&hash) => Ok(()),
            Some(_) if is_request => {
                Err(format!("the log never adds the file {}, as in a torn line", quote(path)))
            }
            _ if path.is_empty()
                || path.contains(&b' ') && words(path).zip(words(path).skip(1)).any(is_splice) =>
            {
                Err("its file name is missing or holds part of another line, as in a torn line"
                    .into())
            }
            _ => Ok(()),
        }
    }
}

impl LineParser for Iolog {
    fn parse(&mut self, line: &[u8], names: &mut Names) -> Result<Option<Item>, Bad> {
        if self.take_as_header(line, names)? {
            return Ok(None);
        }
        let (front, action, offset, length) = fields(line);
        let op = op_of(&action).ok_or_else(|| {
            format!("the action {} is unknown, as in a torn line", quote(&action))
        })?;
        let first = words(front).next().unwrap_or_default();
        let looks_timed = first.len() < front.len() && first.iter().all(u8::is_ascii_digit);
        let (time, path) = match *self.version.get_or_insert(2 + u8::from(looks_timed)) {
            3 => (
                scaled(first, "time", 1000)?,
                front.trim_ascii_start()[first.len()..].trim_ascii_start(),
            ),
            _ => (self.waited, front),
        };
        let path =
            path.strip_prefix(b"\"").and_then(|path| path.strip_suffix(b"\"")).unwrap_or(path);
        self.check_path(path, &action, op.is_some())?;
        if action == b"wait" {
            // fio's manual says microseconds since the last wait; its code and real logs say this.
            let until = scaled(offset, "wait", 1_000_000)?;
            if until < self.waited {
                names.count(NoteKind::WaitsForThePast);
            }
            self.waited = self.waited.max(until);
        }
        let Some(op) = op else { return Ok(None) };
        let (offset, length) = if op.syncs() && op != Op::SyncRange {
            (0, 0)
        } else {
            (whole(offset, "offset")?, whole(length, "length")?)
        };
        let time = self.base.saturating_add(time);
        self.latest = self.latest.max(time);
        let file = names.file(&[path], || File::opened(text::from_bytes(path), true));
        let thread = match self.job {
            Some(job) => names.thread(&[&job.to_le_bytes()], || Thread {
                name: format!("job {job}"),
                ..Thread::default()
            }),
            None => names.only_thread(),
        };
        Ok(Some(Item::request(imported(time, thread, op, file).at(offset, length))))
    }

    fn resembles(&mut self, line: &[u8]) -> bool {
        let (front, action, offset, _) = fields(line);
        is_header(line)
            || !front.is_empty()
                && op_of(&action).is_some_and(|op| op.is_none() || !offset.is_empty())
    }

    fn has_header(&self) -> bool {
        self.has_header
    }
}

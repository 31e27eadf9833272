//! The block layer's tracepoints, as ftrace, `trace-cmd report` and `perf script` print them.
//!
//! All three print the task, the CPU, `time: event:`, and then the kernel's own text:
//!
//! ```text
//! fio-812 [001] ..... 5210.100000: block_rq_issue: 259,0 WS 8192 () 70000 + 16 be,0,4 [fio]
//! fio 812 [001] 5210.100300: block:block_rq_complete: 259,0 WS () 70000 + 16 be,0,4 [0]
//! ```

use rustc_hash::FxHashMap;

use crate::NoteKind;
use crate::import::block::{BIAS_NS, BlockEvent, Kind, bracketed, device, gap};
use crate::import::cells::{Bad, quote, scaled, seconds, whole, words};
use crate::import::names::Names;
use crate::import::parser::{Item, LineParser, Stage};

const STAGES: [(&str, Stage); 6] = [
    ("block_rq_insert", Stage::Insert),
    ("block_rq_issue", Stage::Issue),
    ("block_rq_complete", Stage::Complete),
    ("block_rq_requeue", Stage::Requeue),
    ("block_bio_queue", Stage::Queue),
    ("block_bio_complete", Stage::Complete),
];
const MOST_CPUS: u64 = 1 << 16;

#[derive(Default)]
pub struct Ftrace {
    /// The time of each CPU's latest event.
    latest: FxHashMap<u64, u64>,
    /// Since when events are missing, if a line has just said so.
    lost_since: Option<u64>,
}

/// A line of any event, in its parts.
struct Line<'a> {
    /// The task, and in most forms the CPU.
    front: &'a [u8],
    time: &'a [u8],
    event: &'a [u8],
    text: &'a [u8],
}

impl<'a> Line<'a> {
    fn split(line: &'a [u8]) -> Option<Self> {
        let ends_time = |&colon: &usize| {
            let word = line[..colon].rsplit(u8::is_ascii_whitespace).next().unwrap_or_default();
            let is_decimal = word.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
            is_decimal
                && !word.is_empty()
                && line.get(colon + 1).is_some_and(u8::is_ascii_whitespace)
        };
        // A task's name is short, so the time's colon is among the first.
        let colons = || memchr::memchr_iter(b':', line).take(20).filter(ends_time);
        let has_point = |&colon: &usize| {
            words(&line[..colon]).next_back().is_some_and(|time| time.contains(&b'.'))
        };
        let colon = colons().find(has_point).or_else(|| colons().next())?;
        let start = line[..colon].iter().rposition(u8::is_ascii_whitespace).map_or(0, |at| at + 1);
        let mut rest = line[colon + 1..].trim_ascii_start();
        // perf may print a sample's period first.
        if rest.first().is_some_and(u8::is_ascii_digit) {
            rest = rest[words(rest).next()?.len()..].trim_ascii_start();
        }
        let (event, text) = rest.split_at(words(rest).next()?.len());
        Some(Self { front: &line[..start], time: &line[start..colon], event, text })
    }

    fn stage(&self) -> Option<Stage> {
        let name = self.event.strip_suffix(b":")?.rsplit(|&byte| byte == b':').next()?;
        STAGES.iter().find(|(own, _)| name.eq_ignore_ascii_case(own.as_bytes())).map(|own| own.1)
    }

    /// The thread and the CPU, from `name-812 (800) [001] d.h1.`, `name 800/812 [001]` or
    /// `name-812 1d.h1.`.
    fn task(&self) -> (u32, u64) {
        let number = |word: &[u8]| whole(word, "").ok();
        let is_cpu = |word: &&[u8]| word.starts_with(b"[") && word.ends_with(b"]");
        let cpu = words(self.front).rfind(is_cpu).and_then(|word| number(&word[1..word.len() - 1]));
        let mut before = words(self.front).rev().skip_while(|word| cpu.is_some() && !is_cpu(word));
        let thread =
            before.find_map(|word| number(word.rsplit(|byte| b"-/".contains(byte)).next()?));
        (thread.unwrap_or(0) as u32, cpu.unwrap_or(0).min(MOST_CPUS))
    }
}

/// The CPU of `CPU:1 [LOST 9 EVENTS]`, `CPU:1 [9 EVENTS DROPPED]` or `##### CPU 1 buffer started`.
fn loss(line: &[u8]) -> Option<u64> {
    let mut parts = line.split(|byte| b"#: ".contains(byte)).filter(|part| !part.is_empty());
    let cpu = parts.next().filter(|first| first.eq_ignore_ascii_case(b"CPU")).and(parts.next())?;
    let next = parts.next()?;
    whole(cpu, "").ok().filter(|_| next.starts_with(b"[") || next.eq_ignore_ascii_case(b"buffer"))
}

/// Whether it is a line of a stack, or of trace-cmd's preamble.
fn is_aside(line: &[u8]) -> bool {
    let first = words(line).next().unwrap_or_default().to_ascii_lowercase();
    let is_address = line.starts_with(b"\t") && first.iter().all(u8::is_ascii_hexdigit);
    is_address || first.starts_with(b"cpus=") || matches!(&first[..], b"=>" | b"cpu" | b"version")
}

/// perf may end a line with the tracepoint's address and symbol.
fn without_symbol(text: &[u8]) -> &[u8] {
    let is_address = |word: &[u8]| word.len() == 16 && word.iter().all(u8::is_ascii_hexdigit);
    let end = memchr::memmem::find(text, b"] ");
    end.filter(|end| words(&text[end + 1..]).next().is_some_and(is_address))
        .map_or(text, |end| &text[..=end])
}

/// Whether it is ftrace's `# entries-in-buffer/entries-written: 20/90`, and the two differ.
fn is_overrun(line: &[u8]) -> bool {
    let mut words = words(line).skip_while(|word| !word.ends_with(b"entries-written:")).skip(1);
    let mut counts = words.next().unwrap_or_default().split(|byte| *byte == b'/');
    counts.next().zip(counts.next()).is_some_and(|(kept, written)| kept != written)
}

impl Ftrace {
    fn note_loss(&mut self, cpu: u64, names: &mut Names) {
        let since = self.latest.get(&cpu).copied().unwrap_or(0);
        self.lost_since = Some(self.lost_since.map_or(since, |known| known.min(since)));
        names.count(NoteKind::LostEvents);
    }
}

impl LineParser for Ftrace {
    fn parse(&mut self, text: &[u8], names: &mut Names) -> Result<Option<Item>, Bad> {
        if let Some(cpu) = loss(text) {
            self.note_loss(cpu, names);
            return Ok(None);
        }
        let Some(line) = Line::split(text) else {
            let fault = "it has no time and event, as in a torn line";
            return if is_aside(text) { Ok(None) } else { Err(fault.into()) };
        };
        if !line.time.contains(&b'.') {
            return Err("its time is a count, and not seconds; trace with the clock `mono`".into());
        }
        let (time, (pid, cpu)) = (seconds(line.time, "time")?.wrapping_add(BIAS_NS), line.task());
        if line.event.starts_with(b"PERF_RECORD_LOST") {
            self.note_loss(cpu, names);
        }
        self.latest.insert(cpu, time);
        let mut gap_ns = || self.lost_since.take().map(|since| time.saturating_sub(since));
        let Some(stage) = line.stage() else {
            let is_torn = !line.event.ends_with(b":")
                && line
                    .event
                    .iter()
                    .zip(b"block")
                    .all(|(own, usual)| own.eq_ignore_ascii_case(usual))
                && memchr::memmem::find(line.text, b"<-").is_none();
            let fault =
                || format!("the event {} is cut short, as in a torn line", quote(line.event));
            return if is_torn { Err(fault()) } else { Ok(gap(time, gap_ns())) };
        };

        let own = without_symbol(line.text);
        let (process, error) = bracketed(own, stage)?;
        let fields = &own[..own.len() - process.len() - 2];
        let mut words = words(fields);
        let device = words.next().and_then(device).ok_or(
            "it has no device number such as 8,0; print the events without trace-cmd's -R",
        )?;
        let kind = words.next().and_then(Kind::from_letters);
        let kind = kind.ok_or("its operation is missing, as in a torn line")?;
        let sector = words.clone().take_while(|word| *word != b"+").last().unwrap_or_default();
        let sectors = words.skip_while(|word| *word != b"+").nth(1).unwrap_or_default();
        let length = scaled(sectors, "sector count", 512)?;
        // A flush's sector may be -1.
        let offset =
            scaled(sector, "sector", 512).or_else(|bad| (length == 0).then_some(0).ok_or(bad))?;
        if Line::split(line.text).is_some_and(|second| second.stage().is_some()) {
            return Err("it holds two events, as if two lines ran together".into());
        }
        let gap_ns = gap_ns();
        let event =
            BlockEvent { time, stage, device, pid, process, kind, offset, length, error, gap_ns };
        Ok(Some(event.into_item(names)))
    }

    fn comment(&mut self, line: &[u8], names: &mut Names) {
        loss(line).into_iter().for_each(|cpu| self.note_loss(cpu, names));
        if is_overrun(line) {
            names.count(NoteKind::LostEvents);
        }
    }

    fn resembles(&mut self, line: &[u8]) -> bool {
        let is_event = |line: Line| line.event.ends_with(b":") && !line.front.is_empty();
        Line::split(line).is_some_and(is_event)
    }
}

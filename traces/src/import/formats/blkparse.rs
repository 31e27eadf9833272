//! blkparse's default text output.

use crate::import::block::{BIAS_NS, BlockEvent, Kind, Sequences, bracketed, device, gap};
use crate::import::cells::{Bad, quote, scaled, seconds, whole, words};
use crate::import::names::Names;
use crate::import::parser::{Item, LineParser, Stage};

/// How blkparse prints 2⁶⁴ ns, with the seconds cut to 32 bits. A time just short of it is negative.
const WRAP_NS: u64 = 1_266_874_889_709_551_616;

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

#[derive(Default)]
pub struct Blkparse {
    sequences: Sequences,
}

fn biased(time: u64) -> u64 {
    let is_wrapped = (WRAP_NS - BIAS_NS..WRAP_NS).contains(&time);
    time.wrapping_add(BIAS_NS) - if is_wrapped { WRAP_NS } else { 0 }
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
        let (cpu, number) = (whole(next(), "CPU")?, whole(next(), "sequence number")?);
        let (time, pid) = (biased(seconds(next(), "time")?), whole(next(), "process id")? as u32);
        let action = next();
        let stage = match action {
            b"Q" | b"q" => Stage::Queue,
            b"D" | b"d" => Stage::Issue,
            b"R" | b"r" => Stage::Requeue,
            b"C" | b"c" => Stage::Complete,
            [_] | [_, _] if action.iter().all(u8::is_ascii_alphabetic) => Stage::Other,
            _ => {
                return Err(format!("the action {} is unknown, as in a torn line", quote(action)));
            }
        };
        match action {
            b"A" | b"a" => self.sequences.pass_remap(cpu),
            b"G" | b"g" => self.sequences.note_unfiltered(),
            _ => {}
        }
        // A message takes no number.
        let is_numbered = number > 0 && !action.eq_ignore_ascii_case(b"A");
        let mut follow = |names: &mut Names| {
            is_numbered.then(|| self.sequences.follow((device, cpu), (number, time), names))?
        };
        if stage == Stage::Other {
            return Ok(gap(time, follow(names)));
        }

        let (process, error) = bracketed(line, stage)?;
        let kind =
            Kind::from_letters(next()).ok_or("its operation is missing, as in a torn line")?;
        let (offset, length) = match (next(), next()) {
            (sector, b"+") => {
                (scaled(sector, "sector", 512)?, scaled(next(), "sector count", 512)?)
            }
            // `-t` puts the elapsed time in parentheses.
            (sector, [b'[' | b'(', ..]) if stage == Stage::Complete => {
                (scaled(sector, "sector", 512).unwrap_or(0), 0)
            }
            _ => (0, 0),
        };
        let gap_ns = follow(names);
        let event =
            BlockEvent { time, stage, device, pid, process, kind, offset, length, error, gap_ns };
        Ok(Some(event.into_item(names)))
    }

    fn resembles(&mut self, line: &[u8]) -> bool {
        words(line).next().and_then(device).is_some()
            && words(line).nth(3).is_some_and(|time| seconds(time, "").is_ok())
    }
}

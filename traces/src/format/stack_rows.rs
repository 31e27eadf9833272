//! The columns of delays and of calls' stacks. A chunk has each stack that they use once.

use rustc_hash::FxHashMap;
use strum::VariantArray;

use super::Malformed;
use super::columns::{Table, read_table};
use super::frame::Payload;
use super::rows::narrow;
use super::sections::{section, take_section};
use super::thread_rows::check_thread;
use crate::{CallStack, Delay, DelayKind, Stack, ThreadId, limits};

const NAMES: u8 = 1;
const FRAMES: u8 = 2;
const DELAYS: u8 = 3;
const CALLS: u8 = 4;

/// Numbers a chunk's stacks, and the names in them.
#[derive(Default)]
struct Dictionary<'a> {
    stacks: FxHashMap<usize, u64>,
    names: FxHashMap<&'a str, u64>,
    /// Each name, and a line feed.
    text: Vec<u8>,
    /// One more than each frame's name, and a 0 after each stack.
    frames: Vec<[u64; 1]>,
}

impl<'a> Dictionary<'a> {
    fn number(&mut self, stack: &'a Stack) -> u64 {
        let next = self.stacks.len() as u64;
        *self.stacks.entry(stack.address()).or_insert_with(|| {
            for name in stack.frames() {
                let next = self.names.len() as u64;
                let number = *self.names.entry(name).or_insert_with(|| {
                    self.text.extend(name.bytes().chain([b'\n']));
                    next
                });
                self.frames.push([number + 1]);
            }
            self.frames.push([0]);
            next
        })
    }
}

pub fn write(delays: &[Delay], calls: &[CallStack], table: &mut Table, out: &mut Payload) {
    let mut dictionary = Dictionary::default();
    let delays = Vec::from_iter(delays.iter().map(|own| {
        let kind = (own.kind as u64) << 1 | u64::from(own.is_worker);
        let stack = dictionary.number(&own.stack);
        [own.end_ns, own.end_ns - own.start_ns, own.thread.0.into(), kind, stack]
    }));
    let calls = Vec::from_iter(calls.iter().map(|own| {
        [own.time_ns, own.weight_ns, own.thread.0.into(), dictionary.number(&own.stack)]
    }));
    section(out, NAMES, |out| out.bytes.extend(&dictionary.text));
    section(out, FRAMES, |out| table.write(dictionary.frames.iter(), out));
    section(out, DELAYS, |out| table.write(delays.iter(), out));
    section(out, CALLS, |out| table.write(calls.iter(), out));
}

fn read_stacks(names: &[&str], frames: &[[u64; 1]]) -> Result<Vec<Stack>, Malformed> {
    let name = |&[number]: &[u64; 1]| {
        let name = names.get(number as usize - 1).ok_or("a stack has a frame with no name")?;
        check_name(name).map(|()| (*name).to_owned())
    };
    let stack = |frames: &[[u64; 1]]| {
        check_depth(frames.len())?;
        Ok(Stack::new(frames.iter().map(name).collect::<Result<_, Malformed>>()?))
    };
    frames.split(|&frame| frame == [0]).map(stack).collect()
}

pub fn read(
    mut bytes: &[u8],
    delays: &mut Vec<Delay>,
    calls: &mut Vec<CallStack>,
) -> Result<(), Malformed> {
    if !delays.is_empty() || !calls.is_empty() {
        return Err("a chunk has two sections of stacks");
    }
    let mut text = "";
    let mut frames: Vec<[u64; 1]> = Vec::new();
    let mut delay_rows: Vec<[u64; 5]> = Vec::new();
    let mut call_rows: Vec<[u64; 4]> = Vec::new();
    while !bytes.is_empty() {
        match take_section(&mut bytes)? {
            (NAMES, body) => {
                text = std::str::from_utf8(body).or(Err("a function's name is not text"))?
            }
            (FRAMES, body) => read_table(body, &mut frames)?,
            (DELAYS, body) => read_table(body, &mut delay_rows)?,
            (CALLS, body) => read_table(body, &mut call_rows)?,
            _ => {}
        }
    }
    let stacks = read_stacks(&Vec::from_iter(text.split('\n').take(frames.len())), &frames)?;
    let stack =
        |number: u64| stacks.get(number as usize).cloned().ok_or("a row refers to no stack");
    for [end_ns, length_ns, thread, kind, number] in delay_rows {
        let known =
            DelayKind::VARIANTS.get((kind >> 1) as usize).ok_or("a delay is of an unknown kind")?;
        let times = end_ns.saturating_sub(length_ns)..end_ns;
        let mut delay = Delay::new(times, ThreadId(narrow(thread)?), *known, stack(number)?);
        delay.is_worker = kind & 1 != 0;
        check_times(delay.thread, delay.start_ns, end_ns)?;
        delays.push(delay);
    }
    for [time_ns, weight_ns, thread, number] in call_rows {
        let thread = ThreadId(narrow(thread)?);
        check_times(thread, 0, time_ns.max(weight_ns))?;
        calls.push(CallStack::new(time_ns, thread, weight_ns, stack(number)?));
    }
    Ok(())
}

pub fn check_times(thread: ThreadId, start_ns: u64, end_ns: u64) -> Result<(), Malformed> {
    let is_possible = start_ns <= end_ns && end_ns <= limits::TIME_NS;
    if is_possible { check_thread(thread) } else { Err("a delay or a stack has impossible times") }
}

fn check_depth(frames: usize) -> Result<(), Malformed> {
    if frames <= limits::FRAMES {
        Ok(())
    } else {
        Err("a stack has more frames than the limit of 64")
    }
}

fn check_name(name: &str) -> Result<(), Malformed> {
    let is_fit = name.len() <= limits::FUNCTION_BYTES && !name.contains('\n');
    if is_fit { Ok(()) } else { Err("a function's name is not one line of at most 256 bytes") }
}

pub fn check_stack(stack: &Stack) -> Result<(), Malformed> {
    check_depth(stack.frames().len())?;
    stack.frames().iter().try_for_each(|name| check_name(name))
}

//! Turns the hashes of `bpf/stacks.h` into functions' names.

use std::cell::RefCell;

use aya::Ebpf;
use blazesym::symbolize::cache::{self, Cache};
use blazesym::symbolize::source::{Process, Source};
use blazesym::symbolize::{Input, Reason, Symbolized, Symbolizer};
use iotape_traces::{Stack, limits, text};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::Error;
use crate::symbols::Symbols;
use crate::transport::mapped::Mapped;
use crate::transport::wire::{STACK_SLOTS, StackSlot};

/// Beyond this many of each, all that is remembered is let go.
const MOST_STACKS: usize = 1 << 13;
const MOST_PROCESSES: usize = 256;
const UNKNOWN: &str = "[unknown]";

pub struct Stacks {
    slots: Mapped<StackSlot>,
    kernel: Symbols,
    /// By hash, and by process or for the kernel 0.
    known: FxHashMap<(u64, u32), Stack>,
}

thread_local! {
    /// A symbolizer cannot move between threads, as a tracer may.
    static PROGRAMS: RefCell<Option<Programs>> = const { RefCell::new(None) };
}

impl Drop for Stacks {
    fn drop(&mut self) {
        let _ = PROGRAMS.try_with(RefCell::take);
    }
}

struct Programs {
    symbolizer: Symbolizer,
    pids: FxHashSet<u32>,
}

/// `bpf/kernel.h`'s.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    value ^ value >> 32
}

fn fitted(name: &str) -> String {
    let name = text::printable(name);
    name[..name.floor_char_boundary(limits::FUNCTION_BYTES)].into()
}

impl Programs {
    fn new() -> Self {
        // What it has read of a process must outlast it, as the last stacks come after its exit.
        let symbolizer = Symbolizer::builder().enable_auto_reload(false).build();
        Self { symbolizer, pids: FxHashSet::default() }
    }

    fn names(&mut self, pid: u32, frames: &[u64]) -> Vec<String> {
        if self.pids.len() == MOST_PROCESSES {
            *self = Self::new();
        }
        self.pids.insert(pid);
        // It may have loaded a library, or become another program. If it has gone, the last map stands.
        if std::fs::read_link(format!("/proc/{pid}/exe")).is_ok() {
            let _ = self.symbolizer.cache(&Cache::from(cache::Process::new(pid.into())));
        }
        let process = Process { debug_syms: false, perf_map: false, ..Process::new(pid.into()) };
        // A return address may lie just past its caller.
        let calls = frames.iter().enumerate().map(|(depth, frame)| frame - u64::from(depth > 0));
        let calls = Vec::from_iter(calls);
        let found =
            self.symbolizer.symbolize(&Source::Process(process), Input::AbsAddr(&calls[..]));
        // Without frame pointers, what passed for the next frame is any number.
        let name = |frame: &Symbolized| match frame {
            Symbolized::Sym(symbol) => Some(fitted(&symbol.name)),
            Symbolized::Unknown(
                Reason::Unmapped | Reason::MissingComponent | Reason::InvalidFileOffset,
            ) => None,
            Symbolized::Unknown(_) => Some(UNKNOWN.into()),
        };
        found.map_or_else(|_| Vec::new(), |found| found.iter().map_while(name).collect())
    }
}

impl Stacks {
    pub fn new(ebpf: &Ebpf, kernel: Symbols) -> Result<Self, Error> {
        let slots = Mapped::new(ebpf, "stacks", STACK_SLOTS as usize)?;
        Ok(Self { slots, kernel, known: FxHashMap::default() })
    }

    /// `None` if another stack has taken its place.
    fn frames(&self, hash: u64) -> Option<Vec<u64>> {
        if hash == 0 {
            return Some(Vec::new());
        }
        let place = self.slots.at((hash % u64::from(STACK_SLOTS)) as usize);
        // SAFETY: it is inside the mapping, and any bytes are a slot. One that a probe is rewriting fails its hash.
        let slot = unsafe { place.read_volatile() };
        let frames = Vec::from_iter(slot.frames.into_iter().take_while(|&frame| frame != 0));
        (frames.iter().fold(0, |hash, frame| mix(hash ^ frame)) == hash).then_some(frames)
    }

    /// The kernel's, or that of a process. It is empty if it cannot be had.
    pub fn get(&mut self, hash: u64, pid: Option<u32>) -> Stack {
        let key = (hash, pid.unwrap_or(0));
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let Some(frames) = self.frames(hash) else { return self.get(0, None) };
        let in_kernel = |frame: &u64| self.kernel.at(frame - 1).map_or(UNKNOWN, |own| own.name);
        let stack = Stack::new(match pid {
            Some(pid) => PROGRAMS
                .with_borrow_mut(|own| own.get_or_insert_with(Programs::new).names(pid, &frames)),
            None => frames.iter().map(in_kernel).map(fitted).collect(),
        });
        if self.known.len() == MOST_STACKS {
            self.known.clear();
        }
        self.known.entry(key).or_insert(stack).clone()
    }
}

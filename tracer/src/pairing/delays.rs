//! Writes long waits and calls' stacks.

use iotape_traces::{CallStack, Delay, DelayKind, Event, NoteKind, Result, Sink, Stack};
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use crate::stacks::Stacks;
use crate::transport::message::Stamp;
use crate::transport::wire::{self, CallFacts, DelayFacts};

/// The rest of a time is noise, and would take a byte to store.
const TICK_NS: u64 = 1024;
/// Waking always takes a while. Less than this counts as the end of the sleep.
const LEAST_RUNNABLE_NS: u64 = 200_000;
/// A program's frame pointers are judged by its first so many stacks.
const JUDGED_STACKS: u32 = 8;
/// `main` is called by two of the C library's functions, and a thread's own by one.
const LEAST_FRAMES: usize = 3;
const MOST_JUDGED: usize = 4096;

#[derive(Default)]
pub struct Delays {
    stacks: Option<Stacks>,
    no_stack: Stack,
    /// By the name of its thread: how many stacks each program has had, and how many of those were whole.
    judged: FxHashMap<String, [u32; 2]>,
}

impl Delays {
    pub fn new(stacks: Option<Stacks>) -> Self {
        Self { stacks, ..Self::default() }
    }

    pub fn delay(
        &mut self,
        at: Stamp,
        facts: DelayFacts,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(stacks) = &mut self.stacks else { return Ok(()) };
        if ledger.timeline.is_blind(at) || ledger.threads.caller(at.tid).is_recorder {
            return Ok(());
        }
        let thread = ledger.threads.id(at.tid);
        let [since, woken_at, now] = [facts.since, facts.woken_at, at.time]
            .map(|time| ledger.timeline.place(time).unwrap_or(0) / TICK_NS * TICK_NS);
        let woken_at = if now.saturating_sub(woken_at) < LEAST_RUNNABLE_NS {
            now
        } else {
            woken_at.max(since)
        };
        let kind = match facts.kind {
            wire::DelayKind::DELAY_SLEEP => DelayKind::Sleep,
            wire::DelayKind::DELAY_IOWAIT => DelayKind::IoWait,
            wire::DelayKind::DELAY_RUNNABLE => DelayKind::Runnable,
            wire::DelayKind::DELAY_RECLAIM => DelayKind::Reclaim,
        };
        let is_long = facts.woken_at.saturating_sub(facts.since) >= Delay::LEAST_NS
            || kind == DelayKind::Reclaim;
        let first = is_long.then(|| (since..woken_at, kind, stacks.get(facts.stack, None)));
        let second = (woken_at..now, DelayKind::Runnable, self.no_stack.clone());
        for (times, kind, stack) in
            first.into_iter().chain([second]).filter(|own| !own.0.is_empty())
        {
            let mut delay = Delay::new(times, thread, kind, stack);
            delay.is_worker = facts.is_worker;
            sink.event(Event::Delay(delay))?;
        }
        Ok(())
    }

    pub fn call(
        &mut self,
        at: Stamp,
        facts: CallFacts,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let caller = ledger.threads.caller(at.tid);
        // The same calls serve sockets and pipes.
        let is_for_files = caller.last_submit >= facts.began || facts.is_of_queue;
        let (Some(stacks), Some(pid), true) = (&mut self.stacks, caller.pid(), is_for_files) else {
            return Ok(());
        };
        let stack = stacks.get(facts.stack, Some(pid));
        if !stack.frames().is_empty() && self.lacks_frame_pointers(caller.name(), &stack) {
            sink.event(Event::Note(
                NoteKind::NoFramePointers { program: caller.name().into() }.into(),
            ))?;
        }
        let Some(thread) = ledger.thread_id(at, sink)? else { return Ok(()) };
        let time = ledger.timeline.time_of(at) / TICK_NS * TICK_NS;
        sink.event(Event::CallStack(CallStack::new(time, thread, facts.weight_ns, stack)))
    }

    /// True once for each such program.
    fn lacks_frame_pointers(&mut self, program: &str, stack: &Stack) -> bool {
        if self.judged.len() < MOST_JUDGED && !self.judged.contains_key(program) {
            self.judged.insert(program.into(), [0; 2]);
        }
        let Some([seen, whole]) = self.judged.get_mut(program).filter(|own| own[0] < JUDGED_STACKS)
        else {
            return false;
        };
        *seen += 1;
        *whole += u32::from(stack.frames().len() >= LEAST_FRAMES);
        *seen == JUDGED_STACKS && 2 * *whole < *seen
    }
}

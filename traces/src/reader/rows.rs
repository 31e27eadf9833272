//! One chunk, decoded.

use super::selection::Found;
use crate::format::Malformed;
use crate::format::frame::kind;
use crate::format::payload::{Context, Events, read_events};
use crate::format::source::{Source, Unpacker};
use crate::{
    CallStack, Catalog, CpuSample, CpuTime, Delay, Event, Extents, Gap, LoadSample, Note, Request,
    Result, Steps, Turn, TurnKind, Wait, WakeUp,
};

/// A stretch of a trace.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Chunk<'a> {
    /// Its requests, in submit order.
    pub requests: &'a [Request],
    /// Reaping calls from about the same time.
    pub waits: &'a [Wait],
    /// Losses, likewise.
    pub gaps: &'a [Gap],
    /// CPU samples, likewise.
    pub cpu: &'a [CpuSample],
    /// Notes, likewise.
    pub notes: &'a [Note],
    /// Every file, thread and queue used so far.
    pub catalog: &'a Catalog,
    /// What a replay follows: the requests, with advice and dependencies.
    pub steps: Steps<'a>,
    /// Where files that came into use at about that time held no data.
    pub extents: &'a [Extents],
    /// The load on the disks at about that time.
    pub loads: &'a [LoadSample],
    /// The sleeps that ended before the next chunk's first row, if the reader [gives them](crate::Reader::with_wake_ups).
    pub wake_ups: &'a [WakeUp],
    /// The threads' CPU times from about then, likewise.
    pub cpu_times: &'a [CpuTime],
    /// The reads and sends on served connections before the next chunk's first row.
    pub turns: &'a [Turn],
    /// Long waits, if the reader gives wake-ups. None comes in a later chunk than its thread's next request.
    pub delays: &'a [Delay],
    /// The stacks of calls from about then, likewise.
    pub call_stacks: &'a [CallStack],
}

impl<'a> Chunk<'a> {
    /// When its first request or stand-in was submitted, or its first query read.
    pub(crate) fn first_ns(&self) -> Option<u64> {
        let read = self.turns.iter().find(|turn| matches!(turn.kind, TurnKind::Read { .. }));
        let submit = self.steps.rows().iter().find(|row| row.takes_time()).map(|row| row.submit);
        submit.into_iter().chain(read.map(|turn| turn.time_ns)).min()
    }

    /// Its events that need keep no order with its steps.
    pub(crate) fn other_events(&self) -> impl Iterator<Item = Event> + use<'a> {
        // Every field is named, so that a new one cannot be missed by the copier.
        let Self {
            requests: _,
            steps: _,
            wake_ups: _,
            turns: _,
            waits: _,
            catalog: _,
            gaps,
            cpu,
            notes,
            extents,
            loads,
            cpu_times,
            delays,
            call_stacks,
        } = *self;
        (extents.iter().cloned().map(Event::Extents))
            .chain(cpu_times.iter().copied().map(Event::CpuTime))
            .chain(delays.iter().cloned().map(Event::Delay))
            .chain(call_stacks.iter().cloned().map(Event::CallStack))
            .chain(gaps.iter().cloned().map(Event::Gap))
            .chain(notes.iter().cloned().map(Event::Note))
            .chain(loads.iter().cloned().map(Event::Load))
            .chain(cpu.iter().copied().map(Event::Cpu))
    }
}

#[derive(Default)]
pub struct Rows {
    unpacker: Unpacker,
    pub events: Events,
    /// The requests, if there are other rows too.
    pub(super) counted: Option<Vec<Request>>,
}

/// Whether a chunk is one of events, or what is wrong with it.
pub type Decoded = Result<bool, Malformed>;

impl Rows {
    pub(super) fn decode(&mut self, source: &Source, found: &Found) -> Result<Decoded> {
        let payload = self.unpacker.unpack(source, found.offset, &found.frame)?;
        Ok(payload.and_then(|bytes| match found.frame.kind {
            kind::EVENTS => read_events(bytes, &mut self.events).map(|()| true),
            // Others are opened too, so that no flipped bit goes unnoticed or uncounted.
            _ => Ok(false),
        }))
    }

    pub fn requests(&self) -> &[Request] {
        self.counted.as_ref().unwrap_or(&self.events.requests)
    }

    pub(super) fn chunk<'a>(&'a self, catalog: &'a Catalog) -> Chunk<'a> {
        let Events { context, first_id, requests: rows, waits, dependencies, .. } = &self.events;
        let Context { gaps, cpu, notes, extents, loads, .. } = context;
        Chunk {
            requests: self.requests(),
            steps: Steps { first_id: *first_id, rows, dependencies },
            wake_ups: &self.events.wake_ups,
            cpu_times: &self.events.cpu_times,
            turns: &self.events.turns,
            delays: &self.events.delays,
            call_stacks: &self.events.call_stacks,
            catalog,
            waits,
            gaps,
            cpu,
            notes,
            extents,
            loads,
        }
    }
}

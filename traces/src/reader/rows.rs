//! One chunk, decoded.

use super::selection::Found;
use crate::format::Malformed;
use crate::format::frame::kind;
use crate::format::payload::{Context, Events, read_events};
use crate::format::source::{Source, Unpacker};
use crate::{Catalog, CpuSample, Extents, Gap, LoadSample, Note, Request, Result, Steps, Wait};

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
        let Events { context, first_id, requests: rows, waits, dependencies } = &self.events;
        let Context { gaps, cpu, notes, extents, loads, .. } = context;
        let dependencies = dependencies.as_deref().unwrap_or_default();
        let steps = Steps { first_id: *first_id, rows, dependencies };
        Chunk { requests: self.requests(), waits, gaps, cpu, notes, catalog, steps, extents, loads }
    }
}

//! The one place where events are paired into whole requests.

mod late_updates;
mod selection;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use self::late_updates::LateUpdates;
use self::selection::{Need, needs};
use crate::format::Malformed;
use crate::format::frame::kind;
use crate::format::outline::Outline;
use crate::format::payload::{Context, Events, check_request, check_wait, read_events};
use crate::format::source::Cursor;
use crate::{
    Catalog, Caveats, CpuSample, Extents, Flags, Gap, LoadSample, Note, NoteKind, Op, Request,
    Result, Steps, Wait,
};

/// Gives a trace's requests in submit order, each with all that the trace knows of it.
pub struct Reader {
    outline: Arc<Outline>,
    /// By span of the index. Empty if everything is needed.
    needs: Vec<Need>,
    /// Requests that were not needed.
    passed_over: u64,
    cursor: Cursor,
    events: Events,
    /// The chunk's requests, if it has other rows too.
    counted: Option<Vec<Request>>,
    late: LateUpdates,
    catalog: Catalog,
    caveats: Caveats,
    last_submit: u64,
    next_id: u64,
}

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

impl Reader {
    pub(crate) fn new(outline: Arc<Outline>) -> Self {
        Self {
            caveats: Caveats::of(&outline.header, outline.summary.as_ref()),
            late: LateUpdates::of(&outline),
            outline,
            needs: Vec::new(),
            passed_over: 0,
            cursor: Cursor::default(),
            events: Events::default(),
            counted: None,
            catalog: Catalog::default(),
            last_submit: 0,
            next_id: 0,
        }
    }

    pub(crate) fn narrowed(mut self, times: &Range<u64>, origin_ns: u64) -> Self {
        let Some(index) = &self.outline.index else { return self };
        self.caveats.origin_ns = Some(origin_ns);
        self.needs = needs(index, times);
        self.late.wanted_below = 0;
        for (span, need) in index.spans.iter().zip(&self.needs) {
            let Range { start, end } = span.requests;
            match need {
                Need::Everything => self.late.wanted_below = self.late.wanted_below.max(end),
                Need::Context => {}
                Need::Nothing => {
                    self.passed_over = self.passed_over.saturating_add(end.saturating_sub(start));
                }
            }
        }
        self
    }

    /// The same reader, giving dependencies with each chunk's [`Steps`].
    #[must_use]
    pub fn with_dependencies(mut self) -> Self {
        self.events.dependencies = Some(Vec::new());
        self
    }

    /// How many requests were left out, once the end is reached.
    pub(crate) fn passed_over(&self) -> u64 {
        self.passed_over
    }

    /// The next chunk, or `None` at the end.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk<'_>>> {
        let found = self.advance();
        self.caveats.damaged_chunks = self.cursor.damaged;
        if !found? {
            return Ok(None);
        }
        let Events { context, first_id, requests: rows, waits, dependencies } = &self.events;
        let Context { gaps, cpu, notes, extents, loads, .. } = context;
        let dependencies = dependencies.as_deref().unwrap_or_default();
        let steps = Steps { first_id: *first_id, rows, dependencies };
        let requests = self.counted.as_ref().unwrap_or(rows);
        for gap in gaps {
            self.caveats.add_gap(gap);
        }
        for note in notes {
            self.caveats.add_note(note);
        }
        Ok(Some(Chunk {
            requests,
            waits,
            gaps,
            cpu,
            notes,
            catalog: &self.catalog,
            steps,
            extents,
            loads,
        }))
    }

    /// Every file, thread and queue used so far.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// What was lost, skipped or assumed in the part read so far.
    pub fn caveats(&self) -> &Caveats {
        &self.caveats
    }

    pub(crate) fn into_parts(self) -> (Catalog, Caveats) {
        (self.catalog, self.caveats)
    }

    fn advance(&mut self) -> Result<bool> {
        let outline = self.outline.clone();
        let source = &outline.source;
        while let Some(frame) = self.cursor.next(source)? {
            let span = outline.index.as_ref().and_then(|index| index.find(self.cursor.offset));
            let need = span.and_then(|span| self.needs.get(span).copied());
            if need == Some(Need::Nothing) {
                continue;
            }
            let read = |bytes: &[u8]| match frame.kind {
                kind::EVENTS => read_events(bytes, &mut self.events).map(|()| true),
                // Others are opened too, so that no flipped bit goes unnoticed or uncounted.
                _ => Ok(false),
            };
            if self.cursor.decode(source, &frame, read)? != Some(true) {
                continue;
            }
            self.define()?;
            self.late.apply(source, self.events.first_id, &mut self.events.requests)?;
            if let Err(cause) = self.check() {
                self.cursor.tolerate(source, cause)?;
                continue;
            }
            if need == Some(Need::Context) {
                let requests =
                    self.counted.take().map_or(self.events.requests.len(), |own| own.len());
                self.passed_over = self.passed_over.saturating_add(requests as u64);
                self.events.requests.clear();
                self.events.waits.clear();
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn define(&mut self) -> Result<()> {
        let context = &mut self.events.context;
        for (id, file) in context.files.drain(..) {
            self.catalog.define_file(id, file)?;
        }
        for (id, thread) in context.threads.drain(..) {
            self.catalog.define_thread(id, thread)?;
        }
        for (id, queue) in context.queues.drain(..) {
            self.catalog.define_queue(id, queue)?;
        }
        Ok(())
    }

    fn check(&mut self) -> Result<(), Malformed> {
        let Events { first_id, requests, waits, .. } = &mut self.events;
        let next_id = first_id.checked_add(requests.len() as u64);
        let next_id =
            next_id.filter(|_| *first_id >= self.next_id).ok_or("chunks are out of order")?;
        let mut earliest = self.last_submit;
        let mut all_count = true;
        for request in requests.iter() {
            check_request(request, earliest, &self.catalog)?;
            earliest = request.submit;
            all_count &= request.counts();
        }
        waits.iter().try_for_each(|wait| check_wait(wait, &self.catalog))?;
        (self.last_submit, self.next_id) = (earliest, next_id);
        self.counted = None;
        if !all_count {
            let refused = requests
                .iter()
                .filter(|row| row.flags.contains(Flags::REJECTED) && row.op != Op::CloneSource)
                .count();
            if let Some(note) = NoteKind::RefusedSubmissions.times(refused as u64) {
                self.caveats.add_note(&note);
            }
            self.counted = Some(requests.iter().copied().filter(Request::counts).collect());
        }
        let requests = self.counted.as_ref().unwrap_or(requests);
        self.caveats.origin_ns =
            self.caveats.origin_ns.or(requests.first().map(|first| first.submit));
        Ok(())
    }
}

//! The one place where events are paired into whole requests.

use std::collections::BTreeMap;

use crate::format::Malformed;
use crate::format::frame::kind;
use crate::format::payload::{Events, check_request, check_wait, read_events, read_updates};
use crate::trace::Cursor;
use crate::{
    Catalog, Caveats, CpuSample, Flags, Gap, Note, NoteKind, Request, Result, Trace, Update, Wait,
};

/// Gives a trace's requests in submit order, each with all that the trace knows of it.
pub struct Reader {
    trace: Trace,
    cursor: Cursor,
    events: Events,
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
}

impl Reader {
    pub(crate) fn new(trace: Trace) -> Self {
        let covered_below = if trace.has_updates() { 0 } else { u64::MAX };
        Self {
            caveats: Caveats::of(&trace),
            trace,
            cursor: Cursor::default(),
            events: Events::default(),
            late: LateUpdates { by_id: BTreeMap::new(), covered_below },
            catalog: Catalog::default(),
            last_submit: 0,
            next_id: 0,
        }
    }

    /// The next chunk, or `None` at the end.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk<'_>>> {
        let found = self.advance();
        self.caveats.damaged_chunks = self.cursor.damaged;
        if !found? {
            return Ok(None);
        }
        let Events { context, requests, waits, .. } = &self.events;
        context.gaps.iter().for_each(|gap| self.caveats.add_gap(gap));
        context.notes.iter().for_each(|note| self.caveats.add_note(note));
        let (gaps, cpu, notes) = (&context.gaps, &context.cpu, &context.notes);
        Ok(Some(Chunk { requests, waits, gaps, cpu, notes, catalog: &self.catalog }))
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
        let trace = self.trace.clone();
        let source = trace.source();
        while let Some(frame) = self.cursor.next(source)? {
            let read = |bytes: &[u8]| match frame.kind {
                kind::EVENTS => read_events(bytes, &mut self.events).map(|()| true),
                // Others are opened too, so that no flipped bit goes unnoticed or uncounted.
                _ => Ok(false),
            };
            if self.cursor.decode(source, &frame, read)? != Some(true) {
                continue;
            }
            self.define()?;
            self.late.apply(&trace, self.events.first_id, &mut self.events.requests)?;
            match self.check() {
                Ok(()) => return Ok(true),
                Err(cause) => self.cursor.tolerate(source, cause)?,
            }
        }
        Ok(false)
    }

    fn define(&mut self) -> Result<()> {
        let (context, catalog) = (&mut self.events.context, &mut self.catalog);
        context.files.drain(..).try_for_each(|(id, file)| catalog.define_file(id, file))?;
        context.threads.drain(..).try_for_each(|(id, thread)| catalog.define_thread(id, thread))?;
        context.queues.drain(..).try_for_each(|(id, queue)| catalog.define_queue(id, queue))
    }

    fn check(&mut self) -> Result<(), Malformed> {
        let Events { first_id, requests, waits, .. } = &mut self.events;
        let next_id = first_id.checked_add(requests.len() as u64);
        let next_id =
            next_id.filter(|_| *first_id >= self.next_id).ok_or("chunks are out of order")?;
        let (mut earliest, mut flags) = (self.last_submit, Flags::empty());
        for request in requests.iter() {
            check_request(request, earliest, &self.catalog)?;
            earliest = request.submit;
            flags |= request.flags;
        }
        waits.iter().try_for_each(|wait| check_wait(wait, &self.catalog))?;
        (self.last_submit, self.next_id) = (earliest, next_id);
        if flags.contains(Flags::REJECTED) {
            let before = requests.len();
            requests.retain(|request| !request.flags.contains(Flags::REJECTED));
            if let Some(note) = NoteKind::RefusedSubmissions.times((before - requests.len()) as u64)
            {
                self.caveats.add_note(&note);
            }
        }
        self.caveats.origin_ns =
            self.caveats.origin_ns.or(requests.first().map(|first| first.submit));
        Ok(())
    }
}

/// Updates that were written after their request's chunk, found by reading ahead.
struct LateUpdates {
    by_id: BTreeMap<u64, Update>,
    /// Every update of an unread request below this id is in the map.
    covered_below: u64,
}

impl LateUpdates {
    /// A trace with more than this many is searched again when they run out.
    const MOST: usize = if cfg!(test) { 100 } else { 1 << 17 };

    fn apply(&mut self, trace: &Trace, first_id: u64, requests: &mut [Request]) -> Result<()> {
        let end = first_id.saturating_add(requests.len() as u64);
        let mut from = first_id;
        while from < end {
            if from >= self.covered_below {
                self.search(trace, from)?;
            }
            while let Some(entry) = self.by_id.first_entry().filter(|entry| *entry.key() < end) {
                let (id, update) = entry.remove_entry();
                if let Some(index) = id.checked_sub(first_id) {
                    requests[index as usize].apply(&update);
                }
            }
            from = self.covered_below;
        }
        Ok(())
    }

    fn search(&mut self, trace: &Trace, from: u64) -> Result<()> {
        let (source, mut cursor) = (trace.source(), Cursor::default());
        self.by_id.clear();
        self.covered_below = u64::MAX;
        while let Some(frame) = cursor.next(source)? {
            if frame.kind != kind::UPDATES {
                continue;
            }
            let updates = cursor.decode(source, &frame, read_updates)?;
            for update in updates.unwrap_or_default() {
                if !(from..self.covered_below).contains(&update.id.0) {
                    continue;
                }
                self.by_id.entry(update.id.0).or_insert(update).absorb(&update);
                if self.by_id.len() > Self::MOST
                    && let Some((highest, _)) = self.by_id.pop_last()
                {
                    self.covered_below = highest;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::*;

    #[test]
    fn more_late_updates_than_fit_in_memory_all_arrive() {
        let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
        let file = writer.add_file(File::new("f")).unwrap();
        let thread = writer.add_thread(Thread::default()).unwrap();
        for time in 0..30_000 {
            writer.request(&Request::new(time, thread, Op::Read, file)).unwrap();
        }
        for id in (0..30_000).rev().filter(|id| id % 7 == 0) {
            writer.update(Update::reaped(RequestId(id), id + 5, 0)).unwrap();
        }
        let trace = Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap();
        let latencies: Vec<_> =
            trace.requests().map(|request| request.unwrap().latency()).collect();
        let expected: Vec<_> = (0..30_000).map(|id| (id % 7 == 0).then_some(5)).collect();
        assert_eq!(latencies, expected);
    }
}

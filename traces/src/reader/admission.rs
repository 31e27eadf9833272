//! What has to be done to each decoded chunk in the trace's order.

use super::late_updates::LateUpdates;
use super::rows::{Decoded, Rows};
use super::selection::{Found, Need};
use crate::format::Malformed;
use crate::format::outline::Outline;
use crate::format::payload::{Context, Events, check_request, check_wait};
use crate::format::source::Source;
use crate::graph::{Derivation, Facts};
use crate::{Catalog, Caveats, Flags, NoteKind, Op, Request, Result};

pub struct Admission {
    pub late: LateUpdates,
    pub catalog: Catalog,
    pub caveats: Caveats,
    /// Requests that were not needed.
    pub passed_over: u64,
    /// If dependencies are wanted, and come from wake-ups.
    pub derivation: Option<Box<Derivation>>,
    last_submit: u64,
    next_id: u64,
}

impl Admission {
    pub fn of(outline: &Outline) -> Self {
        Self {
            late: LateUpdates::of(outline),
            catalog: Catalog::default(),
            caveats: Caveats::of(&outline.header, outline.summary.as_ref()),
            passed_over: 0,
            derivation: None,
            last_submit: 0,
            next_id: 0,
        }
    }

    /// Completes and checks `rows`. False if they are not to be given out.
    pub fn admit(
        &mut self,
        source: &Source,
        found: &Found,
        mut decoded: Decoded,
        rows: &mut Rows,
    ) -> Result<bool> {
        if decoded == Ok(true) {
            self.define(&mut rows.events.context)?;
            self.late.apply(source, rows.events.first_id, &mut rows.events.requests)?;
            decoded = self.check(rows).map(|()| true);
        }
        if let Err(cause) = decoded {
            source.tolerate(found.offset, cause)?;
            self.caveats.damaged_chunks += 1;
        }
        if decoded != Ok(true) {
            return Ok(false);
        }
        if found.need == Need::Context {
            self.passed_over = self.passed_over.saturating_add(rows.requests().len() as u64);
            rows.counted = None;
            rows.events.requests.clear();
            rows.events.waits.clear();
            rows.events.wake_ups.clear();
            rows.events.cpu_times.clear();
            rows.events.turns.clear();
            rows.events.delays.clear();
            rows.events.call_stacks.clear();
        } else if let Some(derivation) = &mut self.derivation {
            let Events { first_id, requests, waits, wake_ups, context, dependencies, .. } =
                &mut rows.events;
            let facts = Facts {
                first_id: *first_id,
                rows: requests,
                wake_ups,
                waits,
                gaps: &context.gaps,
                catalog: &self.catalog,
            };
            dependencies.clear();
            derivation.take(&facts, dependencies);
        }
        for gap in &rows.events.context.gaps {
            self.caveats.add_gap(gap);
        }
        for note in &rows.events.context.notes {
            self.caveats.add_note(note);
        }
        Ok(true)
    }

    fn define(&mut self, context: &mut Context) -> Result<()> {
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

    fn check(&mut self, rows: &mut Rows) -> Result<(), Malformed> {
        let Events { first_id, requests, waits, .. } = &rows.events;
        let next_id = first_id.checked_add(requests.len() as u64);
        let next_id =
            next_id.filter(|_| *first_id >= self.next_id).ok_or("chunks are out of order")?;
        let mut earliest = self.last_submit;
        let mut all_count = true;
        for request in requests {
            check_request(request, earliest, &self.catalog)?;
            earliest = request.submit;
            all_count &= request.counts();
        }
        waits.iter().try_for_each(|wait| check_wait(wait, &self.catalog))?;
        self.last_submit = earliest;
        self.next_id = next_id;
        rows.counted = None;
        if !all_count {
            let refused = requests
                .iter()
                .filter(|row| row.flags.contains(Flags::REJECTED) && row.op != Op::CloneSource)
                .count();
            if let Some(note) = NoteKind::RefusedSubmissions.times(refused as u64) {
                self.caveats.add_note(&note);
            }
            rows.counted = Some(requests.iter().copied().filter(Request::counts).collect());
        }
        self.caveats.origin_ns =
            self.caveats.origin_ns.or_else(|| rows.chunk(&self.catalog).first_ns());
        Ok(())
    }
}

//! The one place where events are paired into whole requests.
//!
//! A chunk is found, decoded and admitted. Only the decoding can be done out of order.

mod admission;
mod late_updates;
pub(crate) mod parallel;
mod rows;
mod selection;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use self::admission::Admission;
pub use self::rows::Chunk;
pub(crate) use self::rows::Rows;
use self::selection::{Finder, Need, needs};
use crate::format::outline::Outline;
use crate::{Catalog, Caveats, Result};

/// Gives a trace's requests in submit order, each with all that the trace knows of it.
pub struct Reader {
    outline: Arc<Outline>,
    finder: Finder,
    rows: Rows,
    admission: Admission,
}

impl Reader {
    pub(crate) fn new(outline: Arc<Outline>) -> Self {
        let admission = Admission::of(&outline);
        Self { outline, finder: Finder::default(), rows: Rows::default(), admission }
    }

    pub(crate) fn narrowed(mut self, times: &Range<u64>, origin_ns: u64) -> Self {
        let Some(index) = &self.outline.index else { return self };
        let Admission { caveats, late, passed_over, .. } = &mut self.admission;
        caveats.origin_ns = Some(origin_ns);
        self.finder.needs = needs(index, times);
        late.wanted_below = 0;
        for (span, need) in index.spans.iter().zip(&self.finder.needs) {
            let Range { start, end } = span.requests;
            match need {
                Need::Everything => late.wanted_below = late.wanted_below.max(end),
                Need::Context => {}
                Need::Nothing => {
                    *passed_over = passed_over.saturating_add(end.saturating_sub(start));
                }
            }
        }
        self
    }

    /// The same reader, giving all that the trace stores: wake-ups and CPU times, or else dependencies.
    #[must_use]
    pub fn with_wake_ups(mut self) -> Self {
        self.rows.events.wants_causes = true;
        self
    }

    /// The same, and giving each of a chunk's [`Steps`](crate::Steps) the dependencies that its [graph](crate::graph) has.
    #[must_use]
    pub fn with_dependencies(mut self) -> Self {
        self.admission.derivation = self.outline.header.has_wake_ups.then(Box::default);
        self.with_wake_ups()
    }

    /// How many requests were left out, once the end is reached.
    pub(crate) fn passed_over(&self) -> u64 {
        self.admission.passed_over
    }

    /// The next chunk, or `None` at the end.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk<'_>>> {
        let source = &self.outline.source;
        loop {
            let found = self.finder.next(&self.outline);
            self.admission.caveats.damaged_chunks += self.finder.take_damaged();
            let Some(found) = found? else { return Ok(None) };
            let decoded = self.rows.decode(source, &found)?;
            if self.admission.admit(source, &found, decoded, &mut self.rows)? {
                return Ok(Some(self.rows.chunk(&self.admission.catalog)));
            }
        }
    }

    /// Every file, thread and queue used so far.
    pub fn catalog(&self) -> &Catalog {
        &self.admission.catalog
    }

    /// What was lost, skipped or assumed in the part read so far.
    pub fn caveats(&self) -> &Caveats {
        &self.admission.caveats
    }

    pub(crate) fn into_parts(self) -> (Catalog, Caveats) {
        (self.admission.catalog, self.admission.caveats)
    }
}

//! Which chunks a reader of some times has to open.

use std::ops::Range;

use crate::format::index::Index;

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Everything,
    /// Its gaps, notes and CPU samples, since a part of a trace admits to the faults of the whole.
    Context,
    Nothing,
}

/// By span.
pub fn needs(index: &Index, times: &Range<u64>) -> Vec<Need> {
    let wanted = index.spans_for(times);
    // CPU samples are running totals, so those on either side say what was used in between.
    let has_cpu = |&number: &usize| index.spans[number].has_cpu;
    let before = (0..wanted.start).rfind(has_cpu);
    let after = (wanted.end..index.spans.len()).find(has_cpu);
    let need = |number: usize| {
        let is_neighbour = [before, after].contains(&Some(number));
        match wanted.contains(&number) {
            true => Need::Everything,
            false if is_neighbour || index.spans[number].has_caveats => Need::Context,
            false => Need::Nothing,
        }
    };
    (0..index.spans.len()).map(need).collect()
}

//! Says whether a candidate is worse than a baseline. The run is the unit, not the request.
//!
//! `docs/reports.md` states the rules.

mod baseline;
mod breakdown;
mod checks;
mod decision;
mod interval;
mod outcome;
mod reasons;
mod rounds;
mod rule;
mod run;
mod schedule;
mod sequence;
#[cfg(test)]
mod tests;

pub use baseline::Baseline;
pub use breakdown::{Breakdown, Change};
pub use decision::Options;
pub use outcome::{Comparison, Difference, Side, Verdict};
pub use rounds::Rounds;
pub use run::{Figure, Run};
pub use schedule::Schedule;

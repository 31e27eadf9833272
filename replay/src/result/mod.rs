//! The third step: the workers' journals become a trace, with what the run cost and what it changed.

pub mod collector;
mod cost;
mod cpu_accounting;
pub mod description;
mod idleness;
pub mod recorder;
pub mod soaker;
mod standby;
mod whole_machine;

//! The first step: what the trace needs, as plain data. Nothing here opens a file or starts a thread.

pub mod application;
pub mod assignment;
pub mod counters;
pub mod namespace;
pub mod reach;
mod reaping;
pub mod schedule;
pub mod sizes;
pub mod usage;

//! The command line's contract, with Rust alone and no privileges.

mod bad_input;
mod contract;
mod faithful;
mod importing;
mod predicting;
mod privacy;
mod questions;
mod released;
mod scratch;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod unwinding;

//! The command line's contract, with Rust alone and no privileges.

mod bad_input;
mod contract;
mod scratch;
#[path = "../support/mod.rs"]
mod support;

//! The released examples, as they were. That this compiles is the check.

#![allow(dead_code, clippy::all, reason = "they cannot change, and are not run")]

#[rustfmt::skip]
#[path = "4acb792/examples"]
mod second {
    mod assert_comparison;
    mod chart_in_memory;
    mod compare_builds;
    mod record_self;
    mod write_trace;
}

fn main() {}

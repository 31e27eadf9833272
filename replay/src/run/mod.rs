//! The second step: threads that make the requests.
//!
//! The [feeder] reads the trace and hands out [jobs](job). Each [worker] asks its [pacer] when a job
//! is due and its [batcher] when to let go, and has its [submitter] give the batch to a mechanism.
//! A [reaper] collects the completions. All of it is written down in [journals](journal).
//!
//! A server's queries and commits are [points], and a [station] makes the syncs of each log's [lane].

pub mod batcher;
pub mod bell;
pub mod clients;
pub mod copies;
pub mod cue;
pub mod descriptors;
pub mod expected;
pub mod feeder;
pub mod guard;
pub mod job;
pub mod journal;
pub mod lane;
pub mod lives;
pub mod mapped;
pub mod open_file;
pub mod pacer;
pub mod points;
pub mod processors;
pub mod reaper;
pub mod registration;
pub mod router;
pub mod shared;
pub mod station;
pub mod submitter;
pub mod threads;
pub mod worker;

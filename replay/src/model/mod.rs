//! The same graph in virtual time.
//!
//! The [engine] is one event loop. It asks a replay's own pacers, cues and lanes when each thing is due, and
//! has [storage] say when it is over. That stands in for a kernel: it has a page cache for [reading],
//! [write_back] and a [journal], above a [device] that a [`DiskModel`] describes.

mod agenda;
mod check;
mod device;
mod disk;
mod engine;
mod feed;
mod inodes;
mod journal;
mod kernel_time;
mod output;
mod predictor;
mod read_ahead;
mod reading;
mod requests;
mod residency;
mod scenario;
mod servers;
mod storage;
mod write_back;

pub(crate) use self::disk::{Cap, Latency};
pub use self::disk::{DiskModel, Offer, Volume};
pub use self::output::Figures;
pub use self::predictor::Predictor;
pub use self::scenario::Scenario;

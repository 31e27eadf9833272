//! Turns the block layer's events into requests, and ties completions to them.
//!
//! An event names no request, only a stretch of a device, and captures drop events. So
//! [`Matcher`] ties each completion to the oldest request that fits, and holds the requests back
//! until [`evidence::Evidence`] has seen enough of what followed to say whether the tie is sure.

mod echoes;
mod event;
mod evidence;
mod matcher;
mod places;
mod rows;
mod sequence;
mod stretches;

pub use event::{BIAS_NS, BlockEvent, Kind, bracketed, device, errno, gap};
pub use matcher::Matcher;
pub use rows::Settled;
pub use sequence::Sequences;

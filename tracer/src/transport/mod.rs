//! Brings what the probes send into user space, and into time order.

mod drain;
mod intake;
pub mod mapped;
mod merge;
pub mod message;
pub mod rings;
pub mod tallies;
pub mod wire;

pub use self::intake::Intake;

//! Figures of a recording that is under way.
//!
//! An analysis counts a request where it began. These count it where it ended, or a stall would show in no interval.

mod interval;
mod monitor;

pub use self::interval::Interval;
pub use self::monitor::Monitor;

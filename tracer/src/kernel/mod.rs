//! Loads the probes and attaches them, in whatever way this kernel allows.

mod calibration;
mod calls;
mod capabilities;
mod cgroup;
mod dialect;
mod fault_events;
mod hooks;
pub mod opcodes;
mod open_files;
mod preemption;
mod probes;
mod skips;
#[cfg(test)]
mod stack;
mod uprobes;
mod watch;

pub use self::calibration::{Calibration, ProbeCost};
pub use self::capabilities::Capabilities;
pub use self::dialect::Dialect;
pub use self::probes::Probes;
pub use self::uprobes::Uprobes;

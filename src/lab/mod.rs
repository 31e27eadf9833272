//! Repeated replays: [sweeps](sweep), [headroom], [studies](study), and [candidate kernels](kernels) in
//! [guests](guest) or on other hosts; and repeated predictions, for [sizing] a volume.

pub mod agent;
pub mod doctor;
mod error;
mod experiment;
mod failure;
pub mod grid;
pub mod guest;
pub mod headroom;
mod host;
pub mod kernels;
mod observe;
mod output;
mod protocol;
mod runner;
mod runs;
pub mod sizing;
pub mod study;
pub mod sweep;
mod turns;
mod watcher;

use error::cannot;
pub use error::{CountingFlaw, Error, HeadroomFlaw, Result};
pub use experiment::{Candidate, Experiment};
pub use output::Output;
pub use runs::{RunFolder, predict_into, replay_into};
pub use watcher::{Step, Watcher};

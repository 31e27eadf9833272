//! Replays a trace through a chosen completion mechanism, batching and pacing. The result is a
//! trace too. A [`Predictor`] does the same in virtual time, against a [model](DiskModel) of a disk.
//!
//! A replay works on scratch files, and never opens the paths in the trace. It needs no
//! privileges, and never prints or exits.
//!
//! ```
//! use iotape_replay::{Batch, Mechanism, Options, Placement, Replayer};
//! use iotape_traces::{Trace, stats::Analysis, synth::Workload};
//!
//! let mut workload = Workload::default();
//! workload.count = Some(1000);
//! let trace = Trace::from_bytes(workload.write(Vec::new())?)?;
//!
//! let mut options = Options::default();
//! options.mechanism = Mechanism::Null;
//! options.submit_batch = Batch::of(8);
//! let mut result = Vec::new();
//! Replayer::new(&trace, &Placement::under("."))?.run(&options, &mut result)?;
//!
//! assert_eq!(Analysis::of(&Trace::from_bytes(result)?)?.totals.requests, 1000);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::exit)]

mod buffers;
mod calibration;
mod clock;
mod error;
mod mechanism;
mod model;
mod options;
mod plan;
mod policy;
mod progress;
mod replayer;
mod result;
mod run;
mod scratch;
#[cfg(test)]
mod simulation;
mod stand_ins;
#[cfg(feature = "unstable")]
pub mod unstable;

pub use calibration::Calibration;
pub use error::{Error, ModelFlaw, OptionsFlaw};
pub use model::{DiskModel, Figures, Offer, Predictor, Scenario, Volume};
pub use options::{
    Batch, Cache, Clients, IoMode, Mechanism, Options, Pace, Placement, Setting, Timer,
};
pub use progress::{Outcome, Progress};
pub use replayer::Replayer;
pub use result::soaker::Soaker;
pub use scratch::{DirectIo, TemporaryFolder};
pub use stand_ins::StandIns;

//! Repeated replays: [sweeps](sweep), [studies](study), and [candidate kernels](kernels) in
//! [guests](guest) or on other hosts.

pub mod agent;
mod experiment;
pub mod guest;
mod host;
pub mod kernels;
mod observe;
mod output;
mod runs;
pub mod study;
pub mod sweep;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use experiment::{Candidate, Experiment};
pub use output::Output;
pub use runs::{RunFolder, replay_into};

/// Why an experiment could not be carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A trace could not be read or written.
    #[error(transparent)]
    Trace(#[from] iotape_traces::Error),
    /// A replay failed.
    #[error(transparent)]
    Replay(#[from] iotape_replay::Error),
    /// The tracer failed.
    #[error(transparent)]
    Tracer(#[from] iotape_tracer::Error),
    /// An input or an option cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The stop flag was raised.
    #[error("stopped; the runs that had finished are kept")]
    Stopped,
    /// The operating system refused something.
    #[error("cannot {doing}: {cause}")]
    System {
        /// What was being done.
        doing: String,
        /// What the system said.
        cause: io::Error,
    },
}

/// The result of most of what is here.
pub type Result<T, E = Error> = std::result::Result<T, E>;

fn cannot<E: Into<io::Error>>(doing: impl std::fmt::Display) -> impl Fn(E) -> Error {
    move |cause| Error::System { doing: doing.to_string(), cause: cause.into() }
}

/// How far an experiment has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// Runs finished.
    pub done: u64,
    /// Runs in all.
    pub total: u64,
    /// What is running now.
    pub name: String,
}

/// Lets a caller follow an experiment, and stop it.
#[derive(Clone)]
pub struct Watcher {
    stop: Arc<AtomicBool>,
    report: Arc<dyn Fn(Step) + Send + Sync>,
}

impl Default for Watcher {
    fn default() -> Self {
        Self::new(Arc::default(), drop)
    }
}

impl Watcher {
    /// Setting `stop` ends the experiment. `report` is called before each run.
    pub fn new(stop: Arc<AtomicBool>, report: impl Fn(Step) + Send + Sync + 'static) -> Self {
        Self { stop, report: Arc::new(report) }
    }

    fn check(&self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) { Err(Error::Stopped) } else { Ok(()) }
    }

    fn step(&self, done: u64, total: u64, name: &str) -> Result<()> {
        (self.report)(Step { done, total, name: name.into() });
        self.check()
    }
}

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::error::{Error, Result};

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
    pub(super) stop: Arc<AtomicBool>,
    report: Arc<dyn Fn(Step) + Send + Sync>,
    notify: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Default for Watcher {
    fn default() -> Self {
        Self::new(Arc::default(), drop)
    }
}

impl Watcher {
    /// Setting `stop` ends the experiment. `report` is called before each run.
    pub fn new(stop: Arc<AtomicBool>, report: impl Fn(Step) + Send + Sync + 'static) -> Self {
        Self { stop, report: Arc::new(report), notify: Arc::new(|_| {}) }
    }

    /// Has `notify` told, in a sentence, of what an experiment is about to do.
    pub fn with_notices(self, notify: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { notify: Arc::new(notify), ..self }
    }

    pub(super) fn notify(&self, sentence: &str) {
        (self.notify)(sentence);
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) { Err(Error::Stopped) } else { Ok(()) }
    }

    pub(super) fn step(&self, done: u64, total: u64, name: &str) -> Result<()> {
        (self.report)(Step { done, total, name: name.into() });
        self.check()
    }
}

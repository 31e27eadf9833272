//! Keeps a run's memory and files for as long as the kernel may use them.

use std::ops::Deref;

use super::shared::Run;

/// Owns a run. Every thread of the run has a share in it, which covers synchronous calls. If the
/// last lets go with requests still queued, by a timeout, an error or a panic, nothing is freed.
pub struct Guard(Option<Run>);

impl Guard {
    pub fn new(run: Run) -> Self {
        Self(Some(run))
    }
}

impl Deref for Guard {
    type Target = Run;

    fn deref(&self) -> &Run {
        self.0.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        std::mem::forget(self.0.take_if(|run| run.has_queued_requests()));
    }
}

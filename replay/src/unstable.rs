//! Mechanisms and batching policies of your own. Nothing here is covered by the promise of
//! stability: it may change in any release.

use std::sync::Arc;

use crate::Replayer;
pub use crate::mechanism::{Completion, Io, Queue};
pub use crate::policy::{Held, Policy};

impl Replayer {
    /// Replaces the mechanism in later runs. `open` is given a depth, and makes a queue for each
    /// replaying thread.
    pub fn use_mechanism(
        &mut self,
        name: &str,
        open: impl Fn(u32) -> std::io::Result<Box<dyn Queue>> + Send + 'static,
    ) {
        self.custom_mechanism = Some((name.into(), Box::new(open)));
    }

    /// Replaces the batch sizes and windows in later runs.
    pub fn use_policy(&mut self, policy: impl Policy + 'static) {
        self.custom_policy = Some(Arc::new(policy));
    }
}

//! Replays one trace on candidate kernels, in guests or on other machines, and compares each with the first.

mod session;
mod trial;

use std::fs::File;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use iotape_replay::{Replayer, TemporaryFolder};
use iotape_traces::Trace;
use iotape_traces::filter::Filter;

use self::session::Session;
pub use self::trial::{Contender, Outcome, Testbed, Trial};
pub use super::failure::{Failure, FailureKind};
use super::{Error, Result, Watcher, cannot};

impl Trial {
    /// Runs every candidate, with their traces and logs under `out`. One that fails does not stop the others.
    pub fn run(&self, trace: &Trace, out: &Path, watcher: &Watcher) -> Result<Outcome> {
        self.options.check()?;
        if self.budget.is_some() && self.testbeds.len() < 2 {
            return Err(Error::NothingToCompare);
        }
        let staging = TemporaryFolder::new(&std::env::temp_dir(), "iotape-staging-")
            .map_err(cannot("make a temporary folder"))?;
        let span_bytes = Replayer::new(trace, &self.placement)?.span_bytes();
        let shipped = staging.path().join("trace.iotape");
        let copy = File::create(&shipped).map_err(cannot("copy the trace"))?;
        // An older recording has its program's arguments, which are not to leave this machine.
        if trace.header().without_arguments() == *trace.header() {
            trace.copy_to(copy)?;
        } else {
            Filter::default().apply(trace, copy)?;
        }
        let session = Session {
            trial: self,
            trace: &shipped,
            privacy: trace.privacy(),
            staging: staging.path(),
            span_bytes,
            watcher,
            done: AtomicU64::new(0),
            total: AtomicU64::new(u64::from(self.runs) * self.testbeds.len() as u64),
        };
        let mut contenders = self.name_contenders(out);
        session.run(&mut contenders)?;
        watcher.check()?;
        if let [baseline, candidates @ ..] = &mut contenders[..] {
            let has_hosts = self.testbeds.iter().any(|testbed| matches!(testbed, Testbed::Host(_)));
            for candidate in candidates {
                candidate.comparison = Some(self.judge(baseline, candidate, has_hosts));
            }
        }
        Ok(Outcome { contenders })
    }
}

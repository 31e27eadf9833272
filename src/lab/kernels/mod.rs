//! Replays one trace on candidate kernels, in guests or on other machines, and compares each with the first.

mod artefacts;
mod changes;
mod copying;
mod plan;
mod profile;
mod session;
mod stretch;
mod subsystem;
mod trial;

use std::path::Path;

use iotape_replay::TemporaryFolder;
use iotape_traces::Trace;

use self::plan::Plan;
use self::session::Session;
pub use self::stretch::Stretch;
pub use self::trial::{Clock, Contender, Outcome, Testbed, Trial};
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
        let mut fallback = None;
        loop {
            let plan = Plan::new(self, trace, staging.path(), fallback)?;
            let mut contenders = self.name_contenders(out);
            fallback = Session::new(self, &plan, staging.path(), watcher).run(&mut contenders)?;
            watcher.check()?;
            if fallback.is_none() {
                return Ok(self.conclude(plan, contenders));
            }
        }
    }

    fn conclude(&self, plan: Plan, mut contenders: Vec<Contender>) -> Outcome {
        if let [baseline, candidates @ ..] = &mut contenders[..] {
            for candidate in candidates {
                let boots = plan.is_counted.then(|| plan.most_boots());
                let mut comparison = self.judge(baseline, candidate, boots);
                comparison.breakdown = changes::between(&baseline.profile, &candidate.profile);
                artefacts::allow_for(&mut comparison, &baseline.profile, &candidate.profile);
                comparison
                    .warnings
                    .extend(plan.stretch.iter().map(|own| format!("this is of {own}")));
                candidate.comparison = Some(comparison);
            }
        }
        let clock = if plan.is_counted { Clock::Counted } else { Clock::Real };
        Outcome { contenders, clock, stretch: plan.stretch }
    }
}

//! The candidates, and how each is judged.

use std::path::{Path, PathBuf};
use std::time::Duration;

use iotape_replay::{Options, Placement};
use iotape_traces::compare::{self, Comparison, Run, Verdict};
use iotape_traces::stats::Analysis;
use serde::Serialize;

use super::profile::Profile;
use super::stretch::Stretch;
use crate::lab::failure::Failure;
use crate::lab::guest::Machine;
use crate::lab::runs::folder_name;

/// What a guest's time is.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Clock {
    /// Counted where the CPU would be emulated anyway, and the machines allow it.
    #[default]
    Auto,
    /// A nanosecond for each instruction, and its disk's set latency.
    Counted,
    /// This machine's.
    Real,
}

impl Clock {
    /// Every one.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// Its name in JSON and on the command line.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Where a candidate runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Testbed {
    /// A guest under QEMU.
    Guest {
        /// Anything that [`Kernel::open`](crate::lab::guest::Kernel::open) takes.
        kernel: PathBuf,
        /// Further packages or folders of its modules.
        modules: Vec<PathBuf>,
        /// The hardware.
        machine: Machine,
    },
    /// A machine that `ssh` can reach without asking for anything.
    Host(String),
}

impl Testbed {
    fn name(&self) -> String {
        let path = match self {
            Self::Host(name) => return name.clone(),
            Self::Guest { kernel, .. } => kernel,
        };
        // `.` has a name only once it is resolved.
        let resolved = path.canonicalize().unwrap_or_default();
        let name = path.file_name().or(resolved.file_name()).unwrap_or_default().to_string_lossy();
        match name.rsplit_once('.') {
            Some((package, "deb")) => package.split('_').next().unwrap_or(package).into(),
            Some((package, "rpm")) => package.into(),
            _ => name.into(),
        }
    }
}

/// One candidate's results.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Contender {
    /// Its name.
    pub name: String,
    /// The folder that holds its traces.
    pub folder: PathBuf,
    /// Each run that finished.
    pub runs: Vec<Analysis>,
    /// What stopped it, if anything.
    pub failure: Option<Failure>,
    /// For a guest, the time from unpacking its kernel to its first replayed request.
    pub startup_ns: Option<u64>,
    /// For a guest whose CPU was emulated, why KVM was not used.
    pub emulated_because: Option<String>,
    /// For a guest, what its kernel's command line was given.
    pub append: Option<String>,
    /// A folder on a host that could not be removed.
    pub left_behind: Option<String>,
    /// How it compares with the first candidate, which itself has none.
    pub comparison: Option<Comparison>,
    /// Under the counted clock, where its runs' time went.
    #[serde(skip)]
    pub(super) profile: Profile,
}

/// What a trial found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// In the order of the testbeds, so the baseline is first.
    pub contenders: Vec<Contender>,
    /// The clock that they ran under, which is not `Auto`.
    pub clock: Clock,
    /// The part of the trace that was replayed, if it was not all.
    pub stretch: Option<Stretch>,
}

impl Outcome {
    /// The first comparison that has the gravest verdict. There is none with a single candidate.
    pub fn gravest(&self) -> Option<&Comparison> {
        let comparisons = || self.contenders.iter().filter_map(|own| own.comparison.as_ref());
        let verdict = Verdict::gravest(comparisons().map(|own| own.verdict))?;
        comparisons().find(|own| own.verdict == verdict)
    }
}

/// What to try, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The candidates. The first is the baseline.
    pub testbeds: Vec<Testbed>,
    /// The executable to ship, which must call [`agent::serve`](crate::lab::agent::serve).
    pub executable: PathBuf,
    /// How to replay.
    pub options: Options,
    /// Where files go. The folder is a host's own, or for guests the one here that holds their disks.
    pub placement: Placement,
    /// Whether to run the tracer beside each replay.
    pub observe: bool,
    /// How many runs each gets.
    pub runs: u32,
    /// Whether, under the counted clock, half of them will do if they give a verdict.
    pub stops_at_verdict: bool,
    /// In place of that: go on until each candidate has a verdict, for at most this long.
    pub budget: Option<Duration>,
    /// The guests' clock.
    pub clock: Clock,
    /// Whether even a long trace is replayed whole under the counted clock.
    pub replays_whole: bool,
    /// A configuration file for `ssh`, in place of the user's.
    pub ssh_config: Option<PathBuf>,
    /// How to decide.
    pub compare: compare::Options,
}

impl Trial {
    /// Ten runs each, with the sleeping timer.
    pub fn new(testbeds: Vec<Testbed>, executable: PathBuf) -> Self {
        let mut options = Options::default();
        options.timer = iotape_replay::Timer::Sleep;
        Self {
            testbeds,
            executable,
            options,
            placement: Placement::under("."),
            observe: false,
            runs: 10,
            stops_at_verdict: false,
            budget: None,
            clock: Clock::Auto,
            replays_whole: false,
            ssh_config: None,
            compare: compare::Options::default(),
        }
    }

    pub(super) fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.testbeds.iter().filter_map(|testbed| match testbed {
            Testbed::Guest { machine, .. } => Some(machine),
            Testbed::Host(_) => None,
        })
    }

    pub(super) fn name_contenders(&self, out: &Path) -> Vec<Contender> {
        let mut contenders: Vec<Contender> = Vec::new();
        for testbed in &self.testbeds {
            let plain = testbed.name();
            let is_taken =
                contenders.iter().any(|other| other.folder == out.join(folder_name(&plain)));
            let name = if is_taken { format!("{}-{plain}", contenders.len() + 1) } else { plain };
            let folder = out.join(folder_name(&name));
            contenders.push(Contender {
                name,
                folder,
                runs: Vec::new(),
                failure: None,
                startup_ns: None,
                emulated_because: None,
                append: None,
                left_behind: None,
                comparison: None,
                profile: Profile::default(),
            });
        }
        contenders
    }

    /// `boots` is how often the verdict may be looked at, under the counted clock.
    pub(super) fn judge(
        &self,
        baseline: &Contender,
        candidate: &Contender,
        boots: Option<u32>,
    ) -> Comparison {
        let runs = |contender: &Contender| contender.runs.iter().map(Run::from).collect::<Vec<_>>();
        let mut options = self.compare.clone();
        // Each look is one more chance of a false alarm, as each candidate is.
        options.candidates = (self.testbeds.len() - 1) * boots.unwrap_or(1) as usize;
        options.is_watched = self.budget.is_some() && boots.is_none();
        let has_hosts = self.testbeds.iter().any(|testbed| matches!(testbed, Testbed::Host(_)));
        let mut comparison = Comparison::new(&runs(baseline), &runs(candidate), &options);
        comparison.warnings.extend(has_hosts.then(|| {
            "a difference between two machines may be their hardware, and not their kernels".into()
        }));
        match (&baseline.failure, &candidate.failure) {
            (None, Some(failure))
                if failure.during_replay
                    && let Some(cause) = failure.kind.as_regression() =>
            {
                let reason = format!("the candidate {failure}");
                comparison.overrule(Verdict::Regression, Some(cause), reason);
            }
            _ if comparison.verdict == Verdict::Regression => {}
            (Some(failure), _) => {
                comparison.overrule(Verdict::Inconclusive, None, format!("the baseline {failure}"))
            }
            (_, Some(failure)) => {
                comparison.overrule(Verdict::Inconclusive, None, format!("the candidate {failure}"))
            }
            (None, None) => {}
        }
        comparison
    }
}

//! Finds out what can be recorded and replayed on this machine, by trying it.

use std::path::Path;
use std::time::Duration;

use iotape_replay::{Mechanism, Placement, Replayer};
use iotape_tracer::{Options, Target, Tracer};
use iotape_traces::synth::Workload;
use iotape_traces::{NoteKind, Trace};

use super::Result;
use super::guest::accelerator::Accelerator;
use super::guest::processor::Processor;

/// One thing that was tried.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// What it was.
    pub name: String,
    /// Why it cannot be done, and the remedy, if it cannot.
    pub problem: Option<String>,
}

impl Check {
    fn new(name: impl Into<String>, problem: Option<String>) -> Self {
        Self { name: name.into(), problem }
    }
}

/// Tries recording, each mechanism on scratch files under `dir`, and the programs that iotape runs.
pub fn examine(dir: &Path) -> Result<Vec<Check>> {
    let (qemu, package) = Processor::OWN.qemu();
    let tools = vec![
        tool("boot guests", qemu, package),
        tool("reach other hosts", "ssh", "openssh-client"),
        Check::new("run guests under KVM", Accelerator::available().why_not_kvm().map(Into::into)),
    ];
    Ok([tracing(), replaying(dir)?, tools].concat())
}

fn tracing() -> Vec<Check> {
    let tracer = match Tracer::attach(&Options::new(Target::Children)) {
        Ok(tracer) => tracer,
        Err(error) => return vec![Check::new("record", Some(error.to_string()))],
    };
    let sees = tracer.capabilities();
    let unless = |is_there: bool, remedy: &str| (!is_there).then(|| remedy.to_owned());
    let functions = sees.function_probes_refused.as_ref().map(|cause| format!("function probes were refused ({cause}); they need CONFIG_FUNCTION_TRACER or CONFIG_KPROBE_EVENTS, and a policy that allows them"));
    let notes = &tracer.header().notes;
    let skippable =
        notes.iter().find(|note| matches!(note.kind, Some(NoteKind::PreemptibleProbes { .. })));
    let faults = notes.iter().find_map(|note| match &note.kind {
        Some(NoteKind::FaultsRefused { cause } | NoteKind::PredictionRefused { cause }) => {
            Some(cause.clone())
        }
        _ => None,
    });
    let checks = [
        ("record native AIO and synchronous calls", None),
        (
            "record io_uring",
            unless(
                sees.io_uring,
                "this kernel has no io_uring, or no tracepoints of a known form for it",
            ),
        ),
        (
            "record POSIX AIO",
            unless(
                sees.posix_aio,
                "uprobes need CAP_SYS_ADMIN and CONFIG_UPROBE_EVENTS; without them it appears as synchronous calls",
            ),
        ),
        ("record I/O through mapped files", faults),
        (
            "see kernel completion of direct I/O on files",
            unless(sees.direct_io_completions, "it needs function probes, or Linux 6.5 or later"),
        ),
        ("see kernel completion on raw devices and of fsync", functions),
        ("leave system calls that are not I/O alone", sees.every_call_probed.clone()),
        ("record without skips while tasks are preempted", skippable.map(ToString::to_string)),
    ];
    checks.map(|(name, problem)| Check::new(name, problem)).into()
}

/// Each mechanism is really run, on a few requests.
fn replaying(dir: &Path) -> Result<Vec<Check>> {
    let mut workload = Workload::default();
    workload.count = Some(4);
    workload.file_size = 64 << 10;
    let mut replayer =
        Replayer::new(&Trace::from_bytes(workload.write(Vec::new())?)?, &Placement::under(dir))?;
    let check = |&mechanism: &Mechanism| {
        let mut options = iotape_replay::Options::default();
        options.mechanism = mechanism;
        options.timeout = Duration::from_secs(5);
        let problem = match replayer.run(&options, std::io::sink()) {
            Ok(outcome) => outcome.stuck.into_iter().next(),
            Err(iotape_replay::Error::Unsupported { reason, .. }) => Some(reason),
            Err(error) => Some(error.to_string()),
        };
        Check::new(format!("replay through {mechanism}"), problem)
    };
    Ok(Mechanism::ALL[1..].iter().map(check).collect())
}

fn tool(purpose: &str, program: &str, package: &str) -> Check {
    let problem = which::which(program)
        .err()
        .map(|_| format!("{program} is missing; apt-get install {package}"));
    Check::new(purpose, problem)
}

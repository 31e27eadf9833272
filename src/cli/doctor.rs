use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use iotape_replay::{Mechanism, Placement, Replayer};
use iotape_tracer::{Options, Target, Tracer};
use iotape_traces::synth::Workload;
use iotape_traces::{Host, Trace};
use serde_json::{Value, json};

use crate::console::{self, say};

pub const EXAMPLES: &str = "iotape doctor
sudo iotape doctor --dir /mnt/nvme";

/// Say what can be traced and replayed here, what cannot, and the remedy
#[derive(clap::Args)]
pub struct Args {
    /// The folder that replays would use
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// What was tried, and why it cannot be done if it cannot.
type Check = (String, Option<String>);

fn tracing() -> Vec<Check> {
    let tracer = match Tracer::attach(&Options::new(Target::Children)) {
        Ok(tracer) => tracer,
        Err(error) => return vec![("record".into(), Some(error.to_string()))],
    };
    let has = |hook: &str| tracer.header().probes.iter().any(|probe| probe.starts_with(hook));
    let unless = |is_there: bool, remedy: &str| (!is_there).then(|| remedy.to_owned());
    let functions = tracer.function_probes_refused().map(|cause| format!("function probes were refused ({cause}); they need CONFIG_FUNCTION_TRACER, and a policy that allows fentry"));
    let checks = [
        ("record native AIO and synchronous calls", None),
        ("record io_uring", unless(has("io_uring"), "this kernel has no io_uring")),
        (
            "record POSIX AIO",
            unless(
                has("uprobes"),
                "uprobes need CAP_SYS_ADMIN and CONFIG_UPROBE_EVENTS; without them it appears as synchronous calls",
            ),
        ),
        (
            "see kernel completion of direct I/O on files",
            unless(
                has("iomap") || has("aio_complete"),
                "it needs function probes, or Linux 6.5 or later",
            ),
        ),
        ("see kernel completion on raw devices and of fsync", functions),
    ];
    checks.map(|(name, problem)| (name.into(), problem)).into()
}

/// Each mechanism is really run, on a few requests.
fn replaying(dir: &std::path::Path) -> Result<Vec<Check>> {
    let mut workload = Workload::default();
    (workload.count, workload.file_size) = (Some(4), 64 << 10);
    let mut replayer =
        Replayer::new(&Trace::from_bytes(workload.write(Vec::new())?)?, &Placement::under(dir))?;
    let check = |&mechanism: &Mechanism| {
        let mut options = iotape_replay::Options::default();
        (options.mechanism, options.timeout) = (mechanism, std::time::Duration::from_secs(5));
        let problem = match replayer.run(&options, std::io::sink()) {
            Ok(outcome) => outcome.stuck.into_iter().next(),
            Err(iotape_replay::Error::Unsupported { reason, .. }) => Some(reason),
            Err(error) => Some(error.to_string()),
        };
        (format!("replay through {mechanism}"), problem)
    };
    Ok(Mechanism::ALL[1..].iter().map(check).collect())
}

fn tool(purpose: &str, program: &str, flag: &str, package: &str) -> Check {
    let runs = Command::new(program)
        .arg(flag)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok();
    (purpose.into(), (!runs).then(|| format!("{program} is missing; apt-get install {package}")))
}

pub fn run(args: Args) -> Result<u8> {
    let tools = vec![
        tool("boot guests", "qemu-system-x86_64", "--version", "qemu-system-x86"),
        tool("reach other hosts", "ssh", "-V", "openssh-client"),
    ];
    let (checks, kernel) =
        ([tracing(), replaying(&args.dir)?, tools].concat(), Host::detect().kernel);
    if args.json {
        let checks: Value = checks.iter().map(|(name, problem)| json!({ "name": name, "ok": problem.is_none(), "problem": problem })).collect();
        console::say_json(json!({ "kernel": kernel, "checks": checks }))?;
    } else {
        say(format!("Linux {}", kernel.unwrap_or_default()))?;
        checks.iter().try_for_each(|(name, problem)| {
            say(problem
                .as_ref()
                .map_or(format!("yes  {name}"), |problem| format!("no   {name}: {problem}")))
        })?;
    }
    Ok(0)
}

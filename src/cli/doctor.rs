use std::path::PathBuf;

use anyhow::Result;
use iotape::lab::doctor::{self, Check};
use iotape_traces::Host;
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

pub fn run(args: Args) -> Result<u8> {
    let checks = doctor::examine(&args.dir)?;
    let kernel = Host::detect().kernel;
    if args.json {
        let listed = |check: &Check| json!({ "name": check.name, "ok": check.problem.is_none(), "problem": check.problem });
        return console::say_json(
            json!({ "kernel": kernel, "checks": Value::from_iter(checks.iter().map(listed)) }),
        )
        .map(|()| 0);
    }
    say(format!("Linux {}", kernel.unwrap_or_default()))?;
    for Check { name, problem, .. } in checks {
        say(problem.map_or(format!("yes  {name}"), |problem| format!("no   {name}: {problem}")))?;
    }
    Ok(0)
}

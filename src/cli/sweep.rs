use std::path::PathBuf;

use anyhow::Result;
use iotape::lab::grid::{Choice, spell};
use iotape::lab::sweep::Sweep;
use iotape_replay::{Mechanism, Pace, Setting, Timer};
use iotape_traces::text::plural;
use serde_json::json;

use crate::console::{self, say, span, tell};
use crate::input::{self, Reading};
use crate::replay_flags::{Files, Settings};

pub const EXAMPLES: &str = "iotape sweep app.iotape
iotape sweep app.iotape --mechanism aio-getevents,uring-wait --submit-batch 1,8,32 --reap-batch 1,8
iotape sweep app.iotape --pace max --depth 4,16,64 -o depths";

/// Replay a trace under many settings, and recommend one
///
/// Replay options take comma-separated lists. With none, every mechanism that does I/O is tried.
#[derive(clap::Args)]
pub struct Args {
    /// A trace, or a file that can be imported
    trace: PathBuf,
    /// The folder for the picture and the traces
    #[arg(short, long, default_value = "iotape-sweep", value_name = "DIR")]
    output: PathBuf,
    /// Runs of each setting
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(mut args: Args) -> Result<u8> {
    if args.settings.mechanism.is_empty() && args.settings.choices(Timer::Sleep)?.len() == 1 {
        args.settings.mechanism = Mechanism::ALL
            .iter()
            .copied()
            .filter(|mechanism| !matches!(mechanism, Mechanism::Recorded | Mechanism::Null))
            .collect();
    }
    let choices = args.settings.choices(Timer::Sleep)?;
    input::check_outside(&args.output, &args.trace)?;
    let (trace, watcher) = (args.reading.open(&args.trace)?, console::watcher()?);
    let mut replayer = crate::replay::prepare(&trace, &args.files.placement(), true)?;
    let mut sweep = Sweep::new(
        choices.iter().map(|choice| (choice.name.clone(), choice.options.clone())).collect(),
    );
    sweep.runs = args.runs;
    sweep.observe = args.settings.observe;

    let runs = |choice: &Choice| f64::from(args.runs) * if choice.options.soak { 2.0 } else { 1.0 };
    let paced: f64 = choices.iter().map(|choice| runs(choice) / choice.options.speed).sum();
    let estimate = match choices.iter().any(|choice| choice.options.pace == Pace::Max)
        || trace.header().untimed
    {
        true => "the first runs will show how long that takes".into(),
        false => format!("about {}", span(replayer.recorded_span().mul_f64(paced))),
    };
    let (settings, runs) =
        (plural(choices.len() as u64, "setting"), plural(args.runs.into(), "run"));
    tell(format!("{settings}, {runs} of each: {estimate}"));
    let mut experiment = sweep.run(&mut replayer, &args.output, &watcher)?;
    drop(watcher);

    let best = choices
        .iter()
        .find(|choice| experiment.details["leaders"].get(0) == Some(&json!(choice.name)));
    let words = |choice: &Choice| {
        let mut words = vec!["iotape".into(), "replay".into(), args.trace.to_string_lossy().into()];
        for &setting in &choice.settings {
            // The timer is always given, as `replay` has another default.
            if setting == Setting::Timer || replayer.shortfall(setting, &choice.options).is_none() {
                words.extend([format!("--{setting}"), spell(setting, &choice.options)]);
            }
        }
        words.extend(args.files.flags());
        shlex::try_join(words.iter().map(String::as_str))
    };
    let command = best.map(words).transpose()?;
    experiment.details.insert("command".into(), json!(command));
    crate::experiment::present(&experiment, &args.output.join("sweep.png"), args.json)?;
    if let Some(command) = command.filter(|_| !args.json) {
        say(format!("    {command}"))?;
    }
    Ok(0)
}

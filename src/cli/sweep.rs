use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use iotape::lab::Candidate;
use iotape::lab::grid::{Choice, spell};
use iotape::lab::sweep::Sweep;
use iotape_replay::{Mechanism, Pace, Setting, Timer};
use iotape_traces::Privacy;
use iotape_traces::compare::Comparison;
use iotape_traces::text::plural;
use serde_json::json;

use crate::compare::Rules;
use crate::console::{self, say, span, tell};
use crate::input::{self, Reading, name_of};
use crate::replay_flags::{Files, Settings};
use crate::{figures, picture, units};

pub const EXAMPLES: &str = "iotape sweep app.iotape
iotape sweep app.iotape --mechanism aio-getevents,uring-wait --submit-batch 1,8,32 --reap-batch 1,8
iotape sweep app.iotape --pace max --depth 4,16,64 -o depths
iotape sweep app.iotape --dir /mnt/old --dir /mnt/new --runs auto";

/// Replay a trace under many settings, and recommend one
///
/// Replay options take comma-separated lists. With none, and one --dir, every mechanism that does I/O is tried.
#[derive(clap::Args)]
pub struct Args {
    /// A trace, or a file that can be imported
    trace: PathBuf,
    /// The folder for the picture and the traces
    #[arg(short, long, default_value = "iotape-sweep", value_name = "DIR")]
    output: PathBuf,
    /// How often to run each setting, or `auto` to go on until each is shown to be better than the first, worse or the same
    #[arg(long, default_value = "3", value_name = "N|auto", value_parser = units::runs)]
    runs: units::Runs,
    /// The longest that --runs auto may take [default: 5m]
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    budget: Option<Duration>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(mut args: Args) -> Result<u8> {
    let budget = args.runs.budget(args.budget)?;
    let dirs = &args.files.dir;
    anyhow::ensure!(
        dirs.len() == 1 || !args.files.bypasses_dir(),
        "with --map or --raw, every --dir would use the same storage; drop them, or give one --dir"
    );
    if dirs.len() == 1
        && args.settings.mechanism.is_empty()
        && args.settings.choices(Timer::Sleep)?.len() == 1
    {
        args.settings.mechanism = Mechanism::ALL
            .iter()
            .copied()
            .filter(|mechanism| !matches!(mechanism, Mechanism::Recorded | Mechanism::Null))
            .collect();
    }
    let choices = args.settings.choices(Timer::Sleep)?;
    input::check_outside(&args.output, &args.trace)?;
    let trace = args.files.vary(args.reading.open(&args.trace)?)?;
    let watcher = console::watcher()?;
    let prepare =
        |dir: &PathBuf| crate::replay::prepare(&trace, &args.files.placement_in(dir), true);
    let mut replayers = dirs.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let mut sweep = Sweep::new(
        choices.iter().map(|choice| (choice.name.clone(), choice.options.clone())).collect(),
    );
    sweep.runs = args.runs.0.unwrap_or(1);
    sweep.budget = budget;
    sweep.compare = args.rules.options();
    sweep.observe = args.settings.observe;

    let runs = |choice: &Choice| {
        f64::from(sweep.runs) * dirs.len() as f64 * if choice.options.soak { 2.0 } else { 1.0 }
    };
    let paced: f64 = choices
        .iter()
        .map(|choice| runs(choice) / choice.options.speed / choice.options.load)
        .sum();
    let estimate = match choices.iter().any(|choice| choice.options.pace == Pace::Max)
        || trace.header().untimed
    {
        true => "the first runs will show how long that takes".into(),
        false => format!("about {}", span(replayers[0].recorded_span().mul_f64(paced))),
    };
    let settings = plural((choices.len() * dirs.len()) as u64, "setting");
    tell(match budget {
        Some(budget) => {
            format!("{settings}, in turn until there is a verdict: at most {}", span(budget))
        }
        None => format!("{settings}, {} of each: {estimate}", plural(sweep.runs.into(), "run")),
    });
    let place_name = |index: usize| match dirs[..index].contains(&dirs[index]) {
        true => format!("{} ({})", name_of(&dirs[index]), index + 1),
        false => name_of(&dirs[index]),
    };
    let mut places = Vec::from_iter((0..).map(place_name).take(dirs.len()).zip(&mut replayers));
    let outcome = sweep.run(&mut places, &args.output, &watcher)?;
    drop(watcher);
    if let Some(comparisons @ [_, ..]) = outcome.comparisons.as_deref() {
        let path = args.output.join("compare.png");
        present_verdicts(&outcome.experiment.candidates, comparisons, &path, trace.privacy())?;
    }

    let replayer = &replayers[0];
    let leader = if dirs.len() == 1 { outcome.leaders.first() } else { None };
    let best = choices.iter().find(|choice| leader == Some(&choice.name));
    let words = |choice: &Choice| {
        let mut words = vec!["iotape".into(), "replay".into(), args.trace.to_string_lossy().into()];
        for &setting in &choice.settings {
            // The timer is always given, as `replay` has another default.
            if setting == Setting::Timer || replayer.shortfall(setting, &choice.options).is_none() {
                words.extend([format!("--{setting}"), spell(setting, &choice.options)]);
            }
        }
        words.extend(args.files.flags(&dirs[0]));
        shlex::try_join(words.iter().map(String::as_str))
    };
    let command = best.map(words).transpose()?;
    let mut object = json!({
        "frontier": outcome.frontier,
        "leaders": outcome.leaders,
        "recommended": outcome.recommended(),
        "command": command,
    });
    if let Some(comparisons) = &outcome.comparisons {
        object["verdict"] = json!(outcome.verdict());
        object["comparisons"] = json!(comparisons);
    }
    crate::experiment::present(
        &outcome.experiment,
        &args.output.join("sweep.png"),
        trace.privacy(),
        args.json.then_some(object),
        |_| true,
    )?;
    if !args.json
        && let Some(command) = command
    {
        say(format!("    {command}"))?;
    }
    Ok(0)
}

fn present_verdicts(
    candidates: &[Candidate],
    comparisons: &[Comparison],
    path: &Path,
    privacy: Privacy,
) -> Result<()> {
    let descriptions =
        candidates.iter().map(|candidate| candidate.runs[0].description().join(" · "));
    let descriptions = Vec::from_iter(descriptions);
    let sides = candidates.iter().zip(&descriptions);
    let sides = Vec::from_iter(sides.map(|(side, description)| (&*side.name, &**description)));
    let judged = Vec::from_iter(sides[1..].iter().copied().zip(comparisons));
    picture::save(&iotape_plot::comparison(sides[0], &judged), path, privacy)?;
    figures::tell_differences(comparisons);
    tell(format!("wrote {}", name_of(path)));
    Ok(())
}

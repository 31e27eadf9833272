use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use iotape::lab::{RunFolder, replay_into};
use iotape_replay::{Cache, Mechanism, Placement, Progress, Replayer, Timer};
use iotape_traces::stats::Analysis;
use iotape_traces::{Trace, text};
use serde_json::json;

use crate::console::{self, span, tell, warn};
use crate::figures;
use crate::input::{self, Reading, name_of};
use crate::replay_flags::{Files, Settings};

pub const EXAMPLES: &str = "iotape replay app.iotape --dir /mnt/test -o run.iotape
iotape replay app.iotape --mechanism uring-wait --submit-batch 8 -o run.iotape
iotape replay db.iotape --dir /mnt/test --load 2 --skip-idle
iotape replay app.iotape --runs 10 -o before";

const TELL_EVERY: Duration = Duration::from_secs(20);

/// Repeat a trace's I/O on scratch files, to predict how this disk, kernel or way of doing I/O would serve the application and its clients
#[derive(clap::Args)]
pub struct Args {
    /// A trace, or a file that can be imported
    trace: PathBuf,
    /// Keep the result as a trace, or with --runs as a folder of them
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Replay this many times
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// With --observe, also watch this disk, or the one under this folder, to see where each request's time went; may be repeated
    #[arg(long, requires = "observe", value_name = "DEVICE|FOLDER")]
    device: Vec<PathBuf>,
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

/// A replayer that has said how much space it needs.
pub fn prepare(trace: &Trace, placement: &Placement, needs_files: bool) -> Result<Replayer> {
    let mut replayer = Replayer::new(trace, placement)?;
    replayer.header_mut().command = crate::console::command_line();
    if needs_files && let (needed, Some(folder)) = (replayer.plan()?, replayer.scratch_folder()) {
        tell(format!(
            "the scratch files need {} in {}{}",
            text::bytes(needed),
            name_of(folder),
            if placement.keep { ", and will be kept" } else { "" }
        ));
    }
    Ok(replayer)
}

pub fn run(args: Args) -> Result<u8> {
    let options = args.settings.single(Timer::Precise)?;
    if let Some(output) = &args.output {
        input::check_apart(output, std::slice::from_ref(&args.trace))
            .and(input::check_outside(output, &args.trace))?;
    }
    let trace = args.files.vary(args.reading.open(&args.trace)?)?;
    options.mechanism.check()?;
    let stop = console::stop_flag()?;
    let mut replayer =
        prepare(&trace, &args.files.placement()?, options.mechanism != Mechanism::Null)?;
    replayer.check(&options)?;
    let folder = args
        .output
        .as_deref()
        .filter(|_| args.runs.is_some())
        .map(RunFolder::create)
        .transpose()?;
    let bar = console::progress_bar("{msg} [{bar:30}] {percent}%, about {eta} left");
    let shown = bar.clone();
    let mut told_at = Instant::now();
    replayer.stop_on(stop);
    replayer.on_progress(move |progress| {
        let (message, done, total) = match progress {
            Progress::Filling { done, total } => ("preparing files", done, total),
            Progress::Replaying { done, total } => ("replaying", done, total),
            _ => return,
        };
        if shown.length() != Some(total) || done < shown.position() {
            shown.reset();
            shown.set_length(total);
            shown.set_message(message);
        }
        shown.set_position(done);
        // Where there is no terminal for the bar, a line now and then shows that it lives.
        if shown.is_hidden() && told_at.elapsed() >= TELL_EVERY && total > 0 {
            told_at = Instant::now();
            tell(format!("{message}: {}%, about {} left", done * 100 / total, span(shown.eta())));
        }
    });

    let (mut runs, mut stuck) = (Vec::new(), Vec::new());
    for run in 1..=args.runs.unwrap_or(1) {
        let path = folder.as_ref().map(|folder| folder.run(run)).or(args.output.clone());
        let observed = args.settings.observe.then_some(&args.device[..]);
        let (outcome, result) = replay_into(&mut replayer, &options, observed, path.as_deref())?;
        folder.iter().try_for_each(|folder| folder.discard_after(run))?;
        runs.push(Analysis::of(&result)?);
        stuck = outcome.stuck;
        if outcome.interrupted || !stuck.is_empty() {
            break;
        }
    }
    bar.finish_and_clear();
    let started_cold = runs[0].header.replay.as_ref().is_some_and(|replay| replay.cache == "cold");
    if started_cold && args.settings.cache == [Cache::Recorded] {
        warn("the trace does not say what the page cache held, so it started cold");
    }
    match (args.json, args.runs) {
        (true, Some(_)) => console::say_json(json!({ "runs": runs }))?,
        (true, None) => console::say_json(json!(runs[0]))?,
        (false, Some(_)) => {
            figures::say_runs(
                (1..).zip(&runs).map(|(number, run)| (format!("run {number}"), run)),
            )?;
            let mut in_order = Vec::from_iter(&runs);
            in_order.sort_by_key(|run| match (&run.queries, run.keeps_up()) {
                (Some(queries), Some(true)) => (false, queries.latency.quantile(0.99)),
                _ => (true, Some(run.duration_ns)),
            });
            // The median run speaks for them all, unless one was spoiled.
            let spoiled = runs.iter().find(|run| run.why_no_prediction().is_some());
            figures::say_prediction(spoiled.unwrap_or(in_order[runs.len() / 2]))?
        }
        (false, None) => figures::say_summary(&runs[0])?,
    }
    if args.json || args.runs.is_some() {
        figures::tell_troubles(&runs);
    } else if !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        // The summary has them too, but nobody may be reading it.
        crate::hints::warnings(&runs[0]).iter().for_each(warn);
    }
    args.output.iter().for_each(|output| tell(format!("wrote {}", name_of(output))));
    stuck.first().map_or(Ok(0), |stuck| {
        anyhow::bail!("{stuck}; look at the device and dmesg, or raise --timeout")
    })
}

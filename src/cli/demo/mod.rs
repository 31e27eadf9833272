mod store;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use iotape::lab::{Output, RunFolder, replay_into};
use iotape_replay::{DirectIo, IoMode, Mechanism, Options, Pace, Placement, Replayer};
use iotape_tracer::{Target, Tracer};
use iotape_traces::stats::Analysis;
use iotape_traces::text::duration;
use iotape_traces::{Privacy, Summary, Trace, Variation, Writer};
use serde_json::{Value, json};

use self::store::Store;
use crate::console::{self, say, tell};
use crate::input::name_of;
use crate::{figures, picture};

pub const EXAMPLES: &str = "iotape demo
sudo iotape demo -o /mnt/nvme/demo";

/// Record a small workload, replay it through two mechanisms, and say what that shows
#[derive(clap::Args)]
pub struct Args {
    /// The folder for the picture and the traces
    #[arg(short, long, default_value = "iotape-demo", value_name = "DIR")]
    output: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Scratch files in `folder`, through the page cache if it allows nothing else.
fn placement(folder: &Path) -> Result<Placement> {
    let mut placement = Placement::under(folder);
    placement.round = true;
    if !DirectIo::in_folder(folder)?.is_allowed {
        placement.io = IoMode::Buffered;
    }
    Ok(placement)
}

/// The toy store as the kernel sees it, or without the privilege for that, the built-in recording.
fn record(folder: &Path) -> Result<Vec<u8>> {
    let mut store = Store::create(folder).context("cannot make the demo's files")?;
    let mut options = iotape_tracer::Options::new(Target::Process(std::process::id()));
    options.posix = false;
    options.probes = iotape_tracer::ProbeSet::Quick;
    let tracer = match Tracer::attach(&options) {
        Ok(tracer) => tracer,
        Err(error) => {
            tell(format!("{error}. Using a recording of MariaDB that is built in."));
            return Ok(iotape_traces::SAMPLE.into());
        }
    };
    tell("recording a toy store with eBPF; halfway through, it will lose its page cache");
    let writer = Writer::new(Vec::new(), tracer.header())?;
    let recording = tracer.spawn(writer)?;
    store.run().context("the demo's store failed")?;
    Ok(recording.stop()?.0.finish(&Summary::default())?)
}

/// Each question, and what these runs answer.
fn story(recorded: &Analysis, replays: &[(&str, &Analysis)]) -> Vec<(String, String)> {
    let slowdowns = recorded.findings.iter().filter(|finding| finding.slowdown.is_some());
    let spike = slowdowns.max_by_key(|finding| finding.duration_ns);
    let calm = "it did not: no operation left its usual level here";
    let mut story =
        vec![("Why did it spike?".into(), spike.map_or(calm.into(), |own| own.text.clone()))];
    story.extend(
        recorded.critical_path.iter().map(|path| ("Which I/O matters?".into(), path.text.clone())),
    );
    for (name, run) in replays {
        let question = format!("What would it do on this disk, through {name}?");
        story.extend(run.prediction().map(|prediction| (question, prediction.text)));
    }
    let cost = |(name, run): &(&str, &Analysis)| {
        let each = run.cpu.as_ref()?.working_ns() / run.totals.requests.max(1);
        Some(format!("{} through {name}", duration(each)))
    };
    let costs = Vec::from_iter(replays.iter().filter_map(cost)).join(", and ");
    let answer =
        format!("a request took {costs}, in CPU; for a verdict, use `iotape sweep --runs auto`");
    story.push(("What does the mechanism cost?".into(), answer));
    story
}

pub fn run(args: Args) -> Result<u8> {
    let stop = console::stop_flag()?;
    RunFolder::create(&args.output)?;
    let placement = placement(&args.output)?;
    let preferred =
        [Mechanism::AioGetevents, Mechanism::UringWait, Mechanism::PosixSuspend, Mechanism::Sync];
    let mechanisms: Vec<_> = preferred
        .into_iter()
        .filter(|mechanism| mechanism.check().map_err(|error| tell(error.to_string())).is_ok())
        .take(2)
        .collect();
    let recorded = record(&args.output)?;
    Output::write(&args.output.join("recorded.iotape"), &recorded, Privacy::default())?;

    let (mut names, mut traces) = (vec!["recorded"], vec![Trace::from_bytes(recorded)?]);
    let mut variation = Variation::default();
    variation.converts_calls = true;
    let mut converted = Vec::new();
    variation.apply(&traces[0], &mut converted)?;
    let mut replayer = Replayer::new(&Trace::from_bytes(converted)?, &placement)?;
    replayer.stop_on(Arc::clone(&stop));
    for mechanism in mechanisms {
        tell(format!("replaying it through {mechanism}"));
        let mut options = Options::default();
        options.mechanism = mechanism;
        options.pace = Pace::Causal;
        let (outcome, result) = replay_into(
            &mut replayer,
            &options,
            None,
            Some(&args.output.join(format!("{mechanism}.iotape"))),
        )?;
        if outcome.interrupted {
            bail!("stopped");
        }
        names.push(mechanism.name());
        traces.push(result);
    }
    let analyses = Analysis::together(&traces, &Default::default())?;
    let (named, path): (Vec<_>, _) =
        (names.into_iter().zip(&analyses).collect(), args.output.join("report.png"));
    picture::save(&iotape_plot::summary(&named), &path, Privacy::default())?;
    figures::tell_troubles(&analyses[1..]);
    let story = story(&analyses[0], &named[1..]);
    if args.json {
        let candidates: Value =
            named.iter().map(|(name, run)| json!({ "name": name, "runs": [run] })).collect();
        let story: Value = story
            .iter()
            .map(|(question, answer)| json!({ "question": question, "answer": answer }))
            .collect();
        console::say_json(
            json!({ "picture": path.to_string_lossy(), "candidates": candidates, "story": story }),
        )?;
    } else {
        figures::say_runs(named.iter().map(|(name, run)| (name.to_string(), *run)))?;
        for (question, answer) in story {
            say("").and(say(question)).and(say(format!("    {answer}")))?;
        }
        say("").and(say(format!("The picture is {}", name_of(&path))))?;
    }
    Ok(0)
}

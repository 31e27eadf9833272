use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use iotape::lab::{Output, RunFolder, replay_into};
use iotape_replay::{DirectIo, IoMode, Mechanism, Options, Placement, Replayer};
use iotape_tracer::{Target, Tracer};
use iotape_traces::stats::Analysis;
use iotape_traces::synth::{Arrivals, Workload};
use iotape_traces::{Summary, Trace, Writer};
use serde_json::{Value, json};

use crate::console::{self, say, tell};
use crate::input::name_of;
use crate::{figures, picture};

pub const EXAMPLES: &str = "iotape demo
sudo iotape demo -o /mnt/nvme/demo";

/// Record a small workload, replay it through two mechanisms, and draw the result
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

/// Two seconds of mixed reads and writes by this very process, seen from the kernel.
fn record(tracer: Tracer, mechanism: Mechanism, placement: &Placement) -> Result<Vec<u8>> {
    let mut workload = Workload::default();
    (workload.read_share, workload.sizes, workload.file_size) =
        (0.7, vec![(4096, 6), (16384, 3), (131_072, 1)], 32 << 20);
    (workload.arrivals, workload.duration) =
        (Arrivals::Poisson(4000.0), Some(Duration::from_secs(2)));
    let mut options = Options::default();
    options.mechanism = mechanism;
    let writer = Writer::new(Vec::new(), tracer.header())?;
    let recording = tracer.spawn(writer)?;
    Replayer::new(&Trace::from_bytes(workload.write(Vec::new())?)?, placement)?
        .run(&options, std::io::sink())?;
    Ok(recording.stop()?.0.finish(&Summary::default())?)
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
    let mut tracing = iotape_tracer::Options::new(Target::Process(std::process::id()));
    (tracing.async_only, tracing.posix) = (true, mechanisms[0] == Mechanism::PosixSuspend);
    tracing.predicts = false;
    let recorded = match Tracer::attach(&tracing) {
        Ok(tracer) => {
            tell("recording a small workload with eBPF");
            record(tracer, mechanisms[0], &placement)?
        }
        Err(error) => {
            tell(format!("{error}. Using a recording of MariaDB that is built in."));
            iotape_traces::SAMPLE.into()
        }
    };
    Output::write(&args.output.join("recorded.iotape"), &recorded)?;

    let (mut names, mut traces) = (vec!["recorded"], vec![Trace::from_bytes(recorded)?]);
    let mut replayer = Replayer::new(&traces[0], &placement)?;
    replayer.stop_on(Arc::clone(&stop));
    for mechanism in mechanisms {
        tell(format!("replaying it through {mechanism}"));
        let mut options = Options::default();
        options.mechanism = mechanism;
        let (outcome, result) = replay_into(
            &mut replayer,
            &options,
            false,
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
    picture::save(&iotape_plot::report(&named), &path)?;
    figures::tell_troubles(&analyses[1..]);
    if args.json {
        let candidates: Value =
            named.iter().map(|(name, run)| json!({ "name": name, "runs": [run] })).collect();
        console::say_json(json!({ "picture": path.to_string_lossy(), "candidates": candidates }))?;
    } else {
        figures::say_runs(named.iter().map(|(name, run)| (name.to_string(), *run)))?;
        say(format!("the report is in {}", name_of(&path)))?;
    }
    Ok(0)
}

//! Did a change make a program's I/O worse? Records two commands, and lets their counts decide.
//!
//! Run it as root: `compare_builds 'old/store bench' 'new/store bench'`. It exits 1 on a regression.

use std::error::Error;
use std::process::{Command, ExitCode};

use iotape_tracer::{Options, Target, Tracer};
use iotape_traces::compare::{self, Comparison, Figure, Run, Verdict};
use iotape_traces::stats::Analysis;
use iotape_traces::{Summary, Trace, Writer};

fn record(command: &str) -> Result<Run, Box<dyn Error>> {
    let tracer = Tracer::attach(&Options::new(Target::Children))?;
    let writer = Writer::new(Vec::new(), tracer.header())?;
    let recording = tracer.spawn(writer)?;
    if !Command::new("sh").args(["-c", command]).status()?.success() {
        return Err(format!("{command} failed").into());
    }
    let trace = Trace::from_bytes(recording.stop()?.0.finish(&Summary::default())?)?;
    Ok(Run::from(&Analysis::of(&trace)?))
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let [_, before, after] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: compare_builds OLD_COMMAND NEW_COMMAND".into());
    };
    let mut options = compare::Options::default();
    options.by = Some(vec![Figure::Syncs, Figure::BytesWritten, Figure::Requests]);
    let comparison = Comparison::new(&[record(before)?], &[record(after)?], &options);
    println!("{}: {}", comparison.verdict.name(), comparison.reason);
    Ok(match comparison.verdict {
        Verdict::Same | Verdict::Improvement => ExitCode::SUCCESS,
        Verdict::Regression => 1.into(),
        Verdict::Inconclusive => 125.into(),
    })
}

//! A test that replays a trace two ways, and asserts on the comparison.

use iotape_replay::{Mechanism, Options, Placement, Replayer};
use iotape_traces::Trace;
use iotape_traces::compare::{self, Comparison, Figure, Run, Verdict};
use iotape_traces::stats::Analysis;
use iotape_traces::synth::Workload;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn five_runs(replayer: &mut Replayer, mechanism: Mechanism) -> Outcome<Vec<Run>> {
    let mut options = Options::default();
    options.mechanism = mechanism;
    let run = |_| {
        let mut result = Vec::new();
        replayer.run(&options, &mut result)?;
        Ok(Run::from(&Analysis::of(&Trace::from_bytes(result)?)?))
    };
    (0..5).map(run).collect()
}

fn main() -> Outcome<()> {
    let mut workload = Workload::default();
    (workload.count, workload.file_size, workload.depth, workload.direct) =
        (Some(500), 1 << 20, 1, false);
    let trace = Trace::from_bytes(workload.write(Vec::new())?)?;
    let mut replayer = Replayer::new(&trace, &Placement::under(std::env::temp_dir()))?;

    let baseline = five_runs(&mut replayer, Mechanism::Null)?;
    let candidate = five_runs(&mut replayer, Mechanism::PosixThread)?;
    let mut rules = compare::Options::default();
    rules.by = Some(vec![Figure::P50]);
    let comparison = Comparison::new(&baseline, &candidate, &rules);

    // Starting a thread for each completion is slower than doing nothing.
    assert_eq!(comparison.verdict, Verdict::Regression, "{}", comparison.reason);
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}

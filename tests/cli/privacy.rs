//! All that is made from a trace is as private as the trace.

use iotape_traces::Trace;

use crate::support::Bench;

/// The files under `out` that others can read, and those that they cannot.
fn made_from(mode: &str) -> [usize; 2] {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --rate 20000 --count 200 --buffered --file-size 1MiB");
    bench.run("iotape export t.iotape --format csv -o t.csv");
    bench.shell(&format!("mkdir out && chmod {mode} t.iotape t.csv")).exits(0);
    for command in [
        "replay t.iotape --copies 2 -o out/run.iotape",
        "replay t.csv --runs 2 -o out/runs",
        "import t.csv -o out/imported.iotape",
        "filter t.csv -o out/part.iotape",
        "export t.iotape --format perfetto -o out/t.json",
        "baseline out/runs -o out/baseline.json",
        "report out/runs -o out/report.svg",
        "compare out/baseline.json out/runs -o out/compare.png --by requests",
        "sweep t.iotape --mechanism sync --dir a --dir b --runs 1 -o out/sweep",
        "headroom t.iotape --p99 1s --runs 1 -o out/headroom",
    ] {
        bench.shell(&format!("umask 022 && $0 {command}")).exits(0);
    }
    ["", "!"]
        .map(|not| bench.shell(&format!("find out -type f {not} -perm /077")).out.lines().count())
}

#[test]
fn what_is_made_from_a_private_trace_is_private_and_no_other_is() {
    let ([leaked, kept], [shared, hidden]) = (made_from("600"), made_from("644"));
    assert!(
        leaked == 0 && kept >= 15 && hidden == 0 && shared >= 15,
        "{leaked} {kept} {shared} {hidden}"
    );
}

#[test]
fn a_copy_of_an_older_recording_drops_its_programs_arguments() {
    let bench = Bench::new();
    let old = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/b81d83b/traces/sync.iotape");
    let command = Trace::open(old).unwrap().header().command.clone();
    let program = command.iter().position(|word| word == "--").unwrap() + 1;
    assert!(command.len() > program + 1);
    bench.run(&format!("iotape filter {old} -o copy.iotape"));
    assert_eq!(bench.load("copy.iotape").trace.header().command, command[..=program]);
}

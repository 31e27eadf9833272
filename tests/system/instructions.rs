//! Counts what a recording adds to another process, in a guest whose clock counts instructions.
//! `cargo xtask bench bystander` runs this.

use crate::recorder::attach;
use crate::support::Bench;
use crate::workloads::bystander;

crate::tests! {
    "" a_call_that_is_not_io_costs_a_bystander_nothing,
}

fn settled() -> [f64; 3] {
    std::thread::sleep(std::time::Duration::from_secs(3));
    bystander::timings()
}

fn a_call_that_is_not_io_costs_a_bystander_nothing() {
    let bench = Bench::new();
    let target = bench.start("sleep 100000");
    // The first pass differs: the guest has just booted, and the process has had only one thread.
    bystander::timings();
    let plain = settled();
    for probes in ["auto", "tracepoints"] {
        let recorder =
            attach(&bench, &format!("-o t.iotape --probes {probes} -p {}", target.pid()));
        let beside = bystander::timings();
        recorder.interrupt().exits(0);
        let hooks = bench.load("t.iotape").trace.header().probes.clone();
        let by_function = !hooks.contains(&"sys_enter".into());
        let set = if by_function { "functions" } else { "tracepoints" };
        for (what, (plain, beside)) in
            ["getppid", "read", "switch"].iter().zip(plain.iter().zip(beside))
        {
            let more = 100.0 * (beside / plain - 1.0);
            println!(
                "figure: {probes} ({set}), {what}: {plain:.0} to {beside:.0} instructions, {more:+.1}%"
            );
        }
        assert!(!by_function || beside[0] <= 1.02 * plain[0]);
    }
    let again = settled();
    let agree = plain.iter().zip(again).all(|(plain, again)| (again / plain - 1.0).abs() < 0.01);
    assert!(agree, "the baseline moved from {plain:?} to {again:?}");
}

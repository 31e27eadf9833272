//! Recording while tasks are preempted at any moment. These run in guests with one CPU.

use iotape_traces::{Api, Op};

use crate::support::{Bench, Loaded};
use crate::workloads;

crate::tests! {
    "dd" every_write_of_five_dd_beside_a_busy_process_has_its_latency,
    "" function_probes_see_every_completion,
}

fn beside_a_busy_process(command: &str) -> Loaded {
    let bench = Bench::new();
    let _busy = bench.start("sh -c 'while :; do :; done'");
    let (_, recorded) = crate::tracer::record("--no-posix", command);
    let analysis = &recorded.analysis;
    println!(
        "figure: {} requests, {} with a latency; {} events lost",
        analysis.totals.requests,
        analysis.totals.latency.as_ref().unwrap().count(),
        analysis.caveats.lost_events
    );
    assert_eq!((&analysis.caveats.gaps[..], &analysis.caveats.notes[..]), (&[][..], &[][..]));
    recorded
}

fn every_write_of_five_dd_beside_a_busy_process_has_its_latency() {
    let each = "dd if=/dev/zero of=$n.out bs=512 count=6000 status=none";
    let writes =
        beside_a_busy_process(&format!("sh -c 'for n in 1 2 3 4 5; do {each} & done; wait'"))
            .on(".out");
    assert_eq!(
        writes.iter().filter(|write| write.op == Op::Write && write.latency().is_some()).count(),
        30_000
    );
}

fn function_probes_see_every_completion() {
    let requests = beside_a_busy_process(&workloads::command("cached_aio")).queued();
    for api in [Api::Aio, Api::Uring] {
        let timed =
            requests.iter().filter(|request| request.api == api && request.complete.is_some());
        assert_eq!(timed.count(), 5 * workloads::CACHED_READS);
    }
}

//! A model of where the recorder saturates on 64 CPUs, from what each of its parts costs here.

#[path = "../../../tracer/src/transport/merge.rs"]
#[expect(dead_code, reason = "it is the tracer's")]
mod merge;

use std::convert::Infallible;
use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result};

use self::merge::{Merge, Timed};
use super::harness::{Bench, at, interleaved, median};
use super::recording::{CACHED, RECORD, prepare};

const CPUS: usize = 64;
const HELPERS: usize = 4;

/// Of the size of the tracer's.
struct Event([u64; 10]);

impl Timed for Event {
    fn time(&self) -> u64 {
        self.0[0]
    }
}

/// The nanoseconds that an event takes to merge, among so many equally busy sources.
fn merge_cost(sources: usize) -> f64 {
    const EVENTS: u64 = 50_000;
    let (mut rng, mut merge) = (fastrand::Rng::with_seed(1), Merge::new());
    let mut runs = Vec::from_iter((0..sources).map(|_| Vec::new()));
    for time in 0..EVENTS {
        runs[rng.usize(..sources)].push(Event([time; 10]));
    }
    for run in runs {
        merge.add(run);
    }
    let began = Instant::now();
    let Ok(()) = merge.release(u64::MAX, |event| {
        black_box(event);
        Ok::<(), Infallible>(())
    });
    began.elapsed().as_nanos() as f64 / EVENTS as f64
}

/// For each request: its events, and the nanoseconds of the encoding thread, the pairing one and a helper.
fn measure(bench: &Bench, engine: &str) -> Result<[f64; 4]> {
    let times = "for name in $(cat /proc/$PPID/comm) iotape-pair iotape-drain; do for task in /proc/$PPID/task/*; do \
        grep -qx $name $task/comm && cut -d \" \" -f 1 $task/schedstat; done; done";
    let job = format!("fio --name=j --output=/dev/null {CACHED} --ioengine={engine} --runtime=2");
    let line = format!(
        "{RECORD} --drain-threads 1 -- sh -c 'sleep 0.1; {times}; {job}; sleep 0.1; {times}; true'"
    );
    let ended = bench.run(&line)?;
    let times = ended.out.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let times: [f64; 6] = times.try_into().ok().context("no CPU times")?;
    let [encoder, pairer, helper] = [0, 1, 2].map(|thread| times[3 + thread] - times[thread]);
    let events = ended.err.split("cost: ").nth(1).and_then(|rest| rest.split(' ').next());
    let events: f64 = events.context("no count of events")?.replace(',', "").parse()?;
    let requests = at(&bench.run("iotape stats --json t.iotape")?.json()?, "/requests");
    Ok([events, encoder, pairer, helper].map(|total| total / requests))
}

pub fn model(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    let [of_one, of_helpers, of_share] =
        interleaved(21, [1, HELPERS, CPUS / HELPERS], |&sources| Ok(merge_cost(sources)))?;
    println!(
        "merging an event: {of_one:.0} ns from one source, {of_helpers:.0} from {HELPERS}, {of_share:.0} from {}",
        CPUS / HELPERS
    );
    for engine in ["io_uring", "libaio", "psync"] {
        let runs = (0..5).map(|_| measure(bench, engine)).collect::<Result<Vec<_>>>()?;
        let [events, encoder, pairer, helper] =
            [0, 1, 2, 3].map(|figure| median(runs.iter().map(|run| run[figure]).collect()));
        let more = |cost: f64| events * (cost - of_one);
        let pairing = 1e3 / (pairer + more(of_helpers));
        let helpers = HELPERS as f64 * 1e3 / (helper + more(of_share));
        println!(
            "{engine}: {events:.1} events a request; {helper:.0} ns to drain them, {pairer:.0} ns to pair and {encoder:.0} ns to encode\n  \
             millions of requests a second on {CPUS} CPUs: {HELPERS} helpers drain {helpers:.1}, one thread pairs {pairing:.2}, and one encodes {:.2}",
            1e3 / encoder
        );
    }
    Ok(())
}

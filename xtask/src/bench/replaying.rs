//! How punctual and how fast a replay is.

use anyhow::{Result, ensure};
use iotape_traces::{Api, Trace};

use super::harness::{Bench, at, interleaved, median};

fn submits(bench: &Bench, name: &str) -> Result<Vec<f64>> {
    let requests = Trace::open(bench.path(name))?.requests().collect::<Result<Vec<_>, _>>()?;
    Ok(requests
        .iter()
        .filter(|request| request.api != Api::Sync)
        .map(|request| request.submit as f64)
        .collect())
}

/// The run's length over the trace's in percent, and lag's p50 and p99 in microseconds, as the
/// kernel saw them. The least lag is taken as zero.
fn punctuality(bench: &Bench, replayer: &str) -> Result<[f64; 3]> {
    bench.run(&format!("iotape record --async-only --no-posix -o seen.iotape -- {replayer}"))?;
    let (due, seen) = (submits(bench, "t.iotape")?, submits(bench, "seen.iotape")?);
    ensure!(due.len() == seen.len(), "{replayer} made {} requests of {}", seen.len(), due.len());
    let mut lags: Vec<_> = seen.iter().zip(&due).map(|(seen, due)| seen - due).collect();
    let overrun = (lags[lags.len() - 1] - lags[0]) / due[due.len() - 1];
    lags.sort_by(f64::total_cmp);
    Ok([
        100.0 * overrun,
        (lags[lags.len() / 2] - lags[0]) / 1e3,
        (lags[lags.len() * 99 / 100] - lags[0]) / 1e3,
    ])
}

pub fn pace(bench: &Bench) -> Result<()> {
    bench.run("sh -c 'head -c 64M /dev/urandom > file0; sync file0'")?;
    for rate in [1000, 20_000, 30_000, 50_000] {
        bench.run(&format!("iotape synth -o t.iotape --rate {rate} --poisson --duration 2s"))?;
        bench.run("iotape export t.iotape --format fio -o t.log")?;
        let ours = |mechanism: &str| {
            format!("iotape replay t.iotape --map file0=file0 --mechanism {mechanism}")
        };
        let fio =
            "fio --name=j --read_iolog=t.log --ioengine=libaio --direct=1 --iodepth=256".into();
        let replayers = [
            ("bare loop", format!("{} bench peer paced t.iotape file0", bench.this)),
            ("uring-wait", ours("uring-wait")),
            ("aio-getevents", ours("aio-getevents")),
            ("fio", fio),
        ];
        let round = |_| {
            replayers.iter().map(|(_, line)| punctuality(bench, line)).collect::<Result<Vec<_>>>()
        };
        let rounds = (0..5).map(round).collect::<Result<Vec<_>>>()?;
        let figures = |index: usize| {
            [0, 1, 2]
                .map(|figure| median(rounds.iter().map(|round| round[index][figure]).collect()))
        };
        for (index, (name, _)) in replayers.iter().enumerate() {
            let [overrun, p50, p99] = figures(index);
            let holds =
                overrun.abs() <= 0.1 && p50 <= 5.0 && p99 <= (2.0 * figures(0)[2]).max(100.0);
            println!(
                "{rate:>7} IOPS  {name:<14} {overrun:+7.2}%  lag p50 {p50:9.1} µs  p99 {p99:9.1} µs  {}",
                if holds { "on target" } else { "off target" }
            );
        }
    }
    Ok(())
}

pub fn rate(bench: &Bench) -> Result<()> {
    bench.run("sh -c 'head -c 4M /dev/urandom > file0'")?;
    let synth = |count: u32| {
        bench.run(&format!(
            "iotape synth -o t.iotape --buffered --file-size 4MiB --batch 32 --count {count}"
        ))
    };
    let replay = |mechanism: &str| {
        bench.run(&format!(
            "iotape replay t.iotape --map file0=file0 --mechanism {mechanism} -o r.iotape --json"
        ))
    };
    synth(2_000_000)?;
    bench.run("iotape export t.iotape --format fio -o t.log")?;
    let measure = |subject: &&str| {
        match *subject {
        "bare" => Ok(bench.run(&format!("{} bench peer flat t.iotape file0", bench.this))?.out.trim().parse()?),
        "fio" => bench.fio("", "--read_iolog=t.log --replay_no_stall=1 --invalidate=0 --ioengine=io_uring --iodepth=32 --iodepth_batch_submit=32 --iodepth_batch_complete_min=32"),
        mechanism => Ok(at(&replay(mechanism)?.json()?, "/iops")),
    }
    };
    let [bare, fio, ours, null] =
        interleaved(5, ["bare", "fio", "uring-wait", "null"], measure)?.map(|rate| rate / 1e6);
    println!(
        "cached reads, millions a second: bare loop {bare:.2}, fio {fio:.2}, iotape {ours:.2} ({:.2}× fio, {:.0}% of bare); null {null:.1}",
        ours / fio,
        100.0 * ours / bare
    );
    for count in [5_000_000, 50_000_000] {
        synth(count)?;
        println!("{count} requests through null: {:.0} MB resident", replay("null")?.resident_mb);
    }
    Ok(())
}

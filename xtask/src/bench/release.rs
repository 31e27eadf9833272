//! Today's speed and cost beside the last release's.

use std::cell::Cell;

use anyhow::{Context, Result};

use super::applications;
use super::harness::{Bench, at, interleaved, median, paired};
use crate::setup;
use crate::shell::{quoted, read, run, target};

const LAST_RELEASE: &str = "4acb792";

pub fn build_release() -> Result<String> {
    let source = target("releases")?.join(LAST_RELEASE);
    std::fs::create_dir_all(&source)?;
    let archive = quoted(source.with_extension("tar"));
    read(&format!("git archive -o {archive} {LAST_RELEASE}"))
        .context("this needs the history; run: git fetch --unshallow")?;
    read(&format!("tar -xf {archive} -C {}", quoted(&source)))?;
    run(&format!(
        "env -C {} -u CARGO_TARGET_DIR cargo build --quiet --locked --release",
        quoted(&source)
    ))?;
    Ok(quoted(source.join("target/release/iotape")))
}

pub fn speed(bench: &Bench) -> Result<()> {
    let programs = [build_release()?, bench.iotape.clone()];
    bench.run("sh -c 'head -c 4M /dev/urandom > file0'")?;
    bench.run("iotape synth -o t.iotape --buffered --file-size 4MiB --batch 32 --count 2000000")?;
    bench.run("iotape replay t.iotape --mechanism null -o timed.iotape")?;
    bench.run("iotape export timed.iotape --format csv -o own.csv")?;
    super::importing::write_alibaba(&bench.path("alibaba.csv"), 2_000_000)?;
    for line in [
        "replay t.iotape --map file0=file0 --mechanism uring-wait -o r.iotape",
        "replay t.iotape --mechanism null -o r.iotape",
        "import own.csv -o i.iotape",
        "import alibaba.csv -o i.iotape",
    ] {
        let seconds = |program: &&String| Ok(bench.run(&format!("{program} {line}"))?.seconds);
        let [before, now] = interleaved(7, programs.each_ref(), seconds)?;
        println!("{line}: {now:.2} s, {:.2}× the last release's", now / before);
    }
    Ok(())
}

/// Reports and exports of ten million requests.
pub fn reading(bench: &Bench) -> Result<()> {
    let programs = [build_release()?, bench.iotape.clone()];
    super::analysis::write_trace(bench, 10_000_000)?;
    for (pairs, line) in [
        (5, "stats t.iotape"),
        (5, "report t.iotape"),
        (3, "export t.iotape --format parquet -o exported"),
        (3, "export t.iotape --format perfetto -o exported"),
    ] {
        let resident_mb = Cell::new(0.0);
        let seconds = |program: &&String| {
            // Otherwise the run would pay for freeing the file that it replaces.
            bench.run("rm -f exported")?;
            let measured = bench.run(&format!("{program} {line}"))?;
            if **program == bench.iotape {
                resident_mb.set(measured.resident_mb);
            }
            Ok(measured.seconds)
        };
        let [before, ratio] =
            paired(pairs, programs.each_ref(), seconds, |before, now| now / before)?;
        println!(
            "{line}: {:.2} s and {:.0} MB, {ratio:.2}× the last release's {before:.2} s",
            before * ratio,
            resident_mb.get()
        );
    }
    Ok(())
}

/// What a recording costs MariaDB, which runs flat out on this machine's own disk.
pub fn database(bench: &Bench) -> Result<()> {
    const ROUNDS: usize = 15;
    setup::packages(applications::PACKAGES)?;
    let recorders = [None, Some(build_release()?), Some(bench.iotape.clone())];
    let mut job = applications::mariadb(bench, bench.folder.path())?;
    job.command = job.command.replace("--events=250 --time=0", "--time=2");
    let mut rates = [const { Vec::new() }; 3];
    let mut sizes = [const { Vec::new() }; 3];
    for (round, turn) in (0..ROUNDS).flat_map(|round| (0..3).map(move |turn| (round, turn))) {
        let index = (round + turn) % 3;
        let report = match &recorders[index] {
            Some(recorder) => job.record(bench, recorder, "t.iotape")?,
            None => bench.run(&job.command)?.out,
        };
        rates[index].push(applications::transactions_a_second(&report)?);
        if recorders[index].is_some() {
            let requests = at(&bench.run("iotape stats --json t.iotape")?.json()?, "/requests");
            sizes[index].push(bench.path("t.iotape").metadata()?.len() as f64 / requests);
        }
    }
    println!("untraced: {:.0} transactions a second", median(rates[0].clone()));
    for (index, name) in [(1, "the last release"), (2, "iotape")] {
        let lost = rates[index]
            .iter()
            .zip(&rates[0])
            .map(|(traced, plain)| 100.0 * (1.0 - traced / plain));
        println!(
            "{name}: {:.1}% lost; {:.1} bytes a request",
            median(lost.collect()),
            median(sizes[index].clone())
        );
    }
    Ok(())
}

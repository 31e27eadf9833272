//! The flight recorder, left on MariaDB.

use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::applications::{self, Background};
use super::harness::Bench;
use crate::setup;

const MINUTES: u32 = 30;
const CLIENT: &str = "mariadb --no-defaults --socket=socket test";

fn resident_mb(pid: u32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status.split("VmRSS:").nth(1).and_then(|rest| rest.split_whitespace().next());
    Ok(kib.context("the recorder has ended")?.parse::<f64>()? * 1024.0 / 1e6)
}

/// The server is busy, and its threads and tables come and go.
pub fn half_an_hour(bench: &Bench) -> Result<()> {
    setup::packages(applications::PACKAGES)?;
    let job = applications::mariadb(bench, bench.folder.path())?;
    bench.run(&format!("{CLIENT} -e 'set global thread_cache_size = 0'"))?;
    let server = job.server.as_ref().map_or(0, Background::pid);
    let record = format!("exec {} record -o t.iotape -p {server} --keep 60s 2> said", bench.iotape);
    let mut recorder =
        Background::start(bench, &format!("sh -c {}", shlex::try_quote(&record)?), Signal::INT)?;
    let said = || std::fs::read_to_string(bench.path("said")).unwrap_or_default();
    recorder.until(|| said().contains("recording to"))?;

    let tables =
        r"seq 1 10000000 | sed 's/.*/create table t& select 1 a; drop table t&;\nconnect/'";
    bench.run("mkfifo statements")?;
    let shell = |line: String| {
        Background::start(bench, &format!("sh -c {}", shlex::try_quote(&line)?), Signal::KILL)
    };
    let loads = [
        shell(format!("{tables} > statements"))?,
        shell(format!("exec {CLIENT} < statements"))?,
        Background::start(bench, &job.command.replace("--events=250", "--events=0"), Signal::KILL)?,
    ];
    let mut memory = Vec::new();
    for _ in 0..MINUTES {
        std::thread::sleep(Duration::from_secs(60));
        memory.push(format!("{:.0}", resident_mb(recorder.pid())?));
    }
    let counts = "show global status where variable_name in ('Com_commit', 'Com_drop_table', 'Threads_created')";
    let counts = bench.run(&format!("{CLIENT} -N -e \"{counts}\""))?.out;
    drop(recorder);
    drop(loads);
    let window = bench.run("iotape stats --json t.iotape")?.json()?;
    println!("MB resident after each minute: {}\n{counts}{}", memory.join(" "), said().trim());
    println!(
        "the last window has {} requests by {} threads",
        window["requests"], window["threads"]
    );
    Ok(())
}

/// The CPU that the service takes, beside a server at a third of its greatest load.
pub fn service(bench: &Bench) -> Result<()> {
    const SECONDS: u32 = 20;
    setup::packages(applications::PACKAGES)?;
    let job = applications::mariadb(bench, bench.folder.path())?;
    let server = job.server.as_ref().map_or(0, Background::pid);
    let load = |flags: String| bench.run(&job.command.replace("--events=250 --time=0", &flags));
    let rate = applications::transactions_a_second(&load("--time=5".into())?.out)? / 3.0;
    let line = format!(
        "{} record -o t.iotape -p {server} --keep 60s --trigger-latency 500ms --metrics m.prom",
        bench.iotape
    );
    let mut recorder = Background::start(bench, &line, Signal::INT)?;
    recorder.until(|| bench.path("m.prom").exists())?;
    let reading = || -> Result<[f64; 3]> {
        // The file is written every two seconds.
        std::thread::sleep(Duration::from_millis(2200));
        let page = std::fs::read_to_string(bench.path("m.prom"))?;
        let value = |name: &str| {
            let line = page.lines().find(|line| line.starts_with(name));
            line.and_then(|line| line.rsplit(' ').next()?.parse().ok())
                .context("a metric is missing")
        };
        Ok([
            crate::shell::cpu_seconds(server)?,
            value("iotape_recorder_cpu")?,
            value("iotape_probe_cpu")?,
        ])
    };
    let before = reading()?;
    load(format!("--time={SECONDS} --rate={rate:.0}"))?;
    let after = reading()?;
    let [all, recorder, probes] = [0, 1, 2].map(|part| after[part] - before[part]);
    // The probes run in the server's own time.
    let own = all - probes;
    println!(
        "at {rate:.0} transactions a second the server takes {:.0}% of a CPU; the recorder takes {:.1}% of that, and the probes about {:.1}%",
        100.0 * own / f64::from(SECONDS),
        100.0 * recorder / own,
        100.0 * probes / own
    );
    Ok(())
}

//! What the reasons for long waits add to a recording.

use std::fs::File;

use anyhow::{Context, Result};
use iotape_tracer::{Options, Target, Tracer};
use iotape_traces::{Summary, Writer};

use super::applications;
use super::harness::{Bench, in_rounds};
use crate::setup;

const PAIRS: usize = 50;

/// MariaDB runs flat out on this machine's own disk, and is recorded with them and without in turn.
pub fn cost(bench: &Bench) -> Result<()> {
    setup::packages(applications::PACKAGES)?;
    let mut job = applications::mariadb(bench, bench.folder.path())?;
    job.command = job.command.replace("--events=250 --time=0", "--time=1");
    let pid = job.server.as_ref().context("there is no server")?.pid();
    let [without, with] = in_rounds(PAIRS, [false, true], |&reasons| {
        let mut options = Options::new(Target::Process(pid));
        options.reasons = reasons;
        let tracer = Tracer::attach(&options)?;
        let writer = Writer::new(File::create(bench.path("t.iotape"))?, tracer.header())?;
        let recording = tracer.spawn(writer)?;
        let rate = applications::transactions_a_second(&bench.run(&job.command)?.out)?;
        recording.stop()?.0.finish(&Summary::default())?;
        Ok(rate)
    })?;
    let mut losses = Vec::from_iter(
        with.iter().zip(&without).map(|(with, without)| 100.0 * (1.0 - with / without)),
    );
    losses.sort_by(f64::total_cmp);
    // The ranks that hold the median 19 times in 20.
    let reach = (PAIRS as f64).sqrt().round() as usize;
    let [low, middle, high] =
        [PAIRS / 2 - reach, PAIRS / 2, PAIRS / 2 + reach].map(|rank| losses[rank]);
    println!("reasons lose {middle:.1}% of the transactions ({low:.1} to {high:.1})");
    Ok(())
}

//! How often the counted clock's verdict is right, where the truth is known.

use anyhow::Result;

use super::harness::{Bench, at, median};
use crate::kernels::package;
use crate::shell::{command, quoted};

/// Seven boots make 21 pairs, and so do three more against those.
const ALIKE: usize = 7;
const SLOWER: usize = 3;

/// How many pairs of boots got `verdict`, at a threshold of 2%, and the median change of their throughput.
fn share(bench: &Bench, pairs: &[(usize, usize)], verdict: &str) -> Result<String> {
    let folder = |boot: usize| match boot {
        0 => "out/linux-6.12".into(),
        _ => format!("out/{}-linux-6.12", boot + 1),
    };
    let mut right = 0;
    let mut ratios = Vec::new();
    for &(first, second) in pairs {
        let [first, second] = [first, second].map(folder);
        let line = format!("{} compare {first} {second} --threshold 2% --json", bench.iotape);
        let printed = command(&line)?.current_dir(bench.folder.path()).output()?.stdout;
        let comparison: serde_json::Value = serde_json::from_slice(&printed)?;
        right += usize::from(comparison["verdict"] == verdict);
        let figures = comparison["figures"].as_array().into_iter().flatten();
        let throughput = figures.filter(|row| row["figure"] == "throughput");
        ratios.extend(throughput.map(|row| 1.0 / at(row, "/ratio")));
    }
    Ok(format!("{verdict} in {right} of {}, at {:.3}× as long", pairs.len(), median(ratios)))
}

pub fn rates(bench: &Bench) -> Result<()> {
    let sample = std::fs::canonicalize("traces/samples/mariadb.iotape")?;
    bench.run("iotape synth -o reads.iotape --count 10000 --file-size 16MiB --depth 1")?;
    let kernel = format!("--kernel {}", quoted(package("6.12")?));
    // Each slower disk makes its run about 5% longer.
    for (name, trace, slower) in
        [("reads", "reads.iotape".into(), "22us"), ("MariaDB", quoted(sample), "70us")]
    {
        let latencies = ["20us"; ALIKE].into_iter().chain([slower; SLOWER]);
        let guests = Vec::from_iter(latencies.map(|own| format!("{kernel} --disk-latency {own}")));
        let line = format!(
            "{} kernels {trace} {} --clock counted --runs 5 -o out",
            bench.iotape,
            guests.join(" ")
        );
        // Its exit code is a verdict.
        command(&format!("timeout 900 {line}"))?.current_dir(bench.folder.path()).output()?;
        let alike = (0..ALIKE).flat_map(|second| (0..second).map(move |first| (first, second)));
        let unlike = (0..ALIKE).flat_map(|first| (0..SLOWER).map(move |own| (first, ALIKE + own)));
        println!("{name}, the same kernel: {}", share(bench, &Vec::from_iter(alike), "same")?);
        println!("{name}, a slower disk: {}", share(bench, &Vec::from_iter(unlike), "regression")?);
    }
    Ok(())
}

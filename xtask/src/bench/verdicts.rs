//! How often `compare` and the studies are wrong about real replays.

use anyhow::Result;

use super::harness::Bench;

const SETS: usize = 14;
const DEEP_SETS: usize = 3;
const RUNS: usize = 5;
const DEEPER: &str = "--depth 128";

/// Compares pairs of folders, and prints how often each verdict came.
fn tally(bench: &Bench, what: &str, pairs: &[(String, String)]) -> Result<()> {
    let mut counts = std::collections::BTreeMap::<String, usize>::new();
    for (baseline, candidate) in pairs {
        // The exit code is the verdict too.
        let line = format!("sh -c ' iotape compare {baseline} {candidate} --json || true'");
        let verdict = bench.run(&line)?.json()?["verdict"].to_string();
        *counts.entry(verdict.replace('"', "")).or_default() += 1;
    }
    let counts: Vec<_> =
        counts.iter().map(|(verdict, count)| format!("{count} {verdict}")).collect();
    println!("{what}, of {} pairs: {}", pairs.len(), counts.join(", "));
    Ok(())
}

/// Each set is made whole before the next, as the manual's first example does it.
fn one_after_the_other(bench: &Bench) -> Result<()> {
    let mut identical = Vec::new();
    let mut slower = Vec::new();
    for set in 0..SETS {
        bench.run(&format!("iotape replay t.iotape --runs {RUNS} -o usual{set}"))?;
        identical.extend((0..set).map(|before| (format!("usual{before}"), format!("usual{set}"))));
    }
    for deep in 0..DEEP_SETS {
        bench.run(&format!("iotape replay t.iotape --runs {RUNS} {DEEPER} -o deep{deep}"))?;
        slower.extend((0..SETS).map(|set| (format!("usual{set}"), format!("deep{deep}"))));
    }
    tally(bench, "identical sets, one after the other", &identical)?;
    tally(bench, &format!("against {DEEPER}, one after the other"), &slower)
}

/// Three sides take turns, a run at a time.
fn in_turn(bench: &Bench) -> Result<()> {
    const TRIALS: usize = 20;
    for trial in 0..TRIALS {
        for run in 0..RUNS {
            for (side, setting) in [("a", ""), ("b", ""), ("deep", DEEPER)] {
                std::fs::create_dir_all(bench.path(&format!("turns/{side}{trial}")))?;
                let result = format!("turns/{side}{trial}/{run}.iotape");
                bench.run(&format!("iotape replay t.iotape --keep-files {setting} -o {result}"))?;
            }
        }
    }
    let against = |side: &str| -> Vec<_> {
        (0..TRIALS)
            .map(|trial| (format!("turns/a{trial}"), format!("turns/{side}{trial}")))
            .collect()
    };
    tally(bench, "identical sets, in turn", &against("b"))?;
    tally(bench, &format!("against {DEEPER}, in turn"), &against("deep"))
}

pub fn rates(bench: &Bench) -> Result<()> {
    bench.run(
        "iotape synth -o t.iotape --count 30000 --depth 16 --read-share 70% --file-size 16MiB",
    )?;
    one_after_the_other(bench)?;
    in_turn(bench)
}

/// `--runs auto` between two folders of one disk, as the manual says to use it.
pub fn automatic(bench: &Bench) -> Result<()> {
    bench.run(
        "iotape synth -o t.iotape --count 10000 --depth 16 --read-share 70% --file-size 16MiB",
    )?;
    for (name, sides, trials) in
        [("identical", "--dir a --dir b", 10), ("deeper", "--depth 16,32", 3)]
    {
        let mut outcomes = Vec::new();
        for _ in 0..trials {
            let sweep = bench
                .run(&format!("iotape sweep t.iotape {sides} --runs auto --budget 290s --json"))?;
            let found = sweep.json()?;
            let runs = found["candidates"][0]["runs"].as_array().map_or(0, Vec::len);
            outcomes.push(format!("{} in {:.0} s ({runs} pairs)", found["verdict"], sweep.seconds));
        }
        println!("{name}: {}", outcomes.join(", "));
    }
    Ok(())
}

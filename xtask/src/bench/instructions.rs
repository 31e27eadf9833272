//! The instructions that a recording adds to a request, counted in a guest with one CPU, which the recorder shares.

use std::path::PathBuf;

use anyhow::Result;
use iotape::lab::guest::{EXECUTABLE, Payload};
use serde_json::Value;

use super::counted::boot;
use super::harness::{Bench, at};
use super::recording::CACHED;
use super::release::build_release;
use crate::shell::read;

const ENGINES: [&str; 3] = ["psync", "io_uring", "libaio"];

/// Each engine's run leaves fio's figures, and the CPU times of its parent's threads before and after.
fn jobs() -> String {
    format!(
        "for engine in {}; do cat /proc/$PPID/task/*/schedstat > /out/$0-$engine.before; \
         fio --thread --name=j {CACHED} --ioengine=$engine --runtime=1 --output-format=json --output=/out/$0-$engine; \
         sleep 0.1; cat /proc/$PPID/task/*/schedstat > /out/$0-$engine.after; done",
        ENGINES.join(" ")
    )
}

pub fn added(bench: &Bench) -> Result<()> {
    bench.run(&format!("cp {} released", build_release()?))?;
    let mut payload = Payload::default();
    payload.programs = read("which bash cat fio head sleep")?.lines().map(PathBuf::from).collect();
    payload.programs.push(bench.path("released"));
    let mut script =
        format!("cd /scratch; head -c 4M /dev/zero > small; bash -ec '{}' plain", jobs());
    for (name, program) in [("released", "released"), ("today", EXECUTABLE)] {
        script += &format!(
            "\n{program} record --no-posix -o /tmp/t.iotape -- bash -ec '{}' {name}",
            jobs()
        );
    }
    payload.commands.push(vec!["bash".into(), "-ec".into(), script]);
    let results = boot(bench, "6.12", "", &payload)?;

    let text = |name: String| std::fs::read_to_string(results.path().join(name));
    let cpu_ns = |name: String| -> Result<f64> {
        let first_word = |line: &str| line.split(' ').next().unwrap_or_default().parse::<f64>();
        Ok(text(name)?.lines().map(first_word).sum::<Result<_, _>>()?)
    };
    for engine in ENGINES {
        let each = |run: &str| -> Result<[f64; 2]> {
            let printed = text(format!("{run}-{engine}"))?;
            let report: Value = serde_json::from_str(&printed[printed.find('{').unwrap_or(0)..])?;
            let own = cpu_ns(format!("{run}-{engine}.after"))?
                - cpu_ns(format!("{run}-{engine}.before"))?;
            Ok([
                1e9 / at(&report, "/jobs/0/read/iops"),
                own / at(&report, "/jobs/0/read/total_ios"),
            ])
        };
        let [plain, _] = each("plain")?;
        let [[before, own_before], [now, own]] = [each("released")?, each("today")?];
        println!(
            "{engine}: {plain:.0} instructions a request untraced; iotape adds {:.0}, of which {own:.0} are the recorder's; \
             the last release adds {:.0}, of which {own_before:.0}",
            now - plain,
            before - plain
        );
    }
    Ok(())
}

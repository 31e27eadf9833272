//! How often a slowdown is found where there is one, and where there is none.

use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;

use super::applications::Background;
use super::harness::Bench;
use super::model_disk::{Model, ModelDisk};
use crate::shell::quoted;

const TRIALS: usize = 10;

fn has_slowdown(bench: &Bench) -> Result<bool> {
    let figures = bench.run("iotape stats --json t.iotape")?.json()?;
    let mut findings = figures["findings"].as_array().into_iter().flatten();
    Ok(findings.any(|finding| finding["kind"] == "slowdown"))
}

pub fn rates(bench: &Bench) -> Result<()> {
    let aside = tempfile::tempdir()?;
    let disk = ModelDisk::start(aside.path(), 256 << 20)?;
    let job = |folder: &str| {
        format!(
            "{} record --no-posix -o t.iotape -- fio --thread --name=j --filename={folder}/data --size=32m --direct=1 \
             --rw=randrw --fdatasync=8 --time_based --runtime=3",
            bench.iotape
        )
    };
    let on_model = job(&quoted(&disk.root));
    bench.run(&format!(
        "dd if=/dev/zero of={}/data bs=1M count=32 conv=fsync",
        quoted(&disk.root)
    ))?;
    bench.run("dd if=/dev/zero of=data bs=1M count=32 conv=fsync")?;
    let (mut alarms, mut caught) = (0, 0);
    for _ in 0..TRIALS {
        disk.settle(Model::new(1, 1, 32))?;
        for steady in [&job("."), &on_model] {
            bench.run(steady)?;
            alarms += usize::from(has_slowdown(bench)?);
        }
        std::fs::remove_file(bench.path("t.iotape"))?;
        let mut recorder = Background::start(bench, &on_model, Signal::CONT)?;
        recorder.until(|| bench.path("t.iotape").exists())?;
        for (wait_ms, flush_ms) in [(1500, 10), (700, 1)] {
            std::thread::sleep(Duration::from_millis(wait_ms));
            disk.set(Model::new(1, flush_ms, 32));
        }
        drop(recorder);
        caught += usize::from(has_slowdown(bench)?);
    }
    println!("steady runs with a slowdown: {alarms} of {}", 2 * TRIALS);
    println!("flushes ten times slower for 0.7 s, found: {caught} of {TRIALS}");
    Ok(())
}

//! Records the built-in sample: MariaDB on the model disk, which another process floods for a second.

use std::time::Duration;

use anyhow::Result;
use iotape_traces::{Event, Sink, Summary, Trace, Writer};
use rustix::process::Signal;

use super::applications::{self, Background};
use super::harness::Bench;
use super::model_disk::{Model, ModelDisk};
use crate::shell::quoted;

const SAMPLE: &str = "traces/samples/mariadb.iotape";

pub fn record(bench: &Bench) -> Result<()> {
    crate::setup::packages(applications::PACKAGES)?;
    let aside = tempfile::tempdir()?;
    let disk = ModelDisk::start(aside.path(), 1 << 30)?;
    let job = applications::mariadb(bench, &disk.root)?;
    let root = quoted(&disk.root);
    let flood = format!("fio --thread --name=flood --filename={root}/flood --size=64m --direct=1");
    bench.run(&format!("{flood} --rw=write --bs=1m"))?;
    disk.settle(Model::new(1, 1, 4))?;
    let clients = job.command.replace("--events=250 --time=0", "--time=30");
    let _clients = Background::start(bench, &clients, Signal::KILL)?;
    let server = job.server.as_ref().map_or(0, Background::pid);
    let line =
        format!("{} record -o t.iotape -p {server} --device {root} --duration 4s", bench.iotape);
    let mut recorder = Background::start(bench, &line, Signal::CONT)?;
    recorder.until(|| bench.path("t.iotape").exists())?;
    std::thread::sleep(Duration::from_millis(1500));
    bench.run(&format!(
        "{flood} --rw=read --bs=64k --ioengine=libaio --iodepth=48 --time_based --runtime=1"
    ))?;
    drop(recorder);
    disk.set(Model::INSTANT);
    scrub(&Trace::open(bench.path("t.iotape"))?, &format!("{}/db/", disk.root.display()))
}

/// Leaves out the machine's name and folders. Anonymizing would take the story with them.
fn scrub(trace: &Trace, folder: &str) -> Result<()> {
    let mut header = trace.header().clone();
    header.host.name = None;
    header.command.clear();
    let mut writer = Writer::new(std::fs::File::create(SAMPLE)?, &header)?;
    let mut reader = trace.reader().with_dependencies();
    while reader.next_chunk()?.is_some() {}
    for (id, file) in reader.catalog().files() {
        let mut file = file.clone();
        let name = file.path.rsplit('/').next().unwrap_or_default();
        file.path = file.path.strip_prefix(folder).unwrap_or(name).into();
        writer.event(Event::File(id, file))?;
    }
    let mut reader = trace.reader().with_dependencies();
    while let Some(chunk) = reader.next_chunk()? {
        writer.define_for(&chunk)?;
        for (_, row, dependencies) in chunk.steps.iter() {
            writer.request(row)?;
            dependencies.iter().try_for_each(|&own| writer.event(Event::Dependency(own)))?;
        }
        let waits = chunk.waits.iter().copied().map(Event::Wait);
        let extents = chunk.extents.iter().cloned().map(Event::Extents);
        let loads = chunk.loads.iter().cloned().map(Event::Load);
        let gaps = chunk.gaps.iter().cloned().map(Event::Gap);
        let notes = chunk.notes.iter().filter(|note| !note.private).cloned().map(Event::Note);
        for event in waits.chain(extents).chain(loads).chain(gaps).chain(notes) {
            writer.event(event)?;
        }
    }
    writer.finish(&Summary::default())?;
    Ok(())
}

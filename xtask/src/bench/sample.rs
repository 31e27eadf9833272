//! Records the built-in sample: MariaDB on the model disk, which another process floods for a second.

use std::time::Duration;

use anyhow::Result;
use iotape_traces::rewrite::{self, Copier, Edit, Extent};
use iotape_traces::{Catalog, File, FileId, Note, Trace, Writer};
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

/// Leaves out the machine's folders. Anonymizing would take the story with them.
struct Scrub<'a> {
    folder: &'a str,
}

impl Edit for Scrub<'_> {
    fn file(&mut self, id: FileId, catalog: &Catalog) -> File {
        let mut file = catalog[id].clone();
        let name = file.path.rsplit('/').next().unwrap_or_default();
        file.path = file.path.strip_prefix(self.folder).unwrap_or(name).into();
        file
    }

    fn note(&mut self, note: Note) -> Option<Note> {
        (!note.private).then_some(note)
    }
}

fn scrub(trace: &Trace, folder: &str) -> Result<()> {
    let mut header = trace.header().clone();
    header.host.name = None;
    header.command.clear();
    let mut writer = Writer::new(std::fs::File::create(SAMPLE)?, &header)?;
    let mut copier = Copier::new(Scrub { folder });
    let mut reader = copier.prepare(trace.reader());
    while let Some(chunk) = reader.next_chunk()? {
        copier.chunk(&chunk, &mut writer)?;
    }
    Ok(rewrite::finish(writer, trace, reader.caveats(), Extent::Whole)?)
}

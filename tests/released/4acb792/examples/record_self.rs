//! A service records its own I/O in the background, into a sink of its own. Run it as root.

use std::io::Write;

use iotape_tracer::{Options, Target, Tracer};
use iotape_traces::{Event, FileId, Op, Sink};

/// Counts writes to one file. A real service might feed its metrics instead.
#[derive(Default)]
struct JournalWrites {
    journal: Option<FileId>,
    count: u64,
}

impl Sink for JournalWrites {
    fn event(&mut self, event: Event) -> iotape_traces::Result<()> {
        match event {
            Event::File(id, file) if file.path.ends_with("/journal") => self.journal = Some(id),
            Event::Request(request) => {
                self.count +=
                    u64::from(request.op == Op::Write && Some(request.file) == self.journal)
            }
            _ => {}
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let tracer = Tracer::attach(&Options::new(Target::Process(std::process::id())))?;
    let recording = tracer.spawn(JournalWrites::default())?;

    let folder = tempfile::tempdir()?;
    let mut journal = std::fs::File::create(folder.path().join("journal"))?;
    for _ in 0..200 {
        journal.write_all(b"an entry\n")?;
        std::thread::sleep(std::time::Duration::from_millis(10));
    }

    let (sink, status) = recording.stop()?;
    assert_eq!(status.lost_events, 0);
    println!("{} writes to the journal", sink.count);
    Ok(())
}

//! Where a recording goes: straight to its file, or into a flight recorder's window.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail};
use iotape::lab::Output;
use iotape_tracer::{Error, Firing, Status, Trigger};
use iotape_traces::text::{bytes, plural};
use iotape_traces::{Event, FlightRecorder, Header, IoCounts, NoteKind, Sink, Summary, Writer};

use crate::captures::Captures;
use crate::console::{span, tell, warn};
use crate::input::name_of;
use crate::invoker::{Invoker, create_private};
use crate::record_flags::Args;

const WINDOW_BYTES: u64 = 64 << 20;

pub struct Tape<'a> {
    args: &'a Args,
    header: Header,
    device: (u32, u32),
    /// The file, until it takes its place.
    pending: Option<Output>,
    medium: Medium<'a>,
    counts: IoCounts,
}

enum Medium<'a> {
    File(Box<Writer<File>>),
    Window(Box<Window<'a>>),
}

struct Window<'a> {
    recorder: FlightRecorder,
    asked: Arc<AtomicBool>,
    captures: Captures<'a>,
    trigger: Option<Trigger>,
}

impl<'a> Tape<'a> {
    /// Proves that the output can be written, and leaves any file that is there untouched.
    pub fn prepare(args: &'a Args, header: Header, invoker: Option<&'a Invoker>) -> Result<Self> {
        let output = create_private(&args.output, invoker)?;
        let device = output.file().metadata()?.dev();
        let medium = if let Some(keep) = args.keep {
            let asked = Arc::default();
            signal_hook::flag::register(signal_hook::consts::SIGUSR1, Arc::clone(&asked))?;
            let most_bytes = args.max_size.unwrap_or(WINDOW_BYTES);
            let recorder = FlightRecorder::new(keep, most_bytes);
            let captures = Captures::new(&args.output, invoker, most_bytes);
            let trigger = args.trigger_latency.map(Trigger::on_latency);
            Medium::Window(Box::new(Window { recorder, asked, captures, trigger }))
        } else {
            let mut writer = Writer::new(output.file().try_clone()?, &header)
                .with_context(|| format!("cannot write {}", name_of(&args.output)))?;
            writer.set_size_cap(args.max_size.unwrap_or(u64::MAX));
            Medium::File(Box::new(writer))
        };
        let device = (rustix::fs::major(device), rustix::fs::minor(device));
        Ok(Self {
            args,
            header,
            device,
            pending: args.keep.is_none().then_some(output),
            medium,
            counts: IoCounts::default(),
        })
    }

    /// Puts the file in its place now, so that it survives a crash.
    pub fn start(&mut self) -> Result<()> {
        Ok(self.pending.take().map_or(Ok(()), |output| output.commit().map(drop))?)
    }

    pub fn bytes(&self) -> u64 {
        match &self.medium {
            Medium::File(writer) => writer.bytes_written(),
            Medium::Window(window) => window.recorder.bytes_held(),
        }
    }

    pub fn shares_disk_with(&self, devices: &[(u32, u32)]) -> bool {
        let disk = |number| self.header.host.device(number).map(|device| &device.disk);
        self.args.keep.is_none()
            && disk(self.device).is_some()
            && devices.iter().any(|&device| disk(device) == disk(self.device))
    }

    /// Why the window should be saved now, if it should.
    pub fn trigger(&mut self, status: &Status) -> Option<String> {
        let Medium::Window(window) = &mut self.medium else { return None };
        window.captures.retry();
        if window.asked.swap(false, Ordering::Relaxed) {
            return Some("SIGUSR1 arrived".into());
        }
        Some(match window.trigger.as_mut()?.check(status)? {
            Firing::Slow(time) => format!("a request took {}", span(time)),
            Firing::Stuck(time) => format!("a request had been in flight for {}", span(time)),
        })
    }

    pub fn save(&mut self, reason: &str) -> Result<()> {
        let Medium::Window(window) = &mut self.medium else { return Ok(()) };
        let mut header = self.header.clone();
        header.notes.push(NoteKind::Saved { reason: reason.into() }.into());
        let mut trace = Vec::new();
        window.recorder.save(&header, &mut trace)?;
        window.captures.add(trace, reason);
        Ok(())
    }

    pub fn finish(mut self, status: &Status) -> Result<()> {
        if status.lost_events > 0 {
            let remedy =
                if status.overflowed_events > 0 { "a larger --buffer may help, and " } else { "" };
            warn(format!(
                "{} lost; {remedy}`iotape stats` says when and why",
                plural(status.lost_events, "event")
            ));
        }
        self.counts.shortfall().into_iter().for_each(warn);
        if status.requests == 0 {
            warn("no file I/O was seen");
        }
        if matches!(&self.medium, Medium::Window(window) if window.captures.taken == 0) {
            self.save("the recording ended")?;
        }
        match self.medium {
            Medium::Window(mut window) => window.captures.finish(),
            Medium::File(writer) => {
                let size = close(*writer, &self.args.output)?;
                tell(format!(
                    "wrote {} to {} ({})",
                    plural(status.requests, "request"),
                    name_of(&self.args.output),
                    bytes(size)
                ));
                Ok(())
            }
        }
    }

    /// Ends a recording that the tape itself has stopped. Reaching the size cap is no failure.
    pub fn abort(mut self, error: Error) -> Result<()> {
        self.save("the recording failed")?;
        let name = name_of(&self.args.output);
        match (error, self.medium) {
            (Error::Sink(iotape_traces::Error::SizeCap), Medium::File(mut writer)) => {
                writer.event(Event::Note(NoteKind::SizeCap.into()))?;
                tell(format!(
                    "stopped at the size cap; wrote {name} ({})",
                    bytes(close(*writer, &self.args.output)?)
                ));
                Ok(())
            }
            (error, Medium::Window(mut window)) => {
                window.captures.finish()?;
                bail!("the recording stopped: {error}")
            }
            (error, _) => {
                bail!("the recording stopped: {error}; what {name} holds so far can be read")
            }
        }
    }
}

fn close(writer: Writer<File>, path: &Path) -> Result<u64> {
    let file = writer.finish(&Summary::default()).with_context(|| {
        format!("cannot finish {}, though what it holds can be read", name_of(path))
    })?;
    Ok(file.metadata()?.len())
}

impl Sink for Tape<'_> {
    #[inline(always)]
    fn event(&mut self, event: Event) -> iotape_traces::Result<()> {
        if let Event::Load(sample) = &event {
            sample.counts.iter().for_each(|counts| self.counts.add(counts));
        }
        match &mut self.medium {
            Medium::File(writer) => writer.event(event),
            Medium::Window(window) => window.recorder.event(event),
        }
    }

    fn advance(&mut self, now_ns: u64) -> iotape_traces::Result<()> {
        match &mut self.medium {
            Medium::File(writer) => writer.advance(now_ns),
            Medium::Window(window) => window.recorder.advance(now_ns),
        }
    }

    fn dropped_before(&self) -> u64 {
        match &self.medium {
            Medium::File(_) => 0,
            Medium::Window(window) => window.recorder.dropped_before(),
        }
    }
}

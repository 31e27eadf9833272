//! Where a recording goes: straight to its file, or into a flight recorder's window; and into its metrics.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;
use iotape::lab::Output;
use iotape_tracer::{Error, Status};
use iotape_traces::text::{bytes, plural};
use iotape_traces::{Event, Header, IoCounts, NoteKind, Request, Sink, Summary, Update, Writer};

use super::cost::Cost;
use super::flags::Args;
use super::flight::Flight;
use super::metrics::{Metrics, Own};
use crate::console::{tell, warn};
use crate::input::name_of;
use crate::invoker::{Invoker, create_private};

pub struct Tape<'a> {
    args: &'a Args,
    header: Header,
    device: (u32, u32),
    /// The file, until it takes its place.
    pending: Option<Output>,
    medium: Medium,
    metrics: Option<Metrics>,
    counts: IoCounts,
}

enum Medium {
    File(Box<Writer<File>>),
    Window(Box<Flight>),
}

impl Medium {
    fn own(&self, cost: &Cost) -> Own {
        let (captures, saved_captures) = match self {
            Self::File(_) => (0, 0),
            Self::Window(flight) => (flight.captures.taken, flight.captures.saved()),
        };
        Own { cpu: cost.cpu(), captures, saved_captures }
    }
}

impl<'a> Tape<'a> {
    /// Proves that the output can be written, and leaves any file that is there untouched.
    pub fn prepare(
        args: &'a Args,
        header: Header,
        invoker: Option<Invoker>,
        line: &ProgressBar,
    ) -> Result<Self> {
        let output = create_private(&args.output, invoker.as_ref())?;
        let device = output.file().metadata()?.dev();
        let medium = if let Some(keep) = args.keep {
            ensure!(
                !output.is_standard_output() && output.file().metadata()?.is_file(),
                "--keep saves each capture as a file of its own; give -o a file's name"
            );
            Medium::Window(Box::new(Flight::start(args, keep, &header, invoker, line)?))
        } else {
            let mut writer = Writer::new(output.file().try_clone()?, &header)
                .with_context(|| format!("cannot write {}", name_of(&args.output)))?;
            writer.set_size_cap(args.max_size.unwrap_or(u64::MAX));
            Medium::File(Box::new(writer))
        };
        let start_metrics = |path: &Path| {
            ensure!(
                place_of(path) != place_of(&args.output),
                "-o and --metrics name one file; give each its own"
            );
            Metrics::start(path, args.tracing.name().as_deref().unwrap_or("command"), &header)
        };
        Ok(Self {
            args,
            metrics: args.metrics.as_deref().map(start_metrics).transpose()?,
            header,
            device: (rustix::fs::major(device), rustix::fs::minor(device)),
            pending: args.keep.is_none().then_some(output),
            medium,
            counts: IoCounts::default(),
        })
    }

    /// Puts the file in its place now, so that it survives a crash.
    pub fn start(&mut self) -> Result<()> {
        if let Some(output) = self.pending.take() {
            output.commit()?;
        }
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        match &self.medium {
            Medium::File(writer) => writer.bytes_written(),
            Medium::Window(flight) => flight.recorder.bytes_held(),
        }
    }

    pub fn shares_disk_with(&self, devices: &[(u32, u32)]) -> bool {
        let disk = |number| self.header.host.device(number).map(|device| &device.disk);
        self.args.keep.is_none()
            && disk(self.device).is_some()
            && devices.iter().any(|&device| disk(device) == disk(self.device))
    }

    /// Give it every status.
    pub fn check(&mut self, status: &Status, cost: &Cost) -> Result<()> {
        if let Some(metrics) = &mut self.metrics {
            metrics.refresh(status, || self.medium.own(cost));
        }
        match &mut self.medium {
            Medium::File(_) => Ok(()),
            Medium::Window(flight) => flight.check(status),
        }
    }

    /// `error` is what stopped the recording, if it did not end by itself.
    pub fn finish(mut self, status: &Status, error: Option<Error>, cost: &Cost) -> Result<()> {
        if error.is_none() {
            self.check(status, cost)?;
            self.tell_losses(status);
        }
        let (name, mut own) = (name_of(&self.args.output), self.medium.own(cost));
        let outcome = match (self.medium, error) {
            (Medium::File(writer), None) => close(*writer, &self.args.output).map(|size| {
                tell(format!(
                    "wrote {} to {name} ({})",
                    plural(status.requests, "request"),
                    bytes(size)
                ))
            }),
            (Medium::File(mut writer), Some(Error::Sink(iotape_traces::Error::SizeCap))) => {
                writer.event(Event::Note(NoteKind::SizeCap.into()))?;
                close(*writer, &self.args.output).map(|size| {
                    tell(format!("stopped at the size cap; wrote {name} ({})", bytes(size)))
                })
            }
            (Medium::File(_), Some(error)) => {
                Err(anyhow!("the recording stopped: {error}; what {name} holds so far can be read"))
            }
            (Medium::Window(mut flight), error) => {
                let outcome = match error {
                    None => flight.finish("the recording ended", own.captures == 0),
                    Some(error) => flight
                        .finish("the recording failed", true)
                        .and(Err(anyhow!("the recording stopped: {error}"))),
                };
                own.captures = flight.captures.taken;
                own.saved_captures = flight.captures.saved();
                outcome
            }
        };
        if let Some(metrics) = self.metrics {
            metrics.finish(status, own);
        }
        outcome
    }

    fn tell_losses(&self, status: &Status) {
        if status.lost_events > 0 {
            let remedy =
                if status.overflowed_events > 0 { "a larger --buffer may help, and " } else { "" };
            warn(format!(
                "{} lost; {remedy}`iotape stats` says when and why",
                plural(status.lost_events, "event")
            ));
        }
        if let Some(shortfall) = self.counts.shortfall() {
            warn(shortfall);
        }
        if status.requests == 0 {
            warn("no file I/O was seen");
        }
    }
}

/// The same for all the names of one file, even if that is yet to be made.
fn place_of(path: &Path) -> PathBuf {
    let in_folder = || Some(path.with_file_name(".").canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or(path.into())
}

fn close(writer: Writer<File>, path: &Path) -> Result<u64> {
    let file = writer.finish(&Summary::default()).with_context(|| {
        format!("cannot finish {}, though what it holds can be read", name_of(path))
    })?;
    Ok(file.metadata()?.len())
}

impl Sink for Tape<'_> {
    fn event(&mut self, event: Event) -> iotape_traces::Result<()> {
        if let Event::Load(sample) = &event
            && let Some(counts) = &sample.counts
        {
            self.counts.add(counts);
        }
        if let Some(metrics) = &mut self.metrics {
            metrics.monitor.watch(&event);
        }
        match &mut self.medium {
            Medium::File(writer) => writer.event(event),
            Medium::Window(flight) => flight.recorder.event(event),
        }
    }

    #[inline(always)]
    fn take_request(&mut self, request: &Request) -> iotape_traces::Result<()> {
        if let Some(metrics) = &mut self.metrics {
            metrics.monitor.take_request(request)?;
        }
        match &mut self.medium {
            Medium::File(writer) => writer.take_request(request),
            Medium::Window(flight) => flight.recorder.take_request(request),
        }
    }

    #[inline(always)]
    fn take_update(&mut self, update: Update) -> iotape_traces::Result<()> {
        if let Some(metrics) = &mut self.metrics {
            metrics.monitor.take_update(update)?;
        }
        match &mut self.medium {
            Medium::File(writer) => writer.take_update(update),
            Medium::Window(flight) => flight.recorder.take_update(update),
        }
    }

    fn advance(&mut self, now_ns: u64) -> iotape_traces::Result<()> {
        if let Some(metrics) = &mut self.metrics {
            metrics.monitor.advance(now_ns)?;
        }
        match &mut self.medium {
            Medium::File(writer) => writer.advance(now_ns),
            Medium::Window(flight) => flight.recorder.advance(now_ns),
        }
    }

    fn dropped_before(&self) -> u64 {
        match &self.medium {
            Medium::File(_) => 0,
            Medium::Window(flight) => flight.recorder.dropped_before(),
        }
    }
}

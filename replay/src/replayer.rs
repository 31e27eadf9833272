use std::collections::BTreeSet;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use iotape_traces::{
    Api, Event, Header, Host, Note, Origin, Queue, QueueId, ReplaySettings, Trace, text,
};

use crate::buffers::Arena;
use crate::clock::nanoseconds;
use crate::conduct::Conductor;
use crate::engine::feeder::{Descriptors, Feeder};
use crate::engine::{self, LEAD_NS, Run};
use crate::mechanism::{self, Kin};
use crate::policy::Policy;
use crate::scratch::{Facts, Scratch};
use crate::shape::Shape;
use crate::survey::Survey;
use crate::{Error, Mechanism, Options, Pace, Placement};

/// Buffers beyond the longest request's own, for each queue and for writes.
const SPREAD_BYTES: u64 = 4 << 20;
const MOST_BUFFER_BYTES: u64 = 8 << 30;
/// Rounding may add a block at each end of a request.
const ROUNDING_BYTES: u64 = 128 << 10;

/// What a replay is busy with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Filling the scratch files, or reading them into the cache.
    Filling {
        /// Bytes so far.
        done: u64,
        /// Bytes in all.
        total: u64,
    },
    /// The timed part.
    Replaying {
        /// Requests submitted so far.
        done: u64,
        /// Requests in all.
        total: u64,
    },
}

/// How a run ended. Its figures are in the trace that it wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// How many requests were submitted.
    pub requests: u64,
    /// Whether it stopped before the end of the trace.
    pub interrupted: bool,
    /// A sentence for each request, up to eight, that passed the timeout and so ended the run.
    pub stuck: Vec<String>,
}

/// Opens a queue of a given depth.
pub(crate) type Opener = dyn Fn(u32) -> std::io::Result<Box<dyn mechanism::Queue>> + Send;

/// A trace and its scratch files, ready to be replayed any number of times.
///
/// The scratch files are made by the first run that needs them, and removed on drop.
pub struct Replayer {
    trace: Trace,
    survey: Survey,
    placement: Placement,
    scratch: Option<Scratch>,
    stop: Arc<AtomicBool>,
    on_progress: Box<dyn FnMut(Progress) + Send>,
    header: Header,
    pub(crate) custom_mechanism: Option<(String, Box<Opener>)>,
    pub(crate) custom_policy: Option<Arc<dyn Policy>>,
}

impl Replayer {
    /// Reads the trace through once. Nothing is created yet.
    pub fn new(trace: &Trace, placement: &Placement) -> Result<Self, Error> {
        Ok(Self {
            survey: Survey::of(trace)?,
            trace: trace.clone(),
            placement: placement.clone(),
            scratch: None,
            stop: Arc::default(),
            on_progress: Box::new(drop),
            header: Header::here(Origin::Replay),
            custom_mechanism: None,
            custom_policy: None,
        })
    }

    /// Once `flag` is set, a run submits nothing more, waits for what is in flight, and ends with
    /// a valid partial result.
    pub fn stop_on(&mut self, flag: Arc<AtomicBool>) {
        self.stop = flag;
    }

    /// Has `report` called many times a second, on the thread that calls [`run`](Self::run).
    pub fn on_progress(&mut self, report: impl FnMut(Progress) + Send + 'static) {
        self.on_progress = Box::new(report);
    }

    /// The header that results start from, for adding a command line or what is known of the host.
    pub fn header_mut(&mut self) -> &mut Header {
        &mut self.header
    }

    /// The trace that it replays.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// An upper bound on the bytes that the trace's files span, holes included, after any folding.
    pub fn span_bytes(&self) -> u64 {
        let spans = self.survey.files.values().map(|file| file.extent.saturating_add(2 << 20));
        let longest = self.survey.files.values().map(|file| file.longest + (2 << 20)).sum::<u64>();
        spans
            .fold(0, u64::saturating_add)
            .min(self.placement.fold.map_or(u64::MAX, |fold| fold.saturating_add(longest)))
    }

    /// How many requests the trace has.
    pub fn requests(&self) -> u64 {
        self.survey.requests
    }

    /// The time from its first submit to its last.
    pub fn recorded_span(&self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.survey.last_submit - self.survey.first_submit)
    }

    /// Checks that the scratch files are allowed and will fit, and returns the bytes they need.
    pub fn plan(&mut self) -> Result<u64, Error> {
        if self.scratch.is_none() {
            self.scratch = Some(Scratch::plan(&self.trace, &self.survey, &self.placement)?);
        }
        Ok(self.scratch.as_ref().map_or(0, |scratch| scratch.bytes_needed))
    }

    /// The folder that holds the scratch files, once they are planned.
    pub fn scratch_folder(&self) -> Option<&Path> {
        self.scratch.as_ref()?.folder()
    }

    /// Whether a run with these options can be made here, without making it.
    pub fn check(&mut self, options: &Options) -> Result<(), Error> {
        options.check()?;
        options.mechanism.check()?;
        if options.mechanism != Mechanism::Null {
            self.plan()?;
        }
        match self.why_not_polled().filter(|_| options.mechanism == Mechanism::UringIopoll) {
            Some(reason) => {
                Err(Error::Unsupported { mechanism: options.mechanism.name().into(), reason })
            }
            None => Ok(()),
        }
    }

    /// Replays the trace once, and writes the result to `out` as a trace.
    pub fn run(&mut self, options: &Options, out: impl Write) -> Result<Outcome, Error> {
        let (mut options, mut header) = (options.clone(), self.header.clone());
        if self.custom_mechanism.is_some() {
            // For its shape: a queue for each thread.
            options.mechanism = Mechanism::Sync;
        }
        if self.trace.header().untimed && options.pace != Pace::Max {
            (options.pace, options.speed) = (Pace::Max, 1.0);
            header
                .notes
                .push(Note::new("the trace has no times, so it was replayed with --pace max"));
        }
        self.check(&options)?;
        let is_null = options.mechanism == Mechanism::Null;
        let is_usable = |mechanism: Mechanism| {
            mechanism.check().is_ok()
                && (mechanism != Mechanism::UringIopoll || self.why_not_polled().is_none())
        };
        let verdicts = std::cell::RefCell::new(std::collections::HashMap::new());
        let shape = Shape::of(&self.survey, &options, |mechanism| {
            *verdicts.borrow_mut().entry(mechanism).or_insert_with(|| is_usable(mechanism))
        });
        let run = Arc::new(self.set_up(&shape, &options)?);
        self.describe(&shape, &options, &mut header);

        let (stop, report) = (&self.stop, &mut self.on_progress);
        let mut monitor = |progress| {
            report(progress);
            if stop.load(Ordering::Relaxed) { Err(Error::Stopped) } else { Ok(()) }
        };
        let mut scratch = self.scratch.as_mut().filter(|_| !is_null);
        scratch.iter_mut().try_for_each(|scratch| scratch.reset(options.cache, &mut monitor))?;
        let scratch = scratch.as_deref();
        header.notes.extend(scratch.into_iter().flat_map(|scratch| scratch.notes.clone()));
        let (files, descriptors) = scratch
            .map(|scratch| open_files(&self.survey, &shape, scratch))
            .transpose()?
            .unwrap_or_default();
        let definitions = definitions(&self.survey, &run, scratch)?;

        let (layout, is_raw) = (
            scratch.map(|scratch| &scratch.layout),
            scratch.is_some_and(|scratch| scratch.raw.is_some()),
        );
        let feeder = Feeder {
            survey: &self.survey,
            shape: &shape,
            layout,
            descriptors: &descriptors,
            options: &options,
            is_raw,
        };
        let conductor =
            Conductor { trace: &self.trace, feeder, run: Arc::clone(&run), header, definitions };
        let (outcome, is_abandoned) = conductor.conduct(out, &mut monitor);
        if is_abandoned {
            // The kernel may yet write to these buffers, and a thread may yet use these descriptors.
            std::mem::forget((run, files));
        }
        outcome
    }

    fn set_up(&self, shape: &Shape, options: &Options) -> Result<Run, Error> {
        let is_null = options.mechanism == Mechanism::Null;
        let slack = if self.placement.round { ROUNDING_BYTES } else { 0 };
        let buffers =
            shape.slots.iter().map(|slot| slot.longest.min(self.survey.longest_read)).sum::<u64>();
        if buffers > MOST_BUFFER_BYTES {
            let needed = text::bytes(buffers);
            return Err(Error::Invalid(format!(
                "the trace's queues need {needed} of buffers, and the limit is 8 GiB; cut it with `iotape filter`"
            )));
        }
        let mut kin = Kin::default();
        let mut open = |slot: &crate::shape::Slot| {
            let (queue, api) = match &self.custom_mechanism {
                Some((name, open)) => {
                    let refusal = |cause: std::io::Error| Error::Unsupported {
                        mechanism: name.clone(),
                        reason: cause.to_string(),
                    };
                    (open(slot.depth).map_err(refusal)?, Api::Imported)
                }
                None => (slot.mechanism.open(slot.depth, &mut kin)?, slot.mechanism.api()),
            };
            let stride = slot.longest.next_multiple_of(4096);
            let spread = (stride * u64::from(slot.usual_depth.min(slot.depth)))
                .min(SPREAD_BYTES / shape.slots.len().div_ceil(4) as u64);
            let reads =
                Arena::for_reads(slot.longest.min(self.survey.longest_read) + slack, spread)?;
            let (depth, inline, waiter) = (slot.depth, slot.inline, slot.waiter);
            let (reserved, in_flight, recorded_minimum, tickets, reaper) = Default::default();
            Ok(engine::Slot {
                queue,
                api,
                depth,
                inline,
                waiter,
                reserved,
                in_flight,
                recorded_minimum,
                tickets,
                reads,
                stride,
                reaper,
            })
        };
        let (longest_read, longest_write) =
            (self.survey.longest_read + slack, self.survey.longest_write + slack);
        Ok(Run {
            slots: shape.slots.iter().map(&mut open).collect::<Result<_, Error>>()?,
            posts: (0..shape.workers).map(|_| engine::Post::default()).collect(),
            policy: self.custom_policy.clone().unwrap_or_else(|| Arc::new(options.clone())),
            timer: options.timer,
            is_null,
            sync_reads: Arena::for_reads(
                longest_read,
                (longest_read * shape.workers as u64).min(SPREAD_BYTES),
            )?,
            writes: Arena::for_writes(
                longest_write,
                if self.survey.longest_write > 0 { SPREAD_BYTES } else { 0 },
            )?,
            state: engine::State::default(),
        })
    }

    fn describe(&self, shape: &Shape, options: &Options, header: &mut Header) {
        let with_window = |batch: crate::Batch, window: Option<std::time::Duration>| match (
            &self.custom_policy,
            window,
        ) {
            (Some(_), _) => "custom".into(),
            (None, Some(window)) => {
                format!("{batch} within {}", text::duration(nanoseconds(window)))
            }
            (None, None) => batch.to_string(),
        };
        let used: BTreeSet<_> = shape.slots.iter().map(|slot| slot.mechanism.name()).collect();
        let mut settings = ReplaySettings::default();
        settings.mechanism = match &self.custom_mechanism {
            Some((name, _)) => name.clone(),
            None if used.is_empty() && options.mechanism != Mechanism::Null => "sync".into(),
            None if used.is_empty() => options.mechanism.name().into(),
            None => Vec::from_iter(used).join("+"),
        };
        settings.submit_batch = with_window(options.submit_batch, options.submit_window);
        settings.reap_batch = with_window(options.reap_batch, options.reap_window);
        (settings.pace, settings.speed, settings.depth) =
            (options.pace.to_string(), options.speed, options.depth);
        (settings.timer, settings.cache) = (options.timer.to_string(), options.cache.to_string());
        settings.io = self.placement.io.to_string();
        settings.warmup_ns =
            if options.warmup.is_zero() { 0 } else { LEAD_NS + nanoseconds(options.warmup) };
        header.replay = Some(settings);
        // SAFETY: glibc returns a pointer to a static string that ends in a zero.
        let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
        header.host.libc = Some(format!("glibc {}", version.to_string_lossy()));

        let inherited = self
            .survey
            .caveats
            .losses()
            .into_iter()
            .map(|loss| Note::new(format!("in the input, {loss}")).into_warning());
        let unlinked = (self.survey.linked > 0)
            .then(|| Note::counted("linked requests sent without their links", self.survey.linked));
        header.notes.extend(shape.notes.iter().cloned().chain(inherited).chain(unlinked));
    }

    /// Linux 6.1 quietly falls back on interrupts, so the device is asked beforehand.
    fn why_not_polled(&self) -> Option<String> {
        let scratch = self.scratch.as_ref()?;
        let queued = self.survey.pairs.iter().filter(|(_, lane)| lane.is_some());
        let targets: BTreeSet<_> = queued.map(|(file, _)| scratch.layout.files[file]).collect();
        let host = Host::detect();
        targets.into_iter().find_map(|(target, flags)| {
            if flags & libc::O_DIRECT == 0 {
                return Some("it needs direct I/O; pass --io direct".into());
            }
            let path = scratch.path(target);
            let holder = if path.exists() { &path } else { scratch.folder()? };
            let device = rustix::fs::stat(holder)
                .ok()
                .map(|found| if found.st_rdev != 0 { found.st_rdev } else { found.st_dev })?;
            let device = host.device((rustix::fs::major(device), rustix::fs::minor(device)));
            let name = device.map_or("the target", |device| &device.disk);
            (!device.is_some_and(|device| device.polled)).then(|| {
                format!("{name} has no poll queues; for NVMe, boot with nvme.poll_queues=N")
            })
        })
    }
}

fn open_files(
    survey: &Survey,
    shape: &Shape,
    scratch: &Scratch,
) -> Result<(Vec<std::fs::File>, Descriptors), Error> {
    // glibc runs one request at a time on a descriptor, so each POSIX queue gets its own.
    let posix: Vec<_> = shape
        .slot_of
        .iter()
        .filter(|(_, slot)| shape.slots[**slot].mechanism.api() == Api::Posix)
        .collect();
    let own = survey.pairs.iter().flat_map(|&(file, lane)| {
        posix
            .iter()
            .filter(move |((used, _), _)| Some(*used) == lane)
            .map(move |(_, slot)| (file, Some(**slot)))
    });
    let wanted: BTreeSet<_> = survey.files.keys().map(|&file| (file, None)).chain(own).collect();
    let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    if limit.current.is_some_and(|current| current < wanted.len() as u64 + 512) {
        limit.current = limit.maximum;
        // If it cannot be raised, opening will say so.
        let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, limit);
    }
    let (mut files, mut descriptors) = (Vec::new(), Descriptors::default());
    for key in wanted {
        let file = scratch.open(key.0)?;
        let is_device = file.metadata().is_ok_and(|found| !found.is_file());
        descriptors.insert(key, (file.as_raw_fd(), is_device));
        files.push(file);
    }
    Ok((files, descriptors))
}

/// The result keeps the recorded paths and threads as labels, and says what really stood in.
fn definitions(survey: &Survey, run: &Run, scratch: Option<&Scratch>) -> Result<Vec<Event>, Error> {
    let mut events: Vec<_> =
        survey.catalog.threads().map(|(id, thread)| Event::Thread(id, thread.clone())).collect();
    events.extend(
        (0..).zip(&run.slots).map(|(id, slot)| Event::Queue(QueueId(id), Queue::new(slot.api))),
    );
    for &id in survey.files.keys() {
        let mut file = survey.catalog[id].clone();
        (file.identity, file.filesystem, file.deleted) = (None, None, false);
        if let Some(scratch) = scratch {
            let (target, flags) = scratch.layout.files[&id];
            let facts = Facts::of(&scratch.path(target))?;
            let mut identity = facts.identity;
            // Files that share a raw device are still different files.
            identity.generation = if facts.block_device { target as u32 } else { 0 };
            (file.identity, file.filesystem, file.block_device) =
                (Some(identity), facts.filesystem, facts.block_device);
            (file.open_flags, file.size) =
                (Some(flags as u32), Some(scratch.layout.targets[target].size));
        }
        events.push(Event::File(id, file));
    }
    Ok(events)
}

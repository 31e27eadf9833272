//! Takes a trace through the three steps: plan, run and result.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use iotape_traces::graph::Profile;
use iotape_traces::{Api, Header, Note, NoteKind, Origin, Trace};

use crate::mechanism::{self, SharedPoller};
use crate::plan::application::Application;
use crate::plan::assignment::{Assignment, QueuePlan};
use crate::plan::reach::Reach;
use crate::plan::usage::Usage;
use crate::policy::Policy;
use crate::progress::{Outcome, Progress};
use crate::result::description;
use crate::result::recorder::Recorder;
use crate::run::descriptors::{Descriptors, room_for};
use crate::run::feeder::Feeder;
use crate::run::guard::Guard;
use crate::run::registration::register;
use crate::run::shared::Run;
use crate::scratch::{Layout, Scratch};
use crate::{Cache, Error, Mechanism, Options, Pace, Placement, Setting};

/// Rounding may add a block at each end of a request.
const ROUNDING_BYTES: u64 = 128 << 10;

/// Opens a queue of a given depth.
pub(crate) type Opener = dyn Fn(u32) -> std::io::Result<Box<dyn mechanism::Queue>> + Send;

/// A trace and its scratch files, ready to be replayed any number of times.
///
/// The scratch files are made by the first run that needs them, and removed on drop.
pub struct Replayer {
    trace: Trace,
    usage: Usage,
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
        let usage = Usage::of(trace)?;
        if usage.caveats.count_of(&NoteKind::NoOffsets) > 0 {
            return Err(Error::NoOffsets);
        }
        Ok(Self {
            usage,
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
        // An append adds to its file even where the recording had cut that short in between.
        let spans = self
            .usage
            .files
            .values()
            .map(|file| file.extent.saturating_add(file.appended).saturating_add(2 << 20));
        let longest = self.usage.files.values().map(|file| file.longest + (2 << 20)).sum::<u64>();
        spans
            .fold(0, u64::saturating_add)
            .min(self.placement.fold.map_or(u64::MAX, |fold| fold.saturating_add(longest)))
    }

    /// The bytes of its files that hold data at the start, or are written to. Nothing is created.
    pub fn data_bytes(&self) -> Result<u64, Error> {
        let mut layout = Layout::new(&self.usage, &self.placement)?;
        layout.measure(&self.trace, &self.usage)?;
        Ok(layout.bytes_to_fill().saturating_add(layout.bytes_added()))
    }

    /// How many requests the trace has.
    pub fn requests(&self) -> u64 {
        self.usage.requests
    }

    /// The time from its first submit or query to its last.
    pub fn recorded_span(&self) -> std::time::Duration {
        let last_answer = self.usage.profile.served_ns.map_or(0, |(_, last)| last);
        std::time::Duration::from_nanos(
            self.usage.last_submit.max(last_answer) - self.usage.began(),
        )
    }

    /// What the trace says of its application's clients and CPUs.
    pub fn profile(&self) -> &Profile {
        &self.usage.profile
    }

    /// Checks that the scratch files are allowed and will fit, and returns the bytes they need.
    pub fn plan(&mut self) -> Result<u64, Error> {
        if self.scratch.is_none() {
            let layout = Layout::new(&self.usage, &self.placement)?;
            self.scratch = Some(Scratch::plan(layout, &self.trace, &self.usage, &self.placement)?);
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
        Application::of(&self.usage, &self.usage.resolved(options), 0)?;
        options.mechanism.check()?;
        if options.mechanism != Mechanism::Null {
            self.plan()?;
        }
        self.check_mechanism(options.mechanism)
    }

    /// A warning, if `setting` would have a bearing on none or few of the requests in such a run.
    pub fn shortfall(&self, setting: Setting, options: &Options) -> Option<Note> {
        self.reach(&self.usage.resolved(options)).shortfall(setting)
    }

    /// Replays the trace once, and writes the result to `out` as a trace.
    pub fn run(&mut self, options: &Options, out: impl Write) -> Result<Outcome, Error> {
        let mut header = self.header.clone();
        let mut options = self.usage.resolved(options);
        header.notes.extend(self.reach(&options).notes());
        if self.custom_mechanism.is_some() {
            // For its shape: a queue for each thread.
            options.mechanism = Mechanism::Sync;
        }
        if self.usage.untimed && options.pace != Pace::Max {
            options.pace = Pace::Max;
            options.speed = 1.0;
            header.notes.push(NoteKind::Untimed.into());
        }
        if options.cache == Cache::Recorded && !self.usage.knows_cache {
            options.cache = Cache::Cold;
        }
        header.notes.extend(self.reach(&options).lacks());
        header.recorded.clone_from(&self.usage.recorded);
        let sample_one_in = self.reach(&options).sample_one_in();
        self.check(&options)?;
        let mut usable = HashMap::new();
        let assignment = Assignment::of(&self.usage, &options, |mechanism| {
            *usable.entry(mechanism).or_insert_with(|| self.check_mechanism(mechanism).is_ok())
        })?;
        let mut run = self.open_queues(&assignment, &options)?;

        let mut monitor = |progress| {
            (self.on_progress)(progress);
            if self.stop.load(Ordering::Relaxed) { Err(Error::Stopped) } else { Ok(()) }
        };
        let mut scratch = self.scratch.as_mut().filter(|_| !run.is_null);
        if let Some(scratch) = &mut scratch {
            header.notes.extend(scratch.reset(options.cache, &mut monitor)?);
            run.descriptors = Descriptors::open(&self.usage, &assignment, scratch)?;
            header.notes.extend(register(&mut run, &self.usage, &assignment));
        }
        let scratch = scratch.as_deref();
        if let Some(filesystem) = scratch.and_then(|scratch| scratch.own_cache.clone())
            && matches!(options.cache, Cache::Cold | Cache::Recorded)
        {
            let has_misses = self.usage.has_cold_reads
                || options.cache == Cache::Cold && self.usage.longest_read > 0;
            header.notes.extend(has_misses.then(|| NoteKind::OwnCache { filesystem }.into()));
            options.cache = Cache::Keep;
        }
        let has_real_time = self.usage.queues.values().any(|queue| queue.real_time > 0);
        let feeder = Feeder {
            trace: &self.trace,
            usage: &self.usage,
            assignment: &assignment,
            layout: scratch.map(|scratch| &scratch.layout),
            options: &options,
            lowers_real_time: has_real_time && !mechanism::allows_real_time(),
            sample_one_in,
        };

        let settings = header.replay.insert(description::settings(&feeder, self.placement.io));
        if let Some((name, _)) = &self.custom_mechanism {
            settings.mechanism.clone_from(name);
        }
        if self.custom_policy.is_some() {
            settings.submit_batch = "custom".into();
            settings.reap_batch = "custom".into();
        }
        header.has_turns = settings.clients.is_some();
        header.host.libc = Some(mechanism::libc_version());
        header.notes.extend(description::notes(&feeder));
        let definitions = description::definitions(&feeder, &run, scratch)?;
        let disks = scratch.map(Scratch::disks).unwrap_or_default();
        Recorder { feeder, run: Arc::new(Guard::new(run)), header, definitions, disks }
            .record(out, &mut monitor)
    }

    fn reach<'a>(&'a self, options: &'a Options) -> Reach<'a> {
        Reach { usage: &self.usage, options, io: self.placement.io }
    }

    fn check_mechanism(&self, mechanism: Mechanism) -> Result<(), Error> {
        mechanism.check()?;
        let scratch = self.scratch.as_ref().filter(|_| mechanism == Mechanism::UringIopoll);
        match scratch.and_then(|scratch| scratch.why_not_polled(&self.usage)) {
            Some(reason) => Err(Error::Unsupported { mechanism: mechanism.to_string(), reason }),
            None => Ok(()),
        }
    }

    fn open_queues(&self, assignment: &Assignment, options: &Options) -> Result<Run, Error> {
        // A queue takes up to three descriptors.
        room_for(3 * assignment.slots.len() as u64);
        let mut poller = SharedPoller::default();
        let mut open = |plan: &QueuePlan| match &self.custom_mechanism {
            Some((name, open)) => match open(plan.depth) {
                Ok(queue) => Ok((queue, Api::Imported)),
                Err(cause) => {
                    Err(Error::Unsupported { mechanism: name.clone(), reason: cause.to_string() })
                }
            },
            None => Ok((plan.mechanism.open(plan.depth, &mut poller)?, plan.mechanism.api())),
        };
        let policy = self.custom_policy.clone().unwrap_or_else(|| Arc::new(options.clone()));
        let slack = if self.placement.round { ROUNDING_BYTES } else { 0 };
        Run::new(&self.usage, assignment, options, policy, slack, &mut open)
    }
}

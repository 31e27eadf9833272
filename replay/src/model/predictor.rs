//! Sets up each modelled run, and makes the further ones that its notes and its range come from.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use iotape_traces::stats::{Analysis, MissCurve};
use iotape_traces::{
    Event, FileId, Header, Identity, Modelled, Note, NoteKind, Origin, Recorded, ReplaySettings,
    Sink, Summary, Trace, Writer, text,
};

use super::check;
use super::disk::DiskModel;
use super::engine::Engine;
use super::feed::Feed;
use super::inodes::Files;
use super::output::{DEVICE, Figures, Output};
use super::reading::PageCache;
use super::scenario::Scenario;
use super::storage::{Memory, Storage};
use crate::plan::assignment::Assignment;
use crate::plan::reach::Reach;
use crate::plan::usage::Usage;
use crate::{Cache, Error, IoMode, Options, OptionsFlaw, Pace};

/// So short a time says nothing of a rate.
const BRIEF_NS: u64 = 10_000_000;

/// Predicts from one trace, any number of times. It touches no disk, needs no privileges, and gives the
/// same answer each time.
///
/// ```
/// use iotape_replay::{Predictor, Scenario, Volume};
/// use iotape_traces::{SAMPLE, Trace};
///
/// let predictor = Predictor::new(&Trace::from_bytes(SAMPLE.to_vec())?)?;
/// let length_on = |disk: &str| -> Result<u64, iotape_replay::Error> {
///     let scenario = Scenario::on(disk.parse::<Volume>()?.model()?);
///     Ok(predictor.figures(&scenario)?.duration_ns)
/// };
/// assert!(length_on("custom:read=5ms")? > length_on("custom:read=100us")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Predictor {
    trace: Trace,
    usage: Usage,
    files: Files,
    miss_curve: OnceLock<MissCurve>,
    stop: Arc<AtomicBool>,
}

/// What the runs of one scenario share, whatever their disk.
struct Plan {
    options: Options,
    assignment: Assignment,
    memory: Memory,
}

/// A run that is over.
struct Run {
    figures: Figures,
    /// The direct reads, and those that the application's cache served.
    direct_reads: [u64; 2],
}

impl Figures {
    /// What matters most of them, to end a sentence with.
    fn text(&self) -> String {
        match (self.queries.quantile(0.99), self.keeps_up) {
            (_, Some(false)) => "the server would not keep up".into(),
            (Some(p99), _) => format!("the queries' p99 would be {}", text::duration(p99)),
            (None, _) => format!("the work would take {}", text::duration(self.duration_ns)),
        }
    }
}

impl Predictor {
    /// Reads the trace through once.
    pub fn new(trace: &Trace) -> Result<Self, Error> {
        let usage = Usage::of(trace)?;
        let files = Files::of(trace, &usage)?;
        Ok(Self {
            trace: trace.clone(),
            usage,
            files,
            miss_curve: OnceLock::new(),
            stop: Arc::default(),
        })
    }

    /// Once `flag` is set, a prediction ends with [`Error::Stopped`].
    pub fn stop_on(&mut self, flag: Arc<AtomicBool>) {
        self.stop = flag;
    }

    /// The trace that it predicts from.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// That trace's own figures, if it has latencies.
    pub fn recorded(&self) -> Option<&Recorded> {
        self.usage.recorded.as_ref().filter(|recorded| !recorded.by_op.is_empty())
    }

    /// A sentence for each thing that makes its [figures](Self::figures) rough, whatever the disk. It fails if
    /// they would predict nothing.
    pub fn doubts(&self, scenario: &Scenario) -> Result<Vec<String>, Error> {
        let mut notes = self.header(scenario, &self.plan(scenario)?).notes;
        if let Some(why) = notes.iter().find_map(Note::why_no_prediction) {
            return Err(Error::NoPrediction(why));
        }
        let checked = check::against_counters(&self.trace, &self.usage, &self.files)?;
        if matches!(checked.kind, Some(NoteKind::CountsDiffer { .. })) {
            notes.push(checked);
        }
        Ok(notes.iter().map(ToString::to_string).collect())
    }

    /// Predicts, and keeps only the figures.
    pub fn figures(&self, scenario: &Scenario) -> Result<Figures, Error> {
        let plan = self.plan(scenario)?;
        let (disk, _) = self.steady_state(&plan, &scenario.disk)?;
        self.measure(&plan, &disk)
    }

    /// Predicts, and writes the result to `out` as a trace.
    pub fn run(&self, scenario: &Scenario, mut out: impl Write) -> Result<(), Error> {
        let mut plan = self.plan(scenario)?;
        let (disk, on_bursts) = self.steady_state(&plan, &scenario.disk)?;
        let mut header = self.header(scenario, &plan);
        header.notes.extend(on_bursts);
        if let Some(model) = &mut header.model
            && let Some([quick, slow]) = disk.bounds()
            && self.recorded().is_some()
        {
            let (quick, slow) =
                at_once(|| self.measure(&plan, &quick), || self.measure(&plan, &slow));
            let bounds = [quick?, slow?];
            model.duration_bounds_ns = Some(bounds.each_ref().map(|own| own.duration_ns));
            let [quick, slow] = bounds.map(|own| own.queries.quantile(0.99));
            model.query_p99_bounds_ns = quick.zip(slow).map(Into::into);
        }
        if let Some(bytes) = scenario.memory {
            header.notes.extend(self.on_memory(&mut plan, &disk, bytes)?);
        }

        let mut writer = Writer::new(&mut out as &mut dyn Write, &header)?;
        self.define(&mut writer)?;
        let mut output = Output::default();
        output.writer = Some(writer);
        let check = || check::against_counters(&self.trace, &self.usage, &self.files);
        let (checked, engine) = at_once(check, || self.engine_after(&plan, &disk, output));
        let (Run { figures, .. }, mut engine) = engine?;
        let mut notes = engine.points.notes(&self.usage.profile);
        notes.push(checked?);
        if !figures.is_sustained && figures.keeps_up != Some(false) {
            let [iops, throughput] = figures.demand.map(|rate| rate as u64);
            notes.push(NoteKind::NotSustained { iops, throughput }.into());
        }
        if scenario.memory.is_some() && engine.storage.memory.page_cache.residency.has_overflowed {
            let lack = "its reads are too scattered for the model to fill so large a cache".into();
            notes.push(NoteKind::Lacking { lack }.into());
        }
        if let Some(mut writer) = engine.output.writer.take() {
            for note in notes {
                writer.event(Event::Note(note))?;
            }
            writer.finish(&Summary::default())?;
        }
        Ok(())
    }

    fn plan(&self, scenario: &Scenario) -> Result<Plan, Error> {
        let &Scenario { clients, load, cpus, memory, .. } = scenario;
        let mut options = Options { clients, load, cpus, pace: Pace::Causal, ..Options::default() };
        options.check()?;
        if memory.is_some_and(|bytes| bytes < 1 << 20) {
            return Err(OptionsFlaw::Memory.into());
        }
        if !self.usage.knows_cache {
            options.cache = Cache::Cold;
        }
        let mut assignment = Assignment::of(&self.usage, &options, |_| true)?;
        if self.recorded().is_none() {
            // With no ends, nothing shows what waited for what.
            options.pace = if self.usage.untimed { Pace::Max } else { Pace::Recorded };
            assignment = Assignment::of(&self.usage, &options, |_| true)?;
        }
        Ok(Plan { options, assignment, memory: self.warmed(Memory::of(memory))? })
    }

    fn miss_curve(&self) -> Result<&MissCurve, Error> {
        if let Some(known) = self.miss_curve.get() {
            return Ok(known);
        }
        let curve = Analysis::of(&self.trace)?.miss_curve;
        Ok(self.miss_curve.get_or_init(|| curve))
    }

    /// Where the trace has shown its working set, a cache starts as the trace would leave it.
    fn warmed(&self, memory: Memory) -> Result<Memory, Error> {
        if memory.bytes.is_none() || self.miss_curve()?.is_settled() != Some(true) {
            return Ok(memory);
        }
        let instant = DiskModel::instant();
        let mut storage = Storage::new(&instant, self.files.clone(), memory);
        check::pass_through(&self.trace, &mut storage)?;
        storage.memory.page_cache.residency.begin_again();
        if let Some(cache) = &mut storage.memory.own_cache {
            cache.residency.begin_again();
        }
        Ok(storage.memory)
    }

    /// The disk as it is once this load has gone on for long.
    fn steady_state(
        &self,
        plan: &Plan,
        disk: &DiskModel,
    ) -> Result<(DiskModel, Option<Note>), Error> {
        let Some(bursting) = disk.bursting() else { return Ok((disk.clone(), None)) };
        let figures = self.measure(plan, &bursting)?;
        Ok(match disk.burst_seconds(figures.demand[0], figures.demand[1]) {
            Some(seconds) => {
                let kind = NoteKind::BurstLasts {
                    lasts_ns: (seconds * 1e9) as u64,
                    meanwhile: figures.text(),
                };
                (disk.clone(), Some(kind.into()))
            }
            None => (bursting, Some(NoteKind::BurstHolds.into())),
        })
    }

    fn on_memory(&self, plan: &mut Plan, disk: &DiskModel, bytes: u64) -> Result<Vec<Note>, Error> {
        let mut notes = Vec::new();
        let is_direct = |id: FileId| self.usage.catalog[id].is_direct();
        if self
            .usage
            .files
            .iter()
            .any(|(&id, file)| file.is_real && file.reads > 0 && is_direct(id))
        {
            let own_cache = Some(PageCache::new(Some(bytes)));
            let with_own = self.warmed(Memory { own_cache, ..Memory::of(Some(bytes)) })?;
            let without = std::mem::replace(&mut plan.memory, with_own);
            let (run, _) = self.engine_after(plan, disk, Output::default())?;
            plan.memory = without;
            let [reads, hits] = run.direct_reads;
            let percent = (200 * hits / reads.max(1)).div_ceil(2);
            notes.push(
                NoteKind::CacheInApplication { bytes, percent, then: run.figures.text() }.into(),
            );
        }
        let curve = self.miss_curve()?;
        let has_room = curve.points.last().is_some_and(|all| bytes >= all.cache_bytes / 2);
        if curve.is_settled() == Some(true) {
            notes.push(NoteKind::StartedWarm.into());
        } else if has_room {
            let percent = (100.0 * curve.late_first_touches).round() as u64;
            notes.push(NoteKind::TooShortForMemory { percent }.into());
        }
        Ok(notes)
    }

    fn measure(&self, plan: &Plan, disk: &DiskModel) -> Result<Figures, Error> {
        Ok(self.engine_after(plan, disk, Output::default())?.0.figures)
    }

    fn engine_after<'a>(
        &self,
        plan: &Plan,
        disk: &'a DiskModel,
        output: Output<'a>,
    ) -> Result<(Run, Engine<'a>), Error> {
        let Plan { options, assignment, memory } = plan;
        let storage = Storage::new(disk, self.files.clone(), memory.clone());
        // Of a call's two events, about half falls within it.
        let mut engine = Engine::new(assignment, self.usage.probe_cost_ns / 2, storage, output);
        Feed { trace: &self.trace, usage: &self.usage, assignment, options, stop: &self.stop }
            .run(&mut engine)?;

        let now = engine.now();
        let mut figures = engine.output.finish(now, &mut engine.storage.device)?;
        let mut span_ns = match options.pace {
            Pace::Recorded => self.usage.last_submit - self.usage.first_submit,
            _ => figures.duration_ns,
        };
        if let Some(application) = &assignment.application
            && application.profile.clients.is_some_and(|clients| clients.are_paced)
            && let Some((recorded, p50_ns)) =
                application.profile.queries.zip(figures.queries.quantile(0.5))
        {
            figures.keeps_up =
                Some(recorded.are_kept_up_with(application.load, 0, figures.serving_ns, p50_ns));
            span_ns = (recorded.span_ns as f64 / application.load) as u64 + p50_ns;
        }
        let backlog = engine.storage.backlog();
        figures.least_ns = engine.storage.device.least_time_ns(backlog);
        figures.is_sustained = figures.least_ns <= span_ns + span_ns / 16 + BRIEF_NS;
        let counts = [figures.disk_requests + backlog[0], figures.disk_bytes + backlog[1]];
        figures.demand = counts.map(|count| count as f64 * 1e9 / span_ns.max(BRIEF_NS) as f64);
        let direct_reads = [engine.storage.direct_reads, engine.storage.direct_hits];
        Ok((Run { figures, direct_reads }, engine))
    }

    /// It names no machine and no time, so that it is the same wherever it is made.
    fn header(&self, scenario: &Scenario, plan: &Plan) -> Header {
        let Plan { options, assignment, .. } = plan;
        let disk = &scenario.disk;
        let mut header = Header::new(Origin::Modelled);
        let model = header.model.insert(Modelled::default());
        model.disk = disk.label();
        model.memory_bytes = scenario.memory;
        header.recorded.clone_from(&self.usage.recorded);

        let settings = header.replay.insert(ReplaySettings::default());
        settings.mechanism = "model".into();
        settings.pace = options.pace.to_string();
        settings.speed = 1.0;
        settings.cache = options.cache.to_string();
        for setting in [&mut settings.submit_batch, &mut settings.reap_batch, &mut settings.io] {
            *setting = "recorded".into();
        }
        if let Some(application) = &assignment.application {
            application.describe(settings);
        }
        header.has_turns = settings.clients.is_some();

        let notes = &mut header.notes;
        if disk.bounds().is_some() {
            let unmeasured =
                |dated| NoteKind::Unmeasured { disk: text::shortened(disk.name(), 60), dated };
            notes.push(disk.dated.clone().map_or(NoteKind::LatencyGuessed, unmeasured).into());
        }
        for (key, offered) in &disk.not_offered {
            notes
                .push(NoteKind::NotOffered { key: (*key).into(), offered: offered.clone() }.into());
        }
        notes.extend(self.usage.untimed.then(|| NoteKind::Untimed.into()));
        notes.extend(Reach { usage: &self.usage, options, io: IoMode::Recorded }.lacks());
        notes.extend(self.usage.inherited_notes());
        let is_of_shape = |note: &&Note| {
            matches!(
                note.kind,
                Some(
                    NoteKind::ClientsGuessed { .. }
                        | NoteKind::CrowdedThreads { .. }
                        | NoteKind::AssumedDepth { .. }
                )
            )
        };
        notes.extend(assignment.notes.iter().filter(is_of_shape).cloned());
        header
    }

    fn define(&self, sink: &mut impl Sink) -> Result<(), Error> {
        let catalog = &self.usage.catalog;
        for (id, thread) in catalog.threads() {
            sink.event(Event::Thread(id, thread.clone()))?;
        }
        for (id, queue) in catalog.queues() {
            sink.event(Event::Queue(id, queue.clone()))?;
        }
        for &id in self.usage.files.keys() {
            let mut file = catalog[id].clone();
            let inode = self.files.openings[id.0 as usize].inode as u64 + 1;
            file.identity = Some(Identity::new(DEVICE, inode, 0));
            file.filesystem = None;
            sink.event(Event::File(id, file))?;
        }
        Ok(())
    }
}

/// Runs the first on another thread.
fn at_once<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

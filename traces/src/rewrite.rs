//! The one way in which a trace is copied into another: to filter it, anonymize it, run it as several
//! tenants, or add what an observer saw. Each of those is an [`Edit`].

use std::io::Write;

use rustc_hash::FxHashMap;

use crate::graph::{Profile, Splice, Step};
use crate::{
    Catalog, Caveats, Chunk, Dependency, Event, Extents, File, FileId, Gap, Header, LoadSample,
    Note, NoteKind, Queue, QueueId, Reader, Request, RequestId, Result, Sink, Summary, Thread,
    ThreadId, Trace, Wait, Writer, limits,
};

/// Extents come up to a chunk before their file's first request, which may be left out.
const MOST_UNCLAIMED: usize = 4096;

/// What a copy changes. By default nothing: each method keeps what it is given, and `None` leaves it out.
/// Ids are the original's.
pub trait Edit {
    /// Whether it is the only copy in its trace. If so it keeps the original's ids and wake-ups. If not it gets
    /// ids of its own, and the dependencies that the wake-ups gave, as the rules would mix the copies' threads.
    const IS_ALONE: bool = true;

    /// Takes each row in turn.
    fn request(&mut self, row: Request, _: &Catalog) -> Result<Option<Request>> {
        Ok(Some(row))
    }

    /// Gives a file's entry, when the copy first uses it.
    fn file(&mut self, id: FileId, catalog: &Catalog) -> File {
        catalog[id].clone()
    }

    /// Likewise a thread's.
    fn thread(&mut self, id: ThreadId, catalog: &Catalog) -> Thread {
        catalog[id].clone()
    }

    /// Likewise a queue's.
    fn queue(&mut self, id: QueueId, catalog: &Catalog) -> Queue {
        catalog[id].clone()
    }

    /// Takes a wait.
    fn wait(&mut self, wait: Wait, _: &Catalog) -> Option<Wait> {
        Some(wait)
    }

    /// Whether the copy covers a time, and so has its wake-ups, turns, CPU times and delays.
    fn covers(&self, _time_ns: u64) -> bool {
        true
    }

    /// Whether it is of all the threads. If not it has no turns or CPU times, which do not say whose they are.
    fn keeps_every_thread(&self) -> bool {
        true
    }

    /// Whether it has a thread's own stacks, which name the application's functions.
    fn keeps_stacks_of(&self, _: ThreadId, _: &Catalog) -> bool {
        true
    }

    /// Whether it has the extents of the files that it uses.
    fn keeps_extents(&self) -> bool {
        true
    }

    /// Takes a loss.
    fn gap(&mut self, gap: Gap) -> Option<Gap> {
        Some(gap)
    }

    /// Takes a note.
    fn note(&mut self, note: Note) -> Option<Note> {
        Some(note)
    }

    /// Takes a sample of the disks.
    fn load(&mut self, sample: LoadSample) -> Option<LoadSample> {
        Some(sample)
    }
}

/// Copies chunks through an [`Edit`], and defines what they use.
pub struct Copier<E> {
    /// What it changes.
    pub edit: E,
    files: FxHashMap<FileId, FileId>,
    threads: FxHashMap<ThreadId, ThreadId>,
    queues: FxHashMap<QueueId, QueueId>,
    /// From the first row that has dependencies on.
    splice: Option<Splice<RequestId>>,
    unclaimed: Vec<Extents>,
}

impl<E: Edit> Copier<E> {
    /// A copier that has copied nothing yet.
    pub fn new(edit: E) -> Self {
        Self {
            edit,
            files: FxHashMap::default(),
            threads: FxHashMap::default(),
            queues: FxHashMap::default(),
            splice: None,
            unclaimed: Vec::new(),
        }
    }

    /// Makes a reader give all that this copy needs.
    pub fn prepare(&self, reader: Reader) -> Reader {
        if E::IS_ALONE { reader.with_wake_ups() } else { reader.with_dependencies() }
    }

    /// Copies the next chunk of a [prepared](Self::prepare) reader.
    pub fn chunk(&mut self, chunk: &Chunk, writer: &mut Writer<impl Write>) -> Result<()> {
        if chunk.steps.have_dependencies() {
            self.splice.get_or_insert_default();
        }
        for event in chunk.other_events() {
            self.event(event, chunk.catalog, writer)?;
        }
        // The rest go in one order of time, as they were recorded.
        let mut waits = chunk.waits.iter().copied().peekable();
        let mut wake_ups = chunk.wake_ups.iter().copied().peekable();
        let mut turns = chunk.turns.iter().copied().peekable();
        for step in chunk.steps.iter().map(Some).chain([None]) {
            let time = step.map_or(u64::MAX, |step| step.row.submit);
            while let Some(wait) = waits.next_if(|wait| wait.end <= time) {
                self.event(Event::Wait(wait), chunk.catalog, writer)?;
            }
            loop {
                let turn = turns.next_if(|turn| turn.time_ns <= time);
                let until = turn.map_or(time, |turn| turn.time_ns);
                while let Some(wake_up) = wake_ups.next_if(|wake_up| wake_up.time_ns <= until) {
                    self.event(Event::WakeUp(wake_up), chunk.catalog, writer)?;
                }
                let Some(turn) = turn else { break };
                self.event(Event::Turn(turn), chunk.catalog, writer)?;
            }
            if let Some(step) = step {
                self.step(step, chunk.catalog, writer)?;
            }
        }
        Ok(())
    }

    pub(crate) fn step(
        &mut self,
        step: Step,
        catalog: &Catalog,
        writer: &mut Writer<impl Write>,
    ) -> Result<()> {
        if !step.dependencies.is_empty() || !E::IS_ALONE {
            self.splice.get_or_insert_default();
        }
        let Some(mut row) = self.edit.request(*step.row, catalog)? else {
            if let Some(splice) = &mut self.splice {
                splice.leave_out(step);
            }
            return Ok(());
        };
        row.file = self.file(row.file, catalog, writer)?;
        row.thread = self.thread(row.thread, catalog, writer)?;
        row.queue = row.queue.map(|queue| self.queue(queue, catalog, writer)).transpose()?;
        if !E::IS_ALONE {
            row.delivery = None;
        }
        let id = writer.request(&row)?;
        let Some(splice) = &mut self.splice else { return Ok(()) };
        let is_out_of_reach = |earlier: &RequestId| id.0 - earlier.0 > limits::REACH;
        for link in splice.links(step).iter().filter(|link| !is_out_of_reach(&link.on)) {
            let dependency = Dependency::new(id, link.on, link.milestone, link.delay_ns());
            writer.event(Event::Dependency(dependency))?;
        }
        splice.keep(step, id);
        splice.forget_while(is_out_of_reach);
        Ok(())
    }

    /// There is no catch-all here, so that a new kind of event cannot be dropped or leaked unnoticed.
    pub(crate) fn event(
        &mut self,
        event: Event,
        catalog: &Catalog,
        writer: &mut Writer<impl Write>,
    ) -> Result<()> {
        let keeps_thread_at = |time_ns: u64| E::IS_ALONE && self.edit.covers(time_ns);
        let copy = match event {
            Event::WakeUp(own) => keeps_thread_at(own.time_ns).then_some(event),
            Event::CpuTime(own) => {
                (keeps_thread_at(own.time_ns) && self.edit.keeps_every_thread()).then_some(event)
            }
            Event::Turn(own) => {
                (keeps_thread_at(own.time_ns) && self.edit.keeps_every_thread()).then_some(event)
            }
            Event::Delay(ref own) => {
                (keeps_thread_at(own.start_ns) || keeps_thread_at(own.end_ns)).then_some(event)
            }
            Event::CallStack(ref own) => (keeps_thread_at(own.time_ns)
                && self.edit.keeps_stacks_of(own.thread, catalog))
            .then_some(event),
            // These are running totals, so a part needs those on either side of it.
            Event::Cpu(_) => E::IS_ALONE.then_some(event),
            Event::Wait(wait) => self.wait(wait, catalog, writer)?.map(Event::Wait),
            Event::Extents(extents) => self.extents(extents).map(Event::Extents),
            Event::Gap(gap) => self.edit.gap(gap).map(Event::Gap),
            Event::Note(note) => self.edit.note(note).map(Event::Note),
            Event::Load(sample) => self.edit.load(sample).map(Event::Load),
            // A reader has made steps and a catalog of these.
            Event::File(..)
            | Event::Thread(..)
            | Event::Queue(..)
            | Event::Request(_)
            | Event::Update(_)
            | Event::Dependency(_) => None,
        };
        copy.map_or(Ok(()), |event| writer.event(event))
    }

    fn wait(
        &mut self,
        wait: Wait,
        catalog: &Catalog,
        writer: &mut Writer<impl Write>,
    ) -> Result<Option<Wait>> {
        let Some(wait) = self.edit.wait(wait, catalog) else { return Ok(None) };
        let queue = self.queue(wait.queue, catalog, writer)?;
        Ok(Some(Wait { queue, thread: self.thread(wait.thread, catalog, writer)?, ..wait }))
    }

    fn extents(&mut self, extents: Extents) -> Option<Extents> {
        if !self.edit.keeps_extents() {
            return None;
        }
        if let Some(&file) = self.files.get(&extents.file) {
            return Some(Extents { file, ..extents });
        }
        if self.unclaimed.len() == MOST_UNCLAIMED {
            self.unclaimed.drain(..MOST_UNCLAIMED / 2);
        }
        self.unclaimed.push(extents);
        None
    }

    fn file(
        &mut self,
        id: FileId,
        catalog: &Catalog,
        writer: &mut Writer<impl Write>,
    ) -> Result<FileId> {
        if let Some(&known) = self.files.get(&id) {
            return Ok(known);
        }
        let file = if E::IS_ALONE { id } else { writer.catalog().next_file() };
        writer.event(Event::File(file, self.edit.file(id, catalog)))?;
        self.files.insert(id, file);
        for extents in self.unclaimed.extract_if(.., |extents| extents.file == id) {
            writer.event(Event::Extents(Extents { file, ..extents }))?;
        }
        Ok(file)
    }

    fn thread(
        &mut self,
        id: ThreadId,
        catalog: &Catalog,
        writer: &mut Writer<impl Write>,
    ) -> Result<ThreadId> {
        if let Some(&known) = self.threads.get(&id) {
            return Ok(known);
        }
        let thread = if E::IS_ALONE { id } else { writer.catalog().next_thread() };
        writer.event(Event::Thread(thread, self.edit.thread(id, catalog)))?;
        self.threads.insert(id, thread);
        Ok(thread)
    }

    fn queue(
        &mut self,
        id: QueueId,
        catalog: &Catalog,
        writer: &mut Writer<impl Write>,
    ) -> Result<QueueId> {
        if let Some(&known) = self.queues.get(&id) {
            return Ok(known);
        }
        let queue = if E::IS_ALONE { id } else { writer.catalog().next_queue() };
        writer.event(Event::Queue(queue, self.edit.queue(id, catalog)))?;
        self.queues.insert(id, queue);
        Ok(queue)
    }
}

/// How much of the original a copy is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// All of it.
    Whole,
    /// Less or other than that, up to this time. The cost of the whole run is not its own.
    Until(u64),
}

/// Ends a copy of `original`, whose reader met `caveats`, so that it admits to the same faults and lasts as long.
pub fn finish(
    mut writer: Writer<impl Write>,
    original: &Trace,
    caveats: &Caveats,
    extent: Extent,
) -> Result<()> {
    let end_ns = if let Extent::Until(end_ns) = extent { end_ns } else { u64::MAX };
    writer.advance(original.last_ns().min(end_ns))?;
    if let Some(note) = NoteKind::DamagedChunksLeftOut.times(caveats.damaged_chunks) {
        writer.event(Event::Note(note))?;
    }
    match original.summary().cloned() {
        Some(summary) if caveats.damaged_chunks == 0 => {
            let cpu = if extent == Extent::Whole { summary.cpu } else { None };
            writer.finish(&Summary { cpu, ..summary }).map(drop)
        }
        _ => writer.abandon(),
    }
}

/// Says in a copy's header what it loses by having none of the trace's turns.
pub(crate) fn drop_turns(header: &mut Header, trace: &Trace) -> Result<()> {
    if header.has_turns {
        let profile = Profile::of(trace)?;
        header.has_turns = profile.clients.is_none() && !profile.is_pipelined;
        let are_paced = profile.clients.is_some_and(|clients| clients.are_paced);
        header.notes.extend(are_paced.then(|| NoteKind::QueriesDropped.into()));
    }
    Ok(())
}

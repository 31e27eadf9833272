//! Runs the tracer beside a replay, and adds what it saw to the result.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::path::PathBuf;

use iotape_replay::{Options, Outcome, Replayer};
use iotape_tracer::{Target, Tracer};
use iotape_traces::rewrite::{self, Copier, Edit, Extent};
use iotape_traces::{
    Api, Catalog, Chunk, Delay, Event, Flags, Gap, Note, NoteKind, Op, Reader, Request, Sink,
    Summary, ThreadId, Trace, Work, Writer,
};

use super::Result;
use super::output::{temporary, to_temporary};

/// A delay's times are rounded by up to this.
const TICK_NS: u64 = 1024;

/// What the two traces agree on about a request: operation, inode, offset and length.
type Key = (Op, u64, u64, u64);

fn key(request: &Request, catalog: &Catalog) -> Key {
    let file = &catalog[request.file];
    // The tracer sees a raw device's offsets, and the result has each file's own.
    let offset = if file.block_device || request.op.syncs() { 0 } else { request.offset };
    (
        request.op,
        file.identity.map_or(0, |identity| identity.inode),
        offset,
        if request.op.syncs() { 0 } else { request.length },
    )
}

pub fn replay(
    replayer: &mut Replayer,
    options: &Options,
    devices: &[PathBuf],
    out: impl Write,
) -> Result<Outcome> {
    replayer.check(options)?;
    let mut tracing = iotape_tracer::Options::new(Target::Process(std::process::id()));
    tracing.devices = devices.into();
    tracing.predicts = false;
    tracing.probes = iotape_tracer::ProbeSet::Quick;
    tracing.posix = matches!(options.mechanism.api(), Api::Posix | Api::Imported);
    let tracer = Tracer::attach(&tracing)?;
    let observer = Writer::new(temporary()?, tracer.header())?;
    let (recording, replayed) = (tracer.spawn(observer)?, temporary()?);
    let outcome = replayer.run(options, to_temporary(&replayed))?;
    let observed = Trace::from_file(recording.stop()?.0.finish(&Summary::default())?)?;
    join(&Trace::from_file(replayed)?, &observed, out)?;
    Ok(outcome)
}

/// One of the replay's own threads.
#[derive(Default)]
struct Worker {
    /// The thread of the result whose request it made last.
    stands_for: Option<ThreadId>,
    /// Those since that request.
    delays: VecDeque<Delay>,
}

impl Worker {
    /// Gives up its delays that began before `time`, as those of the thread that it stood for.
    fn hand_over(&mut self, time: u64, news: &mut Vec<Event>) {
        while let Some(mut delay) = self.delays.pop_front_if(|delay| delay.start_ns < time) {
            if let Some(thread) = self.stands_for {
                delay.thread = thread;
                news.push(Event::Delay(delay));
            }
        }
    }
}

/// The tracer's requests, in the replay's time.
struct Sightings {
    reader: Reader,
    /// How much earlier the tracer's clock started.
    lead: u64,
    waiting: VecDeque<(Key, Request)>,
    /// Gaps, delays, and what the block layer's probes have added.
    news: Vec<Event>,
    /// The replay's length.
    length_ns: u64,
    /// What was seen of each row of the chunk that is being copied.
    seen: VecDeque<Option<Request>>,
    /// By the tracer's ids.
    threads: HashMap<ThreadId, Worker>,
}

fn bears_on_result(note: &&Note) -> bool {
    matches!(
        note.kind,
        Some(
            NoteKind::BlockHookRefused { .. }
                | NoteKind::NoCompletionHook { .. }
                | NoteKind::CompletionProbeSkipped
                | NoteKind::Untied
                | NoteKind::Undivided
                | NoteKind::ReasonsRefused { .. }
        )
    )
}

impl Sightings {
    /// Returns false at the end.
    fn read_on(&mut self) -> iotape_traces::Result<bool> {
        let Some(chunk) = self.reader.next_chunk()? else { return Ok(false) };
        self.waiting.extend(chunk.requests.iter().map(|seen| (key(seen, chunk.catalog), *seen)));
        let moved = |time: u64| time.saturating_sub(self.lead);
        for mut delay in chunk.delays.iter().filter(|own| own.start_ns >= self.lead).cloned() {
            delay.start_ns = moved(delay.start_ns);
            delay.end_ns = moved(delay.end_ns);
            if delay.end_ns > self.length_ns {
                continue;
            } else if delay.is_worker {
                self.news.push(Event::Delay(delay));
            } else {
                self.threads.entry(delay.thread).or_default().delays.push_back(delay);
            }
        }
        for gap in chunk.gaps {
            self.news.push(Event::Gap(Gap::new(
                moved(gap.start_ns),
                moved(gap.end_ns),
                gap.events,
                &gap.cause,
            )));
        }
        self.news.extend(chunk.notes.iter().filter(bears_on_result).cloned().map(Event::Note));
        // An earlier one has the filling of the scratch files in it.
        for sample in chunk.loads.iter().filter(|sample| sample.start_ns >= self.lead) {
            let mut sample = sample.clone();
            sample.start_ns = moved(sample.start_ns);
            sample.end_ns = moved(sample.end_ns);
            // The replay has the public counters already.
            sample.devices.retain(|load| load.shares.is_some());
            for load in &mut sample.devices {
                load.all = Work::default();
                load.busy_ns = 0;
                load.flushes = 0;
                load.flush_ns = 0;
            }
            let is_wanted = !sample.is_empty() && sample.start_ns < self.length_ns;
            self.news.extend(is_wanted.then_some(Event::Load(sample)));
        }
        Ok(true)
    }

    /// Finds each of a chunk's rows beforehand, since a thread's delays must be written before its next request.
    fn look_ahead(&mut self, chunk: &Chunk) -> iotape_traces::Result<()> {
        for step in chunk.steps.iter() {
            let seen = self.of(step.row, key(step.row, chunk.catalog))?;
            if let Some(seen) = &seen {
                let worker = self.threads.entry(seen.thread).or_default();
                worker.hand_over(step.row.submit.saturating_sub(TICK_NS), &mut self.news);
                worker.stands_for = Some(step.row.thread);
            }
            self.seen.push_back(seen);
        }
        Ok(())
    }

    /// The oldest like request that the kernel took up while this one was in flight.
    fn of(&mut self, request: &Request, wanted: Key) -> iotape_traces::Result<Option<Request>> {
        let (from, to) = (
            request.submit + self.lead,
            request.end().or(request.accept).unwrap_or(request.submit) + self.lead,
        );
        while self.waiting.pop_front_if(|(_, seen)| seen.submit < from).is_some() {}
        let mut searched = 0;
        loop {
            let lies_within = |seen: &Request| {
                seen.submit >= from && (request.reap.is_none() || seen.complete <= Some(to))
            };
            let fits = |(key, seen): &(Key, Request)| {
                // A file that the run made has no inode in the result.
                let is_alike = *key == wanted || wanted == (key.0, 0, key.2, key.3);
                is_alike && lies_within(seen) || seen.submit > to
            };
            if let Some(index) =
                self.waiting.iter().skip(searched).position(fits).map(|index| searched + index)
            {
                return Ok((self.waiting[index].1.submit <= to)
                    .then(|| self.waiting.remove(index))
                    .flatten()
                    .map(|(_, seen)| seen));
            }
            searched = self.waiting.len();
            if !self.read_on()? {
                return Ok(None);
            }
        }
    }
}

impl Edit for Sightings {
    fn request(&mut self, mut row: Request, _: &Catalog) -> iotape_traces::Result<Option<Request>> {
        // The tracer knows no more of when a synchronous call ended than the replay does.
        let adds = |seen: &Request| !row.api.is_synchronous() || seen.block.is_some();
        if let Some(seen) = self.seen.pop_front().flatten().filter(adds) {
            row.complete = seen.complete.map(|time| time - self.lead);
            row.block = seen.block;
            row.flags |= seen.flags & (Flags::CQE_TIME | Flags::IO_WQ);
        }
        Ok(Some(row))
    }
}

fn join(replayed: &Trace, observed: &Trace, out: impl Write) -> Result<()> {
    let mut header = replayed.header().clone();
    header.probes.clone_from(&observed.header().probes);
    header.has_reasons = observed.header().has_reasons;
    header.notes.extend(observed.header().notes.iter().filter(bears_on_result).cloned());
    let started = |trace: &Trace| trace.header().started_monotonic_ns.unwrap_or(0);
    let mut copier = Copier::new(Sightings {
        reader: observed.reader().with_wake_ups(),
        lead: started(replayed).saturating_sub(started(observed)),
        waiting: VecDeque::new(),
        news: Vec::new(),
        length_ns: replayed.last_ns(),
        seen: VecDeque::new(),
        threads: HashMap::new(),
    });
    let mut writer = Writer::new(out, &header)?;
    let mut reader = copier.prepare(replayed.reader());
    while let Some(chunk) = reader.next_chunk()? {
        copier.edit.look_ahead(&chunk)?;
        copier.edit.news.drain(..).try_for_each(|event| writer.event(event))?;
        copier.chunk(&chunk, &mut writer)?;
    }
    let mut sightings = copier.edit;
    while sightings.read_on()? {
        sightings.waiting.clear();
    }
    for worker in sightings.threads.values_mut() {
        worker.hand_over(u64::MAX, &mut sightings.news);
    }
    sightings.news.into_iter().try_for_each(|event| writer.event(event))?;
    Ok(rewrite::finish(writer, replayed, reader.caveats(), Extent::Whole)?)
}

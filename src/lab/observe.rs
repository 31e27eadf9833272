//! Runs the tracer beside a replay, and adds what it saw to the result.

use std::collections::VecDeque;
use std::fs::File;

use iotape_replay::{Options, Outcome, Replayer};
use iotape_tracer::{Target, Tracer};
use iotape_traces::{
    Api, Catalog, Event, Flags, Gap, Op, Reader, Request, Sink, Summary, Trace, Writer,
};

use super::Result;
use super::output::temporary;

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

pub fn replay(replayer: &mut Replayer, options: &Options, out: &File) -> Result<Outcome> {
    replayer.check(options)?;
    let mut tracing = iotape_tracer::Options::new(Target::Process(std::process::id()));
    tracing.async_only = true;
    tracing.predicts = false;
    tracing.posix = matches!(options.mechanism.api(), Api::Posix | Api::Imported);
    let tracer = Tracer::attach(&tracing)?;
    let observer = Writer::new(temporary()?, tracer.header())?;
    let (recording, replayed) = (tracer.spawn(observer)?, temporary()?);
    let outcome = replayer.run(options, &replayed)?;
    let observed = Trace::from_file(recording.stop()?.0.finish(&Summary::default())?)?;
    join(&Trace::from_file(replayed)?, &observed, out)?;
    Ok(outcome)
}

/// The tracer's requests, in the replay's time.
struct Sightings {
    reader: Reader,
    /// How much earlier the tracer's clock started.
    lead: u64,
    waiting: VecDeque<(Key, Request)>,
    gaps: Vec<Gap>,
}

impl Sightings {
    /// The oldest like request that the kernel took up while this one was in flight.
    fn of(&mut self, request: &Request, wanted: Key) -> Result<Option<Request>> {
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
            let Some(chunk) = self.reader.next_chunk()? else { return Ok(None) };
            self.waiting
                .extend(chunk.requests.iter().map(|seen| (key(seen, chunk.catalog), *seen)));
            let moved = |time: u64| time.saturating_sub(self.lead);
            self.gaps.extend(chunk.gaps.iter().map(|gap| {
                Gap::new(moved(gap.start_ns), moved(gap.end_ns), gap.events, &gap.cause)
            }));
        }
    }
}

fn join(replayed: &Trace, observed: &Trace, out: &File) -> Result<()> {
    let mut header = replayed.header().clone();
    header.probes.clone_from(&observed.header().probes);
    let lead = header
        .started_monotonic_ns
        .unwrap_or(0)
        .saturating_sub(observed.header().started_monotonic_ns.unwrap_or(0));
    let mut sightings =
        Sightings { reader: observed.reader(), lead, waiting: VecDeque::new(), gaps: Vec::new() };
    let (mut writer, mut reader) = (Writer::new(out, &header)?, replayed.reader());
    while let Some(chunk) = reader.next_chunk()? {
        writer.define_for(&chunk)?;
        for mut request in chunk.steps.rows().iter().copied() {
            if request.api != Api::Sync
                && let Some(seen) = sightings.of(&request, key(&request, chunk.catalog))?
            {
                request.complete = seen.complete.map(|time| time - lead);
                request.flags |= seen.flags & (Flags::CQE_TIME | Flags::IO_WQ);
            }
            writer.request(&request)?;
        }
        let (waits, samples) = (
            chunk.waits.iter().copied().map(Event::Wait),
            chunk.cpu.iter().copied().map(Event::Cpu),
        );
        let (notes, gaps) = (
            chunk.notes.iter().cloned().map(Event::Note),
            sightings.gaps.drain(..).map(Event::Gap),
        );
        waits.chain(samples).chain(notes).chain(gaps).try_for_each(|event| writer.event(event))?;
    }
    writer.advance(replayed.last_ns())?;
    writer.finish(&replayed.summary().cloned().unwrap_or_default())?;
    Ok(())
}

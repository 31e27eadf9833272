//! Copies part of a trace, or all of it without its names.

use std::hash::Hash;
use std::io::Write;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::splice::Splice;
use crate::window::Window;
use crate::{
    Catalog, Caveats, Error, Event, File, FileId, Flags, Header, LoadSample, NoteKind, Op, QueueId,
    Request, Result, Sink, Thread, ThreadId, Trace, Writer,
};

/// Which requests to keep. An empty list keeps all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Those submitted this long after the trace's first, or later.
    pub from: Option<Duration>,
    /// Those submitted before this.
    pub to: Option<Duration>,
    /// Those of these processes.
    pub pids: Vec<u32>,
    /// Those whose path matches one of these globs. `*` matches across `/`.
    pub paths: Vec<String>,
    /// Those that do one of these.
    pub ops: Vec<Op>,
    /// Replaces paths, host and process names, command lines, and process and inode numbers. Leaves
    /// out the neighbours.
    pub anonymize: bool,
}

/// What a filter kept.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Kept {
    /// Requests written.
    pub requests: u64,
    /// Requests in the input.
    pub out_of: u64,
    /// What the input lacks, as the output does too.
    pub caveats: Caveats,
}

/// Numbers values from 1, in the order that they are first seen.
fn alias<T: Hash + Eq>(aliases: &mut FxHashMap<T, u32>, value: T) -> u32 {
    let next = aliases.len() as u32 + 1;
    *aliases.entry(value).or_insert(next)
}

/// Defines files, threads and queues in the output as they are first used.
#[derive(Default)]
struct Definitions {
    anonymize: bool,
    files: FxHashSet<FileId>,
    threads: FxHashSet<ThreadId>,
    queues: FxHashSet<QueueId>,
    paths: FxHashMap<String, u32>,
    containers: FxHashMap<String, u32>,
    inodes: FxHashMap<(u64, u32), u32>,
    tasks: FxHashMap<u32, u32>,
}

impl Definitions {
    fn file(&mut self, id: FileId, catalog: &Catalog, sink: &mut impl Sink) -> Result<()> {
        if !self.files.insert(id) {
            return Ok(());
        }
        let mut file: File = catalog[id].clone();
        if self.anonymize {
            file.path = format!("file{}", alias(&mut self.paths, file.path));
            file.container = file
                .container
                .map(|name| format!("container{}", alias(&mut self.containers, name)));
            if let Some(identity) = &mut file.identity {
                (identity.inode, identity.generation) =
                    (alias(&mut self.inodes, (identity.inode, identity.generation)).into(), 0);
            }
        }
        sink.event(Event::File(id, file))
    }

    fn user(
        &mut self,
        id: ThreadId,
        queue: Option<QueueId>,
        catalog: &Catalog,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if self.threads.insert(id) {
            let mut thread: Thread = catalog[id].clone();
            if self.anonymize {
                let [pid, tid] = [thread.pid, thread.tid]
                    .map(|task| task.map(|task| alias(&mut self.tasks, task)));
                thread = Thread { pid, tid, name: String::new() };
            }
            sink.event(Event::Thread(id, thread))?;
        }
        queue
            .filter(|&queue| self.queues.insert(queue))
            .map_or(Ok(()), |queue| sink.event(Event::Queue(queue, catalog[queue].clone())))
    }
}

impl Filter {
    fn cuts(&self) -> bool {
        self.from.is_some()
            || self.to.is_some()
            || !self.pids.is_empty()
            || !self.paths.is_empty()
            || !self.ops.is_empty()
    }

    /// Advice goes with the reads that it is about, and a clone's source with the clone.
    fn keeps(&self, op: Op) -> bool {
        let principal = match op {
            Op::Advise => Op::Read,
            Op::CloneSource => Op::Clone,
            op => op,
        };
        self.ops.is_empty() || self.ops.contains(&op) || self.ops.contains(&principal)
    }

    /// The kernel's counts are for all the traced processes and their files, and say nothing of a part.
    fn load(&self, mut sample: LoadSample) -> LoadSample {
        if self.anonymize {
            sample.neighbours.clear();
        }
        sample
            .counts
            .take_if(|_| !self.pids.is_empty() || !self.paths.is_empty() || !self.ops.is_empty());
        sample
    }

    fn header(&self, mut header: Header) -> Header {
        if self.cuts() {
            header.notes.push(NoteKind::PartOfLargerTrace.into());
            header.recorded = None;
        }
        if self.anonymize {
            (header.host.name, header.started_unix_ns, header.started_monotonic_ns) =
                (None, None, None);
            header.command.clear();
            header.notes.retain(|note| !note.private);
        }
        header
    }

    /// Writes what it keeps of `trace` to `out`. Times stay as they are.
    pub fn apply(&self, trace: &Trace, out: impl Write) -> Result<Kept> {
        let invalid = |error: globset::Error| Error::Invalid(format!("--path: {error}"));
        let globs = self
            .paths
            .iter()
            .map(|glob| globset::Glob::new(glob))
            .collect::<Result<Vec<_>, _>>()
            .map_err(invalid)?;
        let globs = globset::GlobSet::new(globs).map_err(invalid)?;
        let window = Window::of(trace, self.from, self.to)?;
        let times = &window.times;
        let has_process = |thread: &Thread| {
            self.pids.is_empty() || thread.pid.is_some_and(|pid| self.pids.contains(&pid))
        };

        let mut writer = Writer::new(out, &self.header(trace.header().clone()))?;
        let mut reader = window.reader(trace).with_dependencies();
        let mut splice = None;
        // Extents may come a chunk before their file's first request.
        let mut unclaimed = Vec::new();
        let mut kept = Kept::default();
        let mut matching = FxHashMap::default();
        let mut defined = Definitions { anonymize: self.anonymize, ..Definitions::default() };
        while let Some(chunk) = reader.next_chunk()? {
            let catalog = chunk.catalog;
            let mut is_wanted = |request: &Request| {
                times.contains(&request.submit)
                    && !request.flags.contains(Flags::REJECTED)
                    && self.keeps(request.op)
                    && has_process(&catalog[request.thread])
                    && *matching.entry(request.file).or_insert_with(|| {
                        globs.is_empty() || globs.is_match(&catalog[request.file].path)
                    })
            };
            if chunk.steps.have_dependencies() {
                splice.get_or_insert_with(Splice::default);
            }
            for (id, request, dependencies) in chunk.steps.iter() {
                let mut copy = None;
                if is_wanted(request) {
                    defined.file(request.file, catalog, &mut writer)?;
                    defined.user(request.thread, request.queue, catalog, &mut writer)?;
                    copy = Some(writer.request(request)?);
                    kept.requests += u64::from(request.counts());
                }
                let Some(splice) = &mut splice else { continue };
                for dependency in splice.next(id, request, dependencies, copy) {
                    writer.event(Event::Dependency(dependency))?;
                }
            }
            // Extents are as they were at the start, and a later part has written over them.
            unclaimed.extend(chunk.extents.iter().filter(|_| self.from.is_none()).cloned());
            for extents in unclaimed.extract_if(.., |own| defined.files.contains(&own.file)) {
                writer.event(Event::Extents(extents))?;
            }
            unclaimed.drain(..unclaimed.len().saturating_sub(256));
            kept.out_of += chunk.requests.len() as u64;
            for wait in chunk
                .waits
                .iter()
                .filter(|wait| times.contains(&wait.end) && has_process(&catalog[wait.thread]))
            {
                if defined.queues.contains(&wait.queue) {
                    defined.user(wait.thread, None, catalog, &mut writer)?;
                    writer.event(Event::Wait(*wait))?;
                }
            }
            let gaps = chunk
                .gaps
                .iter()
                .filter(|gap| gap.end_ns >= times.start && gap.start_ns < times.end)
                .cloned()
                .map(Event::Gap);
            let notes = chunk
                .notes
                .iter()
                .filter(|note| !(self.anonymize && note.private))
                .cloned()
                .map(Event::Note);
            let loads = chunk
                .loads
                .iter()
                .filter(|load| load.end_ns > times.start && load.start_ns < times.end);
            gaps.chain(notes)
                .chain(loads.map(|load| Event::Load(self.load(load.clone()))))
                .chain(chunk.cpu.iter().copied().map(Event::Cpu))
                .try_for_each(|event| writer.event(event))?;
        }
        kept.out_of = kept.out_of.saturating_add(reader.passed_over());
        kept.caveats = reader.into_parts().1;
        writer.finish_like(trace, &kept.caveats, self.cuts(), times.end)?;
        Ok(kept)
    }
}

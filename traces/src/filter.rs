//! Copies part of a trace, or all of it without its names.

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use globset::{Glob, GlobSet};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::anonymize::{self, Aliases};
use crate::rewrite::{self, Copier, Edit, Extent};
use crate::window::Window;
use crate::{
    Catalog, Caveats, Error, File, FileId, Flags, Gap, Header, LoadSample, Note, NoteKind, Op,
    QueueId, Request, Result, Thread, ThreadId, Trace, Wait, Writer,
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
    /// Those of the threads whose name or id matches one of these globs.
    pub threads: Vec<String>,
    /// Those whose path matches one of these globs. `*` matches across `/`.
    pub paths: Vec<String>,
    /// Those that do one of these.
    pub ops: Vec<Op>,
    /// Replaces paths, host and process names, command lines, and process and inode numbers. Leaves
    /// out the neighbours, and the application's stacks.
    pub anonymize: bool,
    /// Lets an anonymized file keep its suffix, such as `.sst`.
    pub keeps_suffixes: bool,
    /// Lets an anonymized thread keep its name, less any numbers in it.
    pub keeps_roles: bool,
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

impl Filter {
    /// Writes what it keeps of `trace` to `out`. Times stay as they are.
    pub fn apply(&self, trace: &Trace, out: impl Write) -> Result<Kept> {
        let window = Window::of(trace, self.from, self.to)?;
        let mut copier = Copier::new(Selection {
            filter: self,
            times: window.times.clone(),
            globs: glob_set(&self.paths)?,
            thread_globs: glob_set(&self.threads)?,
            matching: FxHashMap::default(),
            queues: FxHashSet::default(),
            aliases: Aliases::keeping(self.keeps_suffixes, self.keeps_roles),
            requests: 0,
        });
        let mut header = trace.header().clone();
        if self.selects_threads() {
            rewrite::drop_turns(&mut header, trace)?;
        }
        let mut writer = Writer::new(out, &self.header(header))?;
        let mut reader = copier.prepare(window.reader(trace));
        let mut requests_read = 0_u64;
        while let Some(chunk) = reader.next_chunk()? {
            copier.chunk(&chunk, &mut writer)?;
            requests_read += chunk.requests.len() as u64;
        }
        let out_of = requests_read.saturating_add(reader.passed_over());
        let caveats = reader.into_parts().1;
        let extent = if self.cuts() { Extent::Until(window.times.end) } else { Extent::Whole };
        rewrite::finish(writer, trace, &caveats, extent)?;
        Ok(Kept { requests: copier.edit.requests, out_of, caveats })
    }

    /// Whether it leaves out any requests of the times that it keeps.
    fn selects(&self) -> bool {
        self.selects_threads() || !self.paths.is_empty() || !self.ops.is_empty()
    }

    fn selects_threads(&self) -> bool {
        !self.pids.is_empty() || !self.threads.is_empty()
    }

    fn cuts(&self) -> bool {
        self.from.is_some() || self.to.is_some() || self.selects()
    }

    /// Advice goes with the reads that it is about, and a clone's source with the clone.
    fn keeps_op(&self, op: Op) -> bool {
        let principal = match op {
            Op::Advise => Op::Read,
            Op::CloneSource => Op::Clone,
            op => op,
        };
        self.ops.is_empty() || self.ops.contains(&op) || self.ops.contains(&principal)
    }

    fn header(&self, mut header: Header) -> Header {
        if self.cuts() {
            header.notes.push(NoteKind::PartOfLargerTrace.into());
            header.recorded = None;
        }
        if self.anonymize { anonymize::header(header) } else { header }
    }
}

/// A filter at work on one trace.
struct Selection<'a> {
    filter: &'a Filter,
    times: Range<u64>,
    globs: GlobSet,
    thread_globs: GlobSet,
    matching: FxHashMap<FileId, bool>,
    /// Those that a request has been kept on.
    queues: FxHashSet<QueueId>,
    aliases: Aliases,
    requests: u64,
}

fn glob_set(patterns: &[String]) -> Result<GlobSet> {
    let globs: Result<Vec<Glob>, _> = patterns.iter().map(|glob| Glob::new(glob)).collect();
    globs.and_then(GlobSet::new).map_err(|error| Error::Glob(error.to_string()))
}

impl Selection<'_> {
    fn keeps_thread(&self, thread: &Thread) -> bool {
        let (pids, globs) = (&self.filter.pids, &self.thread_globs);
        (pids.is_empty() || thread.pid.is_some_and(|pid| pids.contains(&pid)))
            && (globs.is_empty()
                || globs.is_match(&thread.name)
                || thread.tid.is_some_and(|tid| globs.is_match(tid.to_string())))
    }

    fn keeps_file(&mut self, file: FileId, catalog: &Catalog) -> bool {
        let matches = || self.globs.is_match(&catalog[file].path);
        self.globs.is_empty() || *self.matching.entry(file).or_insert_with(matches)
    }
}

impl Edit for Selection<'_> {
    fn request(&mut self, row: Request, catalog: &Catalog) -> Result<Option<Request>> {
        let is_kept = self.covers(row.submit)
            && !row.flags.contains(Flags::REJECTED)
            && self.filter.keeps_op(row.op)
            && self.keeps_thread(&catalog[row.thread])
            && self.keeps_file(row.file, catalog);
        if !is_kept {
            return Ok(None);
        }
        self.requests += u64::from(row.counts());
        self.queues.extend(row.queue);
        Ok(Some(row))
    }

    fn file(&mut self, id: FileId, catalog: &Catalog) -> File {
        if self.filter.anonymize { self.aliases.file(&catalog[id]) } else { catalog[id].clone() }
    }

    fn thread(&mut self, id: ThreadId, catalog: &Catalog) -> Thread {
        if self.filter.anonymize { self.aliases.thread(&catalog[id]) } else { catalog[id].clone() }
    }

    fn wait(&mut self, wait: Wait, catalog: &Catalog) -> Option<Wait> {
        let is_kept = self.covers(wait.end)
            && self.keeps_thread(&catalog[wait.thread])
            && (!self.filter.cuts() || self.queues.contains(&wait.queue));
        is_kept.then_some(wait)
    }

    fn covers(&self, time_ns: u64) -> bool {
        self.times.contains(&time_ns)
    }

    fn keeps_every_thread(&self) -> bool {
        !self.filter.selects_threads()
    }

    fn keeps_stacks_of(&self, id: ThreadId, catalog: &Catalog) -> bool {
        let is_chosen = || catalog.thread(id).is_some_and(|thread| self.keeps_thread(thread));
        let filter = self.filter;
        // A stack does not say which file or operation it was for.
        !filter.anonymize
            && filter.paths.is_empty()
            && filter.ops.is_empty()
            && (self.keeps_every_thread() || is_chosen())
    }

    /// They are as they were at the start, and a later part has written over them.
    fn keeps_extents(&self) -> bool {
        self.filter.from.is_none()
    }

    fn gap(&mut self, gap: Gap) -> Option<Gap> {
        (gap.end_ns >= self.times.start && gap.start_ns < self.times.end).then_some(gap)
    }

    fn note(&mut self, note: Note) -> Option<Note> {
        (!(self.filter.anonymize && note.private)).then_some(note)
    }

    fn load(&mut self, mut sample: LoadSample) -> Option<LoadSample> {
        if sample.end_ns <= self.times.start || sample.start_ns >= self.times.end {
            return None;
        }
        // The kernel's counts are for all the traced processes and their files, and say nothing of a part.
        if self.filter.selects() {
            sample.counts = None;
        }
        Some(if self.filter.anonymize { anonymize::load(sample) } else { sample })
    }
}

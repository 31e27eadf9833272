use std::io::Write;
use std::os::unix::fs::FileExt;

use crate::format::encoder::Encoder;
use crate::format::index::Indexer;
use crate::{
    Error, Event, File, FileId, Header, Queue, QueueId, Request, RequestId, Result, Sink, Summary,
    Thread, ThreadId, Update,
};

/// Streams a trace to any [`Write`], in constant memory.
///
/// Give requests in submit order, whole or with [`update`](Self::update)s to follow. A writer
/// dropped without [`finish`](Self::finish) leaves a trace that opens and is marked truncated.
/// The [crate documentation](crate) has an example.
pub struct Writer<W: Write> {
    out: W,
    encoder: Encoder,
    indexer: Indexer,
    size_cap: u64,
    needs_version: Option<u32>,
}

impl<W: Write> Writer<W> {
    /// Starts a trace. `out` needs no buffer: it is written a chunk at a time.
    pub fn new(mut out: W, header: &Header) -> Result<Self> {
        let mut encoder = Encoder::new();
        let opening = encoder.opening(header)?;
        out.write_all(&opening)?;
        Ok(Self {
            out,
            encoder,
            indexer: Indexer::starting_at(opening.len() as u64),
            size_cap: u64::MAX,
            needs_version: None,
        })
    }

    /// Makes requests and waits fail with [`Error::SizeCap`] once the trace is about to pass
    /// `bytes`. It can still be finished then.
    pub fn set_size_cap(&mut self, bytes: u64) {
        self.size_cap = bytes;
    }

    /// How many bytes have been written.
    pub fn bytes_written(&self) -> u64 {
        self.indexer.offset()
    }

    /// Defines a file under the next free id.
    pub fn add_file(&mut self, file: File) -> Result<FileId> {
        let id = self.encoder.catalog.next_file();
        self.event(Event::File(id, file)).map(|()| id)
    }

    /// Defines a thread under the next free id.
    pub fn add_thread(&mut self, thread: Thread) -> Result<ThreadId> {
        let id = self.encoder.catalog.next_thread();
        self.event(Event::Thread(id, thread)).map(|()| id)
    }

    /// Defines a queue under the next free id.
    pub fn add_queue(&mut self, queue: Queue) -> Result<QueueId> {
        let id = self.encoder.catalog.next_queue();
        self.event(Event::Queue(id, queue)).map(|()| id)
    }

    /// Defines what another trace's chunk uses, under the same ids, so that its rows can be copied.
    pub fn define_for(&mut self, chunk: &crate::Chunk) -> Result<()> {
        let (ours, theirs) = (&mut self.encoder.catalog, chunk.catalog);
        for request in chunk.steps.rows {
            if ours.file(request.file).is_none() {
                ours.define_file(request.file, theirs[request.file].clone())?;
            }
        }
        let submitters = chunk.steps.rows.iter().map(|request| (request.thread, request.queue));
        for (thread, queue) in
            submitters.chain(chunk.waits.iter().map(|wait| (wait.thread, Some(wait.queue))))
        {
            if ours.thread(thread).is_none() {
                ours.define_thread(thread, theirs[thread].clone())?;
            }
            if let Some(queue) = queue.filter(|&queue| ours.queue(queue).is_none()) {
                ours.define_queue(queue, theirs[queue].clone())?;
            }
        }
        Ok(())
    }

    /// Adds the next request.
    #[inline]
    pub fn request(&mut self, request: &Request) -> Result<RequestId> {
        self.check_size()?;
        let id = self.encoder.request(request)?;
        self.write_sealed().map(|()| id)
    }

    /// Adds later news of a request, however long ago that was added.
    pub fn update(&mut self, update: Update) -> Result<()> {
        self.event(Event::Update(update))
    }

    /// Writes what is left, marks the trace as whole, and gives the output back.
    pub fn finish(mut self, summary: &Summary) -> Result<W> {
        self.encoder.seal_all()?;
        self.write_sealed()?;
        let summary = Summary { needs_version: self.needs_version, ..summary.clone() };
        self.out.write_all(&self.encoder.closing(self.indexer, &summary)?)?;
        self.out.flush()?;
        Ok(self.out)
    }

    /// Ends a copy of `original` so that it admits to the same faults, and lasts as long, up to
    /// `end_ns`. The cost of a whole run is not that of a part, so a part loses it.
    pub(crate) fn finish_like(
        mut self,
        original: &crate::Trace,
        caveats: &crate::Caveats,
        is_part: bool,
        end_ns: u64,
    ) -> Result<()> {
        self.advance(original.last_ns().min(end_ns))?;
        if let Some(note) = crate::NoteKind::DamagedChunksLeftOut.times(caveats.damaged_chunks) {
            self.event(Event::Note(note))?;
        }
        match original.summary().filter(|_| caveats.damaged_chunks == 0).cloned() {
            Some(summary) => {
                self.finish(&Summary { cpu: summary.cpu.filter(|_| !is_part), ..summary }).map(drop)
            }
            None => self.encoder.seal_all().and_then(|()| self.write_sealed()),
        }
    }

    #[inline]
    fn check_size(&mut self) -> Result<()> {
        /// More than a row takes, even uncompressed and with nothing in common with the others.
        const ROW_BYTES: u64 = 128;
        /// Room for definitions and the closing chunk.
        const MARGIN: u64 = 8192;
        if self.size_cap == u64::MAX {
            return Ok(());
        }
        let owed = self.encoder.pending_rows() as u64 * ROW_BYTES + self.indexer.bytes();
        if self.bytes_written() + owed + MARGIN <= self.size_cap {
            return Ok(());
        }
        self.encoder.seal_all()?;
        self.write_sealed()?;
        let is_full = self.bytes_written() + self.indexer.bytes() + 2 * MARGIN > self.size_cap;
        if is_full { Err(Error::SizeCap) } else { Ok(()) }
    }

    #[inline]
    fn write_sealed(&mut self) -> Result<()> {
        if self.encoder.sealed.is_empty() {
            return Ok(());
        }
        for chunk in self.encoder.sealed.drain(..) {
            self.out.write_all(&chunk.bytes)?;
            self.indexer.add(&chunk.span, chunk.bytes.len());
            self.needs_version = self.needs_version.max(chunk.needs_version);
        }
        Ok(self.out.flush()?)
    }
}

impl<W: Write> Sink for Writer<W> {
    #[inline(always)]
    fn event(&mut self, event: Event) -> Result<()> {
        if matches!(event, Event::Request(_) | Event::Wait(_)) {
            self.check_size()?;
        }
        self.encoder.event(event)?;
        self.write_sealed()
    }

    fn advance(&mut self, now_ns: u64) -> Result<()> {
        self.encoder.advance(now_ns)?;
        self.write_sealed()
    }
}

/// Gives a finished trace the oldest version of the format that holds its rows. A [`Writer`] has to
/// state one before it has seen any. Anything but a regular file is left as it is.
pub fn settle_version(file: &std::fs::File) -> Result<()> {
    // What is open only for writing may be for appending too, and cannot be looked at anyway.
    if !file.metadata()?.is_file() || file.read_at(&mut [0], 0).is_err() {
        return Ok(());
    }
    let trace = crate::Trace::from_file(file.try_clone()?)?;
    match trace.summary().map(|summary| summary.needs_version) {
        Some(needed) if needed != trace.header().needs_version => {
            Ok(file.write_all_at(&crate::format::frame::preamble(needed), 0)?)
        }
        _ => Ok(()),
    }
}

use std::io::Write;

use crate::format::encoder::Encoder;
use crate::format::index::Indexer;
use crate::{
    Catalog, Error, Event, File, FileId, Header, Queue, QueueId, Request, RequestId, Result, Sink,
    Summary, Thread, ThreadId, Update,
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
        })
    }

    /// Makes requests, waits and wake-ups fail with [`Error::SizeCap`] once the trace is about to pass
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

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.encoder.catalog
    }

    /// Adds the next request.
    #[inline(always)]
    pub fn request(&mut self, request: &Request) -> Result<RequestId> {
        self.check_size()?;
        let id = self.encoder.request(request)?;
        self.write_sealed().map(|()| id)
    }

    /// Adds later news of a request, however long ago that was added.
    #[inline(always)]
    pub fn update(&mut self, update: Update) -> Result<()> {
        self.encoder.update(update)?;
        self.write_sealed()
    }

    /// Writes what is left, marks the trace as whole, and gives the output back.
    pub fn finish(mut self, summary: &Summary) -> Result<W> {
        self.encoder.seal_all()?;
        self.write_sealed()?;
        let index = self.indexer.finish(self.encoder.oldest_unfinished());
        self.out.write_all(&self.encoder.closing(&index, summary)?)?;
        self.out.flush()?;
        Ok(self.out)
    }

    /// Writes what is left, and leaves the trace marked as truncated.
    pub(crate) fn abandon(mut self) -> Result<()> {
        self.encoder.seal_all()?;
        self.write_sealed()
    }

    #[inline(always)]
    fn check_size(&mut self) -> Result<()> {
        if self.size_cap == u64::MAX { Ok(()) } else { self.check_cap() }
    }

    fn check_cap(&mut self) -> Result<()> {
        /// More than a row takes, even uncompressed and with nothing in common with the others.
        const ROW_BYTES: u64 = 128;
        /// Room for definitions and the closing chunk.
        const MARGIN: u64 = 8192;
        let owed = self.encoder.pending_rows() as u64 * ROW_BYTES + self.indexer.bytes();
        if self.bytes_written() + owed + MARGIN <= self.size_cap {
            return Ok(());
        }
        self.encoder.seal_all()?;
        self.write_sealed()?;
        let is_full = self.bytes_written() + self.indexer.bytes() + 2 * MARGIN > self.size_cap;
        if is_full { Err(Error::SizeCap) } else { Ok(()) }
    }

    #[inline(always)]
    fn write_sealed(&mut self) -> Result<()> {
        if self.encoder.sealed.is_empty() { Ok(()) } else { self.write_chunks() }
    }

    #[cold]
    fn write_chunks(&mut self) -> Result<()> {
        for chunk in self.encoder.sealed.drain(..) {
            self.out.write_all(&chunk.bytes)?;
            self.indexer.add(&chunk.span, chunk.bytes.len());
        }
        Ok(self.out.flush()?)
    }
}

impl<W: Write> Sink for Writer<W> {
    fn event(&mut self, event: Event) -> Result<()> {
        if matches!(
            event,
            Event::Request(_)
                | Event::Wait(_)
                | Event::WakeUp(_)
                | Event::CpuTime(_)
                | Event::Delay(_)
                | Event::CallStack(_)
        ) {
            self.check_size()?;
        }
        self.encoder.event(event)?;
        self.write_sealed()
    }

    #[inline(always)]
    fn take_request(&mut self, request: &Request) -> Result<()> {
        self.request(request).map(drop)
    }

    #[inline(always)]
    fn take_update(&mut self, update: Update) -> Result<()> {
        self.update(update)
    }

    fn advance(&mut self, now_ns: u64) -> Result<()> {
        self.encoder.advance(now_ns)?;
        self.write_sealed()
    }
}

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use crate::format::encoder::{Encoder, Sealed};
use crate::format::index::Indexer;
use crate::{Event, Header, NoteKind, Request, Result, Sink, Summary, Update};

/// A sink that keeps only the latest events, compressed in memory, until asked to save them.
pub struct FlightRecorder {
    encoder: Encoder,
    chunks: VecDeque<Arc<Sealed>>,
    bytes: u64,
    keep_ns: u64,
    most_bytes: u64,
    cut_by_size: bool,
    dropped_before: u64,
    now_ns: u64,
    /// How many requests have been sealed.
    sealed_requests: u64,
    hold: Option<Hold>,
}

struct Hold {
    since_ns: u64,
    bytes_since: u64,
}

/// What a [`FlightRecorder`] held at one moment. It shares that memory, and can be saved on another thread.
pub struct Snapshot {
    chunks: Vec<Arc<Sealed>>,
    oldest_unfinished: Option<u64>,
    extent: NoteKind,
}

impl FlightRecorder {
    /// Keeps the last `keep` of the trace, or as much of that as fits in `most_bytes`.
    pub fn new(keep: Duration, most_bytes: u64) -> Self {
        Self {
            encoder: Encoder::new(),
            chunks: VecDeque::new(),
            bytes: 0,
            keep_ns: u64::try_from(keep.as_nanos()).unwrap_or(u64::MAX),
            most_bytes,
            cut_by_size: false,
            dropped_before: 0,
            now_ns: 0,
            sealed_requests: 0,
            hold: None,
        }
    }

    /// How many bytes the window holds.
    pub fn bytes_held(&self) -> u64 {
        self.bytes
    }

    /// Stops the window's start from moving on, unless it needs the room, until [`release`](Self::release).
    pub fn hold(&mut self) {
        self.hold.get_or_insert(Hold { since_ns: self.now_ns, bytes_since: 0 });
    }

    /// Lets it move on again.
    pub fn release(&mut self) {
        self.hold = None;
    }

    /// How far back the window is to go: what it keeps, and the time since the [`hold`](Self::hold).
    pub fn reach(&self) -> Duration {
        Duration::from_nanos(self.reach_ns())
    }

    fn reach_ns(&self) -> u64 {
        let held_ns = self.hold.as_ref().map_or(0, |hold| self.now_ns - hold.since_ns);
        self.keep_ns.saturating_add(held_ns)
    }

    /// Whether what has come since the [`hold`](Self::hold) is about to push out all that came before.
    pub fn is_crowded(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.bytes_since >= self.most_bytes / 4 * 3)
    }

    /// The window as it is now. Recording may go on afterwards.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        self.encoder.seal_all()?;
        self.take_sealed();
        Ok(Snapshot {
            chunks: self.chunks.iter().cloned().collect(),
            oldest_unfinished: self.encoder.oldest_unfinished(),
            extent: match self.cut_by_size {
                true => NoteKind::WindowOfBytes { kept_bytes: self.most_bytes },
                false => NoteKind::WindowOfTime { kept_ns: self.reach_ns() },
            },
        })
    }

    /// Writes the window as a whole trace. Recording may go on afterwards.
    pub fn save(&mut self, header: &Header, out: impl Write) -> Result<()> {
        self.snapshot()?.save(header, out)
    }

    fn take_sealed(&mut self) {
        for mut chunk in self.encoder.sealed.drain(..) {
            chunk.bytes.shrink_to_fit();
            let mut end_ns = chunk.span.reach_ns;
            if let Some(hold) = &mut self.hold {
                end_ns = hold.since_ns;
                hold.bytes_since += chunk.bytes.len() as u64;
            }
            let horizon = end_ns.saturating_sub(self.keep_ns);
            self.bytes += chunk.bytes.len() as u64;
            self.sealed_requests = chunk.span.requests.end.max(self.sealed_requests);
            self.chunks.push_back(Arc::new(chunk));
            while let Some(oldest) = self.chunks.pop_front_if(|oldest| {
                let ids = &oldest.span.requests;
                // A window that is smaller than a chunk would otherwise hold no request.
                let is_newest = !ids.is_empty() && ids.end == self.sealed_requests;
                let counted = self.bytes.saturating_sub(if is_newest {
                    oldest.bytes.len() as u64
                } else {
                    0
                });
                oldest.span.reach_ns < horizon || counted > self.most_bytes
            }) {
                self.bytes -= oldest.bytes.len() as u64;
                self.cut_by_size = oldest.span.reach_ns >= horizon;
                // Not its end, which may lie after the first requests of the next.
                if !oldest.span.requests.is_empty() {
                    self.dropped_before = oldest.span.first_ns;
                }
            }
        }
    }
}

impl Snapshot {
    /// The memory that it keeps in use.
    pub fn bytes_held(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum()
    }

    /// Writes it as a whole trace.
    pub fn save(&self, header: &Header, mut out: impl Write) -> Result<()> {
        let mut header = header.clone();
        header.notes.push(self.extent.clone().into());
        let mut encoder = Encoder::new();
        let opening = encoder.opening(&header)?;
        out.write_all(&opening)?;
        let mut indexer = Indexer::starting_at(opening.len() as u64);
        for chunk in &self.chunks {
            out.write_all(&chunk.bytes)?;
            indexer.add(&chunk.span, chunk.bytes.len());
        }
        let index = indexer.finish(self.oldest_unfinished);
        out.write_all(&encoder.closing(&index, &Summary::default())?)?;
        Ok(out.flush()?)
    }
}

impl Sink for FlightRecorder {
    #[inline]
    fn event(&mut self, event: Event) -> Result<()> {
        self.encoder.event(event)
    }

    #[inline(always)]
    fn take_request(&mut self, request: &Request) -> Result<()> {
        self.encoder.request(request).map(drop)
    }

    #[inline(always)]
    fn take_update(&mut self, update: Update) -> Result<()> {
        self.encoder.update(update)
    }

    fn advance(&mut self, now_ns: u64) -> Result<()> {
        self.now_ns = self.now_ns.max(now_ns);
        self.encoder.advance(now_ns)?;
        self.take_sealed();
        Ok(())
    }

    fn dropped_before(&self) -> u64 {
        self.dropped_before
    }
}

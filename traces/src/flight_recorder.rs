use std::collections::VecDeque;
use std::io::Write;
use std::time::Duration;

use crate::format::encoder::{Encoder, Sealed};
use crate::format::index::Indexer;
use crate::{Event, Header, NoteKind, Result, Sink, Summary};

/// A sink that keeps only the latest events, compressed in memory, until asked to save them.
pub struct FlightRecorder {
    encoder: Encoder,
    window: VecDeque<Sealed>,
    bytes: u64,
    keep_ns: u64,
    most_bytes: u64,
    cut_by_size: bool,
    dropped_before: u64,
}

impl FlightRecorder {
    /// Keeps the last `keep` of the trace, or as much of that as fits in `most_bytes`.
    pub fn new(keep: Duration, most_bytes: u64) -> Self {
        Self {
            encoder: Encoder::new(),
            window: VecDeque::new(),
            bytes: 0,
            keep_ns: u64::try_from(keep.as_nanos()).unwrap_or(u64::MAX),
            most_bytes,
            cut_by_size: false,
            dropped_before: 0,
        }
    }

    /// How many bytes the window holds.
    pub fn bytes_held(&self) -> u64 {
        self.bytes
    }

    /// Writes the window as a whole trace. Recording may go on afterwards.
    pub fn save(&mut self, header: &Header, mut out: impl Write) -> Result<()> {
        self.encoder.seal_all()?;
        self.take_sealed();
        let mut header = header.clone();
        let kept = match self.cut_by_size {
            true => NoteKind::WindowOfBytes { kept_bytes: self.most_bytes },
            false => NoteKind::WindowOfTime { kept_ns: self.keep_ns },
        };
        header.notes.push(kept.into());
        let opening = self.encoder.opening(&header)?;
        out.write_all(&opening)?;
        let mut indexer = Indexer::starting_at(opening.len() as u64);
        for chunk in &self.window {
            out.write_all(&chunk.bytes)?;
            indexer.add(&chunk.span, chunk.bytes.len());
        }
        out.write_all(&self.encoder.closing(indexer, &Summary::default())?)?;
        Ok(out.flush()?)
    }

    fn take_sealed(&mut self) {
        for mut chunk in self.encoder.sealed.drain(..) {
            chunk.bytes.shrink_to_fit();
            let horizon = chunk.span.reach_ns.saturating_sub(self.keep_ns);
            self.bytes += chunk.bytes.len() as u64;
            self.window.push_back(chunk);
            while let Some(oldest) = self.window.pop_front_if(|oldest| {
                oldest.span.reach_ns < horizon || self.bytes > self.most_bytes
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

impl Sink for FlightRecorder {
    fn event(&mut self, event: Event) -> Result<()> {
        self.encoder.event(event)
    }

    fn advance(&mut self, now_ns: u64) -> Result<()> {
        self.encoder.advance(now_ns)?;
        self.take_sealed();
        Ok(())
    }

    fn dropped_before(&self) -> u64 {
        self.dropped_before
    }
}

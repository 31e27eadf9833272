//! Opening a trace.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use crate::format::outline::Outline;
use crate::format::source::{Bytes, Source};
use crate::{Header, Privacy, Reader, Request, Result, Summary};

/// An open trace. Cloning is cheap, and it can be read any number of times, in constant memory.
#[derive(Clone, Debug)]
pub struct Trace {
    outline: Arc<Outline>,
    privacy: Privacy,
}

impl Trace {
    /// Opens a file. A truncated one gives every whole chunk; a damaged one is an error, here or
    /// when the damage is reached.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_file(fs::File::open(path)?)
    }

    /// Opens a file, passing over damaged chunks and counting them in the [`Caveats`](crate::Caveats).
    pub fn salvage(path: impl AsRef<Path>) -> Result<Self> {
        Self::salvage_file(fs::File::open(path)?)
    }

    /// Like [`salvage`](Self::salvage), for a regular file that is already open.
    pub(crate) fn salvage_file(file: fs::File) -> Result<Self> {
        Self::load(Bytes::File(file), true)
    }

    /// Reads a regular file that is already open.
    pub fn from_file(file: fs::File) -> Result<Self> {
        Self::load(Bytes::File(file), false)
    }

    /// Reads a trace that is in memory.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::load(Bytes::Memory(bytes.into()), false)
    }

    /// Like [`salvage`](Self::salvage), for a trace that is in memory.
    pub fn salvage_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::load(Bytes::Memory(bytes.into()), true)
    }

    /// What the trace says about its origin.
    pub fn header(&self) -> &Header {
        &self.outline.header
    }

    /// What was written when it was finished, or `None` if it is truncated.
    pub fn summary(&self) -> Option<&Summary> {
        self.outline.summary.as_ref()
    }

    /// Who may read its file. What is made from it should be no less private.
    pub fn privacy(&self) -> Privacy {
        self.privacy
    }

    /// The same trace, for one that lies in a temporary file and was made from others.
    #[must_use]
    pub fn with_privacy(self, privacy: Privacy) -> Self {
        Self { privacy, ..self }
    }

    /// The latest time that it covers.
    pub fn last_ns(&self) -> u64 {
        self.outline.last_ns
    }

    /// Reads it a chunk at a time, with waits, names and losses.
    pub fn reader(&self) -> Reader {
        Reader::new(self.outline.clone())
    }

    /// Like [`reader`](Self::reader), but free to leave out requests and waits that have no bearing
    /// on `times`. `origin_ns` is when the first request was submitted.
    pub(crate) fn reader_for(&self, times: &Range<u64>, origin_ns: u64) -> Reader {
        self.reader().narrowed(times, origin_ns)
    }

    /// Just its requests, in submit order. The iterator ends after an error.
    pub fn requests(&self) -> impl Iterator<Item = Result<Request>> + use<> {
        let mut reader = Some(self.reader());
        let mut ready = Vec::new().into_iter();
        std::iter::from_fn(move || {
            loop {
                if let Some(request) = ready.next() {
                    return Some(Ok(request));
                }
                match reader.as_mut()?.next_chunk() {
                    Ok(chunk) => ready = Vec::from(chunk?.requests).into_iter(),
                    Err(error) => {
                        reader = None;
                        return Some(Err(error));
                    }
                }
            }
        })
    }

    /// Copies the file's bytes as they are.
    pub fn copy_to(&self, mut out: impl io::Write) -> Result<()> {
        let mut block = vec![0; 1 << 20];
        for offset in (0..self.size()).step_by(block.len()) {
            let length = (self.size() - offset).min(block.len() as u64) as usize;
            self.outline.source.read(offset, &mut block[..length])?;
            out.write_all(&block[..length])?;
        }
        Ok(out.flush()?)
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> u64 {
        self.outline.source.length
    }

    fn load(bytes: Bytes, salvage: bool) -> Result<Self> {
        let privacy = match &bytes {
            Bytes::File(file) => Privacy::of(&file.metadata()?),
            Bytes::Memory(_) => Privacy::default(),
        };
        Ok(Self { outline: Arc::new(Outline::of(Source::new(bytes, salvage)?)?), privacy })
    }
}

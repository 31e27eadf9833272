//! Opening a trace, and finding its chunks.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use crate::format::Malformed;
use crate::format::frame::{CHUNK_MAGIC, FILE_MAGIC, FRAME_BYTES, Frame, PREAMBLE_BYTES, kind};
use crate::format::payload::read_json;
use crate::{Error, FORMAT_VERSION, Header, NoteKind, Reader, Request, Result, Summary};

/// An open trace. Cloning is cheap, and it can be read any number of times, in constant memory.
#[derive(Clone, Debug)]
pub struct Trace(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    source: Source,
    header: Header,
    summary: Option<Summary>,
    last_ns: u64,
    has_updates: bool,
}

#[derive(Debug)]
enum Bytes {
    File(fs::File),
    Memory(Vec<u8>),
}

/// The bytes of a trace, and how to treat damage in them.
#[derive(Debug)]
pub(crate) struct Source {
    bytes: Bytes,
    /// Fixed when opened, so that every pass over a growing recording sees the same trace.
    length: u64,
    salvage: bool,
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
    pub fn salvage_file(file: fs::File) -> Result<Self> {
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
        &self.0.header
    }

    /// What was written when it was finished, or `None` if it is truncated.
    pub fn summary(&self) -> Option<&Summary> {
        self.0.summary.as_ref()
    }

    /// The latest time that it covers.
    pub fn last_ns(&self) -> u64 {
        self.0.last_ns
    }

    /// Reads it a chunk at a time, with waits, names and losses.
    pub fn reader(&self) -> Reader {
        Reader::new(self.clone())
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
            self.0.source.read(offset, &mut block[..length])?;
            out.write_all(&block[..length])?;
        }
        Ok(out.flush()?)
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> u64 {
        self.0.source.length
    }

    pub(crate) fn source(&self) -> &Source {
        &self.0.source
    }

    pub(crate) fn has_updates(&self) -> bool {
        self.0.has_updates
    }

    fn load(bytes: Bytes, salvage: bool) -> Result<Self> {
        let length = match &bytes {
            Bytes::File(file) => file.metadata()?.len(),
            Bytes::Memory(bytes) => bytes.len() as u64,
        };
        let source = Source { bytes, length, salvage };
        source.check_preamble()?;
        let (mut header, mut summary, mut last_ns, mut has_updates) = (None, None, 0, false);
        let mut cursor = Cursor::default();
        while let Some(frame) = cursor.next(&source)? {
            if summary.is_some() {
                cursor.tolerate(&source, "another chunk follows the last one")?;
            }
            match frame.kind {
                kind::HEADER => header = cursor.decode(&source, &frame, read_json)?,
                kind::END => summary = cursor.decode(&source, &frame, read_json)?,
                kind::UPDATES => has_updates = true,
                _ => {}
            }
            last_ns = frame.last_ns.max(last_ns);
        }
        let header = match header {
            Some(header) => header,
            None if cursor.damaged == 0 => return Err(Error::NoHeader),
            None => Header { notes: vec![NoteKind::HeaderDamaged.into()], ..Header::default() },
        };
        Ok(Self(Arc::new(Opened { source, header, summary, last_ns, has_updates })))
    }
}

impl Source {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        match &self.bytes {
            Bytes::File(file) => file.read_exact_at(into, offset),
            Bytes::Memory(bytes) => {
                into.copy_from_slice(&bytes[offset as usize..][..into.len()]);
                Ok(())
            }
        }
    }

    fn check_preamble(&self) -> Result<()> {
        let mut preamble = vec![0; self.length.min(PREAMBLE_BYTES as u64) as usize];
        self.read(0, &mut preamble)?;
        let (magic, version) = preamble.split_at(preamble.len().min(FILE_MAGIC.len()));
        match version.try_into().map(u32::from_le_bytes) {
            _ if preamble.is_empty() => Err(Error::Empty),
            _ if !FILE_MAGIC.starts_with(magic) => Err(Error::Foreign),
            Err(_) => Err(Error::NoHeader),
            Ok(0) => Err(Error::Foreign),
            Ok(1..=FORMAT_VERSION) => Ok(()),
            Ok(newer) => Err(Error::NewerVersion(newer)),
        }
    }

    /// The first offset from `start` on at which `find` succeeds, or the end of the file.
    fn search(&self, mut start: u64, find: impl Fn(&[u8]) -> Option<usize>) -> io::Result<u64> {
        let mut block = [0; 4096];
        loop {
            let length = (self.length - start).min(block.len() as u64) as usize;
            self.read(start, &mut block[..length])?;
            match find(&block[..length]) {
                Some(index) => return Ok(start + index as u64),
                None if length < block.len() => return Ok(self.length),
                None => start += (length - CHUNK_MAGIC.len()) as u64,
            }
        }
    }
}

/// Walks from frame to frame.
#[derive(Default)]
pub(crate) struct Cursor {
    /// Where the current chunk starts, and where the next one does.
    offset: u64,
    next: u64,
    pub damaged: u64,
    stored: Vec<u8>,
    raw: Vec<u8>,
}

impl Cursor {
    /// The next whole chunk's frame.
    pub fn next(&mut self, source: &Source) -> Result<Option<Frame>> {
        self.offset = self.next.max(PREAMBLE_BYTES as u64);
        while self.offset + FRAME_BYTES as u64 <= source.length {
            let mut bytes = [0; FRAME_BYTES];
            source.read(self.offset, &mut bytes)?;
            let cause = match Frame::parse(&bytes) {
                Ok(frame) => {
                    self.next = self.offset + FRAME_BYTES as u64 + u64::from(frame.stored_bytes);
                    return Ok((self.next <= source.length).then_some(frame));
                }
                Err(cause) => cause,
            };
            // A power cut can leave zeros where the last writes should have gone.
            let nonzero = |bytes: &[u8]| bytes.iter().position(|&byte| byte != 0);
            if source.search(self.offset, nonzero)? == source.length {
                break;
            }
            self.tolerate(source, cause)?;
            let magic = |bytes: &[u8]| memchr::memmem::find(bytes, &CHUNK_MAGIC);
            self.offset = source.search(self.offset + 1, magic)?;
        }
        Ok(None)
    }

    /// Decodes the current chunk. `None` means that it is damaged and was passed over.
    pub fn decode<T>(
        &mut self,
        source: &Source,
        frame: &Frame,
        decode: impl FnOnce(&[u8]) -> Result<T, Malformed>,
    ) -> Result<Option<T>> {
        self.stored.resize(frame.stored_bytes as usize, 0);
        source.read(self.offset + FRAME_BYTES as u64, &mut self.stored)?;
        match frame.unpack(&self.stored, &mut self.raw).and_then(|()| decode(&self.raw)) {
            Ok(value) => Ok(Some(value)),
            Err(cause) => self.tolerate(source, cause).map(|()| None),
        }
    }

    /// Counts the current chunk as damaged when salvaging, and fails otherwise.
    pub fn tolerate(&mut self, source: &Source, cause: Malformed) -> Result<()> {
        if !source.salvage {
            return Err(Error::Damaged { offset: self.offset, cause: cause.into() });
        }
        self.damaged += 1;
        Ok(())
    }
}

//! The bytes of a trace, and a walk from frame to frame through them.

use std::os::unix::fs::FileExt;
use std::{fs, io};

use super::Malformed;
use super::frame::{CHUNK_MAGIC, FILE_MAGIC, FRAME_BYTES, Frame, PREAMBLE_BYTES};
use crate::{Error, FORMAT_VERSION, Result};

#[derive(Debug)]
pub enum Bytes {
    File(fs::File),
    Memory(Vec<u8>),
}

#[derive(Debug)]
pub struct Source {
    bytes: Bytes,
    /// Fixed when opened, so that every pass over a growing recording sees the same trace.
    pub length: u64,
    /// Whether damage is passed over.
    pub salvage: bool,
}

impl Source {
    pub fn new(bytes: Bytes, salvage: bool) -> Result<Self> {
        let length = match &bytes {
            Bytes::File(file) => file.metadata()?.len(),
            Bytes::Memory(bytes) => bytes.len() as u64,
        };
        let source = Self { bytes, length, salvage };
        source.version().map(|_| source)
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        match &self.bytes {
            Bytes::File(file) => file.read_exact_at(into, offset),
            Bytes::Memory(bytes) => {
                into.copy_from_slice(&bytes[offset as usize..][..into.len()]);
                Ok(())
            }
        }
    }

    /// Fails for damage at `offset`, unless that is passed over.
    pub fn tolerate(&self, offset: u64, cause: Malformed) -> Result<()> {
        if self.salvage { Ok(()) } else { Err(Error::Damaged { offset, cause: cause.into() }) }
    }

    pub fn version(&self) -> Result<u32> {
        let mut preamble = vec![0; self.length.min(PREAMBLE_BYTES as u64) as usize];
        self.read(0, &mut preamble)?;
        let (magic, version) = preamble.split_at(preamble.len().min(FILE_MAGIC.len()));
        match version.try_into().map(u32::from_le_bytes) {
            _ if preamble.is_empty() => Err(Error::Empty),
            _ if !FILE_MAGIC.starts_with(magic) => Err(Error::Foreign),
            Err(_) => Err(Error::NoHeader),
            Ok(0) => Err(Error::Foreign),
            Ok(known @ 1..=FORMAT_VERSION) => Ok(known),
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
pub struct Cursor {
    /// Where the current chunk starts, and where the next one does.
    pub offset: u64,
    next: u64,
    pub damaged: u64,
    unpacker: Unpacker,
}

/// Working memory for opening chunks.
#[derive(Default)]
pub struct Unpacker {
    stored: Vec<u8>,
    raw: Vec<u8>,
}

impl Unpacker {
    /// The payload of the chunk at `offset`, or what is wrong with it.
    pub fn unpack(
        &mut self,
        source: &Source,
        offset: u64,
        frame: &Frame,
    ) -> io::Result<Result<&[u8], Malformed>> {
        self.stored.resize(frame.stored_bytes as usize, 0);
        source.read(offset + FRAME_BYTES as u64, &mut self.stored)?;
        Ok(frame.unpack(&self.stored, &mut self.raw).map(|()| &self.raw[..]))
    }
}

impl Cursor {
    /// Makes the chunk at `offset` the next.
    pub fn seek(&mut self, offset: u64) {
        self.next = offset;
    }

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
        match self.unpacker.unpack(source, self.offset, frame)?.and_then(decode) {
            Ok(value) => Ok(Some(value)),
            Err(cause) => self.tolerate(source, cause).map(|()| None),
        }
    }

    /// Counts the current chunk as damaged when salvaging, and fails otherwise.
    pub fn tolerate(&mut self, source: &Source, cause: Malformed) -> Result<()> {
        source.tolerate(self.offset, cause).map(|()| self.damaged += 1)
    }
}

//! The preamble, and the checksummed frame around each chunk.

use std::io::{self, Write};

use super::{Malformed, take};
use crate::limits;

pub const FILE_MAGIC: [u8; 8] = *b"\x89IOTAPE\n";
pub const PREAMBLE_BYTES: usize = 12;
pub const CHUNK_MAGIC: [u8; 4] = *b"\xf1CHK";
pub const FRAME_BYTES: usize = 32;

pub mod kind {
    pub const HEADER: u32 = 1;
    pub const EVENTS: u32 = 2;
    pub const UPDATES: u32 = 3;
    pub const END: u32 = 4;
    pub const INDEX: u32 = 5;
}

pub fn preamble() -> Vec<u8> {
    [FILE_MAGIC.as_slice(), &crate::FORMAT_VERSION.to_le_bytes()].concat()
}

/// What precedes a chunk's compressed payload.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub kind: u32,
    pub stored_bytes: u32,
    pub raw_bytes: u32,
    /// The latest time that the chunk mentions.
    pub last_ns: u64,
    pub payload_crc: u32,
}

impl Frame {
    pub fn parse(bytes: &[u8; FRAME_BYTES]) -> Result<Self, Malformed> {
        let (mut fields, crc) = bytes.split_at(FRAME_BYTES - 4);
        let intact = crc32fast::hash(fields).to_le_bytes() == crc;
        if take(&mut fields)? != CHUNK_MAGIC || !intact {
            return Err("a chunk's frame fails its checksum");
        }
        let frame = Self {
            kind: u32::from_le_bytes(take(&mut fields)?),
            stored_bytes: u32::from_le_bytes(take(&mut fields)?),
            raw_bytes: u32::from_le_bytes(take(&mut fields)?),
            last_ns: u64::from_le_bytes(take(&mut fields)?),
            payload_crc: u32::from_le_bytes(take(&mut fields)?),
        };
        if frame.stored_bytes.max(frame.raw_bytes) as usize > limits::CHUNK_BYTES {
            return Err("a chunk is larger than the limit of 16 MiB");
        }
        if frame.last_ns > limits::TIME_NS {
            return Err("a time is beyond the limit of 36 years");
        }
        Ok(frame)
    }

    fn to_bytes(self) -> Vec<u8> {
        let mut bytes = CHUNK_MAGIC.to_vec();
        bytes.extend(self.kind.to_le_bytes());
        bytes.extend(self.stored_bytes.to_le_bytes());
        bytes.extend(self.raw_bytes.to_le_bytes());
        bytes.extend(self.last_ns.to_le_bytes());
        bytes.extend(self.payload_crc.to_le_bytes());
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Checks and decompresses the payload that followed this frame.
    pub fn unpack(&self, stored: &[u8], raw: &mut Vec<u8>) -> Result<(), Malformed> {
        if crc32fast::hash(stored) != self.payload_crc {
            return Err("a chunk fails its checksum");
        }
        raw.resize(self.raw_bytes as usize, 0);
        match zstd::bulk::decompress_to_buffer(stored, raw.as_mut_slice()) {
            Ok(length) if length == raw.len() => Ok(()),
            _ => Err("a chunk does not expand to its stated size"),
        }
    }
}

/// A payload being built.
#[derive(Default)]
pub struct Payload {
    pub bytes: Vec<u8>,
    /// Where the statistics of the bytes change, so that a new zstd block should start.
    pub breaks: Vec<usize>,
}

/// Compresses and frames payloads.
pub struct Sealer(zstd::zstd_safe::CCtx<'static>);

impl Sealer {
    pub fn new() -> Self {
        let mut context = zstd::zstd_safe::CCtx::create();
        // Level 1 is always valid, and the default level would only be slower.
        let _ = context.set_parameter(zstd::zstd_safe::CParameter::CompressionLevel(1));
        Self(context)
    }

    pub fn seal(&mut self, kind: u32, last_ns: u64, payload: &Payload) -> crate::Result<Vec<u8>> {
        // Leaves room for what zstd adds to bytes that do not compress.
        if payload.bytes.len() > limits::CHUNK_BYTES - (1 << 20) {
            return Err(crate::Error::limit("bytes in a chunk", limits::CHUNK_BYTES));
        }
        let mut bytes = self.compress(payload)?;
        let stored = &bytes[FRAME_BYTES..];
        let frame = Frame {
            kind,
            stored_bytes: stored.len() as u32,
            raw_bytes: payload.bytes.len() as u32,
            last_ns,
            payload_crc: crc32fast::hash(stored),
        };
        bytes[..FRAME_BYTES].copy_from_slice(&frame.to_bytes());
        Ok(bytes)
    }

    pub fn seal_json(
        &mut self,
        kind: u32,
        value: &impl serde::Serialize,
    ) -> crate::Result<Vec<u8>> {
        let bytes = serde_json::to_vec(value).map_err(io::Error::from)?;
        self.seal(kind, 0, &Payload { bytes, breaks: Vec::new() })
    }

    fn compress(&mut self, payload: &Payload) -> io::Result<Vec<u8>> {
        let mut encoder = zstd::Encoder::with_context(vec![0; FRAME_BYTES], &mut self.0);
        encoder.set_pledged_src_size(Some(payload.bytes.len() as u64))?;
        let mut start = 0;
        for &end in &payload.breaks {
            encoder.write_all(&payload.bytes[start..end])?;
            encoder.flush()?;
            start = end;
        }
        encoder.write_all(&payload.bytes[start..])?;
        encoder.finish()
    }
}

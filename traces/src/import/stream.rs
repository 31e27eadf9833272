//! Undoes compression and text encodings.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;

pub type Stream = Box<dyn Read + Send>;

/// Four times what `xz -9` needs.
const XZ_MEMORY_BYTES: u64 = 256 << 20;

pub fn is_cut(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::UnexpectedEof
}

/// A compressed stream that, if it is cut short, says so once and then ends.
enum Cuttable<R> {
    Whole(R),
    Cut,
    Ended,
}

impl<R: Read> Read for Cuttable<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match self {
            Self::Whole(stream) => stream.read(buffer),
            Self::Cut => Err(io::ErrorKind::UnexpectedEof.into()),
            Self::Ended => Ok(0),
        };
        if read.as_ref().is_err_and(is_cut) {
            *self = Self::Ended;
        }
        read
    }
}

/// A stream's first bytes, and the whole stream again.
pub fn peek<R: Read>(mut stream: R, bytes: usize) -> io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut head = Vec::new();
    let rest = match stream.by_ref().take(bytes as u64).read_to_end(&mut head) {
        Err(error) if is_cut(&error) && !head.is_empty() => Cuttable::Cut,
        other => other.map(|_| Cuttable::Whole(stream))?,
    };
    Ok((head.clone(), Cursor::new(head).chain(rest)))
}

/// A stream that has been copied to a temporary file, so that it can be read again in parts.
#[derive(Clone)]
pub struct Kept {
    file: Arc<File>,
    range: Range<u64>,
    is_cut: bool,
}

impl Kept {
    pub fn new(mut stream: Stream) -> io::Result<Self> {
        let mut file = tempfile::tempfile()?;
        let is_cut = match io::copy(&mut stream, &mut file) {
            Err(error) if is_cut(&error) => true,
            other => other.map(|_| false)?,
        };
        Ok(Self { range: 0..file.metadata()?.len(), file: Arc::new(file), is_cut })
    }

    /// With no end, it goes to the stream's.
    pub fn part(&self, start: u64, end: Option<u64>) -> Stream {
        let part = Self { range: start..end.unwrap_or(self.range.end), ..self.clone() };
        let is_cut = self.is_cut && end.is_none();
        Box::new(part.chain(if is_cut { Cuttable::<io::Empty>::Cut } else { Cuttable::Ended }))
    }
}

impl Read for Kept {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min((self.range.end - self.range.start) as usize);
        let read = self.file.read_at(&mut buffer[..most], self.range.start)?;
        self.range.start += read as u64;
        Ok(read)
    }
}

/// Undoes gzip, xz or zstd, as a stream's first bytes tell. Anything else passes as it is.
pub fn decompress<'a>(stream: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    use liblzma::stream::{CONCATENATED, Stream as Xz};
    let (magic, stream) = peek(stream, 4)?;
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(stream)),
        [0xfd, b'7', b'z', b'X'] => {
            let decoder = Xz::new_stream_decoder(XZ_MEMORY_BYTES, CONCATENATED)?;
            Box::new(liblzma::read::XzDecoder::new_stream(stream, decoder))
        }
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::new(stream)?)
        }
        _ => Box::new(stream),
    })
}

/// UTF-8, from that or from UTF-16 that has a byte-order mark.
pub fn decode(stream: Stream) -> Stream {
    Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(stream))
}

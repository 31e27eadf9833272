//! Undoes compression and text encodings, and splits lines.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Trouble;
use crate::limits;

pub type Stream = Box<dyn Read + Send>;

pub fn is_cut(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::UnexpectedEof
}

/// A compressed stream that, if it is cut short, says so once and then ends.
enum Cuttable {
    Whole(Stream),
    Cut,
    Ended,
}

impl Read for Cuttable {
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
pub fn peek(mut stream: Stream, bytes: usize) -> io::Result<(Vec<u8>, Stream)> {
    let mut head = Vec::new();
    let rest = match stream.by_ref().take(bytes as u64).read_to_end(&mut head) {
        Err(error) if is_cut(&error) && !head.is_empty() => Cuttable::Cut,
        other => other.map(|_| Cuttable::Whole(stream))?,
    };
    Ok((head.clone(), Box::new(Cursor::new(head).chain(rest))))
}

pub fn decompress(stream: Stream) -> io::Result<Stream> {
    let (magic, stream) = peek(stream, 4)?;
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(stream)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::new(stream)?)
        }
        _ => stream,
    })
}

/// UTF-8 with no byte-order mark, from that or UTF-16.
pub fn decode(head: &[u8], stream: Stream) -> Stream {
    let mark: &[u8] = match head {
        [1..=127, 0, 1..=127, 0, ..] => b"\xff\xfe",
        [0, 1..=127, 0, 1..=127, ..] => b"\xfe\xff",
        _ => b"",
    };
    Box::new(
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(mark.chain(stream)),
    )
}

/// What follows a comment's `#`. A spreadsheet's error in the first cell starts with one too, and
/// must not vanish.
pub fn comment(line: &[u8]) -> Option<&[u8]> {
    const ERRORS: [&str; 7] = ["DIV/0!", "N/A", "NAME?", "NULL!", "NUM!", "REF!", "VALUE!"];
    let line = line.trim_ascii_start();
    let text = line.strip_prefix(b"\"").unwrap_or(line).strip_prefix(b"#");
    text.filter(|text| !ERRORS.iter().any(|error| text.starts_with(error.as_bytes())))
}

pub struct Lines {
    reader: BufReader<Stream>,
    line: Vec<u8>,
    after_return: bool,
    /// Whether the rest of a line that was too long is still to be passed over.
    is_skipping: bool,
    /// The number of the line last given, from 1.
    pub number: u64,
    /// Whether the input ended in the middle of a line.
    pub ends_abruptly: bool,
}

impl Lines {
    pub fn new(stream: Stream) -> Self {
        Self {
            reader: BufReader::with_capacity(1 << 17, stream),
            line: Vec::new(),
            after_return: false,
            is_skipping: false,
            number: 0,
            ends_abruptly: false,
        }
    }

    /// The next line that is not blank, trimmed. LF, CRLF and CR each end one.
    pub fn next(&mut self) -> Result<Option<&[u8]>, Trouble> {
        while self.read_line()? {
            // Files joined end to end have a byte-order mark in the middle.
            if self.line.starts_with(b"\xef\xbb\xbf") {
                self.line.drain(..3);
            }
            let is_blank = self.line.trim_ascii().iter().all(|byte| b",;\t\" |\x1a".contains(byte));
            if !is_blank {
                let start = self.line.iter().position(|&byte| byte != b' ').unwrap_or(0);
                return Ok(Some(self.line[start..].trim_ascii_end()));
            }
        }
        Ok(None)
    }

    fn read_line(&mut self) -> Result<bool, Trouble> {
        self.line.clear();
        self.number += 1;
        loop {
            let buffer = self.reader.fill_buf().map_err(|error| match is_cut(&error) {
                true => Trouble::Bad("the compressed file is cut short here".into()),
                false => error.into(),
            })?;
            let Some(&first) = buffer.first() else {
                self.ends_abruptly |= !self.line.is_empty();
                return Ok(!self.line.is_empty());
            };
            if std::mem::take(&mut self.after_return) && first == b'\n' {
                self.reader.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            if !self.is_skipping {
                if self.line.len() + length > limits::LINE_BYTES {
                    self.is_skipping = true;
                    return Err(Trouble::Bad(
                        "it is over the limit of 65,536 bytes in a line".into(),
                    ));
                }
                self.line.extend_from_slice(&buffer[..length]);
            }
            self.after_return = end.is_some_and(|end| buffer[end] == b'\r');
            self.reader.consume(length + usize::from(end.is_some()));
            if end.is_some() && !std::mem::take(&mut self.is_skipping) {
                return Ok(true);
            }
        }
    }
}

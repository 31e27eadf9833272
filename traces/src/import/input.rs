//! Undoes compression and text encodings, and splits lines.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Error, Result, limits};

pub type Stream = Box<dyn Read + Send>;

/// A stream's first bytes, and the whole stream again.
pub fn peek(mut stream: Stream, bytes: usize) -> io::Result<(Vec<u8>, Stream)> {
    let mut head = Vec::new();
    stream.by_ref().take(bytes as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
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

/// A spreadsheet's error in the first cell starts with `#` too, and must not vanish as a comment.
fn is_comment(line: &[u8]) -> bool {
    const ERRORS: [&str; 7] = ["DIV/0!", "N/A", "NAME?", "NULL!", "NUM!", "REF!", "VALUE!"];
    let text = line.strip_prefix(b"\"").unwrap_or(line).strip_prefix(b"#");
    text.is_some_and(|text| !ERRORS.iter().any(|error| text.starts_with(error.as_bytes())))
}

pub struct Lines {
    reader: BufReader<Stream>,
    line: Vec<u8>,
    after_return: bool,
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
            number: 0,
            ends_abruptly: false,
        }
    }

    /// The next line that is neither blank nor a comment, trimmed. LF, CRLF and CR each end one.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        while self.read_line()? {
            // Files joined end to end have a byte-order mark in the middle.
            if self.line.starts_with(b"\xef\xbb\xbf") {
                self.line.drain(..3);
            }
            let line = self.line.trim_ascii();
            let is_blank = line.iter().all(|byte| b",;\t\" |\x1a".contains(byte));
            if !is_blank && !is_comment(line) {
                let start = self.line.iter().position(|&byte| byte != b' ').unwrap_or(0);
                return Ok(Some(self.line[start..].trim_ascii_end()));
            }
        }
        Ok(None)
    }

    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        self.number += 1;
        loop {
            let buffer = self.reader.fill_buf()?;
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
            if self.line.len() + length > limits::LINE_BYTES {
                return Err(Error::limit("bytes in a line", limits::LINE_BYTES));
            }
            self.line.extend_from_slice(&buffer[..length]);
            self.after_return = end.is_some_and(|end| buffer[end] == b'\r');
            self.reader.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}

//! Splits text into lines.

use std::io::{BufRead, BufReader};

use super::parser::Trouble;
use super::stream::{Stream, is_cut};
use crate::limits;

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
    /// How many bytes have been read, up to the end of the line last given.
    pub offset: u64,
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
            offset: 0,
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

    fn consume(&mut self, bytes: usize) {
        self.reader.consume(bytes);
        self.offset += bytes as u64;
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
                self.consume(1);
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
            self.consume(length + usize::from(end.is_some()));
            if end.is_some() && !std::mem::take(&mut self.is_skipping) {
                return Ok(true);
            }
        }
    }
}

//! Reads a text file line by line, past its comments and titles.

use super::Format;
use super::lines::{Lines, comment};
use super::names::Names;
use super::parser::{Item, LineParser, Records, Trouble};
use crate::{NoteKind, Result};

pub struct TextFile {
    format: Format,
    lines: Lines,
    parser: Box<dyn LineParser>,
    has_begun: bool,
}

/// Whether a line that cannot be read, and comes before any that can, is a title or a header.
fn is_heading(line: &[u8], parser: &mut dyn LineParser) -> bool {
    let cells = || {
        line.split(|byte| b",;\t| ".contains(byte))
            .map(|cell| cell.strip_prefix(b"\"").unwrap_or(cell))
            .filter(|cell| !cell.is_empty())
    };
    let numbers = cells().filter(|cell| cell[0].is_ascii_digit()).count();
    !parser.resembles(line)
        && (2 * numbers < cells().count()
            || numbers < 2 && cells().next().is_some_and(|first| !first[0].is_ascii_digit()))
}

impl TextFile {
    pub fn new(format: Format, lines: Lines, parser: Box<dyn LineParser>) -> Self {
        Self { format, lines, parser, has_begun: false }
    }
}

impl Records for TextFile {
    fn next(&mut self, names: &mut Names) -> Result<Option<Item>, Trouble> {
        while let Some(line) = self.lines.next()? {
            if let Some(comment) = comment(line) {
                self.parser.comment(line, names);
                if self.parser.resembles(comment) {
                    names.count(NoteKind::CommentedRequests);
                }
                continue;
            }
            match self.parser.parse(line, names) {
                // A table may have a row of units under its header, but an iolog has no more titles.
                Ok(None) => self.has_begun |= self.format == Format::Fio,
                Ok(Some(item)) => {
                    self.has_begun = true;
                    return Ok(Some(item));
                }
                Err(_) if !self.has_begun && is_heading(line, self.parser.as_mut()) => {
                    names.count(NoteKind::Headings)
                }
                Err(cause) => return Err(Trouble::Bad(cause)),
            }
        }
        if std::mem::take(&mut self.lines.ends_abruptly) {
            names.count(NoteKind::NoLastLineEnding);
        }
        Ok(None)
    }

    fn place(&self) -> String {
        format!("line {}", self.lines.number)
    }
}

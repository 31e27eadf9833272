//! Tells a text file's format from its first lines, and then reads it line by line.

use std::io::Cursor;

use super::blkparse::Blkparse;
use super::fio::Iolog;
use super::lines::{Lines, comment};
use super::names::Names;
use super::parser::{Item, LineParser, Records, Trouble};
use super::stream::{Stream, peek};
use super::table::Table;
use super::{Format, Options};
use crate::{Error, NoteKind, Result};

const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_LINES: usize = 200;

pub struct TextFile {
    pub format: Format,
    pub untimed: bool,
    lines: Lines,
    parser: Box<dyn LineParser>,
    has_begun: bool,
}

fn parser(format: Format, delimiter: u8, options: &Options) -> Box<dyn LineParser> {
    match format {
        Format::Fio => Box::new(Iolog::default()),
        Format::Blkparse => Box::new(Blkparse),
        _ => Box::new(Table::new(format, delimiter, options.block_size)),
    }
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

/// The lines of `head` that are not comments. One that is too long stands as a blank.
fn sample_of(head: Vec<u8>) -> Vec<Vec<u8>> {
    let (mut lines, mut sample) = (Lines::new(Box::new(Cursor::new(head))), Vec::new());
    while let Some(line) = lines.next().unwrap_or(Some(b"")) {
        sample.extend(comment(line).is_none().then(|| line.to_vec()));
    }
    sample
}

fn check_header(sample: &[Vec<u8>], mut parser: Box<dyn LineParser>) -> Result<()> {
    let fault = sample.iter().take(8).find_map(|line| parser.header_fault(line));
    fault.map_or(Ok(()), |fault| Err(Error::Unrecognised(fault)))
}

impl TextFile {
    pub fn open(stream: Stream, options: &Options) -> Result<Self> {
        let (head, stream) = peek(stream, SAMPLE_BYTES)?;
        let sample = sample_of(head);
        let formats = Format::ALL.iter().copied().filter(|&format| {
            format != Format::Blktrace && options.format.is_none_or(|wanted| wanted == format)
        });
        let mut trials = Vec::new();
        for (format, &delimiter) in
            formats.flat_map(|format| std::iter::repeat(format).zip(b",;\t| "))
        {
            let (mut trial, mut names, mut matches) =
                (parser(format, delimiter, options), Names::default(), 0);
            for line in sample.iter().take(SAMPLE_LINES) {
                let _ = trial.parse(line, &mut names);
                matches += usize::from(trial.resembles(line));
            }
            trials.push((matches + usize::from(trial.has_header()), format, delimiter));
        }
        // The first of equals wins, so that the usual delimiter does.
        let best = trials
            .iter()
            .rev()
            .max_by_key(|trial| trial.0)
            .filter(|best| best.0 > 0 || options.format.is_some());
        let Some(&(score, format, delimiter)) = best else {
            b",;\t".iter().try_for_each(|&delimiter| {
                check_header(&sample, parser(Format::Csv, delimiter, options))
            })?;
            return Err(if sample.is_empty() {
                Error::Empty
            } else {
                Error::Unrecognised(format!(
                    "not an iotape trace, nor in a format that can be imported ({}); \
                     text must be UTF-8, or UTF-16 with a byte-order mark",
                    Format::list()
                ))
            });
        };
        if let Some((_, rival, _)) =
            trials.iter().find(|trial| trial.0 == score && trial.1 != format)
        {
            return Err(Error::Unrecognised(format!(
                "it could be {} or {}; say which with `iotape import --format`",
                format.name(),
                rival.name()
            )));
        }

        check_header(&sample, parser(format, delimiter, options))?;
        let (mut trial, mut names) = (parser(format, delimiter, options), Names::default());
        let times: Vec<_> = sample
            .iter()
            .filter_map(|line| Some(trial.parse(line, &mut names).ok()??.request.submit))
            .collect();
        // A spreadsheet keeps fifteen digits, and MSR's timestamps have eighteen.
        if format == Format::Msr
            && times.len() >= 3
            && times.iter().all(|time| *time > 10_u64.pow(19) && time.is_multiple_of(100_000))
        {
            return Err(Error::Unrecognised("every timestamp ends in 000, as if a spreadsheet had rounded them; import the original file".into()));
        }
        Ok(Self {
            format,
            untimed: trial.is_untimed(),
            lines: Lines::new(Box::new(stream)),
            parser: parser(format, delimiter, options),
            has_begun: false,
        })
    }
}

impl Records for TextFile {
    fn next(&mut self, names: &mut Names) -> Result<Option<Item>, Trouble> {
        while let Some(line) = self.lines.next()? {
            if let Some(comment) = comment(line) {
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

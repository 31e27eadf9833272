//! Opens one input as the records that it holds.

use super::detect::{SAMPLE_BYTES, Sample};
use super::formats::iolog::{self, Iolog};
use super::formats::{blktrace, foreign};
use super::lines::Lines;
use super::parser::{LineParser, Records, Trouble};
use super::stream::{Kept, Stream, decode, decompress, peek};
use super::text_file::TextFile;
use super::{Format, Logs, Options};
use crate::{Error, Result};

const MOST_JOBS: usize = 1024;

pub struct Source {
    pub format: Format,
    pub is_untimed: bool,
    /// Each is in time order by itself. There are several where jobs shared an iolog.
    pub parts: Vec<Box<dyn Records>>,
}

impl Source {
    /// `None` for an empty input.
    pub fn open(stream: Stream, name: &str, options: &Options) -> Result<Option<Self>> {
        let (head, stream) = peek(decompress(stream)?, 1 << 17)?;
        if head.is_empty() {
            return Ok(None);
        }
        if let Some(reason) = foreign::binary(&head) {
            return Err(Error::Unrecognised(reason.into()));
        }
        let stream = Box::new(stream);
        match (blktrace::recognise(&head)?, options.format) {
            (Some(form), None | Some(Format::Blktrace)) => {
                Ok(Some(Self::one(Format::Blktrace, blktrace::Capture::new(stream, form))))
            }
            (None, Some(Format::Blktrace)) => {
                Err(Error::Unrecognised("it does not start with blktrace's magic number".into()))
            }
            _ => Self::text(decode(stream), name, options).map(Some),
        }
    }

    fn one(format: Format, records: impl Records + 'static) -> Self {
        Self { format, is_untimed: false, parts: vec![Box::new(records)] }
    }

    fn text(stream: Stream, name: &str, options: &Options) -> Result<Self> {
        let (head, stream) = peek(stream, SAMPLE_BYTES)?;
        let (is_whole, stream) = (head.len() < SAMPLE_BYTES, Box::new(stream));
        let sample = Sample::new(head, name, options);
        let (format, parser) = sample.detect()?;
        let is_untimed = format == Format::Fio && sample.is_untimed_iolog();
        let has_jobs = format == Format::Fio && options.logs == Some(Logs::Jobs);
        if has_jobs || is_untimed && !is_whole {
            return Self::surveyed_iolog(
                &Kept::new(stream)?,
                is_untimed,
                (!has_jobs).then_some(parser),
            );
        }
        Ok(Self {
            is_untimed,
            ..Self::one(format, TextFile::new(format, Lines::new(stream), parser))
        })
    }

    /// Reads an iolog through for its first wait and for where each of its logs starts. With no
    /// `parser` for the whole, each log is a part.
    fn surveyed_iolog(
        kept: &Kept,
        mut is_untimed: bool,
        parser: Option<Box<dyn LineParser>>,
    ) -> Result<Self> {
        let (mut lines, mut starts, mut headers) =
            (Lines::new(kept.part(0, None)), vec![(0, 0)], 0);
        loop {
            let start = (lines.offset, lines.number);
            match lines.next() {
                Ok(Some(line)) if iolog::is_header(line) && parser.is_none() => {
                    headers += 1;
                    starts.extend((headers > 1).then_some(start));
                }
                Ok(Some(line)) => is_untimed = is_untimed && !iolog::is_wait(line),
                Ok(None) => break,
                Err(Trouble::Bad(_)) => {}
                Err(Trouble::Fatal(error)) => return Err(error),
            }
            if headers > MOST_JOBS {
                return Err(Error::TooManyLogs(MOST_JOBS as u64));
            }
        }
        let part = |index: usize, parser| -> Box<dyn Records> {
            let end = starts.get(index + 1).map(|next| next.0);
            let mut lines = Lines::new(kept.part(starts[index].0, end));
            lines.number = starts[index].1;
            Box::new(TextFile::new(Format::Fio, lines, parser))
        };
        let job = |index| part(index, Box::new(Iolog::new(Some(index + 1), false)));
        let parts = match parser {
            Some(parser) => vec![part(0, parser)],
            None => (0..starts.len()).map(job).collect(),
        };
        Ok(Self { format: Format::Fio, is_untimed, parts })
    }
}

//! Tells a text file's format from its first lines, or says why it cannot.

use std::io::Cursor;

use super::cells::{starts_as_number, words};
use super::formats::biosnoop::Biosnoop;
use super::formats::blkparse::Blkparse;
use super::formats::foreign;
use super::formats::ftrace::Ftrace;
use super::formats::iolog::Iolog;
use super::formats::latency_log::LatencyLog;
use super::formats::table::Table;
use super::lines::{Lines, comment};
use super::names::Names;
use super::parser::LineParser;
use super::{Format, Logs, Options};
use crate::{Error, Request, Result};

pub const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_LINES: usize = 200;
const SECOND: u64 = 1_000_000_000;
const DAY: u64 = 86_400 * SECOND;
/// Times that are this far apart on average are no milliseconds.
const LEAST_MQSIM_STEP: u64 = 10_000;

/// The start of a text file.
pub struct Sample<'a> {
    /// Those that are not comments. One that is too long stands as a blank.
    lines: Vec<Vec<u8>>,
    name: &'a str,
    options: &'a Options,
}

#[derive(Clone, Copy)]
struct Trial {
    format: Format,
    delimiter: u8,
    /// How many lines have its shape.
    score: usize,
    has_header: bool,
}

fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Unrecognised(reason.into()))
}

impl<'a> Sample<'a> {
    pub fn new(head: Vec<u8>, name: &'a str, options: &'a Options) -> Self {
        let (mut text, mut lines) = (Lines::new(Box::new(Cursor::new(head))), Vec::new());
        while let Some(line) = text.next().unwrap_or(Some(b"")) {
            lines.extend(comment(line).is_none().then(|| line.to_vec()));
        }
        Self { lines, name, options }
    }

    fn parser(&self, format: Format, delimiter: u8) -> Box<dyn LineParser> {
        match format {
            Format::Fio => Box::new(Iolog::new(None, self.options.logs == Some(Logs::Runs))),
            Format::Blkparse => Box::<Blkparse>::default(),
            Format::Ftrace => Box::<Ftrace>::default(),
            Format::Biosnoop => Box::new(Biosnoop::new(delimiter)),
            Format::FioLatency => Box::new(LatencyLog::new(delimiter, self.name)),
            _ => Box::new(Table::new(format, delimiter, self.options.block_size)),
        }
    }

    fn trial(&self, format: Format, delimiter: u8) -> Trial {
        let (mut parser, mut names, mut score) =
            (self.parser(format, delimiter), Names::default(), 0);
        for line in self.lines.iter().take(SAMPLE_LINES) {
            let _ = parser.parse(line, &mut names);
            score += usize::from(parser.resembles(line));
        }
        let has_header = parser.has_header();
        Trial { format, delimiter, score: score + usize::from(has_header), has_header }
    }

    fn requests(&self, format: Format, delimiter: u8) -> Vec<Request> {
        let (mut parser, mut names) = (self.parser(format, delimiter), Names::default());
        let request = |line: &Vec<u8>| Some(parser.parse(line, &mut names).ok()??.request);
        self.lines.iter().filter_map(request).collect()
    }

    /// Whether it is an iolog, and has had no times so far.
    pub fn is_untimed_iolog(&self) -> bool {
        let (mut parser, mut names) = (Iolog::default(), Names::default());
        self.lines.iter().for_each(|line| drop(parser.parse(line, &mut names)));
        parser.is_untimed()
    }

    /// The format, and a parser for the file from its first line.
    pub fn detect(&self) -> Result<(Format, Box<dyn LineParser>)> {
        let chosen = self.choose();
        // A capture of block events may have others among them that look like system calls.
        if !chosen.as_ref().is_ok_and(|trial| 2 * trial.score > self.lines.len().min(SAMPLE_LINES))
            && let Some(reason) = foreign::by_lines(&self.lines)
        {
            return refuse(reason);
        }
        let Trial { format, delimiter, .. } = chosen?;
        self.check_header(format, delimiter)?;
        if self.is_unreadable(format, delimiter) && foreign::is_custom_blkparse(&self.lines) {
            return refuse(foreign::CUSTOM_BLKPARSE);
        }
        match format {
            Format::FioLatency => {
                let mut log = LatencyLog::new(delimiter, self.name);
                log.study(&self.lines, self.options.format.is_some())?;
                return Ok((format, Box::new(log)));
            }
            Format::Msr => self.check_rounding(delimiter)?,
            _ => {}
        }
        Ok((format, self.parser(format, delimiter)))
    }

    fn choose(&self) -> Result<Trial> {
        let wanted = self.options.format;
        if let Some(reason) = foreign::by_header(&self.lines) {
            return refuse(reason);
        }
        let formats = Format::ALL.iter().copied().filter(|&format| {
            format != Format::Blktrace && wanted.is_none_or(|wanted| wanted == format)
        });
        // The first of equals wins, so that the usual delimiter does.
        let best_delimiter = |format| {
            let trials = b",;\t| ".iter().rev().map(|&delimiter| self.trial(format, delimiter));
            trials.max_by_key(|trial| trial.score)
        };
        let mut leaders: Vec<_> = formats.filter_map(best_delimiter).collect();
        let most = leaders.iter().map(|trial| trial.score).max().unwrap_or(0);
        leaders.retain(|trial| trial.score == most);
        match (&leaders[..], wanted) {
            ([only], Some(_)) => Ok(*only),
            _ if most == 0 => self.unknown(),
            _ => self.settle(leaders),
        }
    }

    /// Rows of bare numbers fit many formats, so their values must speak for the one too.
    fn settle(&self, mut leaders: Vec<Trial>) -> Result<Trial> {
        let fitting = Vec::from_iter(leaders.iter().map(|trial| trial.format));
        leaders.retain(|trial| self.is_borne_out(trial));
        if let [only] = leaders[..] {
            return Ok(only);
        }
        let described = fitting.iter().map(|format| match format {
            Format::Tencent => "tencent (seconds, sector, sectors, 1 for a write, volume)",
            Format::Disksim => "disksim (milliseconds, device, sector, sectors, 1 for a read)",
            Format::Mqsim => "mqsim (nanoseconds, device, sector, sectors, 1 for a read)",
            Format::FioLatency => "fio_latency (milliseconds, latency, direction, bytes)",
            other => other.name(),
        });
        Err(Error::AmbiguousFormat(format!(
            "it could be {}, or another table of that shape; say which",
            Vec::from_iter(described).join(" or ")
        )))
    }

    fn is_borne_out(&self, trial: &Trial) -> bool {
        let requests = || self.requests(trial.format, trial.delimiter);
        // Some replayers have DiskSim's columns, in bytes.
        let are_sectors = |rows: &[Request]| rows.iter().any(|row| row.length % (512 * 512) != 0);
        let is_spaced = b" \t".contains(&trial.delimiter);
        let is_simulators = || trial.has_header || is_spaced && !self.has_other_header();
        // A simulation starts at zero, and not in 1970.
        let starts_soon = |rows: &[Request]| rows.iter().any(|row| row.submit < DAY);
        match trial.format {
            Format::Disksim | Format::Mqsim if !is_simulators() || !starts_soon(&requests()) => {
                false
            }
            Format::Tencent => {
                let is_date = |row: &Request| (SECOND..4 * SECOND).contains(&(row.submit / SECOND));
                let rows = requests();
                // A damaged time gets a better message from the parser.
                trial.has_header || rows.is_empty() || rows.iter().any(is_date)
            }
            Format::Disksim => {
                let rows = requests();
                are_sectors(&rows) && rows.iter().any(|row| row.submit % 1_000_000 != 0)
            }
            Format::Mqsim => {
                let rows = requests();
                let times = || rows.iter().map(|row| row.submit);
                let span = times().max().zip(times().min()).map_or(0, |(last, first)| last - first);
                are_sectors(&rows)
                    && 2 * rows.len() > trial.score
                    && span / rows.len() as u64 >= LEAST_MQSIM_STEP
            }
            _ => true,
        }
    }

    /// Whether five words stand right above the first row of numbers.
    fn has_other_header(&self) -> bool {
        let above = self.lines.iter().take_while(|line| !starts_as_number(line)).last();
        above.is_some_and(|line| words(line).count() == 5)
    }

    /// Whether several lines fail, and none gives any data.
    fn is_unreadable(&self, format: Format, delimiter: u8) -> bool {
        let (mut parser, mut names, mut faults) =
            (self.parser(format, delimiter), Names::default(), 0);
        for line in &self.lines {
            match parser.parse(line, &mut names) {
                Ok(Some(item)) if item.request.length > 0 => return false,
                outcome => faults += usize::from(outcome.is_err()),
            }
        }
        faults > 1
    }

    fn unknown<T>(&self) -> Result<T> {
        b",;\t".iter().try_for_each(|&delimiter| self.check_header(Format::Csv, delimiter))?;
        if self.lines.is_empty() {
            return Err(Error::Empty);
        }
        if foreign::is_custom_blkparse(&self.lines) {
            return refuse(foreign::CUSTOM_BLKPARSE);
        }
        refuse(format!(
            "not an iotape trace, nor in a format that can be imported ({}); \
             text must be UTF-8, or UTF-16 with a byte-order mark",
            Format::list()
        ))
    }

    fn check_header(&self, format: Format, delimiter: u8) -> Result<()> {
        let mut parser = self.parser(format, delimiter);
        self.lines.iter().take(8).find_map(|line| parser.header_fault(line)).map_or(Ok(()), refuse)
    }

    /// A spreadsheet keeps fifteen digits, and MSR's timestamps have eighteen.
    fn check_rounding(&self, delimiter: u8) -> Result<()> {
        let rows = self.requests(Format::Msr, delimiter);
        let is_rounded =
            |row: &Request| row.submit > 10_u64.pow(19) && row.submit.is_multiple_of(100_000);
        if rows.len() >= 3 && rows.iter().all(is_rounded) {
            return refuse(
                "every timestamp ends in 000, as if a spreadsheet had rounded them; import the original file",
            );
        }
        Ok(())
    }
}

//! Converts other tools' traces. The format is told from the content, which may be compressed.
//!
//! ```
//! use iotape_traces::import::{Input, Options, import};
//!
//! let log = "fio version 3 iolog\n10 /data/a read 0 4096\n";
//! let mut trace = Vec::new();
//! let report = import(vec![Input::new("a.log", log.as_bytes())], &Options::default(), &mut trace)?;
//! assert_eq!(report.requests, 1);
//! # Ok::<(), iotape_traces::Error>(())
//! ```

mod blkparse;
mod blktrace;
mod block;
mod cells;
mod convert;
mod detect;
mod fio;
mod input;
mod names;
mod order;
mod table;

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use self::cells::Bad;
use self::names::Names;
use crate::{Api, Error, FileId, Flags, Note, Op, Request, Result, ThreadId, text};

/// A format that can be imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// fio's iolog, version 2 or 3.
    Fio,
    /// blktrace's binary files, version 7.
    Blktrace,
    /// blkparse's text.
    Blkparse,
    /// The MSR Cambridge traces.
    Msr,
    /// The Alibaba block traces.
    Alibaba,
    /// The Tencent CBS traces.
    Tencent,
    /// The Storage Performance Council's format.
    Spc,
    /// iotape's own CSV.
    Csv,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::Fio,
        Self::Blktrace,
        Self::Blkparse,
        Self::Msr,
        Self::Alibaba,
        Self::Tencent,
        Self::Spc,
        Self::Csv,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        ["fio", "blktrace", "blkparse", "msr", "alibaba", "tencent", "spc", "csv"][self as usize]
    }

    fn list() -> String {
        Self::ALL.iter().map(|format| format.name()).collect::<Vec<_>>().join(", ")
    }
}

/// Which of a block capture's events are its requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Events {
    /// As they were queued; or as they were issued, in a capture that has nothing else.
    #[default]
    Queue,
    /// As they went to the driver.
    Issue,
}

/// How to import.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The format, if it is not to be told from the content.
    pub format: Option<Format>,
    /// Leaves out and counts what cannot be read, instead of failing.
    pub skip_bad: bool,
    /// Which of a block capture's events are its requests.
    pub events: Events,
    /// The bytes in a block of an SPC trace, which does not say.
    pub block_size: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { format: None, skip_bad: false, events: Events::Queue, block_size: 512 }
    }
}

/// Something to read.
pub struct Input {
    name: String,
    stream: input::Stream,
}

impl std::fmt::Debug for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Input").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Input {
    /// A stream, and what messages should call it.
    pub fn new(name: &str, stream: impl Read + Send + 'static) -> Self {
        Self { name: text::printable(name).into(), stream: Box::new(stream) }
    }

    /// Opens files. Naming one of blktrace's per-CPU files brings in the others.
    pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let (mut seen, mut inputs) = (Vec::new(), Vec::new());
        for path in paths.iter().flat_map(|path| [path.clone()].into_iter().chain(siblings(path))) {
            let name = path.to_string_lossy();
            let file = std::fs::File::open(&path).map_err(|error| {
                Error::Invalid(format!("cannot open {}: {error}", text::printable(&name)))
            })?;
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            if !seen.contains(&real) {
                seen.push(real);
                inputs.push(Self::new(&name, file));
            }
        }
        Ok(inputs)
    }
}

/// The files that a name such as `sda.blktrace.0` belongs with, compressed or not.
pub fn siblings(path: &Path) -> Vec<PathBuf> {
    let parts = |path: &Path| {
        let (device, rest) = path.file_name()?.to_str()?.rsplit_once(".blktrace.")?;
        let (cpu, extension) = rest.split_once('.').unwrap_or((rest, ""));
        Some((cpu.parse::<u32>().ok()?, device.to_owned(), extension.to_owned()))
    };
    let Some((_, device, extension)) = parts(path) else { return Vec::new() };
    let folder =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let entries =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let sibling = |path: PathBuf| {
        let (cpu, _, own) = parts(&path).filter(|found| found.1 == device)?;
        let differs = own != extension;
        (!differs || ["", "gz", "zst"].contains(&own.as_str())).then_some((cpu, differs, path))
    };
    let mut found: Vec<_> = entries.filter_map(sibling).collect();
    // A CPU's file may lie beside a compressed copy of itself.
    found.sort_unstable();
    found.dedup_by_key(|(cpu, ..)| *cpu);
    found.into_iter().map(|(.., path)| path).collect()
}

/// What an import read, assumed and skipped. The trace keeps the same notes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The format.
    pub format: Format,
    /// How many inputs were read.
    pub inputs: usize,
    /// How many requests were written.
    pub requests: u64,
    /// How many lines or records could not be read.
    pub skipped: u64,
    /// What was assumed or passed over.
    pub notes: Vec<Note>,
}

/// Streams the inputs, merged by time, to `out` as one trace.
pub fn import(inputs: Vec<Input>, options: &Options, out: impl Write) -> Result<Report> {
    convert::convert(inputs, options, out)
}

/// A request, or one of the block layer's events, with its time as the input has it.
struct Item {
    request: Request,
    block: Option<block::Marks>,
}

impl Item {
    fn request(request: Request) -> Self {
        Self { request, block: None }
    }
}

/// Stands for a batch of one, to be numbered when the request is written.
const OWN_BATCH: u64 = u64::MAX;

fn imported(time: u64, thread: ThreadId, op: Op, file: FileId) -> Request {
    Request {
        api: Api::Imported,
        flags: Flags::END_UNSEEN,
        batch: OWN_BATCH,
        ..Request::new(time, thread, op, file)
    }
}

enum Trouble {
    /// One record cannot be read, and the next may be.
    Bad(Bad),
    Fatal(Error),
}

impl<E: Into<Error>> From<E> for Trouble {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

trait Records {
    fn next(&mut self, names: &mut Names) -> Result<Option<Item>, Trouble>;
    /// Where the latest record is.
    fn place(&self) -> String;
}

trait LineParser {
    /// `None` for a line that is in order but is no request.
    fn parse(&mut self, line: &[u8], names: &mut Names) -> Result<Option<Item>, Bad>;
    /// Whether a line has this format's shape, even if a value in it is damaged.
    fn resembles(&mut self, line: &[u8]) -> bool;

    /// What is wrong with a line that is nearly a header, if passing it over would misread the rest.
    fn header_fault(&mut self, _line: &[u8]) -> Option<Bad> {
        None
    }

    fn has_header(&self) -> bool {
        false
    }

    fn is_untimed(&self) -> bool {
        false
    }
}

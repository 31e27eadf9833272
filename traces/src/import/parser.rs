//! What the parser of every format gives.

use super::cells::Bad;
use super::names::Names;
use crate::{Api, Error, FileId, Flags, Op, Request, ThreadId};

/// A request, or one of the block layer's events, with its time as the input has it. Where that
/// is [the request's end](super::Format::is_dated_at_end), both its times are late by its latency.
pub struct Item {
    pub request: Request,
    pub block: Option<Marks>,
}

impl Item {
    pub fn request(request: Request) -> Self {
        Self { request, block: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Queue,
    /// It stands for the issue in a capture that has none.
    Insert,
    Issue,
    Requeue,
    Complete,
    /// Of no interest but for the gap before it.
    Other,
}

/// What an item has beyond a request, if it is a block event.
#[derive(Clone, Copy)]
pub struct Marks {
    pub stage: Stage,
    pub preflush: bool,
    pub fua: bool,
    /// Events are missing between this long ago and now.
    pub gap_ns: Option<u64>,
}

/// Stands for a batch of one, to be numbered when the request is written.
pub const OWN_BATCH: u64 = u64::MAX;

pub fn imported(time: u64, thread: ThreadId, op: Op, file: FileId) -> Request {
    Request {
        api: Api::Imported,
        flags: Flags::END_UNSEEN,
        batch: OWN_BATCH,
        ..Request::new(time, thread, op, file)
    }
}

pub enum Trouble {
    /// One record cannot be read, and the next may be.
    Bad(Bad),
    Fatal(Error),
}

impl<E: Into<Error>> From<E> for Trouble {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

/// A file that gives items, one by one.
pub trait Records: Send {
    fn next(&mut self, names: &mut Names) -> Result<Option<Item>, Trouble>;
    /// Where the latest record is.
    fn place(&self) -> String;
}

/// A text format.
pub trait LineParser: Send {
    /// `None` for a line that is in order but is no request.
    fn parse(&mut self, line: &[u8], names: &mut Names) -> Result<Option<Item>, Bad>;
    /// Whether a line has this format's shape, even if a value in it is damaged.
    fn resembles(&mut self, line: &[u8]) -> bool;

    /// Takes note of a line that starts with `#`.
    fn comment(&mut self, _line: &[u8], _names: &mut Names) {}

    /// What is wrong with a line that is nearly a header, if passing it over would misread the rest.
    fn header_fault(&mut self, _line: &[u8]) -> Option<Bad> {
        None
    }

    fn has_header(&self) -> bool {
        false
    }
}

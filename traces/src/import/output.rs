//! Makes requests of the merged items, and writes them.

use std::io::Write;

use super::backdate::Backdated;
use super::block::{Matcher, Settled};
use super::coarse::CoarseEnds;
use super::merge::Batch;
use super::parser::{Item, OWN_BATCH};
use crate::{Flags, Request, Result, Sink, Writer};

/// What stands between a format's items and its requests.
pub enum Between {
    Nothing,
    Matcher(Box<Matcher>),
    Backdated(Backdated),
}

/// The trace, and counts of what is in it.
pub struct Written<W: Write> {
    pub writer: Writer<W>,
    pub requests: u64,
    pub ended: u64,
    batches: u64,
}

impl<W: Write> Written<W> {
    #[inline]
    fn request(&mut self, mut request: Request) -> Result<()> {
        request.batch = if request.batch == OWN_BATCH { self.batches } else { request.batch };
        self.batches += 1;
        self.requests += u64::from(!request.flags.contains(Flags::REJECTED));
        self.ended += u64::from(request.end().is_some());
        self.writer.request(&request).map(drop)
    }

    fn settled(&mut self, matcher: &mut Matcher, is_last: bool) -> Result<()> {
        std::iter::from_fn(|| matcher.settled(is_last)).try_for_each(|settled| match settled {
            Settled::Request(request) => self.request(request),
            Settled::Update(update) => {
                self.requests -= u64::from(update.flags.contains(Flags::REJECTED));
                self.ended += u64::from(update.complete.is_some());
                self.writer.update(update)
            }
        })
    }
}

pub struct Output<W: Write> {
    pub written: Written<W>,
    pub between: Between,
    pub coarse: Option<CoarseEnds>,
    origin: u64,
}

impl<W: Write> Output<W> {
    /// `origin` is the time, as the input has it, at which the trace begins.
    pub fn new(writer: Writer<W>, origin: u64) -> Self {
        let written = Written { writer, requests: 0, ended: 0, batches: 0 };
        Self { written, between: Between::Nothing, coarse: None, origin }
    }

    pub fn take(&mut self, batch: &mut Batch) -> Result<()> {
        for name in batch.defined.drain(..) {
            self.written.writer.event(name)?;
        }
        batch.items.iter_mut().try_for_each(|item| self.item(item))
    }

    #[inline]
    fn item(&mut self, Item { request, block }: &mut Item) -> Result<()> {
        request.submit -= self.origin;
        request.complete = request.complete.map(|time| time - self.origin);
        match (&mut self.between, block) {
            (Between::Matcher(matcher), Some(marks)) => {
                matcher.event(request, *marks);
                self.written.settled(matcher, false)
            }
            (Between::Backdated(backdated), _) => match &mut self.coarse {
                Some(coarse) => coarse.push(*request, |request| backdated.push(request)),
                None => backdated.push(request),
            },
            _ => self.written.request(*request),
        }
    }

    /// Writes what was held back. Gives the matcher, if there was one, for its counts.
    pub fn flush(&mut self) -> Result<Option<Box<Matcher>>> {
        match std::mem::replace(&mut self.between, Between::Nothing) {
            Between::Nothing => Ok(None),
            Between::Matcher(mut matcher) => {
                self.written.settled(&mut matcher, true).map(|()| Some(matcher))
            }
            Between::Backdated(mut backdated) => {
                if let Some(coarse) = &mut self.coarse {
                    coarse.flush(|request| backdated.push(request))?;
                }
                backdated.drain(|request| self.written.request(request)).map(|()| None)
            }
        }
    }
}

//! Makes requests of the merged items, and writes them.

use std::io::Write;

use super::backdate::Backdated;
use super::block::{Matcher, Settled};
use super::coarse::CoarseEnds;
use super::names::Names;
use super::order::Ordered;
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
    pub names: Names,
    pub between: Between,
    pub coarse: Option<CoarseEnds>,
    pub origin: u64,
}

impl<W: Write> Output<W> {
    pub fn new(writer: Writer<W>) -> Self {
        let written = Written { writer, requests: 0, ended: 0, batches: 0 };
        Self {
            written,
            names: Names::default(),
            between: Between::Nothing,
            coarse: None,
            origin: 0,
        }
    }

    /// Names go to the writer as they appear, so that their limits hold from the start.
    #[inline]
    fn define(&mut self) -> Result<()> {
        self.names.defined.drain(..).try_for_each(|event| self.written.writer.event(event))
    }

    /// Reads ahead in `source`, and returns the time of its next item.
    #[inline]
    pub fn fill(&mut self, source: &mut Ordered) -> Result<Option<u64>> {
        while source.read_ahead(&mut self.names)? {
            self.define()?;
        }
        Ok(source.next_time())
    }

    #[inline]
    pub fn item(&mut self, Item { mut request, block }: Item) -> Result<()> {
        request.submit -= self.origin;
        request.complete = request.complete.map(|time| time - self.origin);
        match (&mut self.between, block) {
            (Between::Matcher(matcher), Some(marks)) => {
                matcher.event(request, marks, &mut self.names);
                self.names
                    .defined
                    .drain(..)
                    .try_for_each(|name| self.written.writer.event(name))?;
                self.written.settled(matcher, false)
            }
            (Between::Backdated(backdated), _) => match &mut self.coarse {
                Some(coarse) => coarse.push(request, |request| backdated.push(request)),
                None => backdated.push(&request),
            },
            _ => self.written.request(request),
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

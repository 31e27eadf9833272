//! Puts one input's items in time order, if they are nearly so.

use std::collections::{BTreeMap, VecDeque};

use super::block::BIAS_NS;
use super::cells::Bad;
use super::names::Names;
use super::parser::{Item, Records, Stage, Trouble};
use crate::{Error, NoteKind, Result, limits, text};

/// A time that goes back further than this is more likely damaged than out of order.
const MOST_DISORDER_NS: u64 = 60_000_000_000;
/// A time that goes forward further than this is believed only once a later record agrees.
const LEAP_NS: u64 = 1_000_000_000;
/// It is taken as damaged when this many records have stayed behind instead.
const DOUBTERS: u32 = 16;
const LONGEST_NS: u64 = limits::TIME_NS / 2;

/// A record that leapt ahead, where it was, and how many have stayed behind since.
struct Leap {
    item: Item,
    place: String,
    doubters: u32,
}

pub struct Ordered {
    pub name: String,
    records: Box<dyn Records>,
    pub window: usize,
    skip_bad: bool,
    /// Most items arrive in order and go in the queue; the rest wait in the map.
    in_order: VecDeque<Item>,
    strays: BTreeMap<(u64, u64), Item>,
    leap: Option<Leap>,
    read: u64,
    /// The first record's time and place.
    first: (u64, String),
    newest: u64,
    given: u64,
    is_spent: bool,
    pub first_bad: Option<String>,
    pub bad: u64,
}

impl Ordered {
    pub fn new(name: String, records: Box<dyn Records>, skip_bad: bool) -> Self {
        let (in_order, strays, first) = Default::default();
        Self {
            name,
            records,
            window: 1,
            skip_bad,
            in_order,
            strays,
            leap: None,
            read: 0,
            first,
            newest: 0,
            given: 0,
            is_spent: false,
            first_bad: None,
            bad: 0,
        }
    }

    /// Reads one more record, unless the window is full or the input is spent.
    #[inline]
    pub fn read_ahead(&mut self, names: &mut Names) -> Result<bool> {
        if self.is_spent || self.in_order.len() + self.strays.len() >= self.window {
            return Ok(false);
        }
        match self.records.next(names) {
            Ok(Some(item)) => self.consider(item, names)?,
            Ok(None) => {
                self.is_spent = true;
                self.settle_leap(names)?;
            }
            Err(Trouble::Bad(cause)) => self.reject(None, cause)?,
            Err(Trouble::Fatal(error)) => {
                return Err(error.at(format!("{}, {}", self.name, self.records.place())));
            }
        }
        Ok(true)
    }

    /// Fails on a bad record, or counts it. With no `place`, it is the latest.
    fn reject(&mut self, place: Option<String>, cause: Bad) -> Result<()> {
        let place = || place.unwrap_or_else(|| self.records.place());
        if !self.skip_bad {
            return Err(Error::BadRecord { place: format!("{}, {}", self.name, place()), cause });
        }
        self.bad += 1;
        self.first_bad.get_or_insert_with(|| format!("{}: {cause}", place()));
        Ok(())
    }

    #[inline]
    fn consider(&mut self, item: Item, names: &mut Names) -> Result<()> {
        let time = item.request.submit;
        if let Some(leap) = &mut self.leap {
            let is_behind = time < leap.item.request.submit - LEAP_NS;
            leap.doubters += u32::from(is_behind);
            if !is_behind || leap.doubters == DOUBTERS {
                self.settle_leap(names)?;
            }
        }
        if self.read > 0 && self.leap.is_none() && time.saturating_sub(self.newest) > LEAP_NS {
            self.leap = Some(Leap { item, place: self.records.place(), doubters: 0 });
            return Ok(());
        }
        self.hold(item, None, names)
    }

    fn settle_leap(&mut self, names: &mut Names) -> Result<()> {
        let Some(Leap { item, place, doubters }) = self.leap.take() else { return Ok(()) };
        let lead = item.request.submit.saturating_sub(self.newest);
        if doubters == DOUBTERS || doubters > 0 && lead > MOST_DISORDER_NS {
            let lead = text::duration(lead);
            return self.reject(
                Some(place),
                format!("its time is {lead} ahead of those around it, as in a torn line"),
            );
        }
        if self.read == 1 && lead > LONGEST_NS && !self.is_spent {
            (self.read, self.newest) = (0, 0);
            self.in_order.clear();
            self.reject(
                Some(self.first.1.clone()),
                "its time is years before the others, as in a torn line".into(),
            )?;
        }
        self.hold(item, Some(place), names)
    }

    #[inline]
    fn hold(&mut self, item: Item, place: Option<String>, names: &mut Names) -> Result<()> {
        let (request, time) = (&item.request, item.request.submit);
        if self.read == 0 {
            self.first = (time, place.clone().unwrap_or_else(|| self.records.place()));
        }
        // blkparse sorts such a time as a huge one, and so prints its event last.
        let is_before_origin = item.block.is_some() && time < BIAS_NS;
        let ends = [request.accept, request.complete, request.reap];
        let problem = if request.last_time().saturating_sub(self.first.0) > LONGEST_NS {
            "its time is years after the first line's".into()
        } else if ends.into_iter().flatten().any(|end| end < time) {
            "it ends before it was submitted".into()
        } else if request.op.transfers() && request.length > limits::TRANSFER_BYTES
            || (request.offset | request.length) > i64::MAX as u64
        {
            "its length is over the limit of 2 GiB, or its offset is beyond any file".into()
        } else if time < self.given && is_before_origin {
            names.count(NoteKind::BeforeOrigin);
            return Ok(());
        } else if time < self.given
            || self.newest.saturating_sub(time) > MOST_DISORDER_NS && !is_before_origin
        {
            format!(
                "its time is {} before an earlier line's, which is too far out of order; sort the file, or give its parts as separate files",
                text::duration(self.newest - time)
            )
        } else {
            self.read += 1;
            if time >= self.newest {
                self.newest = time;
                self.in_order.push_back(item);
            } else {
                names.count(NoteKind::Reordered);
                self.strays.insert((time, self.read), item);
            }
            return Ok(());
        };
        self.reject(place, problem)
    }

    #[inline]
    pub fn next_time(&self) -> Option<u64> {
        let fronts = [
            self.in_order.front().map(|item| item.request.submit),
            self.strays.keys().next().map(|key| key.0),
        ];
        fronts.into_iter().flatten().min()
    }

    #[inline]
    pub fn take(&mut self) -> Option<Item> {
        let next_in_order = self.in_order.front().map_or(u64::MAX, |item| item.request.submit);
        let stray = self.strays.first_entry().filter(|stray| stray.key().0 < next_in_order);
        stray
            .map(|stray| stray.remove())
            .or_else(|| self.in_order.pop_front())
            .inspect(|item| self.given = item.request.submit)
    }

    /// Whether any item that is waiting is a block event of this stage.
    pub fn holds(&self, stage: Stage) -> bool {
        self.in_order
            .iter()
            .chain(self.strays.values())
            .any(|item| item.block.is_some_and(|marks| marks.stage == stage))
    }
}

//! Puts one input's items in time order, if they are nearly so.

use std::collections::{BTreeMap, VecDeque};

use super::block::Stage;
use super::names::Names;
use super::{Item, Records, Trouble};
use crate::{Error, Result, limits, text};

/// A time that goes back further than this is more likely damaged than out of order.
const MOST_DISORDER_NS: u64 = 60_000_000_000;

pub struct Ordered {
    pub name: String,
    records: Box<dyn Records>,
    pub window: usize,
    skip_bad: bool,
    /// Most items arrive in order and go in the queue; the rest wait in the map.
    in_order: VecDeque<Item>,
    strays: BTreeMap<(u64, u64), Item>,
    read: u64,
    first: Option<u64>,
    newest: u64,
    given: u64,
    is_spent: bool,
    pub first_bad: Option<String>,
    pub bad: u64,
}

impl Ordered {
    pub fn new(name: String, records: Box<dyn Records>, skip_bad: bool) -> Self {
        let (in_order, strays) = Default::default();
        Self {
            name,
            records,
            window: 1,
            skip_bad,
            in_order,
            strays,
            read: 0,
            first: None,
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
        match self.records.next(names).and_then(|item| self.hold(item, names)) {
            Ok(()) => {}
            Err(Trouble::Bad(cause)) if self.skip_bad => {
                self.bad += 1;
                self.first_bad.get_or_insert_with(|| format!("{}: {cause}", self.records.place()));
            }
            Err(Trouble::Bad(cause)) => {
                return Err(Error::BadRecord {
                    place: format!("{}, {}", self.name, self.records.place()),
                    cause,
                });
            }
            Err(Trouble::Fatal(error)) => {
                return Err(Error::Invalid(format!(
                    "{}, {}: {error}",
                    self.name,
                    self.records.place()
                )));
            }
        }
        Ok(true)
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
    fn hold(&mut self, item: Option<Item>, names: &mut Names) -> Result<(), Trouble> {
        let Some(item) = item else {
            self.is_spent = true;
            return Ok(());
        };
        let (request, time) = (&item.request, item.request.submit);
        let since_first = |time: u64| time.saturating_sub(self.first.unwrap_or(request.submit));
        let ends = [request.accept, request.complete, request.reap];
        let problem = if since_first(request.last_time()) > limits::TIME_NS / 2 {
            "its time is years after the first line's".into()
        } else if ends.into_iter().flatten().any(|end| end < time) {
            "it ends before it was submitted".into()
        } else if request.op.transfers() && request.length > limits::TRANSFER_BYTES
            || (request.offset | request.length) > i64::MAX as u64
        {
            "its length is over the limit of 2 GiB, or its offset is beyond any file".into()
        } else if time < self.given || self.newest.saturating_sub(time) > MOST_DISORDER_NS {
            format!(
                "its time is {} before an earlier line's, which is too far out of order; sort the file, or give its parts as separate files",
                text::duration(self.newest - time)
            )
        } else {
            self.first.get_or_insert(time);
            self.read += 1;
            if time >= self.newest {
                self.newest = time;
                self.in_order.push_back(item);
            } else {
                names.count("records out of time order, put in their place");
                self.strays.insert((time, self.read), item);
            }
            return Ok(());
        };
        Err(Trouble::Bad(problem))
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

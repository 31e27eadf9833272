//! The stretches of devices that requests are waiting on, which merges and splits cut anew.

use std::collections::BTreeMap;

use crate::{FileId, Op, Request};

/// How many stretches are searched for one of the same extent, or one that a split has cut into.
const NEAREST: usize = 8;

/// Where an operation starts. Flushes all have one place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub file: FileId,
    pub op: Op,
    pub offset: u64,
}

impl Place {
    pub fn at(self, offset: u64) -> Self {
        Self { offset, ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stretch {
    pub start: Place,
    pub end: u64,
}

impl Stretch {
    pub fn of(request: &Request) -> Self {
        let start = Place { file: request.file, op: request.op, offset: request.offset };
        Self { start, end: request.offset.saturating_add(request.length.max(1)) }
    }

    pub fn bytes(self) -> u64 {
        self.end.saturating_sub(self.start.offset)
    }

    /// What is left of it from `offset` on.
    pub fn from(self, offset: u64) -> Self {
        Self { start: self.start.at(offset), ..self }
    }
}

/// A stretch, and the serial number of the request that it is a part of.
pub type Piece = (Stretch, u64);

#[derive(Default)]
pub struct Stretches(BTreeMap<(Place, u64), u64>);

fn piece((&(start, serial), &end): (&(Place, u64), &u64)) -> Piece {
    (Stretch { start, end }, serial)
}

impl Stretches {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, stretch: Stretch, serial: u64) {
        if stretch.bytes() > 0 {
            self.0.insert((stretch.start, serial), stretch.end);
        }
    }

    pub fn remove(&mut self, start: Place, serial: u64) {
        self.0.remove(&(start, serial));
    }

    pub fn keep_from(&mut self, first_serial: u64) {
        self.0.retain(|key, _| key.1 >= first_serial);
    }

    /// The oldest first.
    pub fn starting_at(&self, place: Place) -> impl DoubleEndedIterator<Item = Piece> {
        self.0.range((place, 0)..=(place, u64::MAX)).map(piece)
    }

    pub fn same_as(&self, stretch: Stretch) -> Option<Piece> {
        self.starting_at(stretch.start).take(NEAREST).find(|piece| piece.0 == stretch)
    }

    /// Those that start at `place`, and then those that were split around it.
    pub fn holding(&self, place: Place) -> impl Iterator<Item = Piece> {
        let before = self.0.range((place.at(0), 0)..(place, 0)).rev().take(NEAREST).map(piece);
        self.starting_at(place).chain(before.filter(move |piece| piece.0.end > place.offset))
    }

    /// The piece that an event for `stretch` reaches first.
    pub fn first_in(&self, stretch: Stretch) -> Option<Piece> {
        let further = || self.0.range((stretch.start, 0)..(stretch.start.at(stretch.end), 0));
        (stretch.bytes() > 0)
            .then(|| self.holding(stretch.start).next().or_else(|| further().next().map(piece)))?
    }

    /// Takes out, and returns, the part of a piece that lies in `stretch`.
    pub fn cut(&mut self, (whole, serial): Piece, stretch: Stretch) -> Stretch {
        let cut =
            Stretch { start: whole.start.max(stretch.start), end: whole.end.min(stretch.end) };
        self.remove(whole.start, serial);
        self.insert(Stretch { end: cut.start.offset, ..whole }, serial);
        self.insert(whole.from(cut.end), serial);
        cut
    }

    /// Takes out one layer of whatever lies in `stretch`, and returns where there was nothing.
    pub fn peel(&mut self, mut stretch: Stretch) -> Vec<Stretch> {
        let mut bare = Vec::new();
        while let Some(piece) = self.first_in(stretch) {
            let cut = self.cut(piece, stretch);
            bare.extend(Some(Stretch { end: cut.start.offset, ..stretch }).filter(is_some));
            stretch = stretch.from(cut.end);
        }
        bare.extend(Some(stretch).filter(is_some));
        bare
    }
}

fn is_some(stretch: &Stretch) -> bool {
    stretch.bytes() > 0
}

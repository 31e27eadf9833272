//! Holds requests back, with their ties, until what follows can no longer cast doubt on those.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::echoes::Flushed;
use crate::{Request, RequestId, Update};

pub const HELD: usize = 1 << 15;

/// What is ready to be written.
pub enum Settled {
    Request(Request),
    Update(Update),
}

/// Requests that waited on one stretch together. Their ties hold only if every one is answered.
#[derive(Default)]
pub struct Rivals {
    pub unanswered: Cell<u32>,
    pub are_spoiled: Cell<bool>,
    pub pauses: Cell<u32>,
    /// The time and the row count at the first one's start, and at the last one's end.
    pub from: (u64, u64),
    pub to: Cell<(u64, u64)>,
}

/// A completion, taken to be a request's.
pub struct Tie {
    pub complete: u64,
    pub result: i64,
    /// How many rows there were at the request's start and at its end.
    pub rows: (u64, u64),
    pub silence: Option<Rc<Silence>>,
    /// Set while a second completion may be due.
    pub flushed: Option<Flushed>,
}

/// A time in which a device completed nothing.
pub struct Silence {
    pub from: u64,
    pub to: u64,
    /// How many requests began in it.
    pub starts: u64,
    /// How many waited through most of it, each alone at its place.
    pub waiters: Cell<u64>,
}

impl Silence {
    /// A rest has nobody waiting. Where the completions were lost, few that began are ever answered.
    pub fn is_stall(&self) -> bool {
        self.waiters.get() > (self.starts / 8).max(1)
    }
}

pub struct Matched {
    pub request: Request,
    /// Set if the request was written while in flight, so that this row is only its end.
    pub written_as: Option<RequestId>,
    pub tie: Option<Tie>,
    pub rivals: Option<Rc<Rivals>>,
    /// The row that was tied at the same place just before, with no pause between.
    pub follows: Option<u64>,
    /// How soon before or after another request used its place.
    pub reused_ns: u64,
    pub is_spoiled: bool,
    pub is_awaited: bool,
}

impl Matched {
    pub fn new(request: Request, reused_ns: u64) -> Self {
        let (written_as, tie, rivals, follows) = Default::default();
        Self {
            request,
            written_as,
            tie,
            rivals,
            follows,
            reused_ns,
            is_spoiled: false,
            is_awaited: false,
        }
    }

    /// Whether something else at its place contradicts its tie.
    pub fn is_contradicted(&self) -> bool {
        let are_odd = |rivals: &Rc<Rivals>| rivals.are_spoiled.get() || rivals.unanswered.get() > 0;
        self.is_spoiled || self.rivals.as_ref().is_some_and(are_odd)
    }
}

#[derive(Default)]
pub struct Rows {
    held: VecDeque<Matched>,
    /// The number of the first that is held.
    first: u64,
}

impl Rows {
    /// The number that the next will get.
    pub fn count(&self) -> u64 {
        self.first + self.held.len() as u64
    }

    pub fn push(&mut self, row: Matched) -> u64 {
        self.held.push_back(row);
        self.count() - 1
    }

    pub fn get(&mut self, number: u64) -> Option<&mut Matched> {
        self.held.get_mut(number.checked_sub(self.first)? as usize)
    }

    pub fn pop_beyond(&mut self, kept: usize) -> Option<Matched> {
        let is_beyond = self.held.len() > kept;
        self.held.pop_front_if(|_| is_beyond).inspect(|_| self.first += 1)
    }

    /// Undoes a row's tie and those that led up to it, as each may have taken another's end.
    pub fn spoil(&mut self, mut number: Option<u64>) {
        while let Some(row) = number.and_then(|number| self.get(number)) {
            row.is_spoiled = true;
            row.rivals.iter().for_each(|rivals| rivals.are_spoiled.set(true));
            number = row.follows.take();
        }
    }
}

//! Stretches of time in which something was wrong, and which of them are one and the same.

use std::cmp::Reverse;

use super::Class;
use crate::Request;

/// Shorter hiccups are ordinary on a busy machine.
pub const NOTABLE_NS: u64 = 100_000_000;

#[derive(Clone, Copy)]
pub struct Episode {
    pub start: u64,
    pub length: u64,
    pub requests: u64,
    /// `None` for the operations that have no class.
    pub class: Option<Class>,
}

impl Episode {
    pub fn of(request: &Request, start: u64, length: u64) -> Self {
        Self { start, length, requests: 1, class: Class::timing(request.op) }
    }

    pub fn is_mostly_within(&self, other: &Self) -> bool {
        let end = (self.start + self.length).min(other.start + other.length);
        2 * end.saturating_sub(self.start.max(other.start)) > self.length
    }
}

/// The longest episodes of some kind.
#[derive(Default)]
pub struct Episodes(Vec<Episode>);

impl Episodes {
    pub fn add(&mut self, episode: Episode) {
        self.0.push(episode);
        if self.0.len() >= 2048 {
            self.0.sort_by_key(|episode| Reverse(episode.length));
            self.0.truncate(1024);
        }
    }

    /// Those that `counts`, longest first. One that mostly overlaps a longer one is part of that.
    pub fn distinct(&self, counts: impl Fn(&Episode) -> bool) -> Vec<Episode> {
        let mut all: Vec<_> = self.0.iter().copied().filter(counts).collect();
        all.sort_by_key(|episode| Reverse(episode.length));
        let mut kept: Vec<Episode> = Vec::new();
        for episode in all {
            match kept.iter_mut().find(|longer| episode.is_mostly_within(longer)) {
                Some(longer) => longer.requests += episode.requests,
                None => kept.push(episode),
            }
        }
        kept
    }
}

//! Remembers what last happened at each place of a device that was used lately.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::rows::HELD;
use super::stretches::Place;

#[derive(Clone, Copy, Default)]
pub struct Visit {
    /// When a request was last seen here, and its row if it has one.
    pub time: Option<u64>,
    pub row: Option<u64>,
    /// When a request was last tied here, and its row.
    pub tied: Option<(u64, u64)>,
    turn: u64,
}

#[derive(Default)]
pub struct Places {
    /// In the order of their coming, so that those in use lie together in the cache.
    visits: IndexMap<Place, Visit, FxBuildHasher>,
    turns: u64,
}

impl Places {
    pub fn visit(&mut self, place: Place) -> &mut Visit {
        self.turns += 1;
        if self.visits.len() >= 3 * HELD {
            self.visits.retain(|_, visit| self.turns - visit.turn < 2 * HELD as u64);
        }
        let visit = self.visits.entry(place).or_default();
        visit.turn = self.turns;
        visit
    }
}

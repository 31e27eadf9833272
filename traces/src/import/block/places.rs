//! Remembers what last happened at each place of a device that was used lately.

use rustc_hash::FxHashMap;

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
    visits: FxHashMap<Place, Visit>,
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

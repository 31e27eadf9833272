//! The order of a round, and when the rounds are over.

use std::time::{Duration, Instant};

/// Each run's figures stay in memory, so even a long budget has an end.
const MOST_ROUNDS: u32 = 600;

pub(super) struct Turns {
    runs: u32,
    /// With this, rounds go on until a verdict.
    budget: Option<Duration>,
    most: u32,
    began: Instant,
    next_look: u32,
    /// The present round, from 1.
    pub round: u32,
}

impl Turns {
    pub fn new(runs: u32, budget: Option<Duration>) -> Self {
        Self { runs, budget, most: MOST_ROUNDS, began: Instant::now(), next_look: 1, round: 0 }
    }

    /// Rounds go on until a verdict, and there are at most this many.
    pub fn up_to(most: u32, budget: Duration) -> Self {
        Self { most, ..Self::new(most, Some(budget)) }
    }

    /// Begins another round, unless it would end after the budget, or `is_open` says there is a verdict.
    pub fn another(&mut self, is_open: impl FnOnce() -> bool) -> bool {
        let mut goes_on = self.round < self.expected().max(1);
        if goes_on && self.budget.is_some() && self.round == self.next_look {
            // A look takes longer the more there is to look at.
            self.next_look += 1 + self.round / 20;
            goes_on = is_open();
        }
        self.round += u32::from(goes_on);
        goes_on
    }

    /// How many rounds there will be, at most.
    pub fn expected(&self) -> u32 {
        let Some(budget) = self.budget else { return self.runs };
        let each = self.began.elapsed().as_secs_f64() / f64::from(self.round.max(1));
        ((budget.as_secs_f64() / each.max(1e-3)) as u32).min(self.most)
    }

    /// The order of this round, in which no candidate always follows the same one.
    pub fn order(&self, count: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..count);
        if self.budget.is_some() {
            // By lot, which is what makes the pairs of identical sides fall evenly about zero.
            fastrand::shuffle(&mut order);
        } else if self.round.is_multiple_of(2) {
            order.reverse();
        }
        order
    }
}

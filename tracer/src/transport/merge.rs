//! Puts runs of events in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub trait Timed {
    fn time(&self) -> u64;
}

/// Events in time order, and how many of them have been given out.
struct Run<T> {
    events: Vec<T>,
    given: usize,
}

pub struct Merge<T> {
    runs: Vec<Run<T>>,
    /// The memory of runs that are over. Fresh memory would cost a page fault for every fifty events.
    spare: Vec<Vec<T>>,
}

impl<T: Timed> Merge<T> {
    pub fn new() -> Self {
        Self { runs: Vec::new(), spare: Vec::new() }
    }

    pub fn empty_run(&mut self) -> Vec<T> {
        self.spare.pop().unwrap_or_default()
    }

    /// `events` are in time order.
    pub fn add(&mut self, events: Vec<T>) {
        self.runs.push(Run { events, given: 0 });
    }

    /// Gives every event up to `horizon`, oldest first. Those of one time come as they were added.
    pub fn release<E>(
        &mut self,
        horizon: u64,
        mut take: impl FnMut(&T) -> Result<(), E>,
    ) -> Result<(), E> {
        // The oldest has the greatest.
        let rank =
            |event: &T, index: usize| Reverse(u128::from(event.time()) << 64 | index as u128);
        let due = |run: &Run<T>, index: usize| {
            let next = run.events.get(run.given)?;
            (next.time() <= horizon).then(|| rank(next, index))
        };
        let fronts = self.runs.iter().enumerate();
        let mut fronts: BinaryHeap<_> = fronts.filter_map(|(index, run)| due(run, index)).collect();
        let last = Reverse(u128::from(horizon) << 64 | u128::from(u64::MAX));
        while let Some(oldest) = fronts.pop() {
            let index = oldest.0 as u64 as usize;
            let rival = fronts.peek().copied().unwrap_or(last);
            let run = &mut self.runs[index];
            for event in run.events[run.given..].iter().take_while(|own| rank(own, index) > rival) {
                take(event)?;
                run.given += 1;
            }
            fronts.extend(due(run, index));
        }
        for mut run in self.runs.extract_if(.., |run| run.given == run.events.len()) {
            run.events.clear();
            self.spare.push(run.events);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Timed for (u64, char) {
        fn time(&self) -> u64 {
            self.0
        }
    }

    #[test]
    fn events_come_by_time_and_then_as_added_and_wait_for_the_horizon() {
        let mut merge = Merge::new();
        let mut release = |runs: &[&[(u64, char)]], horizon| {
            runs.iter().for_each(|run| merge.add(run.to_vec()));
            let mut letters = String::new();
            merge
                .release(horizon, |event| std::fmt::Write::write_char(&mut letters, event.1))
                .unwrap();
            letters
        };
        assert_eq!(
            release(&[&[(2, 'b'), (2, 'c'), (7, 'f')], &[], &[(1, 'a'), (2, 'd')]], 6),
            "abcd"
        );
        assert_eq!(release(&[&[(5, 'e'), (7, 'g'), (9, 'h')]], 7), "efg");
        assert_eq!(release(&[], u64::MAX), "h");
    }
}

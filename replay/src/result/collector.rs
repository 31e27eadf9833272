//! Merges the workers' journals into one stream of events, in submit order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::atomic::Ordering;

use iotape_traces::{Event, Request, RequestId, Result, Sink, Update, Wait};
use rustc_hash::FxHashMap;

use crate::run::journal::Counters;
use crate::run::points::Passed;
use crate::run::shared::Run;

/// The room that is left to a worker that has done nothing since the last collection.
const IDLE_ROWS: usize = 64;

#[derive(Default)]
struct Inflow {
    /// Taken from the journal, but not yet passed on. `first` is the first one's sequence number.
    rows: VecDeque<Request>,
    first: u64,
    /// Passed on before they were over, by sequence number.
    open: FxHashMap<u64, (RequestId, Request)>,
}

pub struct Collector {
    inflows: Vec<Inflow>,
    spare: (Vec<Update>, Vec<Wait>),
    passed: Vec<Passed>,
    /// Rows passed on, and those of them that are requests.
    rows: u64,
    pub written: u64,
    /// When the first of those was submitted, from which people are told times.
    pub origin: Option<u64>,
    /// The workers' and reapers' totals at the last visit.
    pub counters: Counters,
}

fn is_over(row: &Request) -> bool {
    row.accept.is_some() && row.reap.is_some()
}

impl Collector {
    pub fn new(workers: usize) -> Self {
        let inflows = (0..workers).map(|_| Inflow::default()).collect();
        Self {
            inflows,
            spare: Default::default(),
            passed: Vec::new(),
            rows: 0,
            written: 0,
            origin: None,
            counters: Counters::default(),
        }
    }

    /// Passes on every request submitted up to `horizon`, a time that has already come.
    pub fn collect(&mut self, run: &Run, horizon: u64, sink: &mut impl Sink) -> Result<()> {
        self.counters = run.counters();
        let taken = run.state.taken.load(Ordering::Relaxed);
        let (late, waits) = &mut self.spare;
        for (inflow, post) in self.inflows.iter_mut().zip(&run.posts) {
            let mut journal = post.journal.lock();
            inflow.rows =
                journal.take_rows(horizon, std::mem::take(&mut inflow.rows).into()).into();
            if inflow.rows.is_empty() {
                // Otherwise every worker would keep the room that it needed at its busiest.
                inflow.rows.shrink_to(IDLE_ROWS);
                journal.rows.shrink_to(IDLE_ROWS);
            }
            std::mem::swap(late, &mut journal.late);
            std::mem::swap(waits, &mut journal.waits);
            drop(journal);
            for update in late.drain(..) {
                inflow.update(update, sink)?;
            }
            for wait in waits.drain(..) {
                sink.event(Event::Wait(wait))?;
            }
        }
        run.state.collected.store(taken, Ordering::Relaxed);
        let front =
            |index: usize, inflow: &Inflow| Some(Reverse((inflow.rows.front()?.submit, index)));
        let mut fronts: BinaryHeap<_> =
            (0..).zip(&self.inflows).filter_map(|(index, inflow)| front(index, inflow)).collect();
        while let Some(Reverse((oldest, index))) = fronts.pop() {
            let next = fronts.peek().map_or(horizon, |next| next.0.0);
            self.origin.get_or_insert(oldest);
            let inflow: &mut Inflow = &mut self.inflows[index];
            while let Some(row) = inflow.rows.pop_front_if(|row| row.submit <= next) {
                if !is_over(&row) {
                    inflow.open.insert(inflow.first, (RequestId(self.rows), row));
                }
                sink.take_request(&row)?;
                inflow.first += 1;
                self.rows += 1;
                self.written += u64::from(row.counts());
            }
            fronts.extend(front(index, inflow));
        }
        Ok(())
    }

    /// Passes on the arrivals and answers up to `horizon`. Gives how many points that was.
    pub fn collect_turns(&mut self, run: &Run, horizon: u64, sink: &mut impl Sink) -> Result<u64> {
        run.with_points(|points| points.take_passed(horizon, &mut self.passed));
        let count = self.passed.len() as u64;
        run.state.taken.fetch_add(count, Ordering::Relaxed);
        for turn in self.passed.drain(..).filter_map(|passed| passed.turn()) {
            sink.event(Event::Turn(turn))?;
        }
        Ok(count)
    }

    /// Requests that have been passed on and are still in flight.
    pub fn open(&self) -> impl Iterator<Item = &Request> {
        self.inflows.iter().flat_map(|inflow| inflow.open.values().map(|(_, row)| row))
    }
}

impl Inflow {
    fn update(&mut self, mut update: Update, sink: &mut impl Sink) -> Result<()> {
        let sequence = update.id.0;
        if let Some(index) = sequence.checked_sub(self.first) {
            self.rows[index as usize].apply(&update);
            return Ok(());
        }
        let Some((id, row)) = self.open.get_mut(&sequence) else { return Ok(()) };
        update.id = *id;
        row.apply(&update);
        if is_over(row) {
            self.open.remove(&sequence);
        }
        sink.take_update(update)
    }
}

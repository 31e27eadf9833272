//! Says when a worker's next request may go. It is told the time, and does no waiting itself.

use super::cue::Waiter;
use super::processors::Processors;
use crate::Timer;
use crate::clock::NEVER;
use crate::plan::schedule::{LEAD_NS, Timing};

/// A request this late counts toward a warning.
const LATE_NS: u64 = 1_000_000;
const MARGIN_STEP_NS: u64 = 100;
const MARGIN_LIMITS_NS: (u64, u64) = (2_000, 200_000);
/// A little more than it takes to go to sleep and wake again.
const STEADY_MARGIN_NS: u64 = 12_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It may go, and was due then.
    Now(Option<u64>),
    NotBefore(u64),
    /// It waits for a request of this worker's.
    After(usize),
    /// The worker is to spend this much CPU time, and then ask again.
    Work(u64),
}

/// How far the work for the next request has got, if that is really done.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Undecided,
    /// What could be done beforehand has been. This much has to wait for the cue.
    Late(u64),
    Done,
    Slept,
}

/// Who made a request late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    Replayer,
    Target,
}

pub struct Pacer {
    /// When the next request is due, once its cue has said.
    due: Option<u64>,
    stage: Stage,
    /// What to take off its delays.
    spared_ns: u64,
    /// When the previous request was done with submitting: think time counts from there.
    free_at: u64,
    /// Who caused the present backlog.
    blame: Blame,
    /// How early to wake, and spin: about the 95th percentile of how late sleeps end.
    margin: Option<u64>,
    margin_limits: (u64, u64),
}

impl Pacer {
    pub fn new(timer: Timer) -> Self {
        let margin = (timer == Timer::Precise).then_some(40_000);
        Self {
            due: None,
            stage: Stage::Undecided,
            spared_ns: 0,
            free_at: LEAD_NS,
            blame: Blame::Replayer,
            margin,
            margin_limits: MARGIN_LIMITS_NS,
        }
    }

    /// For threads that share one CPU, where a margin that grew with their lateness would add to it.
    pub fn steady() -> Self {
        Self {
            margin: Some(STEADY_MARGIN_NS),
            margin_limits: (STEADY_MARGIN_NS, STEADY_MARGIN_NS),
            ..Self::new(Timer::Precise)
        }
    }

    /// The same as [`turn`](Self::turn), for an application that may be short of CPUs.
    pub fn turn_on(
        &mut self,
        processors: &Processors,
        timing: &Timing,
        now: u64,
        worker: usize,
    ) -> Turn {
        let Some(causal) = timing.causal() else { return self.turn(timing, now, worker) };
        if self.stage == Stage::Undecided {
            processors.demand(causal.work.cpu_ns, None);
            self.stage = Stage::Slept;
            self.spared_ns = processors.spared(causal.work);
            if processors.must_spend(causal.work) {
                let late_ns = causal.cue.late_part(causal.work.cpu_ns);
                self.stage = Stage::Late(late_ns);
                return Turn::Work(causal.work.cpu_ns - late_ns);
            }
        }
        match (self.turn(timing, now, worker), self.stage) {
            (Turn::NotBefore(due), Stage::Late(late_ns)) if due > now + late_ns => {
                Turn::NotBefore(due - late_ns)
            }
            (Turn::NotBefore(_) | Turn::Now(_), Stage::Late(late_ns)) => {
                self.stage = Stage::Done;
                Turn::Work(late_ns)
            }
            // Waiting for a CPU was the application's own delay.
            (Turn::Now(_), Stage::Done) => Turn::Now(Some(now)),
            (turn, _) => turn,
        }
    }

    #[inline]
    pub fn turn(&mut self, timing: &Timing, now: u64, worker: usize) -> Turn {
        let due = match (self.due, timing) {
            (_, Timing::AtOnce) => return Turn::Now(None),
            (Some(due), _) | (_, &Timing::At(due)) => due,
            (None, Timing::Causal(causal)) => {
                match causal.cue.ready_less(self.spared_ns, Waiter::Worker(worker)) {
                    Ok(ready) => *self.due.insert(ready.max(self.free_at) + causal.think_ns),
                    Err(other) => return Turn::After(other),
                }
            }
        };
        if due > now { Turn::NotBefore(due) } else { Turn::Now(Some(due)) }
    }

    /// The request whose turn it was has been taken. Says who is to blame if it is late.
    #[inline]
    pub fn taken(&mut self, due: Option<u64>, now: u64) -> Option<Blame> {
        self.due = None;
        self.stage = Stage::Undecided;
        self.spared_ns = 0;
        self.free_at = due?;
        if now - self.free_at <= LATE_NS {
            self.blame = Blame::Replayer;
            return None;
        }
        Some(self.blame)
    }

    /// The worker was in the kernel, submitting, from `began` until `now`.
    #[inline]
    pub fn submitted(&mut self, began: u64, now: u64) {
        self.free_at = now;
        if now - began > LATE_NS {
            self.held_up();
        }
    }

    /// The target kept the worker waiting, with a full queue or in a synchronous call.
    #[inline]
    pub fn held_up(&mut self) {
        self.blame = Blame::Target;
    }

    /// When to stop sleeping for a deadline. The rest is spun.
    #[inline]
    pub fn wake_for(&self, deadline: u64) -> u64 {
        // Spinning would take a CPU from those who have work to do.
        if deadline == NEVER || matches!(self.stage, Stage::Late(_)) {
            deadline
        } else {
            deadline.saturating_sub(self.margin.unwrap_or(0))
        }
    }

    /// A sleep that was to end at `planned` ended at `now`.
    pub fn woke(&mut self, planned: u64, now: u64) {
        if let (Some(margin), Some(late)) = (&mut self.margin, now.checked_sub(planned)) {
            let moved = if late > *margin {
                *margin + 19 * MARGIN_STEP_NS
            } else {
                *margin - MARGIN_STEP_NS
            };
            *margin = moved.clamp(self.margin_limits.0, self.margin_limits.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use iotape_traces::Milestone;

    use super::*;
    use crate::plan::schedule::Causal;
    use crate::run::cue::{Awaited, Cue, Marks};

    const MS: u64 = 1_000_000;

    #[test]
    fn think_time_counts_from_the_cue_or_from_the_last_submit_whichever_is_later() {
        let other = Marks::of(1);
        let awaited = vec![Awaited::Milestone {
            marks: other.clone(),
            milestone: Milestone::End,
            delay_ns: 0,
        }];
        let cue = Cue { own: Marks::of(0), awaited };
        let timing = Timing::Causal(Box::new(Causal {
            cue,
            think_ns: MS,
            work: Default::default(),
            rank: None,
            reaped_before: None,
        }));
        let mut pacer = Pacer::new(Timer::Sleep);
        assert_eq!(pacer.turn(&timing, 5 * MS, 0), Turn::After(1));
        assert_eq!(other.reach(Milestone::End, 9 * MS), [Waiter::Worker(0)]);
        assert_eq!(pacer.turn(&timing, 9 * MS, 0), Turn::NotBefore(10 * MS));
        assert_eq!(pacer.turn(&timing, 10 * MS, 0), Turn::Now(Some(10 * MS)));
        pacer.taken(Some(10 * MS), 10 * MS);
        pacer.submitted(10 * MS, 12 * MS);
        assert_eq!(pacer.turn(&timing, 12 * MS, 0), Turn::NotBefore(13 * MS));
    }

    #[test]
    fn a_backlog_is_the_targets_until_it_is_cleared() {
        let mut pacer = Pacer::new(Timer::Sleep);
        assert_eq!(pacer.taken(Some(0), 2 * MS), Some(Blame::Replayer));
        pacer.submitted(2 * MS, 9 * MS);
        assert_eq!(
            [3, 4, 9].map(|due| pacer.taken(Some(due * MS), 9 * MS)),
            [Some(Blame::Target), Some(Blame::Target), None]
        );
        assert_eq!(
            [Some(10 * MS), None].map(|due| pacer.taken(due, 20 * MS)),
            [Some(Blame::Replayer), None]
        );
    }

    #[test]
    fn the_margin_settles_where_one_sleep_in_twenty_ends_later() {
        let (mut pacer, mut rng) = (Pacer::new(Timer::Precise), fastrand::Rng::with_seed(1));
        for _ in 0..20_000 {
            pacer.woke(MS, MS + rng.u64(..100_000));
        }
        assert!((88_000..102_000).contains(&(MS - pacer.wake_for(MS))));
        assert_eq!((pacer.wake_for(NEVER), Pacer::new(Timer::Sleep).wake_for(MS)), (NEVER, MS));
    }
}

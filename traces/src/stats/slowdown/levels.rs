//! Each operation's typical latency over time, and the stretches in which that is high.
//!
//! A level is a geometric mean, which a long tail hardly moves.

use std::ops::Range;

use crate::stats::episodes::NOTABLE_NS;
use crate::stats::float;
use crate::{Flags, Op, Request};

/// Beyond this many, neighbouring steps are joined.
const MOST_STEPS: usize = 1 << 16;
const LEAST_FACTOR: f64 = 4.0;
const FEWEST_SLOW_STEPS: usize = 3;
const FEWEST_STEPS: usize = 8;
/// How many standard errors above the usual a stretch must lie.
const LEAST_ERRORS: f64 = 7.0;
const MOST_SUSPECTS: usize = 5;
/// A burst is like another if it moves this share of its bytes in as long.
const LIKE_BURST: f64 = 0.6;

/// The logarithm that levels are kept in.
#[inline]
pub fn log(latency_ns: u64) -> f64 {
    (float(latency_ns.max(1)) as f32).log2().into()
}

/// The requests that were submitted in one step, or in several.
#[derive(Clone, Copy, Default)]
struct Step {
    number: u64,
    count: f64,
    logs: f64,
    squares: f64,
    time: f64,
    bytes: f64,
}

impl Step {
    fn level(&self) -> f64 {
        self.logs / self.count
    }

    fn absorb(&mut self, other: &Self) {
        self.count += other.count;
        self.logs += other.logs;
        self.squares += other.squares;
        self.time += other.time;
        self.bytes += other.bytes;
    }

    fn sum<'a>(steps: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for step in steps {
            sum.absorb(step);
        }
        sum
    }
}

/// One operation's steps, less the empty ones.
#[derive(Clone)]
struct Series {
    step_ns: u64,
    /// When the last step ends.
    end_ns: u64,
    steps: Vec<Step>,
}

/// A stretch that stands out.
pub struct Suspect {
    pub op: Op,
    /// With a step to spare on each side.
    pub times: Range<u64>,
    pub usual_ns: f64,
    /// Halfway between the usual [`log`] and its own.
    pub dividing_level: f64,
    lost_ns: f64,
}

pub struct Levels {
    by_op: Vec<Series>,
    /// The bytes read, other than from the page cache; and those written.
    moved: [Series; 2],
}

/// Which of those two a request adds to, if either.
#[inline]
pub fn side_of(request: &Request) -> Option<usize> {
    let counts = request.bytes() > 0 && !request.flags.contains(Flags::CACHE_HIT);
    counts.then(|| request.op.modifies().into())
}

impl Default for Levels {
    fn default() -> Self {
        let empty = Series { step_ns: NOTABLE_NS, end_ns: 0, steps: Vec::new() };
        Self { by_op: vec![empty.clone(); Op::ALL.len()], moved: [empty.clone(), empty] }
    }
}

impl Levels {
    /// Requests come in submit order.
    #[inline]
    pub fn add(&mut self, op: Op, submit: u64, latency: u64, bytes: u64) {
        let logs = log(latency);
        let (time, bytes) = (float(latency), float(bytes));
        self.by_op[op as usize]
            .add(submit, &Step { number: 0, count: 1.0, logs, squares: logs * logs, time, bytes });
    }

    #[inline]
    pub fn moved(&mut self, request: &Request) {
        if let Some(side) = side_of(request) {
            self.moved[side]
                .add(request.submit, &Step { bytes: float(request.bytes()), ..Step::default() });
        }
    }

    /// Whether a burst that moved `bytes` in `span` can be blamed: the suspect's operation was not
    /// more often unhurt by the trace's other bursts like it than it was slow.
    pub fn blames_burst(
        &self,
        suspect: &Suspect,
        side: usize,
        span: &Range<u64>,
        bytes: f64,
    ) -> bool {
        let (moved, own) = (&self.moved[side], &self.by_op[suspect.op as usize]);
        let (mut slow, mut unhurt) = (0, 0);
        let (mut first, mut sum) = (0, 0.0);
        for (last, step) in moved.steps.iter().enumerate() {
            let end = moved.start_of(step) + moved.step_ns;
            if end > span.start && moved.start_of(step) < span.end {
                (first, sum) = (last + 1, 0.0);
                continue;
            }
            sum += step.bytes;
            while first < last && end - moved.start_of(&moved.steps[first]) > span.end - span.start
            {
                sum -= moved.steps[first].bytes;
                first += 1;
            }
            if sum < LIKE_BURST * bytes {
                continue;
            }
            let during = own.steps_in(moved.start_of(&moved.steps[first])..end);
            let slow_steps =
                during.iter().filter(|step| step.level() >= suspect.dividing_level).count();
            if slow_steps > 0 {
                slow += 1;
            } else if !during.is_empty() {
                unhurt += 1;
            }
            (first, sum) = (last + 1, 0.0);
        }
        unhurt <= slow
    }

    /// Of those that reach into `times`, the ones that cost most.
    pub fn suspects(&self, times: &Range<u64>) -> Vec<Suspect> {
        let each = Op::ALL.iter().zip(&self.by_op).flat_map(|(&op, series)| series.suspects(op));
        let mut all = Vec::from_iter(
            each.filter(|own| own.times.start < times.end && own.times.end > times.start),
        );
        all.sort_by(|a, b| b.lost_ns.total_cmp(&a.lost_ns));
        all.truncate(MOST_SUSPECTS);
        all
    }
}

impl Series {
    #[inline]
    fn add(&mut self, time: u64, more: &Step) {
        if time >= self.end_ns {
            self.open_step(time);
        }
        if let Some(step) = self.steps.last_mut() {
            step.absorb(more);
        }
    }

    fn start_of(&self, step: &Step) -> u64 {
        step.number * self.step_ns
    }

    fn steps_in(&self, times: Range<u64>) -> &[Step] {
        let first =
            self.steps.partition_point(|step| self.start_of(step) + self.step_ns <= times.start);
        &self.steps[first..self.steps.partition_point(|step| self.start_of(step) < times.end)]
    }

    fn open_step(&mut self, time: u64) {
        while self.steps.len() >= MOST_STEPS {
            self.step_ns *= 2;
            let pairs = self.steps.chunk_by(|a, b| a.number / 2 == b.number / 2);
            self.steps =
                pairs.map(|pair| Step { number: pair[0].number / 2, ..Step::sum(pair) }).collect();
        }
        let number = time / self.step_ns;
        self.end_ns = (number + 1) * self.step_ns;
        if self.steps.last().is_none_or(|last| last.number != number) {
            self.steps.push(Step { number, ..Step::default() });
        }
    }

    fn suspects(&self, op: Op) -> Vec<Suspect> {
        if self.steps.len() < FEWEST_STEPS {
            return Vec::new();
        }
        let mut levels = Vec::from_iter(self.steps.iter().map(Step::level));
        let usual = *levels.select_nth_unstable_by((self.steps.len() - 1) / 2, f64::total_cmp).1;
        let is_slow = |step: &Step| step.level() >= usual + LEAST_FACTOR.log2();
        let slow = Vec::from_iter((0..self.steps.len()).filter(|&at| is_slow(&self.steps[at])));
        let all = Step::sum(&self.steps);
        let mut suspects = Vec::new();
        // A step or two at the usual level do not end a stretch.
        for run in slow.chunk_by(|a, b| b - a <= 3).filter(|run| run.len() >= FEWEST_SLOW_STEPS) {
            let within = &self.steps[run[0]..=run[run.len() - 1]];
            let (first, last) = (within[0].number, within[within.len() - 1].number);
            let own = Step::sum(within);
            let rest = |part: fn(&Step) -> f64| (part(&all) - part(&own)) / (all.count - own.count);
            // Taken from all the rest, so that a tail counts as noise however its steps fall.
            let variance = rest(|step| step.squares) - rest(|step| step.logs).powi(2);
            let excess = own.level() - usual.max(rest(|step| step.logs).min(usual + 1.0));
            let is_real = excess * own.count.sqrt() >= LEAST_ERRORS * variance.max(0.0).sqrt();
            let rise = Step::sum(within.iter().filter(|step| is_slow(step))).level() - usual;
            let is_only_larger =
                own.bytes / own.count > rest(|step| step.bytes) * rise.exp2() / 2.0;
            let lost_ns = own.time - own.count * usual.exp2();
            let matters = lost_ns >= ((last + 1 - first) * self.step_ns) as f64 / 20.0;
            if is_real && matters && !is_only_larger {
                suspects.push(Suspect {
                    op,
                    times: first.saturating_sub(1) * self.step_ns..(last + 2) * self.step_ns,
                    usual_ns: usual.exp2(),
                    dividing_level: usual + rise / 2.0,
                    lost_ns,
                });
            }
        }
        suspects
    }
}

//! What queries' time went to. Each answer is followed back, through whoever woke its thread, to its arrival.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::reasons::{ReasonShare, Recent, Tally, Waited};
use crate::format::payload::Events;
use crate::{Delay, Op, Reason, Request, Sleeper, ThreadId, WakeUp, Waker};

const MOST_STRETCHES: usize = 1 << 17;
/// The rest of a longer way back is not told apart.
const MOST_STEPS: usize = 1024;
const MOST_THREADS: usize = 1 << 16;

/// Shares of the queries' time, which add up to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct QueryTime {
    /// The answering thread ran, or waited for a CPU.
    pub cpu: f64,
    /// It, or a thread that it waited for, was reading.
    pub reads: f64,
    /// Likewise writing, or changing a file in some other way.
    pub writes: f64,
    /// Likewise syncing.
    pub commit: f64,
    /// It waited for another thread, which was in no request.
    pub other_threads: f64,
    /// It slept on a timer, or waited for the network.
    pub other: f64,
}

impl QueryTime {
    /// The shares that matter, the largest first, in a sentence.
    pub fn text(&self) -> String {
        let mut parts = [
            (self.commit, "the commit"),
            (self.reads, "reads"),
            (self.writes, "writes"),
            (self.cpu, "CPU"),
            (self.other_threads, "other threads"),
            (self.other, "timers and the network"),
        ];
        parts.sort_by(|a, b| b.0.total_cmp(&a.0));
        let notable = parts.iter().filter(|(share, _)| *share >= 0.005);
        let words =
            Vec::from_iter(notable.map(|(share, name)| format!("{:.0}% to {name}", share * 100.0)));
        format!("the queries' time went {}", words.join(", "))
    }
}

#[derive(Clone, Copy)]
enum Doing {
    Running,
    Request(Op),
    /// For the end of an asynchronous request.
    Reaping(Op),
    /// Until the thread whose latest stretch has this number woke it.
    Awaiting(u64),
    Sleeping,
}

/// A part of one thread's time. It ends where that thread's next begins.
#[derive(Clone, Copy)]
struct Stretch {
    thread: ThreadId,
    start: u64,
    doing: Doing,
    /// The number of the one before it. They count from 1.
    before: u64,
}

impl Stretch {
    /// The reasons for some of its times.
    fn waited(&self, times: Range<u64>, recent: &Recent) -> Waited {
        let length_ns = times.end - times.start;
        match self.doing {
            Doing::Request(op) => recent.during(self.thread, &times, Some(op)),
            Doing::Running => recent.during(self.thread, &times, None),
            Doing::Reaping(op) if op.transfers() && length_ns >= Delay::LEAST_NS => {
                recent.under_limits(Waited::only(Reason::Device, length_ns), &times, Some(op))
            }
            // A sleep outside a request may be one for the journal or a lock.
            Doing::Sleeping if self.start > 0 => recent.during(self.thread, &times, None),
            _ => Waited::default(),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Thread {
    latest: u64,
    /// What it last had sent on its way, for which it may sleep.
    awaited: Option<Op>,
}

#[derive(Default)]
pub(super) struct Paths {
    stretches: VecDeque<Stretch>,
    made: u64,
    threads: FxHashMap<ThreadId, Thread>,
    spent: QueryTime,
    has_begun: bool,
    /// If the trace has reasons.
    recent: Option<Recent>,
    reasons: Tally,
}

/// The paths, and what is left of a chunk to add to them.
pub(super) struct Facts<'a> {
    paths: &'a mut Paths,
    rows: &'a [Request],
    wake_ups: &'a [WakeUp],
}

impl Paths {
    pub fn new(has_reasons: bool) -> Self {
        Self { recent: has_reasons.then(Recent::default), ..Self::default() }
    }

    pub fn reasons(&self) -> Vec<ReasonShare> {
        self.reasons.shares()
    }

    /// `None` until a trace has turns.
    pub fn follow<'a>(&'a mut self, events: &'a Events) -> Option<Facts<'a>> {
        self.has_begun |= !events.turns.is_empty();
        if let (Some(recent), true) = (&mut self.recent, self.has_begun) {
            recent.take(events);
        }
        self.has_begun.then_some(Facts {
            paths: self,
            rows: &events.requests,
            wake_ups: &events.wake_ups,
        })
    }

    /// A thread does something for a time, and then runs.
    fn add(&mut self, thread: ThreadId, times: Range<u64>, doing: Doing) {
        if self.threads.len() > MOST_THREADS {
            self.threads.clear();
        }
        let latest = &mut self.threads.entry(thread).or_default().latest;
        for (start, doing) in [(times.start, doing), (times.end, Doing::Running)] {
            if self.stretches.len() == MOST_STRETCHES {
                self.stretches.pop_front();
            }
            self.made += 1;
            self.stretches.push_back(Stretch {
                thread,
                start,
                doing,
                before: std::mem::replace(latest, self.made),
            });
        }
    }

    fn row(&mut self, row: &Request) {
        if let Some(delivery) = row.delivery {
            self.threads.entry(delivery.receiver()).or_default().awaited = Some(row.op);
        }
        if let Some(end) = row.accept {
            self.add(row.thread, row.submit..end, Doing::Request(row.op));
        }
    }

    fn wake(&mut self, wake_up: &WakeUp) {
        let Sleeper::Thread(thread) = wake_up.sleeper else { return };
        let of = |thread: ThreadId| self.threads.get(&thread).copied().unwrap_or_default();
        let doing = match (wake_up.waker, of(thread).awaited) {
            (Waker::Thread(waker) | Waker::Parent(waker), _) => Doing::Awaiting(of(waker).latest),
            (Waker::Cpu, _) => return,
            (Waker::Kernel, Some(op)) if wake_up.is_reaping => Doing::Reaping(op),
            _ => Doing::Sleeping,
        };
        self.add(thread, wake_up.asleep_since.unwrap_or(0)..wake_up.time_ns, doing);
    }

    fn stretch(&self, number: u64) -> Option<Stretch> {
        let place = (self.stretches.len() as u64 + number).checked_sub(self.made + 1)?;
        self.stretches.get(place as usize).copied()
    }

    pub fn finish(self) -> Option<QueryTime> {
        let QueryTime { cpu, reads, writes, commit, other_threads, other } = self.spent;
        let all = cpu + reads + writes + commit + other_threads + other;
        (all > 0.0).then(|| QueryTime {
            cpu: cpu / all,
            reads: reads / all,
            writes: writes / all,
            commit: commit / all,
            other_threads: other_threads / all,
            other: other / all,
        })
    }
}

impl Facts<'_> {
    pub fn advance(&mut self, until: u64) {
        loop {
            let next_row = self.rows.first().map_or(u64::MAX, |row| row.submit);
            if let Some(wake_up) =
                self.wake_ups.first().filter(|own| own.time_ns <= next_row.min(until))
            {
                self.paths.wake(wake_up);
                self.wake_ups = &self.wake_ups[1..];
            } else if let Some(row) = self.rows.first().filter(|row| row.submit < until) {
                self.paths.row(row);
                self.rows = &self.rows[1..];
            } else {
                return;
            }
        }
    }

    /// Adds up what led to a thread's send, over some times that end with it.
    pub fn trace_back(&mut self, thread: ThreadId, times: Range<u64>) {
        self.advance(times.end);
        let paths = &mut *self.paths;
        let length_ns = times.end.saturating_sub(times.start);
        let mut waited = Waited::default();
        let mut ways = vec![(paths.threads.get(&thread).map_or(0, |own| own.latest), times, true)];
        let mut steps = 0;
        while let Some((number, times, is_own)) = ways.pop() {
            steps += 1;
            let unknown = Stretch {
                thread,
                start: 0,
                doing: if number == 0 { Doing::Running } else { Doing::Sleeping },
                before: 0,
            };
            let stretch =
                if steps <= MOST_STEPS { paths.stretch(number) } else { None }.unwrap_or(unknown);
            let start = stretch.start.clamp(times.start.min(times.end), times.end);
            if start > times.start {
                ways.push((stretch.before, times.start..start, is_own));
            }
            if let Some(recent) = &paths.recent
                && start < times.end
            {
                waited.merge(&stretch.waited(start..times.end, recent));
            }
            let spent = &mut paths.spent;
            let share = match stretch.doing {
                Doing::Awaiting(waker) => {
                    ways.extend((start < times.end).then_some((waker, start..times.end, false)));
                    continue;
                }
                Doing::Request(Op::Read) | Doing::Reaping(Op::Read) => &mut spent.reads,
                Doing::Request(op) | Doing::Reaping(op) if op.syncs() => &mut spent.commit,
                Doing::Request(_) | Doing::Reaping(_) => &mut spent.writes,
                _ if !is_own => &mut spent.other_threads,
                Doing::Running => &mut spent.cpu,
                Doing::Sleeping => &mut spent.other,
            };
            *share += (times.end - start) as f64;
        }
        paths.reasons.add(length_ns, Some(&waited));
    }
}

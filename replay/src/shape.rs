//! Maps the recorded threads and queues onto the ones that a run will have.

use std::collections::{BTreeMap, BTreeSet};

use iotape_traces::{Api, Flags, Note, ThreadId, text};
use rustc_hash::FxHashMap;

use crate::options::MOST_DEPTH;
use crate::survey::{Lane, QueueUse, Survey};
use crate::{Batch, Mechanism, Options, Pace};

/// Beyond this many, recorded threads share a thread, and recorded queues share a queue.
const MOST_KEPT: usize = 64;
/// The depth for a trace that does not show one.
const ASSUMED_DEPTH: u32 = 32;
const SETUP_IOPOLL: u32 = 1 << 0;
const SETUP_SQPOLL: u32 = 1 << 1;
const SETUP_DEFER_TASKRUN: u32 = 1 << 13;

#[derive(Default)]
pub struct Shape {
    pub workers: usize,
    pub worker_of: FxHashMap<ThreadId, usize>,
    pub slots: Vec<Slot>,
    /// The slot that each worker uses for each recorded queue.
    pub slot_of: FxHashMap<(Lane, usize), usize>,
    pub notes: Vec<Note>,
}

/// One queue of a run.
#[derive(Clone, Debug)]
pub struct Slot {
    pub mechanism: Mechanism,
    pub depth: u32,
    /// How many are likely to be in flight, and how long the longest is: these size the buffers.
    pub usual_depth: u32,
    pub longest: u64,
    /// The worker that reaps it between submits, or `None` if it has a reaping thread.
    pub inline: Option<usize>,
    /// Whom its waits are recorded as.
    pub waiter: ThreadId,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SlotKey {
    Kept(Lane),
    Worker(usize, Mechanism),
    Pooled(usize, Mechanism),
}

impl Shape {
    /// `usable` says whether a mechanism can run here, for choosing the nearest to a recorded one.
    pub fn of(survey: &Survey, options: &Options, usable: impl Fn(Mechanism) -> bool) -> Self {
        let mut shape = Self::default();
        shape.assign_workers(survey);
        let (mut keys, mut busy) = (BTreeMap::new(), BTreeSet::new());
        let mut counted = BTreeMap::<String, u64>::new();
        for (index, (&lane, queue)) in survey.queues.iter().enumerate() {
            let recorded = match lane {
                Lane::Queue(id) => Some(&survey.catalog[id]),
                Lane::Implied(_) => None,
            };
            let mut note = |text: String, count: u64| *counted.entry(text).or_default() += count;
            let mut mechanism = options.mechanism;
            if mechanism == Mechanism::Recorded {
                let choices = nearest(queue, recorded.map_or(0, |queue| queue.setup_flags));
                mechanism =
                    choices.iter().copied().find(|&choice| usable(choice)).unwrap_or(choices[0]);
                match choices[0] {
                    first if first == mechanism => note(
                        format!("queues replayed through {first}, the nearest to what they used"),
                        1,
                    ),
                    first => note(
                        format!("queues replayed through {mechanism}, as {first} cannot run here"),
                        1,
                    ),
                }
            }
            if mechanism.api() == Api::Posix && queue.elaborate > 0 {
                note(
                    "requests that lost their vectors, flags or priority, which POSIX AIO lacks"
                        .into(),
                    queue.elaborate,
                );
            }
            let known_depth =
                recorded.and_then(|queue| queue.depth).or((queue.depth > 0).then_some(queue.depth));
            if options.pace == Pace::Max && known_depth.or(options.depth).is_none() {
                note(
                    format!("queues that show no depth, replayed at {ASSUMED_DEPTH} (see --depth)"),
                    1,
                );
            }
            let usual_depth =
                known_depth.unwrap_or(ASSUMED_DEPTH).max(queue.largest_batch).clamp(1, MOST_DEPTH);
            let depth = depth(options, usual_depth);

            let workers: BTreeSet<_> =
                queue.submitters.iter().map(|thread| shape.worker_of[thread]).collect();
            let reaper = queue.waiters.difference(&queue.submitters).next().copied();
            let is_private = workers.len() == 1 && reaper.is_none();
            let is_split = mechanism.is_per_thread() && options.pace == Pace::Max;
            let depth = if is_split { depth.div_ceil(workers.len() as u32) } else { depth };
            if !is_private
                && mechanism.is_per_thread()
                && !matches!(mechanism, Mechanism::Sync | Mechanism::Null)
            {
                note(
                    format!("shared queues split into one for each thread, as {mechanism} demands"),
                    1,
                );
            }
            for &worker in &workers {
                let key = match () {
                    () if mechanism.is_per_thread() => SlotKey::Worker(worker, mechanism),
                    () if survey.queues.len() <= MOST_KEPT => SlotKey::Kept(lane),
                    () if is_private => SlotKey::Worker(worker, mechanism),
                    () => SlotKey::Pooled(index % MOST_KEPT, mechanism),
                };
                let slot = *keys.entry(key).or_insert_with(|| {
                    let waiter =
                        reaper.or(queue.submitters.first().copied()).unwrap_or(ThreadId(0));
                    let inline = (is_private || mechanism.is_per_thread()).then_some(worker);
                    shape.slots.push(Slot {
                        mechanism,
                        depth,
                        usual_depth,
                        longest: 0,
                        inline,
                        waiter,
                    });
                    shape.slots.len() - 1
                });
                let merged = &mut shape.slots[slot];
                merged.depth = merged.depth.max(depth);
                merged.usual_depth = merged.usual_depth.max(usual_depth);
                merged.longest = merged.longest.max(queue.longest);
                shape.slot_of.insert((lane, worker), slot);
            }
        }

        // A thread can block on only one queue. Its others get reaping threads, and a mechanism
        // that cannot have one gives way to its nearest that can.
        for slot in &mut shape.slots {
            if slot.inline.is_some_and(|worker| !busy.insert(worker)) {
                slot.inline = None;
                let before = slot.mechanism;
                slot.mechanism = match before {
                    Mechanism::UringDefer => Mechanism::UringWait,
                    Mechanism::PosixSuspend => Mechanism::PosixThread,
                    _ => continue,
                };
                *counted
                    .entry(format!(
                        "queues moved from {before} to {}, as their thread waits on another",
                        slot.mechanism
                    ))
                    .or_default() += 1;
            }
        }
        if survey.queues.len() > MOST_KEPT {
            let (recorded, now) = (text::count(survey.queues.len() as u64), shape.slots.len());
            shape.notes.push(Note::new(format!("{recorded} recorded queues ran on {now}")));
        }
        shape.notes.extend(counted.into_iter().map(|(text, count)| Note::counted(text, count)));
        shape
    }

    /// Gives each thread a worker of its own if they are few, and otherwise the one idle longest.
    fn assign_workers(&mut self, survey: &Survey) {
        let mut threads: Vec<_> =
            survey.threads.iter().map(|(&id, &(first, last))| (first, last, id)).collect();
        threads.sort_unstable();
        let mut busy_until: Vec<u64> = Vec::new();
        for (first, last, id) in threads {
            let idlest = (0..busy_until.len()).min_by_key(|&worker| busy_until[worker]);
            let is_crowd = survey.threads.len() > MOST_KEPT;
            let reused = idlest.filter(|&worker| {
                is_crowd && (busy_until[worker] < first || busy_until.len() == MOST_KEPT)
            });
            let worker = reused.unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(worker + 1), 0);
            busy_until[worker] = busy_until[worker].max(last);
            self.worker_of.insert(id, worker);
        }
        self.workers = busy_until.len();
        if self.workers < survey.threads.len() {
            let recorded = text::count(survey.threads.len() as u64);
            self.notes
                .push(Note::new(format!("{recorded} recorded threads ran on {}", self.workers)));
        }
    }
}

fn depth(options: &Options, usual: u32) -> u32 {
    let batch = if let Batch::Of(size) = options.submit_batch { size.get() } else { 1 };
    match (options.depth, options.pace) {
        (Some(depth), _) => depth,
        (None, Pace::Max) => usual,
        // Room for a backlog, should this kernel be slower than the recorded one.
        (None, _) => usual.max(batch).saturating_mul(4).clamp(256, MOST_DEPTH),
    }
}

/// The mechanisms nearest to what a queue used, the best first.
fn nearest(queue: &QueueUse, setup_flags: u32) -> &'static [Mechanism] {
    use Mechanism::*;
    let has = |flags: Flags| queue.flags.contains(flags);
    let waited = !queue.waiters.is_empty();
    match queue.api {
        Some(Api::Aio) if has(Flags::EVENTFD) => &[AioEventfd],
        Some(Api::Aio) if has(Flags::RING_REAPED) && !waited => &[AioRing, AioGetevents],
        Some(Api::Aio) => &[AioGetevents],
        Some(Api::Uring) if setup_flags & SETUP_IOPOLL != 0 => &[UringIopoll, UringWait],
        Some(Api::Uring) if setup_flags & SETUP_SQPOLL != 0 => &[UringSqpoll, UringWait],
        Some(Api::Uring) if has(Flags::EVENTFD) => &[UringEventfd],
        Some(Api::Uring) if setup_flags & SETUP_DEFER_TASKRUN != 0 => &[UringDefer, UringWait],
        Some(Api::Uring) => &[UringWait],
        Some(Api::Posix) if has(Flags::NOTIFY_SIGNAL) => &[PosixSignal],
        Some(Api::Posix) if has(Flags::NOTIFY_THREAD) => &[PosixThread],
        Some(Api::Posix) if waited => &[PosixSuspend],
        Some(Api::Posix) => &[PosixPoll],
        _ => &[UringWait, AioGetevents],
    }
}

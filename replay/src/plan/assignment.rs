//! Maps the recorded threads and queues onto the ones that a run will have.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use iotape_traces::{Api, Flags, Note, NoteKind, ThreadId};
use rustc_hash::FxHashMap;

use super::application::Application;
use super::usage::{Lane, QueueUse, Usage};
use crate::options::MOST_DEPTH;
use crate::{Batch, Error, Mechanism, Options, Pace};

/// Beyond this many, recorded threads share a thread, and recorded queues share a queue.
const MOST_KEPT: usize = 4096;
/// Beyond this many, those that were never active at one time share as well.
const MANY: usize = 64;
/// The depth that many queues get between them, since `fs.aio-max-nr` is for them all.
const SHARED_DEPTH: usize = 16_384;
/// The depth for a trace that does not show one.
const ASSUMED_DEPTH: u32 = 32;
const SETUP_IOPOLL: u32 = 1 << 0;
const SETUP_SQPOLL: u32 = 1 << 1;
const SETUP_DEFER_TASKRUN: u32 = 1 << 13;

#[derive(Default)]
pub struct Assignment {
    pub workers: usize,
    /// The most recorded threads that were between their first request and their last at one time.
    pub most_at_once: usize,
    pub worker_of: FxHashMap<ThreadId, usize>,
    pub slots: Vec<QueuePlan>,
    /// The slot that each worker uses for each recorded queue.
    pub slot_of: FxHashMap<(Lane, usize), usize>,
    pub notes: Vec<Note>,
    pub application: Option<Application>,
    keys: BTreeMap<SlotKey, usize>,
    counted: BTreeMap<NoteKind, u64>,
}

/// One queue of a run.
#[derive(Clone, Copy, Debug)]
pub struct QueuePlan {
    pub mechanism: Mechanism,
    pub depth: u32,
    /// How many are likely to be in flight, and how long the longest is: these size the buffers.
    pub usual_depth: u32,
    pub longest: u64,
    /// The worker that reaps it between submits, or `None` if it has a reaping thread.
    pub inline: Option<usize>,
    /// Whether a causal replay takes completions off it no sooner than the application did.
    pub reaps_as_recorded: bool,
    /// Whom its waits are recorded as.
    pub waiter: ThreadId,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SlotKey {
    Kept(Lane),
    Worker(usize, Mechanism),
    Pooled(usize, Mechanism),
}

impl Assignment {
    /// `usable` says whether a mechanism can run here, for choosing the nearest to a recorded one.
    pub fn of(
        usage: &Usage,
        options: &Options,
        mut usable: impl FnMut(Mechanism) -> bool,
    ) -> Result<Self, Error> {
        let mut assignment = Self::default();
        assignment.assign_workers(usage);
        assignment.application = Application::of(usage, options, assignment.most_at_once)?;
        assignment.notes.extend(assignment.application.iter().flat_map(Application::notes));
        for (index, (&lane, queue)) in usage.queues.iter().enumerate() {
            let recorded = match lane {
                Lane::Queue(id) => Some(&usage.catalog[id]),
                Lane::Implied(_) => None,
            };
            let mechanism = match options.mechanism {
                Mechanism::Recorded => {
                    let choices = nearest(queue, recorded.map_or(0, |queue| queue.setup_flags));
                    assignment.choose(choices, &mut usable)
                }
                chosen => chosen,
            };
            if mechanism.api() == Api::Posix {
                assignment.count(NoteKind::PosixDetailsDropped, queue.elaborate);
            }
            let stated_depth = usage.caveats.depth_of_coarse_log();
            let known_depth = stated_depth
                .or(recorded.and_then(|queue| queue.depth))
                .or((queue.depth > 0).then_some(queue.depth));
            if options.pace == Pace::Max && known_depth.or(options.depth).is_none() {
                assignment.count(NoteKind::AssumedDepth { depth: ASSUMED_DEPTH }, 1);
            }
            let usual_depth =
                known_depth.unwrap_or(ASSUMED_DEPTH).max(queue.largest_batch).clamp(1, MOST_DEPTH);
            let reaper = queue.waiters.difference(&queue.submitters).next();
            let wanted = QueuePlan {
                mechanism,
                depth: options
                    .depth
                    .or(stated_depth)
                    .unwrap_or_else(|| depth(options, usual_depth))
                    .clamp(1, MOST_DEPTH),
                usual_depth,
                longest: queue.longest,
                inline: None,
                reaps_as_recorded: options.submit_batch == Batch::Recorded
                    && options.reap_batch == Batch::Recorded
                    && options.depth.is_none()
                    && queue.api == Some(mechanism.api()),
                waiter: reaper.or(queue.submitters.first()).copied().unwrap_or(ThreadId(0)),
            };
            let pool = (usage.queues.len() > MANY).then_some(index % MOST_KEPT);
            assignment.assign_queue(lane, queue, wanted, pool, options.pace);
        }
        assignment.give_each_worker_one_queue_to_reap();
        if assignment.slots.len() > MANY && options.depth.is_none() {
            let share = (SHARED_DEPTH / assignment.slots.len()) as u32;
            for slot in &mut assignment.slots {
                slot.depth = slot.depth.min(share.max(slot.usual_depth));
            }
        }
        if usage.queues.len() > assignment.slots.len().max(MANY) {
            let recorded = usage.queues.len() as u64;
            assignment.notes.push(
                NoteKind::PooledQueues { recorded, used: assignment.slots.len() as u64 }.into(),
            );
        }
        let counted = std::mem::take(&mut assignment.counted);
        assignment.notes.extend(counted.into_iter().filter_map(|(kind, count)| kind.times(count)));
        Ok(assignment)
    }

    /// The mechanism that a recorded queue gets.
    pub fn mechanism_of(&self, lane: Lane, queue: &QueueUse) -> Option<Mechanism> {
        let worker = self.worker_of[queue.submitters.first()?];
        Some(self.slots[self.slot_of[&(lane, worker)]].mechanism)
    }

    fn count(&mut self, kind: NoteKind, count: u64) {
        *self.counted.entry(kind).or_default() += count;
    }

    fn choose(
        &mut self,
        choices: &[Mechanism],
        mut usable: impl FnMut(Mechanism) -> bool,
    ) -> Mechanism {
        let chosen = choices.iter().copied().find(|&choice| usable(choice)).unwrap_or(choices[0]);
        let used = chosen.to_string();
        let kind = match chosen == choices[0] {
            true => NoteKind::NearestMechanism { used },
            false => NoteKind::FallbackMechanism { used, wanted: choices[0].to_string() },
        };
        self.count(kind, 1);
        chosen
    }

    /// `pool` is the queue to share, if there are too many to keep.
    fn assign_queue(
        &mut self,
        lane: Lane,
        queue: &QueueUse,
        mut wanted: QueuePlan,
        pool: Option<usize>,
        pace: Pace,
    ) {
        let mechanism = wanted.mechanism;
        let workers: BTreeSet<_> =
            queue.submitters.iter().map(|thread| self.worker_of[thread]).collect();
        let is_private = workers.len() == 1 && queue.waiters.is_subset(&queue.submitters);
        if mechanism.is_per_thread() && pace == Pace::Max {
            wanted.depth = wanted.depth.div_ceil(workers.len() as u32);
        }
        if mechanism.is_per_thread()
            && !is_private
            && !matches!(mechanism, Mechanism::Sync | Mechanism::Null)
        {
            self.count(NoteKind::SplitQueues { mechanism: mechanism.to_string() }, 1);
        }
        for worker in workers {
            let key = match pool {
                _ if mechanism.is_per_thread() => SlotKey::Worker(worker, mechanism),
                None => SlotKey::Kept(lane),
                Some(_) if is_private => SlotKey::Worker(worker, mechanism),
                Some(pool) => SlotKey::Pooled(pool, mechanism),
            };
            let slot = *self.keys.entry(key).or_insert_with(|| {
                let inline = (is_private || mechanism.is_per_thread()).then_some(worker);
                self.slots.push(QueuePlan { inline, ..wanted });
                self.slots.len() - 1
            });
            let merged = &mut self.slots[slot];
            merged.depth = merged.depth.max(wanted.depth);
            merged.usual_depth = merged.usual_depth.max(wanted.usual_depth);
            merged.longest = merged.longest.max(wanted.longest);
            self.slot_of.insert((lane, worker), slot);
        }
    }

    /// A thread can block on only one queue. Its others get reaping threads, and a mechanism that
    /// cannot have one gives way to its nearest that can.
    fn give_each_worker_one_queue_to_reap(&mut self) {
        let mut busy = BTreeSet::new();
        for slot in &mut self.slots {
            if slot.inline.take_if(|worker| !busy.insert(*worker)).is_none() {
                continue;
            }
            let wanted = slot.mechanism.to_string();
            slot.mechanism = match slot.mechanism {
                Mechanism::UringDefer => Mechanism::UringWait,
                Mechanism::PosixSuspend => Mechanism::PosixThread,
                _ => continue,
            };
            *self
                .counted
                .entry(NoteKind::MovedMechanism { used: slot.mechanism.to_string(), wanted })
                .or_default() += 1;
        }
    }

    /// Gives each thread a worker of its own if they are few, and otherwise the one idle longest.
    fn assign_workers(&mut self, usage: &Usage) {
        let mut threads: Vec<_> =
            usage.threads.iter().map(|(&id, &(first, last))| (first, last, id)).collect();
        threads.sort_unstable();
        let mut idlest_first = BinaryHeap::<Reverse<(u64, usize)>>::new();
        let mut ends = BinaryHeap::new();
        for (first, last, id) in threads {
            while ends.peek().is_some_and(|&Reverse(end)| end < first) {
                ends.pop();
            }
            ends.push(Reverse(last));
            self.most_at_once = self.most_at_once.max(ends.len());

            let is_full = idlest_first.len() == MOST_KEPT;
            let idlest = idlest_first.peek().map(|idlest| idlest.0);
            let is_crowd = usage.threads.len() > MANY;
            let reused =
                idlest.filter(|&(busy_until, _)| is_crowd && (busy_until < first || is_full));
            let (busy_until, worker) = reused.unwrap_or((0, idlest_first.len()));
            if reused.is_some() {
                idlest_first.pop();
                let is_shared = busy_until >= first;
                self.count(NoteKind::CrowdedThreads { most: MOST_KEPT as u64 }, is_shared.into());
            }
            idlest_first.push(Reverse((busy_until.max(last), worker)));
            self.worker_of.insert(id, worker);
        }
        self.workers = idlest_first.len();
        if self.workers < usage.threads.len() {
            let recorded = usage.threads.len() as u64;
            self.notes.push(NoteKind::PooledThreads { recorded, used: self.workers as u64 }.into());
        }
    }
}

fn depth(options: &Options, usual: u32) -> u32 {
    let batch = if let Batch::Of(size) = options.submit_batch { size.get() } else { 1 };
    match options.pace {
        Pace::Max => usual,
        // Room for a backlog, should this kernel be slower than the recorded one.
        _ => usual.max(batch).saturating_mul(4).clamp(256, MOST_DEPTH),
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

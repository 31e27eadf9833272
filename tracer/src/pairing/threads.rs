//! The traced threads: their ids and names, the calls that they are in, and their sleeps.
//!
//! A thread gets an id when it is first heard of, and an entry in the catalog only with its first request.
//! So a program may start any number that do no I/O, and their ids go round.

use std::collections::VecDeque;

use iotape_traces::{
    CpuTime, Event, FileId, RequestId, Result, Sink, Sleeper, Thread, ThreadId, WakeUp, Waker, text,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ids::Ids;
use super::memo_map::MemoMap;
use super::titles::best_name;
use super::wake_ups::WakeUps;
use crate::containers::Containers;
use crate::transport::message::{Key, until_zero};
use crate::transport::wire::{Cause, CpuReading, Text, ThreadFacts, Wake};

/// A thread wakes those that wait for it after its exit is seen, so this many are kept.
const MOST_GONE: usize = 1024;
/// The rest of a reading's time would take a byte to store.
const CPU_TICK_NS: u64 = 1024;

/// What the catalog has under a thread's id.
#[derive(Clone, Copy, Default, PartialEq)]
enum Entry {
    #[default]
    Nothing,
    /// Nothing, and other threads have had the id, whose CPU time is not this one's.
    Shared,
    Current,
    /// The name that it had before.
    Outdated,
}

/// A request of the call in progress.
#[derive(Clone, Copy)]
pub struct Submitted {
    pub id: RequestId,
    pub key: Key,
    /// Native AIO: its place in the batch.
    pub place: u64,
}

#[derive(Clone, Copy)]
pub struct OpenBatch {
    pub number: u64,
    /// By the kernel's clock.
    pub added_to_at: u64,
}

#[derive(Clone, Copy)]
pub struct OpenWait {
    pub start: u64,
    pub queue: u64,
    pub minimum: u32,
}

/// A traced thread, and the asynchronous call that it is in.
#[derive(Default)]
pub struct Caller {
    thread: Thread,
    id: Option<ThreadId>,
    entry: Entry,
    pub is_recorder: bool,
    is_gone: bool,
    pub process: u64,
    pub batch: Option<OpenBatch>,
    pub has_submitted: bool,
    pub submitted: Vec<Submitted>,
    pub wait: Option<OpenWait>,
    /// The inode of its latest request, if the cache knows that one's pages by another number.
    pub stacked_inode: Option<u64>,
    pub uses_uring: bool,
    /// The file of its latest buffered write.
    pub last_dirtied: Option<FileId>,
    /// By the kernel's clock, if stacks are taken.
    pub last_submit: u64,
}

impl Caller {
    pub fn pid(&self) -> Option<u32> {
        self.thread.pid
    }

    pub fn name(&self) -> &str {
        &self.thread.name
    }

    /// Whether it is in a call that waits for completions.
    pub fn is_reaping(&self) -> bool {
        self.wait.is_some_and(|wait| wait.minimum > 0)
    }
}

#[derive(Default)]
pub struct Threads {
    /// The recording thread, as its own namespace numbers it.
    pub own_tid: u32,
    /// Processes first heard of, or renamed, since this was last emptied.
    pub new_processes: FxHashSet<u32>,
    /// By the kernel's number, as are the next two.
    callers: MemoMap<u32, Caller>,
    /// Until the thread is named.
    titles: FxHashMap<u32, Text>,
    gone: VecDeque<u32>,
    ids: Ids,
    /// Those of threads that have gone, and never had an entry.
    spare_ids: Vec<ThreadId>,
    wake_ups: WakeUps,
    containers: Option<Containers>,
}

impl Threads {
    pub fn new(sees_wake_ups: bool, containers: Option<Containers>) -> Self {
        Self { wake_ups: WakeUps::new(sees_wake_ups), containers, ..Self::default() }
    }

    /// Who finds the end of an asynchronous request, where a graph can be made of that.
    #[inline]
    pub fn receiver(&mut self, tid: u32) -> Option<ThreadId> {
        self.wake_ups.are_seen().then(|| self.id(tid))
    }

    #[inline]
    pub fn caller(&mut self, tid: u32) -> &mut Caller {
        self.callers.of(tid)
    }

    /// An id that may have no entry.
    #[inline]
    pub fn id(&mut self, tid: u32) -> ThreadId {
        let caller = self.callers.of(tid);
        let id = *caller.id.get_or_insert_with(|| ThreadId(self.ids.take()));
        self.ids.touch(id.0);
        id
    }

    /// An id with an entry, for what the thread does at `now`. `None` for the recorder's own.
    #[inline(always)]
    pub fn defined_id(
        &mut self,
        tid: u32,
        now: u64,
        sink: &mut impl Sink,
    ) -> Result<Option<ThreadId>> {
        match self.caller(tid) {
            Caller { entry: Entry::Current, id, .. } => Ok(*id),
            Caller { is_recorder: true, .. } => Ok(None),
            _ => self.define(tid, now, sink).map(Some),
        }
    }

    #[cold]
    fn define(&mut self, tid: u32, now: u64, sink: &mut impl Sink) -> Result<ThreadId> {
        let caller = self.caller(tid);
        let before = std::mem::replace(&mut caller.entry, Entry::Current);
        let former = caller.id.take_if(|_| before != Entry::Nothing);
        let mut thread = caller.thread.clone();
        thread.container =
            self.containers.as_mut().zip(thread.pid).and_then(|(all, pid)| all.of(pid));
        let id = self.id(tid);
        sink.event(Event::Thread(id, thread))?;
        if let Some(former) = former {
            let goes_on = WakeUp::new(now, Sleeper::Thread(id), Waker::Parent(former));
            self.wake_ups.write_early(goes_on, sink)?;
        }
        if before == Entry::Shared {
            self.spare_ids.extend(former);
        }
        Ok(id)
    }

    pub fn entitle(&mut self, tid: u32, title: Text) {
        self.titles.insert(tid, title);
    }

    pub fn name(&mut self, tid: u32, facts: &ThreadFacts) {
        let title = self.titles.remove(&tid);
        let title = title.as_ref().map_or(&[][..], |title| until_zero(&title.bytes));
        let mut thread = Thread::default();
        thread.pid = (facts.own_pid > 0).then_some(facts.own_pid);
        thread.tid = (facts.own_tid > 0).then_some(facts.own_tid);
        thread.name = text::from_bytes(best_name(until_zero(&facts.name), title));
        self.new_processes.extend(thread.pid);
        let is_recorder = facts.own_tid == self.own_tid;
        let caller = self.caller(tid);
        if caller.thread != thread || caller.is_gone {
            let entry = if caller.entry == Entry::Current { Entry::Outdated } else { caller.entry };
            let process = facts.process.into();
            *caller =
                Caller { thread, id: caller.id, entry, process, is_recorder, ..Caller::default() };
        }
    }

    /// Returns the thread's process, if it was that process's first.
    pub fn exit(&mut self, tid: u32) -> Option<u64> {
        let caller = self.caller(tid);
        caller.is_gone = true;
        let process = caller.process;
        self.gone.push_back(tid);
        if self.gone.len() > MOST_GONE
            && let Some(oldest) = self.gone.pop_front()
            && self.callers.get(&oldest).is_some_and(|caller| caller.is_gone)
        {
            self.remove(oldest);
        }
        (process == u64::from(tid)).then_some(process)
    }

    fn remove(&mut self, tid: u32) {
        if let Some(Caller { id: Some(id), entry: Entry::Nothing | Entry::Shared, .. }) =
            self.callers.swap_remove(&tid)
        {
            self.spare_ids.push(id);
        }
    }

    fn begin(&mut self, tid: u32) {
        self.remove(tid);
        if let Some(id) = self.spare_ids.pop() {
            self.callers
                .insert(tid, Caller { id: Some(id), entry: Entry::Shared, ..Caller::default() });
        }
    }

    /// `by` is the thread that was running, and `since` when the other fell asleep, if that was seen.
    pub fn wake(
        &mut self,
        by: u32,
        wake: Wake,
        since: Option<u64>,
        now: u64,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let waker = match wake.cause {
            Cause::WOKEN_BY_THREAD | Cause::WOKEN_AS_CLIENT => Waker::Thread(self.id(by)),
            Cause::WOKEN_BY_CLIENT => Waker::Client(self.wake_ups.client(by)),
            Cause::WOKEN_BY_TIMER => Waker::Timer,
            Cause::WOKEN_BY_KERNEL => Waker::Kernel,
            Cause::WOKEN_BY_CPU => Waker::Cpu,
            Cause::WOKEN_NEWBORN => {
                self.begin(wake.woken);
                Waker::Parent(self.id(by))
            }
        };
        if wake.cause == Cause::WOKEN_AS_CLIENT {
            let client = Sleeper::Client(self.wake_ups.client(wake.woken));
            return self.wake_ups.write(WakeUp::new(now, client, waker), sink);
        }
        let mut wake_up = WakeUp::new(now, Sleeper::Thread(self.id(wake.woken)), waker);
        wake_up.asleep_since = since;
        wake_up.is_reaping = self.caller(wake.woken).is_reaping();
        self.wake_ups.write(wake_up, sink)
    }

    /// A thread has spent some time in the request that is about to be written.
    pub fn was_in_request(
        &mut self,
        id: ThreadId,
        since: u64,
        now: u64,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let mut wake_up = WakeUp::new(now, Sleeper::Thread(id), Waker::OwnRequest);
        wake_up.asleep_since = Some(since);
        self.wake_ups.write_early(wake_up, sink)
    }

    pub fn ran(
        &mut self,
        tid: u32,
        reading: CpuReading,
        now: u64,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if self.caller(tid).is_recorder {
            return Ok(());
        }
        let mut time = CpuTime::new(now - now % CPU_TICK_NS, self.id(tid), reading.used_ns);
        time.cpus_allowed = reading.cpus_allowed;
        time.pinned_to = reading.is_pinned.then_some(reading.cpu);
        sink.event(Event::CpuTime(time))
    }

    /// Events were lost, so no call is known to be under way.
    pub fn leave_calls(&mut self) {
        for caller in self.callers.values_mut() {
            caller.wait = None;
            caller.submitted.clear();
        }
    }

    /// Keeps an id from being forgotten in this era.
    #[inline]
    pub fn touch(&mut self, id: ThreadId) {
        self.ids.touch(id.0);
    }

    pub fn forget_idle(&mut self) {
        self.ids.sweep();
        self.spare_ids.retain(|id| !self.ids.is_free(id.0));
        for caller in self.callers.values_mut() {
            caller.last_dirtied = None;
            if caller.id.take_if(|id| self.ids.is_free(id.0)).is_some() {
                caller.entry = Entry::Nothing;
            }
        }
    }
}

//! The stream that a recorder, replayer or importer produces.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    CallStack, CpuTime, Delay, Dependency, File, FileId, LoadSample, Note, Queue, QueueId, Request,
    Result, Thread, ThreadId, Turn, Update, Wait, WakeUp,
};

/// One item of a trace. Files, threads and queues are defined before they are used.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// Defines a file.
    File(FileId, File),
    /// Defines a thread, or renames it.
    Thread(ThreadId, Thread),
    /// Defines a queue.
    Queue(QueueId, Queue),
    /// The next request in submit order. Its [`RequestId`](crate::RequestId) is the number of
    /// requests before it.
    Request(Request),
    /// Later news of a request.
    Update(Update),
    /// A reaping call returned.
    Wait(Wait),
    /// Events were lost.
    Gap(Gap),
    /// The CPU counters were read.
    Cpu(CpuSample),
    /// Something was assumed, skipped or substituted.
    Note(Note),
    /// Something that the latest request waited for, from a producer that knows and has no wake-ups to show.
    Dependency(Dependency),
    /// Where a file held no data.
    Extents(Extents),
    /// The disks' and the processes' counters were read.
    Load(LoadSample),
    /// A sleep ended. These come in time order, and before any request that was submitted later.
    WakeUp(WakeUp),
    /// A thread's time on a CPU was read.
    CpuTime(CpuTime),
    /// A served connection was read or sent on. These come in time order too.
    Turn(Turn),
    /// A long wait in the kernel ended. It comes before its thread's next request.
    Delay(Delay),
    /// A call's stack was taken.
    CallStack(CallStack),
}

/// Receives events as they happen. An error stops the producer.
pub trait Sink {
    /// Takes the next event.
    fn event(&mut self, event: Event) -> Result<()>;

    /// The same as an [`Event::Request`]. A sink may have a quicker way for these than through the enum.
    #[inline]
    fn take_request(&mut self, request: &Request) -> Result<()> {
        self.event(Event::Request(*request))
    }

    /// Likewise an [`Event::Update`].
    #[inline]
    fn take_update(&mut self, update: Update) -> Result<()> {
        self.event(Event::Update(update))
    }

    /// Says that every request submitted before `now_ns` has been given. A live producer calls
    /// this several times a second, even when nothing happens.
    fn advance(&mut self, now_ns: u64) -> Result<()> {
        let _ = now_ns;
        Ok(())
    }

    /// The time before which it has let go of every row, if it keeps only the latest. A producer
    /// may give new meanings to the ids that it has not used since then.
    fn dropped_before(&self) -> u64 {
        0
    }
}

impl Sink for Vec<Event> {
    fn event(&mut self, event: Event) -> Result<()> {
        self.push(event);
        Ok(())
    }
}

/// A stretch of time in which events were lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Gap {
    /// When it began, at the earliest.
    pub start_ns: u64,
    /// When it ended, at the latest.
    pub end_ns: u64,
    /// How many events were lost.
    pub events: u64,
    /// Why.
    pub cause: String,
}

impl Gap {
    /// `events` were lost between the two times.
    pub fn new(start_ns: u64, end_ns: u64, events: u64, cause: impl Into<String>) -> Self {
        Self { start_ns, end_ns, events, cause: cause.into() }
    }
}

/// CPU counters, as totals since the trace began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CpuSample {
    /// When they were read.
    pub time_ns: u64,
    /// User time of the threads that did a replay's I/O.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_ns: Option<u64>,
    /// Their system time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_ns: Option<u64>,
    /// Time that a hypervisor took from the machine, summed over its CPUs.
    pub steal_ns: u64,
}

/// The parts of a file that held no data, soon after it was first used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Extents {
    /// The file.
    pub file: FileId,
    /// When it was looked at. Writes before then may have filled some of it.
    pub time_ns: u64,
    /// The byte ranges that had no blocks, in order.
    pub holes: Vec<Range<u64>>,
    /// Those that were allocated and never written, in order.
    pub unwritten: Vec<Range<u64>>,
}

impl Extents {
    /// A file that is all data, until ranges are added.
    pub fn new(file: FileId, time_ns: u64) -> Self {
        Self { file, time_ns, holes: Vec::new(), unwritten: Vec::new() }
    }

    /// How many ranges it has.
    pub fn count(&self) -> usize {
        self.holes.len() + self.unwritten.len()
    }
}

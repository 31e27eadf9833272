//! What the traced threads did between their requests: slept, woke each other, and ran.
//!
//! These are facts, and say nothing of what waited for what: [`graph`](crate::graph) concludes that.
//! A thread that made no request has an id here, and no entry in the catalog.

use std::num::NonZeroU32;

use crate::ThreadId;

/// A thread that is not traced, and woke one that is or was woken by one. A number may be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientId(pub u32);

/// Who was woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sleeper {
    /// A traced thread.
    Thread(ThreadId),
    /// A client, as when it is answered.
    Client(ClientId),
}

/// What ended a sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waker {
    /// A traced thread, through a lock, pipe, signal or local socket.
    Thread(ThreadId),
    /// A traced thread that has just started it, or that it was until an exec.
    Parent(ThreadId),
    /// A client on this machine.
    Client(ClientId),
    /// A timer.
    Timer,
    /// An interrupt or a thread of the kernel's: a completion, or a packet from another machine.
    Kernel,
    /// The end of its own next request, which the trace has at that end and not at its start.
    OwnRequest,
    /// A CPU came free. It was not asleep, but had been woken or preempted. The shortest such waits are not given.
    Cpu,
}

/// A sleep and its end. One inside a synchronous request is part of that request, and is not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WakeUp {
    /// When it ended.
    pub time_ns: u64,
    /// Who slept.
    pub sleeper: Sleeper,
    /// What ended it.
    pub waker: Waker,
    /// When it began, if that was seen.
    pub asleep_since: Option<u64>,
    /// Whether it was inside a call that waits for completions.
    pub is_reaping: bool,
}

impl WakeUp {
    /// The end of a sleep whose start was not seen.
    pub fn new(time_ns: u64, sleeper: Sleeper, waker: Waker) -> Self {
        Self { time_ns, sleeper, waker, asleep_since: None, is_reaping: false }
    }
}

/// The time that a thread spent on a CPU since the last of these for it, or since it was first seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CpuTime {
    /// When it was read.
    pub time_ns: u64,
    /// The thread.
    pub thread: ThreadId,
    /// Its user and system time.
    pub cpu_ns: u64,
    /// How many CPUs its affinity and its cgroups' quotas allowed, or 0 if that is not known.
    pub cpus_allowed: u32,
    /// The one CPU that it could run on, if it was pinned.
    pub pinned_to: Option<u32>,
}

impl CpuTime {
    /// A reading from its three parts.
    pub fn new(time_ns: u64, thread: ThreadId, cpu_ns: u64) -> Self {
        Self { time_ns, thread, cpu_ns, cpus_allowed: 0, pinned_to: None }
    }
}

/// Where and when the end of an asynchronous request was put for the application to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// One more than each id, so that a request with none takes no more room.
    receiver: NonZeroU32,
    helper: Option<NonZeroU32>,
    delay_ticks: u32,
}

fn packed(thread: ThreadId) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(thread.0)
}

impl Delivery {
    /// The unit in which the delay is kept.
    pub const TICK_NS: u64 = 256;

    /// `receiver` could find it `delay_ns` after the request's end, or after its submit if it has none.
    #[inline]
    pub fn new(receiver: ThreadId, delay_ns: u64) -> Self {
        let delay_ticks = u32::try_from(delay_ns / Self::TICK_NS).unwrap_or(u32::MAX);
        Self { receiver: packed(receiver), helper: None, delay_ticks }
    }

    /// The same, for a request that a thread of the C library's carried out.
    #[must_use]
    #[inline]
    pub fn through(self, helper: Option<ThreadId>) -> Self {
        Self { helper: helper.map(packed), ..self }
    }

    /// The thread that reaped it, or that was the one to look for it.
    #[inline]
    pub fn receiver(self) -> ThreadId {
        ThreadId(self.receiver.get() - 1)
    }

    /// See [`through`](Self::through).
    #[inline]
    pub fn helper(self) -> Option<ThreadId> {
        self.helper.map(|helper| ThreadId(helper.get() - 1))
    }

    /// See [`new`](Self::new).
    #[inline]
    pub fn delay_ns(self) -> u64 {
        u64::from(self.delay_ticks) * Self::TICK_NS
    }
}

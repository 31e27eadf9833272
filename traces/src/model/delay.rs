//! Where threads were when they waited: in the kernel, and in their own code.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use super::reason::{self, Reason};
use crate::ThreadId;

/// Functions' names, the innermost first. A copy is cheap.
#[derive(Clone, Debug, Default)]
pub struct Stack(Arc<Frames>);

#[derive(Debug, Default)]
struct Frames {
    names: Vec<String>,
    /// Of a sleep here: without iowait, and with it.
    reasons: [OnceLock<Reason>; 2],
}

impl Stack {
    /// From its functions' names.
    pub fn new(names: Vec<String>) -> Self {
        Self(Arc::new(Frames { names, reasons: Default::default() }))
    }

    /// Its functions' names.
    pub fn frames(&self) -> &[String] {
        &self.0.names
    }

    /// The innermost that says anything of why it waited.
    pub fn innermost(&self) -> Option<&str> {
        reason::innermost(self.frames())
    }

    /// The same for every copy of it.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        self.frames() == other.frames()
    }
}

impl Eq for Stack {}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.frames().hash(state);
    }
}

/// What a thread was doing in a [`Delay`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
#[non_exhaustive]
pub enum DelayKind {
    /// It slept.
    Sleep,
    /// It slept, and the kernel counted that as iowait.
    IoWait,
    /// It was ready to run.
    Runnable,
    /// It was reclaiming memory.
    Reclaim,
}

/// A long wait of a thread's in the kernel: inside a request, or one that no signal could have ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delay {
    /// When it began.
    pub start_ns: u64,
    /// When it ended.
    pub end_ns: u64,
    /// Who waited.
    pub thread: ThreadId,
    /// How.
    pub kind: DelayKind,
    /// Whether that thread is one of io_uring's workers, and so waited on another's behalf.
    pub is_worker: bool,
    /// The kernel's stack, if it slept.
    pub stack: Stack,
}

impl Delay {
    /// A shorter sleep is not recorded.
    pub const LEAST_NS: u64 = 500_000;

    /// One of an ordinary thread's.
    pub fn new(
        times: std::ops::Range<u64>,
        thread: ThreadId,
        kind: DelayKind,
        stack: Stack,
    ) -> Self {
        Self { start_ns: times.start, end_ns: times.end, thread, kind, is_worker: false, stack }
    }

    /// Why it waited.
    pub fn reason(&self) -> Reason {
        let in_iowait = match self.kind {
            DelayKind::Runnable => return Reason::Cpu,
            DelayKind::Reclaim => return Reason::Memory,
            kind => kind == DelayKind::IoWait,
        };
        let known = &self.stack.0.reasons[usize::from(in_iowait)];
        *known.get_or_init(|| Reason::of_sleep(self.stack.frames(), in_iowait))
    }
}

/// The application's own stack, in a call that made or awaited requests.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallStack {
    /// When the call returned.
    pub time_ns: u64,
    /// Who made it.
    pub thread: ThreadId,
    /// The time that it stands for: a slow call's own, or for a sampled one that of those passed over too.
    pub weight_ns: u64,
    /// Its functions.
    pub stack: Stack,
}

impl CallStack {
    /// From its four parts.
    pub fn new(time_ns: u64, thread: ThreadId, weight_ns: u64, stack: Stack) -> Self {
        Self { time_ns, thread, weight_ns, stack }
    }
}

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, OptionsFlaw};

/// Declares an enum that is spelled as one of a few words. The first is the default.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident {
        $(#[$first_doc:meta])* $first:ident = $first_word:literal,
        $($(#[$about:meta])* $variant:ident = $word:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $(#[$first_doc])* #[default] $first,
            $($(#[$about])* $variant,)*
        }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[Self::$first, $(Self::$variant),*];

            /// The word for it on the command line.
            pub fn name(self) -> &'static str {
                match self {
                    Self::$first => $first_word,
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(word: &str) -> Result<Self, Error> {
                let known = Self::ALL.iter().copied().find(|value| value.name() == word);
                known.ok_or(Error::UnknownWord(concat!("one of: ", $first_word, $(", ", $word),*)))
            }
        }
    };
}

words! {
    /// How completions are learned.
    Mechanism {
        /// For each queue, the nearest to what it used.
        Recorded = "recorded",
        /// Blocks in `io_getevents`.
        AioGetevents = "aio-getevents",
        /// Native AIO with an eventfd and epoll.
        AioEventfd = "aio-eventfd",
        /// Polls the mapped AIO ring.
        AioRing = "aio-ring",
        /// Blocks in `io_uring_enter`.
        UringWait = "uring-wait",
        /// The same, with deferred task work.
        UringDefer = "uring-defer",
        /// io_uring with an eventfd and epoll.
        UringEventfd = "uring-eventfd",
        /// Polls the completion queue.
        UringPoll = "uring-poll",
        /// A kernel thread polls for submissions.
        UringSqpoll = "uring-sqpoll",
        /// Polls the device.
        UringIopoll = "uring-iopoll",
        /// Polls `aio_error`.
        PosixPoll = "posix-poll",
        /// Blocks in `aio_suspend`.
        PosixSuspend = "posix-suspend",
        /// A real-time signal for each completion. It installs a handler for `SIGRTMIN + 7`.
        PosixSignal = "posix-signal",
        /// A `SIGEV_THREAD` callback.
        PosixThread = "posix-thread",
        /// `pread` and `pwrite`.
        Sync = "sync",
        /// No I/O: the replayer's own cost.
        Null = "null",
    }
}

words! {
    /// When requests are sent.
    Pace {
        /// Causal for a trace that has wake-ups, unless the speed is changed; otherwise recorded.
        Auto = "auto",
        /// At their recorded times, whatever became of earlier ones.
        Recorded = "recorded",
        /// After what they waited for in the recording, and the recorded think time.
        Causal = "causal",
        /// As fast as the depth allows.
        Max = "max",
    }
}

words! {
    /// When a server's clients send their queries, under causal pacing.
    Clients {
        /// As the trace shows them to.
        Auto = "auto",
        /// At the recorded times, however slow the server is, as in production.
        Paced = "paced",
        /// As long after each answer as they did, as in a benchmark.
        Waiting = "waiting",
    }
}

words! {
    /// How the replayer waits for a deadline.
    Timer {
        /// Sleeps, and spins for the last few microseconds.
        Precise = "precise",
        /// Only sleeps.
        Sleep = "sleep",
    }
}

words! {
    /// Whether files are opened with `O_DIRECT`.
    IoMode {
        /// As they were.
        Recorded = "recorded",
        /// Always.
        Direct = "direct",
        /// Never.
        Buffered = "buffered",
    }
}

words! {
    /// What the page cache holds of the files, mapped ones too, when a run starts.
    Cache {
        /// What the recording found there, or nothing if the trace does not say.
        Recorded = "recorded",
        /// Nothing.
        Cold = "cold",
        /// Every range that the trace touches.
        Warm = "warm",
        /// Whatever filling them, or the last run, left there.
        Keep = "keep",
    }
}

words! {
    /// One of the [`Options`] that a user compares runs by.
    Setting {
        /// [`Options::mechanism`]
        Mechanism = "mechanism",
        /// [`Options::submit_batch`]
        SubmitBatch = "submit-batch",
        /// [`Options::submit_window`]
        SubmitWindow = "submit-window",
        /// [`Options::reap_batch`]
        ReapBatch = "reap-batch",
        /// [`Options::reap_window`]
        ReapWindow = "reap-window",
        /// [`Options::pace`]
        Pace = "pace",
        /// [`Options::speed`]
        Speed = "speed",
        /// [`Options::depth`]
        Depth = "depth",
        /// [`Options::timer`]
        Timer = "timer",
        /// [`Options::cache`]
        Cache = "cache",
        /// [`Options::clients`]
        Clients = "clients",
        /// [`Options::load`]
        Load = "load",
        /// [`Options::cpus`]
        Cpus = "cpus",
    }
}

/// How many requests to submit, or to reap, at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Batch {
    /// As many as the application did.
    #[default]
    Recorded,
    /// This many.
    Of(NonZeroU32),
    /// All that are in flight. For reaping only.
    All,
}

impl Batch {
    /// A batch of `count`, or of 1 if that is 0.
    pub fn of(count: u32) -> Self {
        Self::Of(NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN))
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Recorded => f.pad("recorded"),
            Self::Of(count) => count.fmt(f),
            Self::All => f.pad("all"),
        }
    }
}

impl FromStr for Batch {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self, Error> {
        match word {
            "recorded" => Ok(Self::Recorded),
            "all" => Ok(Self::All),
            _ => word.parse().map(Self::Of).map_err(|_| {
                Error::UnknownWord("`recorded`, a number from 1 up, or for reaping `all`")
            }),
        }
    }
}

/// How one run is made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Options {
    /// The mechanism for asynchronous and imported requests. Synchronous calls stay so.
    pub mechanism: Mechanism,
    /// How many to submit at a time.
    pub submit_batch: Batch,
    /// The longest that a request is held for its batch.
    pub submit_window: Option<Duration>,
    /// How many completions to wait for.
    pub reap_batch: Batch,
    /// The longest to wait for more than one.
    pub reap_window: Option<Duration>,
    /// When requests are sent.
    pub pace: Pace,
    /// Divides recorded times.
    pub speed: f64,
    /// When a server's clients send their queries.
    pub clients: Clients,
    /// Multiplies the rate of paced clients.
    pub load: f64,
    /// How many CPUs the application is to have. By default as many as it had.
    pub cpus: Option<u32>,
    /// Whether the run's clock jumps over stretches in which nothing is under way.
    pub skip_idle: bool,
    /// The most requests in flight on each queue. With [`Pace::Max`] it defaults to the recorded depth.
    pub depth: Option<u32>,
    /// How deadlines are awaited.
    pub timer: Timer,
    /// The page cache at the start.
    pub cache: Cache,
    /// How much of the start stays out of the figures.
    pub warmup: Duration,
    /// How long a request may be in flight before the run is given up.
    pub timeout: Duration,
    /// Whether to measure CPU with a cycle soaker too.
    pub soak: bool,
    /// Whether to count the whole machine's CPU time and context switches too. It suits a guest.
    pub whole_machine: bool,
    /// Whether the trace is read before the run and the result written after it, so that the replayer takes
    /// nothing from a machine's only CPU. Memory then grows with the trace, and `timer` has no effect.
    pub in_memory: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mechanism: Mechanism::Recorded,
            submit_batch: Batch::Recorded,
            submit_window: None,
            reap_batch: Batch::Recorded,
            reap_window: None,
            pace: Pace::Auto,
            speed: 1.0,
            clients: Clients::Auto,
            load: 1.0,
            cpus: None,
            skip_idle: false,
            depth: None,
            timer: Timer::Precise,
            cache: Cache::Recorded,
            warmup: Duration::ZERO,
            timeout: Duration::from_secs(60),
            soak: false,
            whole_machine: false,
            in_memory: false,
        }
    }
}

/// The deepest queue: io_uring's own limit.
pub(crate) const MOST_DEPTH: u32 = 32_768;

impl Options {
    /// Finds options that are out of range or contradict each other.
    pub fn check(&self) -> Result<(), Error> {
        let flaw = if !(1e-3..=1e6).contains(&self.speed) {
            OptionsFlaw::Speed
        } else if self.pace == Pace::Max && self.speed != 1.0 {
            OptionsFlaw::SpeedAtMaxPace
        } else if !(1e-3..=1e6).contains(&self.load) {
            OptionsFlaw::Load
        } else if self.cpus == Some(0) {
            OptionsFlaw::NoCpus
        } else if self.load != 1.0 && self.clients == Clients::Waiting {
            OptionsFlaw::LoadOfWaitingClients
        } else if self.is_for_prediction()
            && (matches!(self.pace, Pace::Recorded | Pace::Max) || self.speed != 1.0)
        {
            OptionsFlaw::NotCausal
        } else if self.depth.is_some_and(|depth| !(1..=MOST_DEPTH).contains(&depth)) {
            OptionsFlaw::Depth { most: MOST_DEPTH }
        } else if self.submit_batch == Batch::All {
            OptionsFlaw::SubmitAll
        } else if self.timeout.is_zero() {
            OptionsFlaw::ZeroTimeout
        } else {
            return Ok(());
        };
        Err(flaw.into())
    }

    /// Whether it sets something that only a causal replay has.
    pub(crate) fn is_for_prediction(&self) -> bool {
        self.clients != Clients::Auto || self.load != 1.0 || self.cpus.is_some()
    }
}

/// Where a trace's files are placed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The folder under which scratch files are made.
    pub dir: PathBuf,
    /// Recorded paths, or folders of them, and the existing files, folders or devices to use instead.
    pub map: Vec<(String, PathBuf)>,
    /// An existing device or file to lay all the scratch files on, end to end.
    pub raw: Option<PathBuf>,
    /// Whether what `map` and `raw` name may be written to.
    pub allow_writes: bool,
    /// Whether to use `O_DIRECT`.
    pub io: IoMode,
    /// Folds offsets, so that all the files together take about this many bytes.
    pub fold: Option<u64>,
    /// Widens requests to the alignment that the target demands, instead of failing.
    pub round: bool,
    /// Leaves the scratch files in `dir`, where a later replay of the same trace finds them.
    pub keep: bool,
}

impl Placement {
    /// Scratch files under `dir`, removed afterwards.
    pub fn under(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            map: Vec::new(),
            raw: None,
            allow_writes: false,
            io: IoMode::Recorded,
            fold: None,
            round: false,
            keep: false,
        }
    }
}

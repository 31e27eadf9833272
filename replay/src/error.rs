use std::io;
use std::path::PathBuf;

use iotape_traces::text::{bytes, duration};

/// Why a replay could not start or finish. A request that fails is a result, not one of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input could not be read, or the result could not be written.
    #[error(transparent)]
    Trace(#[from] iotape_traces::Error),
    /// The trace has nothing to replay.
    #[error("the trace has no requests to replay; `iotape stats` shows what it holds")]
    NoRequests,
    /// The trace came from a log that does not say where its requests went.
    #[error(
        "the log has no offsets, so a replay would time one block over and over; make it again with fio's log_offset=1"
    )]
    NoOffsets,
    /// An option is out of range, or contradicts another.
    #[error(transparent)]
    Options(#[from] OptionsFlaw),
    /// A model of a disk cannot be used.
    #[error(transparent)]
    Model(#[from] ModelFlaw),
    /// There is no disk to measure under a folder.
    #[error("{0:?} is in memory, so there is no disk to measure; choose another folder")]
    NoDisk(PathBuf),
    /// A folder's file system refuses direct I/O, or may serve it from a cache of its own.
    #[error(
        "direct I/O in {0:?} is refused or may be cached, so the disk cannot be measured; choose a folder on another file system"
    )]
    Cached(PathBuf),
    /// A word is none of an option's values, which are these.
    #[error("expected {0}")]
    UnknownWord(&'static str),
    /// The replay ended after this many nanoseconds, with its warm-up not over.
    #[error("the warm-up is longer than the whole replay, which took {}; shorten it", duration(*.0))]
    WarmupTooLong(u64),
    /// The trace's queues would need this many bytes of buffers.
    #[error(
        "the trace's queues need {} of buffers, and the limit is 8 GiB; cut it with `iotape filter`",
        bytes(*.0)
    )]
    TooManyBuffers(u64),
    /// This kernel or device cannot do the mechanism.
    #[error("{mechanism} cannot run here: {reason}")]
    Unsupported {
        /// The mechanism's name.
        mechanism: String,
        /// Why, and what would help.
        reason: String,
    },
    /// The scratch files would not fit.
    #[error(
        "the scratch files need {} in {dir:?}, which has {} free; choose another folder, or fold the offsets into less",
        bytes(*needed), bytes(*free)
    )]
    NoSpace {
        /// The folder.
        dir: PathBuf,
        /// Bytes needed.
        needed: u64,
        /// Bytes available.
        free: u64,
    },
    /// The target refuses direct I/O as the trace has it.
    #[error(
        "direct I/O on {path:?} must be aligned to {alignment} bytes here, and the trace's is not; have those requests rounded, or use buffered I/O"
    )]
    Misaligned {
        /// The recorded path.
        path: String,
        /// What the target demands.
        alignment: u64,
    },
    /// The replay would change a file or device that it did not make.
    #[error(
        "the replay would write to {0:?} and destroy what is there; allow writes if that is meant"
    )]
    WritesNotAllowed(PathBuf),
    /// The device is mounted or otherwise claimed.
    #[error("{0:?} is mounted or in use; unmount it, or choose another device")]
    DeviceBusy(PathBuf),
    /// Scratch files cannot be made in a folder.
    #[error("cannot make scratch files in {dir:?}: {cause}; choose another folder")]
    Folder {
        /// The folder.
        dir: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// Somebody else could change what is in the folder of kept files.
    #[error("{0:?} is not a private folder of yours; remove it, or choose another")]
    FolderNotPrivate(PathBuf),
    /// The folder of kept files is locked.
    #[error("another replay is using {0:?}; wait for it, or choose another folder")]
    FolderInUse(PathBuf),
    /// A scratch file could not be given its size or its data.
    #[error("cannot {doing}: {cause}; fold the offsets into less, or choose another folder")]
    Filling {
        /// What was being done.
        doing: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A file's file system refuses direct I/O.
    #[error("cannot open {0:?} for direct I/O; use buffered I/O")]
    NoDirectIo(PathBuf),
    /// The process has no descriptor left for a file.
    #[error("cannot open {0:?}: too many open files; raise ulimit -n, or lower the depth")]
    OpenFiles(PathBuf),
    /// A path that was given in place of scratch files cannot hold data.
    #[error("{0:?} is neither a regular file nor a block device")]
    NotStorage(PathBuf),
    /// Such a path ends before the trace's offsets do.
    #[error(
        "{path:?} holds {}, and the trace reaches {} into it; use a larger one, or fold the offsets into less",
        bytes(*size), bytes(*needed)
    )]
    TooSmall {
        /// The file or device.
        path: PathBuf,
        /// Its bytes.
        size: u64,
        /// The bytes that the trace spans.
        needed: u64,
    },
    /// An entry of [`Placement::map`](crate::Placement::map) has nothing to map.
    #[error("{0:?} matches no path in the trace; `iotape stats` lists them")]
    UnusedMapping(String),
    /// A recorded path would be mapped to outside its new folder.
    #[error("the trace's path \"{path}\" leads out of {folder:?}; map it by itself")]
    PathEscapes {
        /// The recorded path, perhaps shortened.
        path: String,
        /// The new folder.
        folder: PathBuf,
    },
    /// One of the replay's threads panicked, in a mechanism or a policy of yours or by a fault of ours.
    #[error("a replay thread panicked")]
    Panicked,
    /// The trace does not have what a prediction needs, for this reason.
    #[error("no prediction can be made: {0}")]
    NoPrediction(String),
    /// A modelled run came to a halt.
    #[error(
        "the trace's requests wait for each other in a circle, which is a fault of iotape's; please report it"
    )]
    Deadlock,
    /// The options are about queries, and the trace has none that can be replayed.
    #[error(
        "the trace has no queries that take turns, so it has no clients to pace; record the server while it serves, or change the speed instead"
    )]
    NoQueries,
    /// A load was given for clients that have no rate of their own.
    #[error(
        "the recorded clients waited for each answer, and have no rate to multiply; say that they are paced to give them the recorded one"
    )]
    ClientsWait,
    /// A number of CPUs was given for a trace that has no CPU times.
    #[error(
        "the trace does not say how much CPU the application used; record it again, or leave the number of CPUs out"
    )]
    NoCpuTimes,
    /// The stop flag was raised before a replay began, or during a prediction or a calibration.
    #[error("stopped before it was done")]
    Stopped,
    /// The operating system refused something else.
    #[error("cannot {doing}: {cause}")]
    System {
        /// What was being done.
        doing: String,
        /// What the system said.
        cause: io::Error,
    },
}

/// What is wrong with some [`Options`](crate::Options).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each has its message")]
pub enum OptionsFlaw {
    /// The load is out of range.
    #[error("the load must be from 0.001 to 1,000,000")]
    Load,
    /// Waiting clients were given a load.
    #[error("clients that wait for each answer have no rate to multiply; drop one of the two")]
    LoadOfWaitingClients,
    /// The number of CPUs is 0.
    #[error("the application needs at least one CPU")]
    NoCpus,
    /// The page cache is too small to be one.
    #[error("the page cache needs at least 1 MiB")]
    Memory,
    /// Something is set that only a prediction has.
    #[error("clients, load and CPUs need the causal pace, at the recorded speed")]
    NotCausal,
    #[error("the speed must be between 0.001 and 1000000")]
    Speed,
    #[error("a speed has no meaning at the max pace; drop one of them")]
    SpeedAtMaxPace,
    #[error("the depth must be between 1 and {most}")]
    Depth { most: u32 },
    #[error("a submit batch is `recorded` or a number; `all` is for reaping")]
    SubmitAll,
    #[error("the timeout must be longer than zero")]
    ZeroTimeout,
}

/// What is wrong with a [`DiskModel`](crate::DiskModel), or with the text that was to give one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each has its message")]
pub enum ModelFlaw {
    #[error("{name:?} is neither a file nor the name of a disk; the names are {known}")]
    UnknownDisk { name: String, known: String },
    #[error("cannot read the model {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: String },
    #[error("in the model {path:?}, {flaw}")]
    InFile { path: PathBuf, flaw: Box<ModelFlaw> },
    #[error("the text is not one JSON object of settings: {0}; `iotape calibrate` writes one")]
    NotJson(String),
    #[error("{text:?} is no setting{after}; write KEY=VALUE, with commas only between settings")]
    NotSetting { text: String, after: String },
    #[error("there is no key {key:?}; the keys are {known}")]
    UnknownKey { key: String, known: String },
    #[error("the key {0:?} is given twice; keep one")]
    Twice(String),
    #[error("the key {key:?} cannot be {value:?}; it takes {expected}")]
    Value { key: String, value: String, expected: &'static str },
    #[error("the key {key:?} is missing; give it, as in {example}")]
    Missing { key: &'static str, example: String },
    #[error("the key {key:?} cannot be less than {other:?}; change one of them")]
    Below { key: String, other: String },
}

/// Says what was being done when a system call failed.
pub(crate) trait Doing<T> {
    fn doing(self, what: impl std::fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl std::fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| Error::System { doing: what.to_string(), cause: cause.into() })
    }
}

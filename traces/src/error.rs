use std::io;

use crate::text;

/// The result of most operations in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a trace could not be read, written or converted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused a read or a write.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file has no bytes.
    #[error("the file is empty; record a trace with `iotape record`, or check the copy")]
    Empty,
    /// The file is not an iotape trace.
    #[error("not an iotape trace; make one with `iotape record` or `iotape import`")]
    Foreign,
    /// The file ends before its header does.
    #[error("the trace is truncated inside its header, so nothing can be read; copy it again")]
    NoHeader,
    /// A later iotape wrote the file.
    #[error(
        "the trace has format version {0} and this iotape reads up to version {known}; upgrade iotape",
        known = crate::FORMAT_VERSION
    )]
    NewerVersion(u32),
    /// A chunk fails its checksum or makes no sense.
    #[error(
        "the trace is damaged at byte {offset}: {cause}; copy it again, or salvage the other chunks"
    )]
    #[non_exhaustive]
    Damaged {
        /// Where the chunk starts in the file.
        offset: u64,
        /// What is wrong with it.
        cause: String,
    },
    /// One of the [`limits`](crate::limits) is passed.
    #[error("more than {limit} {what}, which is iotape's limit; split the workload or the file")]
    Limit {
        /// What there is too much of.
        what: &'static str,
        /// How much is allowed.
        limit: u64,
    },
    /// The writer reached the size that it was told to keep under.
    #[error("the trace reached its size cap")]
    SizeCap,
    /// The caller gave a writer an event that cannot be right.
    #[error("cannot write the trace: {0}")]
    BadEvent(String),
    /// A synthetic workload makes no sense.
    #[error(transparent)]
    Workload(#[from] WorkloadFlaw),
    /// A stretch of a trace ends before it starts.
    #[error("the stretch must start earlier than it ends")]
    EmptyWindow,
    /// A [`Variation`](crate::Variation) has no copies, or more than this.
    #[error("there can be 1 to {0} copies")]
    Copies(u32),
    /// The crate was built without its `parquet` feature.
    #[error("this build has no Parquet support; build with the `parquet` feature")]
    NoParquet,
    /// fio cannot read the names of files in this folder.
    #[error("{0}")]
    FioFolder(&'static str),
    /// The text is not a baseline, for this reason.
    #[error("this is no baseline ({0}); make one with `iotape baseline`")]
    NotBaseline(String),
    /// Another thread that was reading the trace has failed.
    #[error("the reading was stopped")]
    Stopped,
    /// An input cannot be opened.
    #[error("cannot open {name}: {cause}; check the path, or make a trace with `iotape record`")]
    #[non_exhaustive]
    Open {
        /// Its name, fit to print.
        name: String,
        /// What the system said.
        cause: io::Error,
    },
    /// An input is a folder.
    #[error("{0} is a folder; name one of the traces in it")]
    Folder(String),
    /// The inputs of an import cannot make one trace.
    #[error("{0}")]
    Incoherent(String),
    /// A file holds more of fio's logs than can be jobs that ran together.
    #[error("it holds over {0} logs, which is the limit for jobs; import them as runs")]
    TooManyLogs(u64),
    /// A file could be in any of several formats.
    #[error("{0}")]
    AmbiguousFormat(String),
    /// A pattern for paths is no glob.
    #[error("{0}")]
    Glob(String),
    /// A file is in none of the formats that can be imported.
    #[error("{0}")]
    Unrecognised(String),
    /// A line or record of an imported file is damaged or ambiguous.
    #[error("{place}: {cause}; mend it, or have bad records left out and counted")]
    #[non_exhaustive]
    BadRecord {
        /// The file, and the line or byte.
        place: String,
        /// What is wrong there.
        cause: String,
    },
    /// One input of an import failed.
    #[error("{place}: {error}")]
    #[non_exhaustive]
    Input {
        /// The file, and the line or byte if that is known.
        place: String,
        /// What went wrong there.
        error: Box<Error>,
    },
}

/// Why a [`Workload`](crate::synth::Workload) cannot be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each has its message")]
pub enum WorkloadFlaw {
    #[error("a size must be between 1 byte and 2 GiB, with weights above zero")]
    Size,
    #[error("a request of {} is larger than a file of {}", text::bytes(*size), text::bytes(*file_size))]
    LargerThanFile { size: u64, file_size: u64 },
    #[error("a count and a duration both say when to stop; give one")]
    CountAndDuration,
    #[error("a duration needs a rate; a closed loop has no times, so give it a count")]
    DurationWithoutRate,
    #[error("putting the writes first needs a count, and not a duration")]
    WritesFirstWithDuration,
    #[error("syncs follow writes, and with 100% of reads there are none")]
    SyncsWithoutWrites,
    #[error("putting the writes first needs writes, and with 100% of reads there are none")]
    WritesFirstWithoutWrites,
    #[error("the duration must be above zero")]
    ZeroDuration,
    #[error("the batch is larger than the depth")]
    BatchOverDepth,
    #[error("the share of reads must be between 0% and 100%")]
    ReadShare,
    #[error("the rate must be between 0.001 and a billion")]
    Rate,
    #[error("every count must be at least 1")]
    Zero,
}

impl Error {
    pub(crate) fn at(self, place: String) -> Self {
        Self::Input { place, error: Box::new(self) }
    }

    pub(crate) fn limit(what: &'static str, limit: usize) -> Self {
        Self::Limit { what, limit: limit as u64 }
    }
}

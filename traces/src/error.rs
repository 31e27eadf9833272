use std::io;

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
        "the trace is damaged at byte {offset}: {cause}; copy it again, or pass --salvage to read the other chunks"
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
    /// The caller gave an event or an option that cannot be right.
    #[error("{0}")]
    Invalid(String),
    /// A file is in none of the formats that can be imported.
    #[error("{0}")]
    Unrecognised(String),
    /// A line or record of an imported file is damaged or ambiguous.
    #[error("{place}: {cause}; mend it, or pass --skip-bad to leave it out and count it")]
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

impl Error {
    pub(crate) fn at(self, place: String) -> Self {
        Self::Input { place, error: Box::new(self) }
    }

    pub(crate) fn limit(what: &'static str, limit: usize) -> Self {
        Self::Limit { what, limit: limit as u64 }
    }
}

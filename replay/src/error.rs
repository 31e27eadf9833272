use std::io;
use std::path::PathBuf;

use iotape_traces::text::bytes;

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
    /// An option makes no sense, alone or with this trace.
    #[error("{0}")]
    Invalid(String),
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
        "the scratch files need {} in {dir:?}, which has {} free; choose another --dir, or fold the offsets with --fold SIZE",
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
        "direct I/O on {path:?} must be aligned to {alignment} bytes here, and the trace's is not; pass --round to widen those requests, or --io buffered"
    )]
    Misaligned {
        /// The recorded path.
        path: String,
        /// What the target demands.
        alignment: u64,
    },
    /// The replay would change a file or device that it did not make.
    #[error(
        "the replay would write to {0:?} and destroy what is there; pass --allow-writes if that is meant"
    )]
    WritesNotAllowed(PathBuf),
    /// The device is mounted or otherwise claimed.
    #[error("{0:?} is mounted or in use; unmount it, or choose another device")]
    DeviceBusy(PathBuf),
    /// The stop flag was raised before the run began.
    #[error("stopped before the replay began")]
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

/// Says what was being done when a system call failed.
pub(crate) trait Doing<T> {
    fn doing(self, what: impl std::fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl std::fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| Error::System { doing: what.to_string(), cause: cause.into() })
    }
}

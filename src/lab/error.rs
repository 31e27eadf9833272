use std::io;

/// Why an experiment could not be carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A trace could not be read or written.
    #[error(transparent)]
    Trace(#[from] iotape_traces::Error),
    /// A replay failed.
    #[error(transparent)]
    Replay(#[from] iotape_replay::Error),
    /// The tracer failed.
    #[error(transparent)]
    Tracer(#[from] iotape_tracer::Error),
    /// An input or an option cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The stop flag was raised.
    #[error("stopped; the runs that had finished are kept")]
    Stopped,
    /// The operating system refused something.
    #[error("cannot {doing}: {cause}")]
    System {
        /// What was being done.
        doing: String,
        /// What the system said.
        cause: io::Error,
    },
}

/// The result of most of what is here.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(super) fn cannot<E: Into<io::Error>>(doing: impl std::fmt::Display) -> impl Fn(E) -> Error {
    move |cause| Error::System { doing: doing.to_string(), cause: cause.into() }
}

use std::io;
use std::path::PathBuf;

use iotape_traces::text::{bytes, plural};

use super::guest::processor::Processor;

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
    /// A budget was given, and nothing to compare within it.
    #[error("a verdict needs two settings, folders or kernels to compare")]
    NothingToCompare,
    /// Every setting was refused. This is the first one's name and reason.
    #[error("nothing can run here; {0}: {1}")]
    NothingRuns(String, String),
    /// The requests of the setting with this name stopped completing, as described.
    #[error("{0}: {1}")]
    Stuck(String, String),
    /// A search for headroom cannot be made.
    #[error(transparent)]
    Headroom(#[from] HeadroomFlaw),
    /// A limit was set on queries, and the trace has none.
    #[error(
        "the trace has no queries that take turns; set the limit on its requests or on its length"
    )]
    NoQueries,
    /// A limit was set against the recording, and that has no figures.
    #[error(
        "the trace has no latencies, so there is nothing to stay close to; set a limit on its requests' p99"
    )]
    NothingRecorded,
    /// A limit is zero.
    #[error("the limit must be longer than zero")]
    ZeroLimit,
    /// An output would replace an input.
    #[error("the output {0:?} is also an input; choose another")]
    OutputIsInput(PathBuf),
    /// An output names a folder or a disk.
    #[error("{0:?} is a folder or a disk; the output needs the name of a file")]
    OutputIsNoFile(PathBuf),
    /// An output's file or folder cannot be made.
    #[error("cannot create {path:?}: {cause}; choose another place")]
    Output {
        /// The output.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A guest was to use files of this machine's.
    #[error("a guest does not have this machine's files or devices; give it a raw disk of its own")]
    FilesInGuest,
    /// A path is nothing that holds a kernel.
    #[error(
        "{0:?} is no kernel for x86_64 or aarch64; give a bzImage, Image or vmlinuz, a Debian package, an rpm, a tarball, a folder, or a release that is in /boot"
    )]
    NotKernel(PathBuf),
    /// A package or folder has no kernel image.
    #[error(
        "{0:?} holds no vmlinuz, bzImage or Image for x86_64 or aarch64; if it is a metapackage or has only modules, name the package with the image, and give the others as its modules"
    )]
    NoImage(PathBuf),
    /// It has those of these releases.
    #[error("{0:?} holds several kernels, {1:?}; name the image or the package of one")]
    SeveralKernels(PathBuf, Vec<String>),
    /// A path is nothing that holds modules.
    #[error("{0:?} holds no modules; give a Debian package, an rpm, a tarball or a folder")]
    NoModules(PathBuf),
    /// A guest could not run the executable.
    #[error(
        "a kernel is for {kernel}, and {executable:?} is for {built_for}; compare kernels for one processor, and name an iotape built for it"
    )]
    WrongProcessor {
        /// The kernel's.
        kernel: Processor,
        /// The executable.
        executable: PathBuf,
        /// Its own.
        built_for: Processor,
    },
    /// A guest's disk cannot be made.
    #[error("cannot make the guest's disk: {0}; fold the offsets into less")]
    GuestDisk(io::Error),
    /// A guest's kernel cannot drive something that it needs.
    #[error(
        "the kernel lacks a driver for {device}; build it in, or give its modules too{refusals}"
    )]
    NoDriver {
        /// What it is for.
        device: String,
        /// The modules that the kernel refused, if any, in words.
        refusals: String,
    },
    /// The counted clock cannot be used.
    #[error(transparent)]
    Counting(#[from] CountingFlaw),
    /// A disk was given a latency that it cannot have.
    #[error("only null_blk, or a disk under the counted clock, has a set latency")]
    LatencyOfRealDisk,
    /// A program that was needed failed, as described.
    #[error("{0}")]
    Program(String),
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

/// Why a trial cannot have the counted clock.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each has its message")]
pub enum CountingFlaw {
    #[error("a host has only its real clock")]
    Host,
    #[error("the soaker would keep the counted clock from skipping idle time")]
    Soaker,
    #[error("the counted clock's disk cannot be polled")]
    Polled,
    #[error("the counted clock has one CPU")]
    SeveralCpus,
    #[error("the counted clock's disk has a latency, and cannot be throttled")]
    Throttled,
    #[error(
        "{0:?} has no null_blk, which the counted clock needs for its disk; build it with CONFIG_BLK_DEV_NULL_BLK, give its modules too, or use the real clock"
    )]
    NoNullBlk(PathBuf),
    #[error(
        "the counted clock keeps its disk in memory, so this trace needs a guest of {}, and {} {}; fold its offsets into less, or use the real clock",
        bytes(*needed),
        if *is_given { "the guest was given" } else { "this machine has free only" },
        bytes(*there_is)
    )]
    TooLarge { needed: u64, there_is: u64, is_given: bool },
}

/// Why a search for headroom cannot be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each has its message")]
pub enum HeadroomFlaw {
    /// The options would not let it set the clients' load.
    #[error(
        "the search paces the clients itself, at the causal pace and the recorded speed; leave those settings out"
    )]
    QueriesNotCausal,
    #[error("headroom sets the pace and the speed itself; drop them")]
    PaceOrSpeed,
    #[error("the soaker would take from the headroom; drop it")]
    Soaker,
    #[error("the limit must be longer than zero")]
    ZeroLimit,
    #[error(
        "the trace has no times, and so no load to multiply; a replay at the max pace gives the most that it can do"
    )]
    Untimed,
    #[error(
        "{} failed or fell short that had not in the trace, so the times mean nothing; `iotape replay` says why",
        plural(*.0, "request")
    )]
    Spoiled(u64),
    #[error("no request was timed; shorten the warm-up")]
    AllWarmup,
}

/// The result of most of what is here.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(super) fn cannot<E: Into<io::Error>>(doing: impl std::fmt::Display) -> impl Fn(E) -> Error {
    move |cause| Error::System { doing: doing.to_string(), cause: cause.into() }
}

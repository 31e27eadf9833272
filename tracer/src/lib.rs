//! Records a program's disk I/O with eBPF: native AIO, io_uring, POSIX AIO and synchronous calls.
//!
//! It needs Linux 5.10 or later on x86-64 or aarch64, with BTF, and `CAP_BPF` and `CAP_PERFMON`. It
//! never prints, exits or installs a signal handler.
//!
//! ```no_run
//! use iotape_tracer::{Options, Target, Tracer};
//! use iotape_traces::{Summary, Writer};
//!
//! let tracer = Tracer::attach(&Options::new(Target::Children))?;
//! let writer = Writer::new(std::fs::File::create("sync.iotape")?, tracer.header())?;
//! let recording = tracer.spawn(writer)?;
//! std::process::Command::new("cp").args(["a", "b"]).status()?;
//! let (writer, status) = recording.stop()?;
//! writer.finish(&Summary::default())?;
//! assert_eq!(status.lost_events, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::exit)]

mod background;
mod clock;
mod containers;
mod error;
mod extents;
mod folders;
mod io_limits;
mod kernel;
mod options;
mod pairing;
mod relay;
mod stacks;
mod status;
mod surroundings;
mod symbols;
mod tracer;
mod transport;
mod trigger;

pub use background::Recording;
pub use error::Error;
pub use kernel::Capabilities;
pub use options::{Options, ProbeSet, Target};
pub use relay::Relay;
pub use status::Status;
pub use symbols::{Symbol, Symbols};
pub use tracer::Tracer;
pub use trigger::{Firing, Trigger};

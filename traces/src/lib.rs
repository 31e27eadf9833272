//! The model and file format of iotape traces, and everything that needs only a trace:
//! [statistics](stats), [comparison](compare), [import], [export], [filters](filter) and
//! [synthetic workloads](synth). It needs no privileges, and never prints or exits.
//!
//! ```
//! use iotape_traces::{File, Header, Op, Origin, Request, Summary, Thread, Trace, Update, Writer};
//!
//! let mut writer = Writer::new(Vec::new(), &Header::here(Origin::Recording))?;
//! let file = writer.add_file(File::new("/data/wal"))?;
//! let thread = writer.add_thread(Thread::new(1, 1, "flusher"))?;
//! let id = writer.request(&Request::new(1_000, thread, Op::Write, file).at(0, 4096))?;
//! writer.update(Update::reaped(id, 81_000, 4096))?;
//! let trace = Trace::from_bytes(writer.finish(&Summary::default())?)?;
//!
//! for request in trace.requests() {
//!     assert_eq!(request?.latency(), Some(80_000));
//! }
//! # Ok::<(), iotape_traces::Error>(())
//! ```

#![forbid(unsafe_code)]
#![deny(clippy::print_stdout, clippy::print_stderr, clippy::exit)]

mod catalog;
mod caveats;
pub mod compare;
mod dependency;
mod disk_meter;
mod disks;
mod error;
mod event;
pub mod export;
pub mod filter;
mod flight_recorder;
mod format;
mod header;
mod host;
pub mod import;
pub mod limits;
mod load;
mod note;
mod op;
mod privacy;
mod reader;
mod request;
mod splice;
pub mod stats;
pub mod synth;
pub mod text;
mod trace;
mod variation;
mod window;
mod writer;

pub use catalog::{Catalog, File, FileId, Identity, Queue, QueueId, Thread, ThreadId};
pub use caveats::Caveats;
pub use dependency::{Dependency, Milestone, Steps};
pub use disk_meter::DiskMeter;
pub use disks::Disk;
pub use error::{Error, Result};
pub use event::{CpuSample, Event, Extents, Gap, Sink};
pub use flight_recorder::FlightRecorder;
pub use header::{
    Cost, Header, MachineCost, Origin, Recorded, RecordedOp, ReplaySettings, Soak, Summary,
};
pub use host::{Device, Host};
pub use load::{DeviceLoad, IoCounts, LoadSample, Neighbour, Shares, Unseen, Work};
pub use note::{Note, NoteKind};
pub use op::{Api, Op};
pub use privacy::Privacy;
pub use reader::{Chunk, Reader};
pub use request::{BlockTime, Flags, Request, RequestId, Update, Wait};
pub use trace::Trace;
pub use variation::Variation;
pub use writer::{Writer, settle_version};

/// The newest version of the file format. A trace is written in the oldest that can hold it.
pub const FORMAT_VERSION: u32 = 2;

/// The `schema` number in JSON output. Keys are added without changing it.
pub const JSON_SCHEMA: u32 = 1;

/// A small, real recording to try things on: MariaDB under load, while for a second another process floods its disk.
pub static SAMPLE: &[u8] = include_bytes!("../samples/mariadb.iotape");

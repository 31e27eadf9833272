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

mod anonymize;
pub mod compare;
mod disk_meter;
mod disks;
mod error;
pub mod export;
pub mod filter;
mod flight_recorder;
mod format;
pub mod graph;
pub mod import;
pub mod limits;
mod model;
mod patterns;
mod privacy;
mod reader;
pub mod rewrite;
pub mod stats;
pub mod synth;
pub mod text;
mod trace;
mod variation;
mod window;
mod writer;

pub use disk_meter::DiskMeter;
pub use disks::Disk;
pub use error::{Error, Result, WorkloadFlaw};
pub use flight_recorder::{FlightRecorder, Snapshot};
pub use graph::{Dependency, Milestone, Step, Steps};
pub use model::catalog::{Catalog, File, FileId, Identity, Queue, QueueId, Thread, ThreadId};
pub use model::caveats::Caveats;
pub use model::delay::{CallStack, Delay, DelayKind, Stack};
pub use model::event::{CpuSample, Event, Extents, Gap, Sink};
pub use model::header::{
    Cost, Header, MachineCost, Modelled, Origin, Recorded, RecordedOp, RecordedQueries,
    ReplaySettings, Soak, Summary,
};
pub use model::host::{Device, Host};
pub use model::load::{DeviceLoad, IoCounts, IoLimit, LoadSample, Neighbour, Shares, Unseen, Work};
pub use model::note::{Note, NoteKind};
pub use model::op::{Api, Op};
pub use model::reason::Reason;
pub use model::request::{BlockTime, Flags, Request, RequestId, Update, Wait};
pub use model::turn::{ConnectionId, Turn, TurnKind};
pub use model::wake_up::{ClientId, CpuTime, Delivery, Sleeper, WakeUp, Waker};
pub use privacy::Privacy;
pub use reader::{Chunk, Reader};
pub use trace::Trace;
pub use variation::Variation;
pub use writer::Writer;

/// The version of the file format that is written. Every earlier one is read.
pub const FORMAT_VERSION: u32 = 3;

/// The `schema` number in JSON output. Keys are added without changing it.
pub const JSON_SCHEMA: u32 = 1;

/// A small, real recording to try things on: MariaDB under load, while for a second another process floods its disk.
pub static SAMPLE: &[u8] = include_bytes!("../samples/mariadb.iotape");

//! Converts other tools' traces. The format is told from the content, which may be compressed.
//!
//! ```
//! use iotape_traces::import::{Input, Options, import};
//!
//! let log = "fio version 3 iolog\n10 /data/a read 0 4096\n";
//! let mut trace = Vec::new();
//! let report = import(vec![Input::new("a.log", log.as_bytes())], &Options::default(), &mut trace)?;
//! assert_eq!(report.requests, 1);
//! # Ok::<(), iotape_traces::Error>(())
//! ```

mod backdate;
mod block;
mod cells;
mod coarse;
mod convert;
mod detect;
mod formats;
mod input;
mod lines;
mod merge;
mod names;
mod open;
mod options;
mod order;
mod output;
mod parser;
mod per_cpu;
mod source;
mod stream;
mod text_file;

pub use convert::{Report, import};
pub use input::Input;
pub use open::{Opened, Opener, privacy_of};
pub use options::{Events, Format, Logs, Options};
pub use per_cpu::siblings;
pub use stream::decompress;

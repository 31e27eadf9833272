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

mod blkparse;
mod blktrace;
mod block;
mod cells;
mod convert;
mod detect;
mod fio;
mod input;
mod lines;
mod names;
mod open;
mod options;
mod order;
mod parser;
mod stream;
mod table;

pub use convert::{Report, import};
pub use input::{Input, siblings};
pub use open::{Opened, Opener};
pub use options::{Events, Format, Options};
pub use stream::decompress;

//! What the two ends of [`kernels`](super::kernels) say to each other.

use std::io::Write;
use std::path::PathBuf;

use iotape_replay::{Options, Placement};
use serde::{Deserialize, Serialize};

pub const REPLAY: &str = "--as-replay-agent";
pub const INIT: &str = "--as-guest-init";
pub const PING: &str = "--as-ping";

/// Lines that start with this tell the near end how things stand.
pub const SAYS: &str = "iotape-agent: ";

/// What an agent under the counted clock names its kernel's symbols.
pub const SYMBOLS: &str = "kallsyms";

/// Where an agent leaves the result of a run, counted from 1.
pub fn result(run: u32) -> String {
    format!("result-{run}")
}

/// Whether a file's name is one of those two kinds.
pub fn is_left_by_agent(name: &str) -> bool {
    name == SYMBOLS || name.strip_prefix("result-").is_some_and(|run| run.parse::<u32>().is_ok())
}

/// The runs to make.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub trace: PathBuf,
    pub runs: u32,
    /// Whether the machine's clock counts instructions.
    pub is_counted: bool,
    /// Whether to stop a run whose requests keep taking seconds.
    pub gives_up_stalls: bool,
    pub options: Options,
    pub placement: Placement,
    pub observe: bool,
    /// Whether the end of standard input means that nobody is waiting any more.
    pub is_tethered: bool,
}

pub fn say(status: &str) {
    // If nobody is listening, there is nobody to tell.
    let _ = writeln!(std::io::stdout(), "\n{SAYS}{}", iotape_traces::text::printable(status));
}

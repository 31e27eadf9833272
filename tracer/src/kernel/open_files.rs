//! Makes room for the probes' descriptors.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::fault_events::DESCRIPTORS_A_CPU;
use crate::error::Error;

/// For the maps, the tracepoints, one C library's uprobes and the trace.
const LEAST: u64 = 128;
/// For function probes and other libraries, which a recording can do without.
const SPARE: u64 = 512;

/// Raises the soft limit on open files if the probes need that, and the hard one if it may.
pub fn make_room(cpus: usize) -> Result<(), Error> {
    let in_use = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let needed = (in_use + DESCRIPTORS_A_CPU * cpus) as u64 + LEAST;
    let before = getrlimit(Resource::Nofile);
    let [soft, hard] = [before.current, before.maximum].map(|limit| limit.unwrap_or(u64::MAX));
    let raise = |to: u64| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(to), maximum: Some(hard.max(to)) })
            .is_ok()
    };
    let ample = needed + SPARE;
    if soft >= ample || raise(ample) || hard >= needed && raise(hard) {
        return Ok(());
    }
    Err(Error::OpenFiles { needed, limit: hard })
}

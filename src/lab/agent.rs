//! The far end of [`kernels`](super::kernels): what the shipped executable does in a guest or on a host.
//!
//! An executable given to this library must pass its arguments to [`serve`] before anything else.

use std::ffi::OsString;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use iotape_replay::{Progress, Replayer};
use iotape_traces::{Trace, text};

use super::guest::counter::Switch;
use super::protocol::{INIT, Job, PING, REPLAY, SYMBOLS, result, say};
use super::{Result, cannot, replay_into};

/// Under the counted clock, a run is given up once it has been stalled for this long in all.
const MOST_STALLED_NS: u64 = 5_000_000_000;

/// Does what `arguments`, which start with the program's name, ask of an agent, and returns the
/// exit code. `None` if they are not meant for one. An agent talks on standard output.
pub fn serve(arguments: &[OsString]) -> Option<u8> {
    let outcome = match arguments.get(1..)? {
        [mode] if mode == PING => {
            say("pong");
            Ok(())
        }
        [mode, job] if mode == REPLAY => replay(job.as_ref()),
        // The kernel hands init any word of its command line that it does not know itself.
        [.., mode] if mode == INIT && std::process::id() == 1 => super::guest::init::run(),
        _ => return None,
    };
    Some(outcome.map_err(|error| say(&format!("failed {error}"))).map_or(2, |()| 0))
}

/// Giving memory back takes milliseconds, and so does faulting it in again.
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in
        [(libc::M_TRIM_THRESHOLD, i32::MAX), (libc::M_MMAP_MAX, 0), (libc::M_ARENA_MAX, 1)]
    {
        // SAFETY: it only changes how later allocations are made, and takes the allocator's lock.
        unsafe { libc::mallopt(setting, value) };
    }
}

fn replay(job: &std::path::Path) -> Result<()> {
    let read = || Ok(serde_json::from_slice::<Job>(&std::fs::read(job)?)?);
    let job = read().map_err(cannot::<std::io::Error>("read the job"))?;
    let mut replayer = Replayer::new(&Trace::open(&job.trace)?, &job.placement)?;
    let stop = Arc::new(AtomicBool::new(false));
    replayer.stop_on(Arc::clone(&stop));
    if job.is_tethered {
        let stop = Arc::clone(&stop);
        std::thread::spawn(move || {
            let _ = std::io::stdin().read(&mut [0]);
            stop.store(true, Ordering::Relaxed);
        });
    }
    replayer.header_mut().host.counted = job.is_counted;
    let switch = job.is_counted.then(Switch::new).transpose().map_err(cannot("map a page"))?;
    if job.is_counted {
        keep_freed_memory();
    }
    // Under the counted clock a first run would differ from the rest, as it is the one to touch memory.
    for run in u32::from(!job.is_counted)..=job.runs {
        let switch = if run > 0 { switch } else { None };
        let mut has_begun = false;
        let stopper = Arc::clone(&stop);
        let gives_up = job.gives_up_stalls;
        replayer.on_progress(move |progress| match (progress, switch) {
            (Progress::Replaying { .. }, _) if !has_begun => {
                has_begun = true;
                say("replaying");
            }
            (Progress::Began, Some(switch)) => switch.turn(true),
            (Progress::Drained, Some(switch)) => switch.turn(false),
            (Progress::Stalled { total_ns }, _) if gives_up && total_ns >= MOST_STALLED_NS => {
                stopper.store(true, Ordering::Relaxed);
            }
            _ => {}
        });
        let observe = job.observe.then_some(&[][..]);
        let (outcome, _) =
            replay_into(&mut replayer, &job.options, observe, Some(result(run.max(1)).as_ref()))?;
        if let Some(stuck) = outcome.stuck.first() {
            say(&format!("hung {stuck}"));
            return Ok(());
        } else if job.is_counted && stop.load(Ordering::Relaxed) {
            let [done, total] = [outcome.requests, replayer.requests()].map(text::count);
            say(&format!(
                "stalled requests were in flight for seconds, so it was stopped after {done} of {total}"
            ));
            return Ok(());
        }
    }
    if job.is_counted {
        // A kernel may be built without them, and then has no functions to show.
        let _ = std::fs::read("/proc/kallsyms").and_then(|text| std::fs::write(SYMBOLS, text));
    }
    Ok(())
}

//! The far end of [`kernels`](super::kernels): what the shipped executable does in a guest or on a host.
//!
//! An executable given to this library must pass its arguments to [`serve`] before anything else.

use std::ffi::OsString;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use iotape_replay::{Progress, Replayer};
use iotape_traces::Trace;

use super::protocol::{INIT, Job, PING, REPLAY, say};
use super::{Result, cannot, replay_into};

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

fn replay(job: &std::path::Path) -> Result<()> {
    let read = || Ok(serde_json::from_slice::<Job>(&std::fs::read(job)?)?);
    let job = read().map_err(cannot::<std::io::Error>("read the job"))?;
    let mut replayer = Replayer::new(&Trace::open(&job.trace)?, &job.placement)?;
    let stop = Arc::new(AtomicBool::new(false));
    replayer.stop_on(Arc::clone(&stop));
    if job.is_tethered {
        std::thread::spawn(move || {
            let _ = std::io::stdin().read(&mut [0]);
            stop.store(true, Ordering::Relaxed);
        });
    }
    let mut has_begun = false;
    replayer.on_progress(move |progress| {
        if matches!(progress, Progress::Replaying { .. })
            && !std::mem::replace(&mut has_begun, true)
        {
            say("replaying");
        }
    });
    let (outcome, _) =
        replay_into(&mut replayer, &job.options, job.observe.then_some(&[]), Some(&job.result))?;
    if let Some(stuck) = outcome.stuck.first() {
        say(&format!("hung {stuck}"));
    }
    Ok(())
}

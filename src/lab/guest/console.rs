//! Follows a guest by what it prints.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use iotape_traces::text;

use super::clock;
use crate::lab::failure::{Failure, FailureKind};
use crate::lab::protocol::SAYS;
use crate::lab::{Result, Watcher};

/// How a guest's run went.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Ending {
    /// What went wrong, if anything did.
    pub failure: Option<Failure>,
    /// When its replay sent the first request.
    pub began_replaying: Option<Instant>,
    /// Whether it got as far as sending its files.
    pub has_results: bool,
}

/// Reads the console until the guest is done, dead or silent for `timeout`, copying it to `log`.
/// One that keeps real time is checked against when it was `started`.
pub fn follow(
    console: impl Read + Send + 'static,
    mut log: impl Write,
    started: Option<Instant>,
    timeout: Duration,
    watcher: &Watcher,
    on_run: &dyn Fn(),
) -> Result<Ending> {
    let (tell, lines) = mpsc::sync_channel(1024);
    std::thread::spawn(move || {
        BufReader::new(console)
            .split(b'\n')
            .map_while(Result::ok)
            .try_for_each(|line| tell.send(line))
    });
    let (mut ending, mut heard_at) = (Ending::default(), Instant::now());
    let (mut has_booted, mut is_ready, mut last_line) = (false, false, String::new());
    // Only the first trouble is the cause.
    let mut trouble: Option<(FailureKind, String)> = None;
    loop {
        watcher.check()?;
        if heard_at.elapsed() > timeout {
            trouble.get_or_insert((FailureKind::Hang, format!("no sign of life for {timeout:?}")));
            break;
        }
        let line = match lines.recv_timeout(Duration::from_millis(50)) {
            Ok(line) => text::printable(text::from_bytes(&line).trim_end()).into_owned(),
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => {
                trouble.get_or_insert((
                    FailureKind::Panic,
                    format!("it stopped, and its last words were: {last_line}"),
                ));
                break;
            }
        };
        let status =
            line.strip_prefix(SAYS).map(|status| status.split_once(' ').unwrap_or((status, "")));
        if !line.is_empty() && !matches!(status, Some(("alive", _))) {
            // The log is a convenience, and must not end a run.
            let _ = writeln!(log, "{line}");
            last_line.clone_from(&line);
        }
        heard_at = if status.is_some() { Instant::now() } else { heard_at };
        match status {
            Some(("booted", uptime_ms)) => {
                if let Some(cause) = started.and_then(|at| clock::races(uptime_ms, at.elapsed())) {
                    trouble.get_or_insert((FailureKind::NoBoot, cause));
                    break;
                }
                has_booted = true;
            }
            Some(("ready", _)) => is_ready = true,
            Some(("replaying", _)) => {
                ending.began_replaying.get_or_insert_with(Instant::now);
                on_run();
            }
            // The guest goes on to send what it has.
            Some(("stalled", cause)) => {
                trouble.get_or_insert((FailureKind::Stall, cause.into()));
            }
            Some(("done", _)) => {
                ending.has_results = true;
                break;
            }
            Some((word @ ("hung" | "failed"), cause)) => {
                trouble.get_or_insert((
                    if word == "hung" { FailureKind::Hang } else { FailureKind::Error },
                    cause.into(),
                ));
                break;
            }
            None if line.contains("Kernel panic") => {
                trouble.get_or_insert((FailureKind::Panic, line));
            }
            _ => {}
        }
    }
    ending.failure = trouble.map(|(kind, cause)| {
        Failure::new(if has_booted { kind } else { FailureKind::NoBoot }, cause, is_ready)
    });
    Ok(ending)
}

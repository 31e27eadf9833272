mod captures;
mod cost;
mod flags;
mod flight;
mod metrics;
mod shelf;
mod source;
mod tape;

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use iotape_tracer::{Status, Tracer};
use iotape_traces::text::{self, bytes, plural, rate};
use rustix::process::{Pid, Resource, Signal, getrlimit, setrlimit};

use self::cost::Cost;
pub use self::flags::Args;
use self::source::Source;
use self::tape::Tape;
use crate::console::{self, span, tell, warn};
use crate::exit;
use crate::input::name_of;
use crate::invoker::Invoker;

pub const EXAMPLES: &str = "iotape record -o app.iotape -- fio job.fio
iotape record -o db.iotape -p $(pidof mariadbd) --duration 10m --device /var/lib/mysql
iotape record -o stall.iotape --unit mariadb --keep 60s --trigger-latency 500ms --metrics db.prom";

fn find_program(name: &OsString) -> Result<PathBuf> {
    which::which(name).ok().with_context(|| {
        format!("cannot run {name:?}: there is no command by that name; check its spelling and that it is executable, or give its full path")
    })
}

pub fn run(args: Args) -> Result<u8> {
    args.check()?;
    let program = args.command.first().map(find_program).transpose()?;
    crate::input::check_apart(&args.output, program.as_slice())?;
    let (stop, invoker) = (console::stop_flag()?, Invoker::find());
    // The tracer may raise it, and the command is to run as it would have.
    let open_files = getrlimit(Resource::Nofile);
    let mut tracer = Tracer::attach(&args.options()?)?;
    if let Some(program) = &program {
        tracer.expect_program(program);
    }
    let mut header = tracer.header().clone();
    header.command = console::command_line();
    for note in &header.notes {
        tell(format!("note: {note}"));
    }
    let line = console::progress_bar("{wide_msg}");
    let mut tape = Tape::prepare(&args, header, invoker, &line)?;

    let start = |name: &OsString| {
        let mut command = Command::new(name);
        // SAFETY: the closure makes one system call and allocates nothing, which is safe after a fork.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, open_files)?)) };
        if let Some(invoker) = &invoker {
            invoker.impersonate(&mut command);
        }
        command
            .args(&args.command[1..])
            .spawn()
            .with_context(|| format!("cannot run {name:?} (check that it is executable)"))
    };
    let mut child = args.command.first().map(start).transpose()?;
    let recorded = tape.start().and_then(|()| {
        if child.is_none() {
            tell(format!("recording to {}; Ctrl-C ends it", name_of(&args.output)));
        }
        record(&args, tracer, tape, child.as_mut(), &stop, &line)
    });
    let Some(child) = child else { return recorded.map(|()| 0) };
    if let Err(error) = &recorded {
        exit::complain(error);
    }
    let status = wait(child, &stop)?;
    Ok(if recorded.is_ok() { status } else { exit::COULD_NOT_TELL })
}

fn record(
    args: &Args,
    tracer: Tracer,
    mut tape: Tape,
    mut child: Option<&mut Child>,
    stop: &AtomicBool,
    line: &ProgressBar,
) -> Result<()> {
    let (began, cost) = (Instant::now(), Cost::start(&tracer));
    let mut source = Source::new(tracer)?;
    let (mut shown_at, mut shares_disk) = (began, false);
    let mut status = Status::default();
    let error = loop {
        status = match source.poll(&mut tape) {
            Ok(status) => status,
            Err(error) => break Some(error),
        };
        tape.check(&status, &cost)?;
        if shown_at.elapsed() > Duration::from_millis(250) {
            shown_at = Instant::now();
            line.set_message(status_line(&status, tape.bytes()));
            if args.tracing.has_ended() {
                break None;
            }
        }
        if !shares_disk && tape.shares_disk_with(source.devices()) {
            shares_disk = true;
            line.suspend(|| warn("the trace is written to a disk that is being traced, and may disturb it; -o can name another"));
        }
        let has_exited = child.as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None)));
        if has_exited
            || stop.load(Ordering::Relaxed)
            || args.duration.is_some_and(|duration| began.elapsed() >= duration)
        {
            break None;
        }
    };
    line.finish_and_clear();
    let error = error.or_else(|| source.finish(&mut tape).map(|last| status = last).err());
    tape.finish(&status, error, &cost).map(|()| tell(cost.sentence(&status)))
}

fn status_line(status: &Status, size: u64) -> String {
    let (requests, p99) = (plural(status.requests, "request"), status.p99.map_or("-".into(), span));
    format!(
        "{}: {requests}, {} a second, p99 {p99}, {}, {} lost",
        span(status.elapsed),
        rate(status.rate),
        bytes(size),
        text::count(status.lost_events)
    )
}

/// Waits for the command, which a finished recording does not end, and gives its exit code.
fn wait(mut child: Child, stop: &AtomicBool) -> Result<u8> {
    let mut stopped_at = None;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(
                status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
            );
        }
        // Ctrl-C reaches the command by itself; a signal sent to this process alone does not.
        if stop.load(Ordering::Relaxed)
            && stopped_at.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(2)
        {
            rustix::process::kill_process(Pid::from_child(&child), Signal::TERM)?;
            stop.store(false, Ordering::Relaxed);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

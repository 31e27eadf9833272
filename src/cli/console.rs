//! Results go to standard output; progress and warnings to standard error.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use iotape::lab::Watcher;
use iotape_traces::{Caveats, text};
use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use unicode_width::UnicodeWidthStr;

/// Prints one line of the result. A reader that has gone away is no error.
pub fn say(line: impl AsRef<str>) -> Result<()> {
    write_out(format!("{}\n", text::printable(line.as_ref())).as_bytes())
}

pub fn write_out(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(()),
    }
}

pub fn tell(line: impl AsRef<str>) {
    // With standard error gone there is nowhere left to complain.
    let _ = writeln!(io::stderr(), "{}", text::printable(line.as_ref()));
}

pub fn warn(line: impl AsRef<str>) {
    tell(format!("warning: {}", line.as_ref()));
}

pub fn tell_caveats(caveats: &Caveats) {
    for loss in caveats.losses() {
        warn(loss);
    }
    for note in &caveats.notes {
        tell(crate::hints::note(note));
    }
}

/// Prints an object, with the schema number first.
pub fn say_json(value: Value) -> Result<()> {
    let mut object = json!({ "schema": iotape_traces::JSON_SCHEMA });
    value.as_object().into_iter().flatten().for_each(|(key, value)| object[key] = value.clone());
    write_out(safe_json(&serde_json::to_string_pretty(&object)?).as_bytes())
}

/// With its line's end.
pub fn safe_json(json: &str) -> String {
    let mut safe = String::new();
    for character in json.chars().chain(['\n']) {
        // JSON allows these as they are, and a terminal would act on them.
        if character > ' ' && text::is_unsafe(character) {
            safe += &format!("\\u{:04x}", u32::from(character))
        } else {
            safe.push(character)
        }
    }
    safe
}

pub fn say_table(rows: &[Vec<String>]) -> Result<()> {
    table(rows).iter().try_for_each(say)
}

/// Rows in columns: the first to the left, and the rest to the right.
pub fn table(rows: &[Vec<String>]) -> Vec<String> {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| text::printable(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max().unwrap_or(0)
    };
    let line = |row: &Vec<std::borrow::Cow<str>>| {
        let padded = row.iter().enumerate().map(|(column, cell)| {
            let padding = " ".repeat(width(column) - cell.width());
            if column == 0 { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
        });
        padded.collect::<Vec<_>>().join("  ").trim_end().into()
    };
    rows.iter().map(line).collect()
}

/// A bar that shows only on a terminal, and goes when dropped.
pub fn progress_bar(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length()
        .with_style(style.progress_chars("=> "))
        .with_finish(indicatif::ProgressFinish::AndClear)
}

/// A flag that Ctrl-C raises. A second Ctrl-C exits at once.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let stop = Arc::default();
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        // A second hang-up is ordinary, as is one that nohup has asked to ignore.
        if signal == SIGHUP && is_ignored(signal) {
            continue;
        } else if signal == SIGINT {
            signal_hook::flag::register_conditional_shutdown(signal, 2, Arc::clone(&stop))?;
        }
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    Ok(stop)
}

fn is_ignored(signal: i32) -> bool {
    let stat = procfs::process::Process::myself().and_then(|own| own.stat());
    stat.is_ok_and(|stat| stat.sigignore >> (signal - 1) & 1 == 1)
}

/// Follows an experiment with a bar, or with a line now and then where there is no terminal.
pub fn watcher() -> Result<Watcher> {
    let bar = progress_bar("[{bar:30}] run {pos} of {len}, about {eta} left: {wide_msg}");
    let told_at = std::sync::Mutex::new(Duration::ZERO);
    Ok(Watcher::new(stop_flag()?, move |step| {
        // What came before the first run, such as a boot, says nothing of the others.
        if step.done == 0 {
            bar.reset();
        }
        bar.set_length(step.total);
        bar.set_position(step.done);
        bar.set_message(text::printable(&step.name).into_owned());
        if let Some(mut told_at) = told_at.lock().ok().filter(|told_at| {
            bar.is_hidden()
                && step.done > 0
                && (step.done == 1 || bar.elapsed() > **told_at + Duration::from_secs(10))
        }) {
            *told_at = bar.elapsed();
            let left = told_at.mul_f64((step.total - step.done) as f64 / step.done as f64);
            tell(format!("run {} of {}, about {} left", step.done + 1, step.total, span(left)));
        }
    })
    .with_notices(|sentence| tell(sentence)))
}

pub fn span(duration: Duration) -> String {
    text::duration(duration.as_nanos() as u64)
}

/// The arguments, as a trace's header keeps them.
pub fn command_line() -> Vec<String> {
    let arguments = std::env::args_os().take(256);
    arguments
        .map(|argument| iotape_traces::text::shortened(&argument.to_string_lossy(), 1000))
        .collect()
}

mod screen;
mod view;

use std::io::{ErrorKind, Write};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use iotape_tracer::Tracer;
use iotape_traces::stats::Monitor;
use iotape_traces::text;
use serde_json::json;

use self::screen::Screen;
use self::view::View;
use crate::console::{self, tell};
use crate::{tracing_flags, units};

pub const EXAMPLES: &str = "iotape top -p $(pidof mariadbd)
iotape top --unit postgresql@15-main --device /var/lib/postgresql
iotape top --cgroup /sys/fs/cgroup/db --interval 10s --count 6 --json";

/// The disks' counters, and the requests in flight, are looked at this often.
const LEAST_INTERVAL: Duration = Duration::from_millis(100);

/// Show queries, operations, files, reasons and neighbours as they happen
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    tracing: tracing_flags::Flags,
    /// How much time each update covers
    #[arg(long, default_value = "1s", value_parser = units::duration, value_name = "TIME")]
    interval: Duration,
    /// Stop after this many updates
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print a line for each update, as it does when the output is no terminal
    #[arg(long)]
    lines: bool,
    /// Print a JSON object for each update, each on one line
    #[arg(long, conflicts_with = "lines")]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    ensure!(args.interval >= LEAST_INTERVAL, "--interval is too short; give it 100ms or more");
    let stop = console::stop_flag()?;
    let mut tracer = Tracer::attach(&args.tracing.options()?)?;
    for note in &tracer.header().notes {
        tell(format!("note: {note}"));
    }
    let mut monitor = Monitor::new(tracer.header());
    let screen = Screen::open(!args.lines && !args.json);
    let (mut due, mut updates, mut longest_in_flight) = (args.interval, 0, Duration::ZERO);
    while !stop.load(Ordering::Relaxed) && !screen.as_ref().is_some_and(Screen::is_quit) {
        let status = tracer.poll(&mut monitor)?;
        longest_in_flight = longest_in_flight.max(status.oldest_in_flight);
        if status.elapsed < due {
            continue;
        }
        // One that was stopped for a while does not catch up.
        due = due.saturating_add(args.interval).max(status.elapsed + args.interval / 2);
        let view = View {
            target: args.tracing.name().unwrap_or_default(),
            interval: monitor.cut(),
            longest_in_flight: std::mem::take(&mut longest_in_flight),
            sees_neighbours: tracer.capabilities().block_layer,
        };
        let update = match &screen {
            Some(screen) => screen.frame(|rows| view.page(rows)),
            None if args.json => {
                let mut object = json!(view.interval);
                object["longest_in_flight_ns"] = json!(view.longest_in_flight.as_nanos() as u64);
                console::safe_json(&object.to_string())
            }
            None => format!("{}\n", text::printable(&view.line())),
        };
        let mut out = std::io::stdout();
        match out.write_all(update.as_bytes()).and_then(|()| out.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            outcome => outcome.context("cannot write to standard output")?,
        }
        updates += 1;
        if args.count == Some(updates) || args.tracing.has_ended() {
            break;
        }
    }
    Ok(0)
}

use std::path::PathBuf;

use anyhow::{Result, bail};
use iotape::lab::Output;
use iotape_traces::import::{Events, Format, Input, Logs, Options, import};
use iotape_traces::text::plural;
use iotape_traces::{Origin, Trace};
use serde_json::json;

use crate::console::{self, say, tell};
use crate::input::{check_apart, name_of, privacy_of};
use crate::units;

pub const EXAMPLES: &str = "iotape import sda.blktrace.0 -o sda.iotape
trace-cmd report -t | iotape import - -o sda.iotape
iotape import prxy_0.csv.gz --skip-bad
blkparse -i sda | iotape import - -o sda.iotape";

/// Convert a log of fio, a capture of blktrace, ftrace, perf or biosnoop, a public block trace or iotape's CSV
#[derive(clap::Args)]
pub struct Args {
    /// Files of one format, plain or compressed, to merge by time; - for standard input
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The trace to write [default: the first file's name, ending in .iotape]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The format [default: told from the content]
    #[arg(long, value_parser = units::one_of(Format::ALL, Format::name), value_name = "NAME")]
    format: Option<Format>,
    /// Leave out, and count, what cannot be read
    #[arg(long)]
    skip_bad: bool,
    /// In a capture of the block layer, whether a request starts when it is queued or when it is issued to the driver
    #[arg(long, default_value = "queue", value_parser = ["queue", "issue"])]
    events: String,
    /// The block size of an SPC trace
    #[arg(long, default_value = "512", value_parser = units::size, value_name = "SIZE")]
    block_size: u64,
    /// Whether several logs in one iolog are runs in turn, or jobs that began together [default: runs, with a warning]
    #[arg(long, value_parser = ["runs", "jobs"])]
    logs: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let stem =
        args.files[0].file_prefix().filter(|stem| *stem != "-").unwrap_or("imported".as_ref());
    let default = PathBuf::from(stem).with_added_extension("iotape");
    // An import can be made again, but a recording cannot.
    let is_import =
        |path| Trace::open(path).is_ok_and(|trace| trace.header().origin == Origin::Import);
    if args.output.is_none() && default.exists() && !is_import(&default) {
        bail!("{} exists already; name the trace to write with -o", name_of(&default));
    }
    let path = args.output.unwrap_or(default);
    check_apart(&path, &args.files)?;
    let (piped, named): (Vec<_>, Vec<_>) =
        args.files.iter().cloned().partition(|file| file.as_os_str() == "-");
    let mut inputs = Input::open_all(&named)?;
    inputs.extend(piped.first().map(|_| Input::new("standard input", std::io::stdin())));
    let mut options = Options::default();
    (options.format, options.skip_bad, options.block_size) =
        (args.format, args.skip_bad, args.block_size);
    options.events = if args.events == "issue" { Events::Issue } else { Events::Queue };
    options.logs = args.logs.map(|logs| if logs == "jobs" { Logs::Jobs } else { Logs::Runs });
    let output = Output::create(&path, privacy_of(&args.files)?)?;
    let is_piped = output.is_standard_output();
    if is_piped && args.json {
        bail!("--json and -o {} would both write to standard output; drop one", name_of(&path));
    }
    let report = import(inputs, &options, output.writer())?;
    output.commit()?;

    let notes: Vec<_> = report.notes.iter().map(ToString::to_string).collect();
    if args.json {
        let (format, output) = (report.format.name(), path.to_string_lossy());
        console::say_json(
            json!({ "format": format, "files": report.inputs, "requests": report.requests, "skipped": report.skipped, "notes": notes, "output": output }),
        )?;
    } else {
        let (requests, files) =
            (plural(report.requests, "request"), plural(report.inputs as u64, "file"));
        let say = |line: String| {
            if is_piped {
                tell(line)
            } else {
                say(line)?
            }
            anyhow::Ok(())
        };
        say(format!(
            "read {requests} from {files} as {}, and wrote {}",
            report.format.name(),
            name_of(&path)
        ))?;
        for note in &report.notes {
            say(crate::hints::note(note))?;
        }
    }
    Ok(0)
}

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use iotape::lab::Output;
use iotape_replay::StandIns;
use iotape_traces::export::{Format, IologFiles, export, export_iolog, fits_iolog};
use iotape_traces::{FileId, Trace, text};

use crate::input::{Reading, check_apart, name_of};
use crate::{console, units};

pub const EXAMPLES: &str = "iotape export app.iotape --format csv | head
iotape export app.iotape --format perfetto -o app.json
iotape export app.iotape --format fio --dir /mnt/test -o app.iolog
iotape export app.iotape --format parquet -o app.parquet
iotape export app.iotape --format folded | flamegraph.pl > app.svg";

/// Write a trace for a spreadsheet, fio, the Perfetto UI, a SQL engine or a flame graph
#[derive(clap::Args)]
pub struct Args {
    /// A trace, or a file that can be imported
    trace: PathBuf,
    /// The format
    #[arg(long, value_parser = units::one_of(Format::ALL, Format::name))]
    format: Format,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// For fio: where to make the scratch files that the iolog names [default: .]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// For fio: name the recorded paths instead, which fio will then overwrite
    #[arg(long, conflicts_with = "dir")]
    recorded_paths: bool,
    #[command(flatten)]
    reading: Reading,
}

/// fio makes no file that an iolog names, and fails on reading past the end of one.
fn scratch_files(trace: &Trace, dir: &Path) -> Result<HashMap<FileId, PathBuf>> {
    // So that fio can be run from anywhere, unless it could not read the whole path.
    let whole = std::path::absolute(dir)?;
    let fits = |dir: &&Path| dir.join("x".repeat(40)).to_str().is_some_and(fits_iolog);
    let Some(dir) = [&whole, dir].into_iter().find(fits) else {
        bail!("fio cannot read the path {dir:?}; give a --dir that is short, and has no spaces")
    };
    if trace.requests().next().is_none() {
        return Ok(HashMap::new());
    }
    let stand_ins = StandIns::plan(trace, dir)?;
    let (size, folder) =
        (text::bytes(stand_ins.bytes()), name_of(stand_ins.folder().unwrap_or(dir)));
    console::tell(format!(
        "making scratch files of {size} for fio in {folder}; remove that when you are done"
    ));
    Ok(stand_ins.make()?)
}

pub fn run(args: Args) -> Result<u8> {
    if args.format != Format::Fio && (args.dir.is_some() || args.recorded_paths) {
        bail!("--dir and --recorded-paths are for --format fio; drop them");
    }
    let trace = args.reading.open(&args.trace)?;
    let write = |out: &mut (dyn Write + Send)| {
        let written = match args.format {
            Format::Fio if args.recorded_paths => export_iolog(&trace, IologFiles::Recorded, out),
            Format::Fio => {
                let files = scratch_files(&trace, args.dir.as_deref().unwrap_or(".".as_ref()))?;
                export_iolog(&trace, IologFiles::Scratch(&files), out)
            }
            format => export(&trace, format, out),
        };
        written.with_context(|| format!("cannot export {}", name_of(&args.trace)))
    };
    let caveats = match args.output.as_ref().filter(|output| output.as_os_str() != "-") {
        Some(path) => {
            check_apart(path, std::slice::from_ref(&args.trace))?;
            let output = Output::create(path, trace.privacy())?;
            let caveats = output.flushing_during(|| write(&mut output.writer()))??;
            output.commit()?;
            caveats
        }
        None if args.format.is_binary() && std::io::stdout().is_terminal() => {
            bail!("Parquet is binary; name a file with -o")
        }
        None => write(&mut std::io::stdout())?,
    };
    console::tell_caveats(&caveats);
    Ok(0)
}

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use iotape::lab::Output;
use iotape_traces::export::{Format, export};

use crate::input::{Reading, check_apart, name_of};
use crate::{console, units};

pub const EXAMPLES: &str = "iotape export app.iotape --format csv | head
iotape export app.iotape --format perfetto -o app.json
iotape export app.iotape --format parquet -o app.parquet";

/// Write a trace for a spreadsheet, fio, the Perfetto UI or a SQL engine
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
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: Args) -> Result<u8> {
    let trace = args.reading.open(&args.trace)?;
    let failed = || format!("cannot export {}", name_of(&args.trace));
    let caveats = match args.output.filter(|output| output.as_os_str() != "-") {
        Some(path) => {
            check_apart(&path, std::slice::from_ref(&args.trace))?;
            let output = Output::as_private_as(&path, &args.trace)?;
            let write = || export(&trace, args.format, output.file()).with_context(failed);
            let caveats = output.flushing_during(write)??;
            output.commit()?;
            caveats
        }
        None if args.format == Format::Parquet && std::io::stdout().is_terminal() => {
            bail!("Parquet is binary; name a file with -o")
        }
        None => export(&trace, args.format, std::io::stdout()).with_context(failed)?,
    };
    console::tell_caveats(&caveats);
    Ok(0)
}

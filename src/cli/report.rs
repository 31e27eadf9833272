use std::path::PathBuf;

use anyhow::{Result, bail};
use iotape_plot::Chart;
use iotape_traces::stats::Analysis;

use crate::console::{say, warn};
use crate::input::{self, Reading, name_of};
use crate::stats::View;
use crate::{picture, units};

pub const EXAMPLES: &str = "iotape report app.iotape
iotape report app.iotape run.iotape --full -o report.png
iotape report app.iotape --from 10s --to 12s --chart latency -o stall.svg";

const MOST_TRACES: usize = 16;

/// Draw the answer, latency over time and its reasons, for one trace or several
#[derive(clap::Args)]
pub struct Args {
    /// Traces, folders of runs, or files that can be imported
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// The picture: .png or .svg
    #[arg(short, long, default_value = "report.png", value_name = "FILE")]
    output: PathBuf,
    /// Draw every chart, and not only what fits one screen
    #[arg(long, conflicts_with = "chart")]
    full: bool,
    /// Draw this chart alone
    #[arg(long, value_parser = units::one_of(Chart::ALL, Chart::name))]
    chart: Option<Chart>,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: Args) -> Result<u8> {
    let paths =
        args.traces.iter().map(|path| input::expand(path)).collect::<Result<Vec<_>>>()?.concat();
    if paths.len() > MOST_TRACES {
        bail!(
            "one page holds at most {MOST_TRACES} traces; name fewer, or use `iotape compare` for folders of runs"
        );
    }
    input::check_apart(&args.output, &paths)?;
    picture::check(&args.output)?;
    let traces = paths.iter().map(|path| args.reading.open(path)).collect::<Result<Vec<_>>>()?;
    let analyses = Analysis::together(&traces, &args.view.options(&traces)?)?;
    // File names are enough, unless two are alike.
    let short: Vec<_> =
        paths.iter().map(|path| name_of(path.file_name().unwrap_or_default().as_ref())).collect();
    let is_unique = |name: &String| short.iter().filter(|other| *other == name).count() == 1;
    let names = if short.iter().all(is_unique) {
        short.clone()
    } else {
        paths.iter().map(|path| name_of(path)).collect()
    };
    let named: Vec<_> = names.iter().map(String::as_str).zip(&analyses).collect();
    let page = match args.chart {
        Some(chart) => iotape_plot::chart(&named, chart),
        None if args.full => iotape_plot::report(&named),
        None => iotape_plot::summary(&named),
    };
    picture::save(&page, &args.output, input::privacy_of(&paths)?)?;
    for (name, analysis) in named {
        let is_empty =
            (analysis.totals.requests == 0).then(|| "it has no requests to draw".to_owned());
        analysis
            .warnings()
            .iter()
            .chain(&is_empty)
            .for_each(|warning| warn(format!("{name}: {warning}")));
        let findings = analysis.findings.iter().map(|finding| &finding.text);
        let answer = analysis.answer().filter(|answer| findings.clone().all(|own| own != answer));
        let path = analysis.telling_path().map(|path| &path.text);
        for sentence in answer.iter().chain(path).chain(findings) {
            say(format!("{name}: {sentence}"))?;
        }
    }
    say(format!("wrote {}", name_of(&args.output)))?;
    Ok(0)
}

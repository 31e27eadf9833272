//! What the fuzz targets share.

pub mod varied;

use std::time::Duration;

use iotape_traces::export::{Format, export};
use iotape_traces::stats::{Analysis, Options};
use iotape_traces::{Trace, filter::Filter};

/// Does to a trace what the commands do. Errors are fine; panics and hangs are not.
pub fn exercise(trace: &Trace) {
    let Ok(analysis) = Analysis::of(trace) else { return };
    let _ = (analysis.description(), analysis.warnings(), analysis.answer());
    // A few bytes can stand for many rows, which would only slow the search.
    if analysis.totals.requests < 100 {
        for format in [Format::Csv, Format::Fio, Format::Perfetto, Format::Folded] {
            let _ = export(trace, format, std::io::sink());
        }
        let mut filter = Filter::default();
        filter.anonymize = true;
        let _ = filter.apply(trace, std::io::sink());
    }
}

/// The same, and then for a part of it, which is found through the index.
pub fn exercise_in_part(trace: &Trace) {
    exercise(trace);
    let mut options = Options::default();
    (options.from, options.to) = (Some(Duration::from_secs(1)), Some(Duration::from_secs(2)));
    let _ = Analysis::with(trace, &options);
}

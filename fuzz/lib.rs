//! What the fuzz targets share.

use iotape_traces::export::{Format, export};
use iotape_traces::stats::Analysis;
use iotape_traces::{Trace, filter::Filter};

/// Does to a trace what the commands do. Errors are fine; panics and hangs are not.
pub fn exercise(trace: &Trace) {
    let Ok(analysis) = Analysis::of(trace) else { return };
    let _ = (analysis.description(), analysis.warnings());
    // A few bytes can stand for many rows, which would only slow the search.
    if analysis.totals.requests < 100 {
        for format in [Format::Csv, Format::Fio, Format::Perfetto] {
            let _ = export(trace, format, std::io::sink());
        }
        let mut filter = Filter::default();
        filter.anonymize = true;
        let _ = filter.apply(trace, std::io::sink());
    }
}

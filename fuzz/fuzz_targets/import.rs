//! Fuzzes the importer that `IOTAPE_FORMAT` names, or else the detection of the format.
#![no_main]

use std::sync::LazyLock;

use iotape_traces::Trace;
use iotape_traces::import::{Events, Format, Input, Logs, Options, import};

static FORMAT: LazyLock<Option<Format>> = LazyLock::new(|| {
    let name = std::env::var("IOTAPE_FORMAT").ok()?;
    Format::ALL.iter().copied().find(|format| format.name() == name)
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut options, mut bytes) = (Options::default(), Vec::new());
    (options.format, options.skip_bad) = (*FORMAT, true);
    options.events = if data.len() % 4 == 0 { Events::Issue } else { Events::Queue };
    options.logs = (data.len() % 3 == 0).then_some(Logs::Jobs);
    if import(
        vec![Input::new("in_lat.1.log", std::io::Cursor::new(data.to_vec()))],
        &options,
        &mut bytes,
    )
    .is_ok()
    {
        let trace = Trace::from_bytes(bytes).expect("what was imported opens");
        assert!(trace.requests().all(|request| request.is_ok()));
        iotape_fuzz::exercise(&trace);
    }
});

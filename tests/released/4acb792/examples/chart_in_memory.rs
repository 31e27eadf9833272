//! Draws one chart into a buffer, as a web service would.

use iotape_plot::Chart;
use iotape_traces::Trace;
use iotape_traces::stats::Analysis;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let analysis = Analysis::of(&Trace::from_bytes(iotape_traces::SAMPLE)?)?;
    let page = iotape_plot::chart(&[("MariaDB", &analysis)], Chart::Latency);

    let png: Vec<u8> = page.png()?;
    assert!(png.starts_with(b"\x89PNG") && page.svg().contains("Latency of reads"));
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}

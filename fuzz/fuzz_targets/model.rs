//! Reads a disk's model from a file's bytes or from a setting, and predicts a small trace on it.
#![no_main]

use std::sync::LazyLock;

use iotape_replay::{DiskModel, Predictor, Scenario, Volume};
use iotape_traces::Trace;

const TRACE: &[u8] = include_bytes!("../../tests/released/4acb792/traces/sync.iotape");
/// Any other name would be a path.
const NAMES: [&str; 8] =
    ["custom", "gp3", "gp2", "io2", "p10", "azure-premium", "pd-balanced", "hyperdisk-balanced"];

static PREDICTOR: LazyLock<Predictor> =
    LazyLock::new(|| Predictor::new(&Trace::from_bytes(TRACE).unwrap()).unwrap());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let model = match data.split_first() {
        Some((digit @ b'0'..=b'7', settings)) => {
            let name = NAMES[usize::from(digit - b'0')];
            let volume = format!("{name}:{}", String::from_utf8_lossy(settings)).parse::<Volume>();
            volume.and_then(|volume| volume.model())
        }
        _ => DiskModel::from_json(data),
    };
    let Ok(model) = model.map_err(|flaw| flaw.to_string()) else { return };
    DiskModel::from_json(model.to_json().to_string().as_bytes())
        .expect("what is written can be read");
    let _ = model.label();
    let _ = PREDICTOR.figures(&Scenario::on(model));
});

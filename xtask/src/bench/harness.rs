//! Runs and times commands, in turn with their peers.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::shell::command;

/// A scratch folder in which commands run, and the release build to measure.
pub struct Bench {
    pub folder: tempfile::TempDir,
    pub iotape: String,
    pub this: String,
}

pub struct Measured {
    pub out: String,
    pub err: String,
    pub seconds: f64,
    pub resident_mb: f64,
}

impl Measured {
    pub fn json(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.out[self.out.find('{').unwrap_or(0)..])?)
    }
}

/// The number at a path such as `/cpu/user_ns`.
pub fn at(value: &Value, path: &str) -> f64 {
    value.pointer(path).and_then(Value::as_f64).unwrap_or(f64::NAN)
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Takes each measurement in turn, `rounds` times over, and gives each one's median.
pub fn interleaved<T, const N: usize>(
    rounds: usize,
    subjects: [T; N],
    measure: impl Fn(&T) -> Result<f64>,
) -> Result<[f64; N]> {
    Ok(in_rounds(rounds, subjects, measure)?.map(median))
}

/// The same, but gives each one's value in every round.
pub fn in_rounds<T, const N: usize>(
    rounds: usize,
    subjects: [T; N],
    measure: impl Fn(&T) -> Result<f64>,
) -> Result<[Vec<f64>; N]> {
    let mut values = [const { Vec::new() }; N];
    for (round, index) in (0..rounds).flat_map(|round| (0..N).map(move |index| (round, index))) {
        let index = (index + round) % N;
        values[index].push(measure(&subjects[index])?);
    }
    Ok(values)
}

/// Measures two subjects back to back, `rounds` times over. Gives the first's median, and the median
/// of what `compare` makes of each pair, which a machine that changes speed disturbs less.
pub fn paired<T>(
    rounds: usize,
    [first, second]: [T; 2],
    measure: impl Fn(&T) -> Result<f64>,
    compare: fn(f64, f64) -> f64,
) -> Result<[f64; 2]> {
    let pair = |round: usize| match round % 2 {
        0 => Ok((measure(&first)?, measure(&second)?)),
        _ => measure(&second).and_then(|second| Ok((measure(&first)?, second))),
    };
    let pairs = (0..rounds).map(pair).collect::<Result<Vec<_>>>()?;
    let (firsts, compared) = pairs.into_iter().map(|(a, b)| (a, compare(a, b))).unzip();
    Ok([median(firsts), median(compared)])
}

impl Bench {
    pub fn run(&self, line: &str) -> Result<Measured> {
        let line = format!(" {line}").replace(" iotape ", &format!(" {} ", self.iotape));
        // A child of this process would inherit its peak memory, and one of `time`'s does not.
        let mut command = command(&format!("time -f %M -o peak timeout 300 {line}"))?;
        let began = Instant::now();
        let output = command.current_dir(self.folder.path()).output()?;
        let seconds = began.elapsed().as_secs_f64();
        ensure!(
            output.status.success(),
            "failed: {line}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let resident_kib: f64 = std::fs::read_to_string(self.path("peak"))?.trim().parse()?;
        Ok(Measured {
            out: String::from_utf8(output.stdout)?,
            err: String::from_utf8_lossy(&output.stderr).into(),
            seconds,
            resident_mb: resident_kib * 1024.0 / 1e6,
        })
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.folder.path().join(name)
    }

    /// Runs a fio job of reads under `wrapper`, and gives its IOPS.
    pub fn fio(&self, wrapper: &str, job: &str) -> Result<f64> {
        self.run(&format!(
            "{wrapper} fio --name=j --group_reporting --output-format=json --output=fio.json {job}"
        ))?;
        Ok(at(
            &serde_json::from_slice(&std::fs::read(self.path("fio.json"))?)?,
            "/jobs/0/read/iops",
        ))
    }
}

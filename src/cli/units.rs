//! Values on the command line.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use iotape_traces::{Trace, text};

/// A date may lie this far outside its trace. No time zone is so near to UTC.
const NEAR: Duration = Duration::from_secs(600);

pub fn duration(text: &str) -> Result<Duration, String> {
    text::parse_duration(text)
        .ok_or_else(|| "expected a duration with its unit, such as 50us, 1.5ms, 30s or 10m".into())
}

/// A time in a trace.
#[derive(Clone, Copy)]
pub enum Moment {
    SinceFirst(Duration),
    WallClock(SystemTime),
}

pub fn moment(text: &str) -> Result<Moment, String> {
    match humantime::parse_rfc3339_weak(text) {
        Ok(time) => Ok(Moment::WallClock(time)),
        Err(_) => duration(text).map(Moment::SinceFirst).map_err(|error| {
            format!("{error}; or a date and time in UTC, such as 2026-03-14T09:26:53.589Z")
        }),
    }
}

impl Moment {
    /// How long after the first request it is, in the one trace of `traces`.
    pub fn within(self, traces: &[Trace]) -> anyhow::Result<Duration> {
        match (self, traces) {
            (Self::SinceFirst(time), _) => Ok(time),
            (Self::WallClock(time), [only]) => {
                let since = only.since_first(time)?.context(
                    "the trace does not know the wall clock; give --from and --to as times since its first request",
                )?;
                let length = Duration::from_nanos(only.last_ns());
                // It is likelier to be a local time than to be meant.
                anyhow::ensure!(
                    only.since_first(time + NEAR)? > Some(Duration::ZERO) && since <= length + NEAR,
                    "{} is not within the trace; give --from and --to in UTC, as findings have them",
                    humantime::format_rfc3339_millis(time)
                );
                Ok(since)
            }
            _ => anyhow::bail!(
                "a date suits one trace only; give --from and --to as times since the first request"
            ),
        }
    }
}

impl std::fmt::Display for Moment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::SinceFirst(time) => write!(f, "{time:?}"),
            Self::WallClock(time) => humantime::format_rfc3339_millis(*time).fmt(f),
        }
    }
}

pub fn size(text: &str) -> Result<u64, String> {
    text::parse_bytes(text)
        .ok_or_else(|| "expected a size such as 512, 4KiB, 64MiB or 1.5GiB".into())
}

/// `10%` gives 0.1.
pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number
        .filter(|number| (0.0..1e6).contains(number))
        .map(|number| number / 100.0)
        .ok_or_else(|| "expected a percentage with its sign, such as 10%".into())
}

/// A number of runs, or `None` for `auto`.
#[derive(Clone, Copy)]
pub struct Runs(pub Option<u32>);

pub fn runs(text: &str) -> Result<Runs, String> {
    match text.parse() {
        Ok(count @ 1..) => Ok(Runs(Some(count))),
        _ if text == "auto" => Ok(Runs(None)),
        _ => Err("expected a number from 1 up, or `auto`".into()),
    }
}

impl Runs {
    /// How long `auto` may take.
    pub fn budget(self, asked: Option<Duration>) -> anyhow::Result<Option<Duration>> {
        anyhow::ensure!(self.0.is_none() || asked.is_none(), "--budget needs --runs auto");
        Ok(self.0.is_none().then(|| asked.unwrap_or(Duration::from_secs(300))))
    }
}

/// Accepts the names of `all`, and offers them in help and completions.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let names = all.iter().map(|&value| {
        // Some names are JSON's too, and so have underscores where flags have hyphens.
        let hyphenated = name(value).contains('_').then(|| name(value).replace('_', "-"));
        PossibleValue::new(name(value)).aliases(hyphenated)
    });
    let names = PossibleValuesParser::new(names);
    names.try_map(move |given| {
        all.iter()
            .copied()
            .find(|&value| name(value).replace('_', "-") == given.replace('_', "-"))
            .ok_or("unknown")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_durations_and_percentages_need_sense() {
        assert_eq!(
            ["512", "4k", "4KiB", "1.5M", "2 GB", "9B"].map(|text| size(text).unwrap()),
            [512, 4096, 4096, 3 << 19, 2_000_000_000, 9]
        );
        assert_eq!(
            ["50us", "50µs", "1.5ms"].map(|text| duration(text).unwrap().as_micros()),
            [50, 50, 1500]
        );
        assert_eq!(percent("2.5%"), Ok(0.025));
        assert!(
            size("4x").is_err()
                && size("-1k").is_err()
                && duration("30").is_err()
                && percent("10").is_err()
        );
    }
}

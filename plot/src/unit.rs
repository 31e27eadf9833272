//! What numbers measure, and how they are written.

use iotape_traces::text;

/// What a number measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Nanoseconds.
    Time,
    /// Bytes.
    Bytes,
    /// Bytes a second.
    ByteRate,
    /// A plain number.
    Count,
    /// A share, where 1 is 100%.
    Share,
    /// A multiple.
    Ratio,
}

const TIME_UNITS: [(f64, &str); 7] = [
    (1.0, " ns"),
    (1e3, " µs"),
    (1e6, " ms"),
    (1e9, " s"),
    (60e9, " min"),
    (3600e9, " h"),
    (86400e9, " d"),
];
const BYTE_UNITS: [(f64, &str); 5] = [
    (1.0, " B"),
    (1024.0, " KiB"),
    (1048576.0, " MiB"),
    (1073741824.0, " GiB"),
    (1099511627776.0, " TiB"),
];
const COUNT_UNITS: [(f64, &str); 4] = [(1.0, ""), (1e3, "k"), (1e6, "M"), (1e9, "G")];

impl Unit {
    /// A value with its unit, to about three digits.
    pub fn format(self, value: f64) -> String {
        match self {
            Self::Time => text::duration(value.round() as u64),
            Self::Bytes => text::bytes(value.round() as u64),
            Self::ByteRate => format!("{}/s", text::bytes(value.round() as u64)),
            Self::Count => text::rate(value),
            Self::Share => format!("{:.1}%", value * 100.0),
            Self::Ratio => format!("{}×", text::number(value)),
        }
    }

    /// The size and name of the multiple of the unit that suits `value`.
    pub(crate) fn multiple(self, value: f64, decimal: bool) -> (f64, &'static str) {
        let units: &[(f64, &str)] = match self {
            Self::Time if decimal || value < 300e9 => &TIME_UNITS[..4],
            Self::Time => &TIME_UNITS,
            Self::Bytes | Self::ByteRate => &BYTE_UNITS,
            Self::Count => &COUNT_UNITS,
            Self::Share => &[(0.01, "%")],
            Self::Ratio => &[(1.0, "×")],
        };
        units.iter().copied().rfind(|(size, _)| *size <= value * 1.0001).unwrap_or(units[0])
    }

    pub(crate) fn label(self, value: f64, (size, name): (f64, &str)) -> String {
        let digits = format!("{:.9}", value / size);
        let per_second = if self == Self::ByteRate { "/s" } else { "" };
        if value == 0.0 {
            "0".into()
        } else {
            format!("{}{name}{per_second}", digits.trim_end_matches('0').trim_end_matches('.'))
        }
    }
}

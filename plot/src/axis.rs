//! Scales, and round numbers to label them with.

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
    fn multiple(self, value: f64, decimal: bool) -> (f64, &'static str) {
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

    fn label(self, value: f64, (size, name): (f64, &str)) -> String {
        let digits = format!("{:.9}", value / size);
        let per_second = if self == Self::ByteRate { "/s" } else { "" };
        if value == 0.0 {
            "0".into()
        } else {
            format!("{}{name}{per_second}", digits.trim_end_matches('0').trim_end_matches('.'))
        }
    }
}

/// Its bounds are always finite and distinct, and positive if it is logarithmic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub low: f64,
    pub high: f64,
    pub is_log: bool,
    pub unit: Unit,
}

impl Axis {
    pub fn between(low: f64, high: f64, unit: Unit) -> Self {
        Self { low, high: high.max(low + (low * 1e-9).max(1e-9)), is_log: false, unit }
    }

    /// From zero to a little above the largest value.
    pub fn linear(values: impl IntoIterator<Item = f64>, unit: Unit) -> Self {
        let largest = values.into_iter().filter(|value| value.is_finite()).fold(0.0, f64::max);
        Self::between(0.0, if largest > 0.0 { largest * 1.08 } else { 1.0 }, unit)
    }

    /// Around the positive values, with a little room at each end.
    pub fn log(values: impl IntoIterator<Item = f64>, unit: Unit) -> Self {
        Self::log_spanning(if unit == Unit::Ratio { 1.1 } else { 4.0 }, values, unit)
    }

    /// The same, with its ends at least a factor of `least` apart.
    pub fn log_spanning(least: f64, values: impl IntoIterator<Item = f64>, unit: Unit) -> Self {
        let usable = values.into_iter().filter(|value| value.is_finite() && *value > 0.0);
        let (low, high) = usable
            .fold(None, |range: Option<(f64, f64)>, value| {
                Some(range.map_or((value, value), |(low, high)| (low.min(value), high.max(value))))
            })
            .unwrap_or((1e3, 1e6));
        let room = (high / low).powf(0.05).max((least * low / high).sqrt()).max(least.powf(0.13));
        Self { low: low / room, high: high * room, is_log: true, unit }
    }

    /// How far along it a value lies, from 0 to 1.
    pub fn share(&self, value: f64) -> f32 {
        let value = if value.is_nan() { self.low } else { value.clamp(self.low, self.high) };
        (if self.is_log {
            (value / self.low).ln() / (self.high / self.low).ln()
        } else {
            (value - self.low) / (self.high - self.low)
        }) as f32
    }

    /// At most about `most` round values, with their labels.
    pub fn ticks(&self, most: usize) -> Vec<(f64, String)> {
        let most = most.max(2);
        if self.is_log && self.high / self.low > 3.0 {
            return self.log_ticks(most);
        }
        let multiple = self.unit.multiple(self.high / 1.5, false);
        let rough = (self.high - self.low) / multiple.0 / most as f64;
        let power = 10_f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0, 10.0]
            .map(|factor| factor * power)
            .into_iter()
            .find(|&step| step >= rough)
            .unwrap_or(rough)
            * multiple.0;
        let values = (0..=most + 1)
            .map(|index| ((self.low / step).ceil() + index as f64) * step)
            .filter(|&value| value <= self.high);
        values.map(|value| (value, self.unit.label(value, multiple))).collect()
    }

    fn log_ticks(&self, most: usize) -> Vec<(f64, String)> {
        let is_binary = matches!(self.unit, Unit::Bytes | Unit::ByteRate);
        let (base, factors): (f64, &[&[f64]]) = if is_binary {
            (2.0, &[&[1.0]])
        } else {
            (10.0, &[&[1.0, 2.0, 5.0], &[1.0, 3.0], &[1.0]])
        };
        let powers = self.low.log(base).floor() as i32..=self.high.log(base).ceil() as i32;
        let within = |factors: &[f64]| -> Vec<f64> {
            let values = powers
                .clone()
                .flat_map(|power| factors.iter().map(move |factor| factor * base.powi(power)));
            values.filter(|value| (self.low..=self.high).contains(value)).collect()
        };
        let values = factors
            .iter()
            .map(|factors| within(factors))
            .find(|values| values.len() <= most)
            .unwrap_or_else(|| within(&[1.0]));
        let stride = values.len().div_ceil(most).max(1);
        values
            .into_iter()
            .step_by(stride)
            .map(|value| (value, self.unit.label(value, self.unit.multiple(value, true))))
            .collect()
    }
}

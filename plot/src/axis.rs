//! A plotters scale that knows durations and byte sizes, and round numbers of them.

use std::ops::Range;

use plotters::coord::combinators::{IntoLogRange, LogCoord};
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::{RangedCoordf64, RangedCoordi64};

use crate::unit::Unit;

/// Its bounds are always finite and distinct, and positive if it is logarithmic: plotters loops
/// or panics on others.
#[derive(Clone, Debug)]
pub struct Axis {
    low: f64,
    high: f64,
    is_log: bool,
    unit: Unit,
    /// Places and their labels, instead of round numbers.
    marks: Option<Vec<(f64, String)>>,
}

impl Axis {
    pub fn between(low: f64, high: f64, unit: Unit) -> Self {
        Self { low, high: high.max(low + (low * 1e-9).max(1e-9)), is_log: false, unit, marks: None }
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
        Self { low: low / room, high: high * room, is_log: true, unit, marks: None }
    }

    /// A place of width 1 for each name, the first from 0 to 1.
    pub fn categories(names: impl IntoIterator<Item = String>) -> Self {
        let marks: Vec<_> = (0_u32..).map(|index| f64::from(index) + 0.5).zip(names).collect();
        Self::between(0.0, marks.len() as f64, Unit::Count).marked(marks)
    }

    pub fn marked(self, marks: Vec<(f64, String)>) -> Self {
        Self { marks: Some(marks), ..self }
    }

    pub fn is_marked(&self) -> bool {
        self.marks.is_some()
    }

    /// The same with as many labels as fit along `length` pixels, if one takes `room` of them.
    pub fn fitted(self, length: f32, room: impl Fn(&str) -> f32) -> Self {
        let place = |value: &f64| self.map(value, (0, 10_000)) as f32 / 10_000.0 * length;
        let fits = |marks: &Vec<(f64, String)>| {
            marks.windows(2).all(|pair| {
                (place(&pair[1].0) - place(&pair[0].0)) * 2.0 + 0.1
                    >= room(&pair[0].1) + room(&pair[1].1)
            })
        };
        let marks = match &self.marks {
            Some(all) => {
                (1..).map(|stride| all.iter().step_by(stride).cloned().collect()).find(fits)
            }
            None => (2..=(length / room("0")) as usize + 1)
                .rev()
                .map(|most| self.round_marks(most))
                .find(fits),
        };
        let marks = marks.unwrap_or_else(|| self.round_marks(1));
        self.marked(marks)
    }

    fn round_marks(&self, most: usize) -> Vec<(f64, String)> {
        // A narrower range may hold only one of 1, 2 and 5.
        if self.is_log && self.high / self.low > 5.0 {
            let label = |value| (value, self.unit.label(value, self.unit.multiple(value, true)));
            return self.log_places(most).into_iter().map(label).collect();
        }
        let multiple = self.unit.multiple(self.high / 1.5, false);
        // In whole numbers, since plotters can lose the last of a run of floats to rounding.
        let grain =
            multiple.0 * 10_f64.powf(((self.high - self.low) / multiple.0 / 1e3).log10().floor());
        let grains = (self.low / grain).ceil() as i64..(self.high / grain).floor() as i64;
        let places = RangedCoordi64::from(grains).key_points(most);
        let values = places.into_iter().map(|place| place as f64 * grain);
        values.map(|value| (value, self.unit.label(value, multiple))).collect()
    }

    /// plotters marks whole decades or all nine steps of each, and latencies mostly need what is between.
    fn log_places(&self, most: usize) -> Vec<f64> {
        let (base, choices): (f64, &[&[f64]]) = match self.unit {
            Unit::Bytes | Unit::ByteRate => (2.0, &[]),
            _ => (10.0, &[&[1.0, 2.0, 5.0], &[1.0, 3.0]]),
        };
        let powers = self.low.log(base).floor() as i32..=self.high.log(base).ceil() as i32;
        let within = |factors: &[f64]| -> Vec<f64> {
            let values = powers
                .clone()
                .flat_map(|power| factors.iter().map(move |factor| factor * base.powi(power)));
            values.filter(|value| (self.low..=self.high).contains(value)).collect()
        };
        choices
            .iter()
            .map(|factors| within(factors))
            .find(|values| values.len() <= most)
            .unwrap_or_else(|| {
                let whole = within(&[1.0]);
                whole.iter().step_by(whole.len().div_ceil(most).max(1)).copied().collect()
            })
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    /// What lies off the scale is drawn at its edge.
    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        let value = if value.is_nan() { self.low } else { value.clamp(self.low, self.high) };
        match self.is_log {
            true => LogCoord::from(self.range().log_scale()).map(&value, limit),
            false => RangedCoordf64::from(self.range()).map(&value, limit),
        }
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let marks = self.marks.iter().flatten().filter(|_| !hint.weight().allow_light_points());
        marks.map(|(place, _)| *place).collect()
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let mark = self.marks.iter().flatten().find(|(place, _)| place == value);
        mark.map_or_else(String::new, |(_, label)| label.clone())
    }
}

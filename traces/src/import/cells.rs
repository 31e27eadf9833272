//! Splits a line into cells, and reads numbers without guessing.

use std::ops::Range;

use csv_core::ReadRecordResult;

use crate::text;

/// Why a line cannot be read.
pub type Bad = String;

/// One line's cells, unquoted and trimmed.
pub struct Cells {
    reader: csv_core::Reader,
    bytes: Vec<u8>,
    ranges: Vec<Range<usize>>,
}

impl Cells {
    pub fn new(delimiter: u8) -> Self {
        let mut builder = csv_core::ReaderBuilder::new();
        builder.delimiter(delimiter).terminator(csv_core::Terminator::Any(b'\n'));
        Self { reader: builder.build(), bytes: Vec::new(), ranges: Vec::new() }
    }

    pub fn split(&mut self, line: &[u8]) {
        self.bytes.resize(line.len() + 1, 0);
        self.ranges.clear();
        self.reader.reset();
        let mut ends = [0; 32];
        // The reader would take spaces before a cell for a part of it, so then it gets one at a time.
        let ends = &mut ends[..if memchr::memchr(b' ', line).is_some() { 1 } else { 32 }];
        let mut rest = line;
        let mut start = 0;
        let mut filled = 0;
        loop {
            if filled == start {
                rest = &rest[rest.iter().take_while(|&&byte| byte == b' ').count()..];
            }
            let (result, read, written, ended) =
                self.reader.read_record(rest, &mut self.bytes[filled..], ends);
            rest = &rest[read..];
            filled += written;
            for &end in &ends[..ended] {
                self.ranges.push(std::mem::replace(&mut start, end)..end);
            }
            if !matches!(result, ReadRecordResult::InputEmpty | ReadRecordResult::OutputEndsFull) {
                return;
            }
        }
    }

    /// How many cells there are, leaving out empty ones at the end.
    pub fn len(&self) -> usize {
        (0..self.ranges.len())
            .rposition(|index| !self.get(index).is_empty())
            .map_or(0, |last| last + 1)
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let cell =
            self.ranges.get(index).map_or(&[][..], |range| self.bytes[range.clone()].trim_ascii());
        const NO_BREAK_SPACE: &[u8] = b"\xc2\xa0";
        let cell = cell.strip_prefix(NO_BREAK_SPACE).unwrap_or(cell);
        cell.strip_suffix(NO_BREAK_SPACE).unwrap_or(cell)
    }
}

pub fn quote(cell: &[u8]) -> String {
    format!("\"{}\"", text::shortened(&text::from_bytes(cell), 40))
}

#[inline]
fn digits(cell: &[u8]) -> Option<u64> {
    let digit = |sum: u64, byte: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
    };
    cell.iter().try_fold(0, digit).filter(|_| !cell.is_empty())
}

/// A number such as `1.25E+02`, times ten to the `scale`, if no digit of its whole part is missing.
fn scientific(cell: &[u8], scale: i32) -> Option<u64> {
    let (mantissa, exponent) = std::str::from_utf8(cell).ok()?.split_once(['e', 'E'])?;
    let (integer, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let value = digits([integer, fraction].concat().as_bytes())?;
    let power = i32::from(exponent.parse::<i8>().ok()?) - fraction.len() as i32;
    let factor = 10_u64.checked_pow((power + scale).unsigned_abs()).filter(|_| power <= 0)?;
    if power + scale >= 0 {
        value.checked_mul(factor)
    } else {
        value.is_multiple_of(factor).then(|| value / factor)
    }
}

fn refusal(cell: &[u8], what: &str, expected: &str) -> Bad {
    let is_number =
        std::str::from_utf8(cell).is_ok_and(|cell| cell.replace(',', ".").parse::<f64>().is_ok());
    if cell.is_empty() {
        format!("the {what} is missing, as in a torn line")
    } else if is_number && cell.iter().any(|byte| byte.eq_ignore_ascii_case(&b'e')) {
        format!(
            "the {what} {} looks rounded by a spreadsheet, which loses its last digits",
            quote(cell)
        )
    } else {
        format!("the {what} {} is not {expected}", quote(cell))
    }
}

#[inline]
pub fn whole(cell: &[u8], what: &str) -> Result<u64, Bad> {
    // Three zeros after a point could be thousands, so only one or two are taken as decimals.
    let respelled = || {
        digits(
            [&b".0"[..], b".00"]
                .iter()
                .find_map(|zeros| cell.strip_suffix(*zeros))
                .or(cell.strip_prefix(b"+"))
                .or(cell.strip_prefix(b"'"))?,
        )
    };
    digits(cell)
        .or_else(respelled)
        .or_else(|| scientific(cell, 0))
        .ok_or_else(|| refusal(cell, what, "a whole number in plain digits"))
}

/// A whole number of `unit`s, as a number of ones.
#[inline]
pub fn scaled(cell: &[u8], what: &str, unit: u64) -> Result<u64, Bad> {
    whole(cell, what)?
        .checked_mul(unit)
        .ok_or_else(|| format!("the {what} {} is too large", quote(cell)))
}

/// A decimal number, times ten to the `scale`. Finer digits are dropped.
pub fn decimal(cell: &[u8], what: &str, scale: u32) -> Result<u64, Bad> {
    let point = cell.iter().position(|byte| b".,".contains(byte)).unwrap_or(cell.len());
    let (integer, fraction) = (&cell[..point], cell.get(point + 1..).unwrap_or_default());
    let exact = || {
        let kept = &fraction[..fraction.len().min(scale as usize)];
        let parts =
            if kept.is_empty() { 0 } else { digits(kept)? * 10_u64.pow(scale - kept.len() as u32) };
        let integer = if integer.is_empty() && !kept.is_empty() { 0 } else { digits(integer)? };
        integer
            .checked_mul(10_u64.pow(scale))?
            .checked_add(parts)
            .filter(|_| fraction.iter().all(u8::is_ascii_digit))
    };
    exact()
        .or_else(|| scientific(cell, scale as i32))
        .ok_or_else(|| refusal(cell, what, "a decimal number in plain digits"))
}

/// Decimal seconds, as nanoseconds.
pub fn seconds(cell: &[u8], what: &str) -> Result<u64, Bad> {
    decimal(cell, what, 9)
}

/// Whether a cell has the look of a number, even if it is damaged.
pub fn starts_as_number(cell: &[u8]) -> bool {
    cell.first().is_some_and(|first| first.is_ascii_digit() || b"+'.".contains(first))
}

pub fn words(line: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

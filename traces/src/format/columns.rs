//! Tables of integers, stored a column at a time and split into byte planes.

use super::frame::Payload;
use super::{Malformed, take, take_slice};
use crate::limits;

/// A record that is stored as `N` unsigned integers.
pub trait Row<const N: usize>: Sized {
    fn pack(&self) -> [u64; N];
    fn unpack(cells: [u64; N]) -> Result<Self, Malformed>;
}

impl<const N: usize> Row<N> for [u64; N] {
    #[inline]
    fn pack(&self) -> [u64; N] {
        *self
    }

    #[inline]
    fn unpack(cells: [u64; N]) -> Result<Self, Malformed> {
        Ok(cells)
    }
}

const OFFSETS: u8 = 0;
const DELTAS: u8 = 1;

pub fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

/// Working memory for turning rows into columns.
#[derive(Default)]
pub struct Table {
    cells: Vec<u64>,
}

impl Table {
    pub fn write<'a, const N: usize, R: Row<N> + 'a>(
        &mut self,
        rows: impl ExactSizeIterator<Item = &'a R>,
        out: &mut Payload,
    ) {
        let count = rows.len();
        // An odd number of cache lines, or all the cells of a row would compete for one cache set.
        let stride = (count.div_ceil(8) | 1) * 8;
        self.cells.resize(self.cells.len().max(stride * N), 0);
        let mut columns = self.cells.chunks_exact_mut(stride);
        // All of one known length, so that no cell needs a check of its bounds.
        let mut columns: [_; N] =
            std::array::from_fn(|_| &mut columns.next().expect("there is room for N")[..count]);
        for (index, row) in (0..count).zip(rows) {
            for (column, cell) in columns.iter_mut().zip(row.pack()) {
                column[index] = cell;
            }
        }
        out.bytes.extend((count as u32).to_le_bytes());
        for (id, column) in (0..).zip(columns) {
            write_column(id, column, out);
        }
    }
}

/// Rows are decoded this many at a time, so that their cells stay in the first-level cache.
const BLOCK: usize = 104;

/// Appends a table's rows to `rows`.
pub fn read_table<const N: usize, R: Row<N>>(
    mut bytes: &[u8],
    rows: &mut Vec<R>,
) -> Result<(), Malformed> {
    let count = u32::from_le_bytes(take(&mut bytes)?) as usize;
    if rows.len() + count > limits::CHUNK_ROWS {
        return Err("a chunk has more rows than the limit of 65,536");
    }
    let (mut cells, mut present, mut varying) = ([[0; BLOCK]; N], [false; N], Vec::new());
    while !bytes.is_empty() {
        let [id, coding, shift, width] = take(&mut bytes)?;
        let (id, base) = (usize::from(id), u64::from_le_bytes(take(&mut bytes)?));
        let planes = take_slice(&mut bytes, count * usize::from(width))?;
        let Some(seen) = present.get_mut(id) else { continue };
        if std::mem::replace(seen, true) || coding > DELTAS || shift > 63 || width > 8 {
            return Err("a column is repeated or has an unknown coding");
        }
        cells[id].fill(base);
        varying.extend((width > 0).then_some((id, Column { coding, shift, base, planes, count })));
    }
    rows.reserve(count);
    for first in (0..count).step_by(BLOCK) {
        let length = BLOCK.min(count - first);
        varying.iter_mut().for_each(|(id, column)| column.read(first, &mut cells[*id][..length]));
        #[expect(clippy::needless_range_loop, reason = "it indexes every column")]
        for index in 0..length {
            rows.push(R::unpack(std::array::from_fn(|column| cells[column][index]))?);
        }
    }
    Ok(())
}

/// Appends a column, overwriting `values` on the way.
fn write_column(id: u8, values: &mut [u64], out: &mut Payload) {
    let Some(&first) = values.first() else { return };
    let varying = values.iter().fold(0, |bits, value| bits | (value ^ first));
    if varying == 0 {
        if first != 0 {
            out.bytes.extend([id, OFFSETS, 0, 0]);
            out.bytes.extend(first.to_le_bytes());
        }
        return;
    }
    let shift = varying.trailing_zeros();
    let offset = |least: u64, value: u64| (value - least) >> shift;
    let delta = |before: u64, value: u64| zigzag(value.wrapping_sub(before) as i64 >> shift);

    let bits = |value: u64| u64::from(u64::BITS - value.leading_zeros());
    // The step is odd, so that it does not keep hitting the same place in a batch.
    let sample = || values.windows(2).step_by((values.len() / 128) | 1);
    let least = sample().fold(first, |least, pair| least.min(pair[1]));
    let as_offsets: u64 = sample().map(|pair| bits(offset(least, pair[1]))).sum();
    let as_deltas: u64 = sample().map(|pair| bits(delta(pair[0], pair[1]))).sum();
    let coding = if as_deltas < as_offsets { DELTAS } else { OFFSETS };
    let base = match coding {
        DELTAS => first,
        _ if least == 0 => 0,
        _ => values.iter().copied().fold(least, u64::min),
    };
    let (mut before, mut all) = (first, 0);
    for value in values.iter_mut() {
        *value = match coding {
            DELTAS => delta(std::mem::replace(&mut before, *value), *value),
            _ => offset(base, *value),
        };
        all |= *value;
    }

    let width = bits(all).div_ceil(8);
    out.bytes.extend([id, coding, shift as u8, width as u8]);
    out.bytes.extend(base.to_le_bytes());
    for plane in 0..width {
        out.bytes.extend(values.iter().map(|value| value.to_le_bytes()[plane as usize % 8]));
        if values.len() >= 128 {
            out.breaks.push(out.bytes.len());
        }
    }
}

/// A stored column, being read in order. With deltas, `base` is the latest value.
struct Column<'a> {
    coding: u8,
    shift: u8,
    base: u64,
    planes: &'a [u8],
    count: usize,
}

impl Column<'_> {
    fn read(&mut self, first: usize, values: &mut [u64]) {
        values.fill(0);
        for (plane, bytes) in self.planes.chunks_exact(self.count).enumerate() {
            for (value, &byte) in values.iter_mut().zip(&bytes[first..]) {
                *value |= u64::from(byte) << (8 * plane);
            }
        }
        let (mut base, shift) = (self.base, self.shift);
        if self.coding == DELTAS {
            for value in values {
                base = base.wrapping_add((unzigzag(*value) << shift) as u64);
                *value = base;
            }
        } else {
            values.iter_mut().for_each(|value| *value = base.wrapping_add(*value << shift));
        }
        self.base = base;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recode<const N: usize, const M: usize>(rows: &[[u64; N]]) -> Vec<[u64; M]> {
        let (mut payload, mut back) = (Payload::default(), Vec::new());
        Table::default().write(rows.iter(), &mut payload);
        read_table(&payload.bytes, &mut back).unwrap();
        back
    }

    #[test]
    fn any_integers_come_back() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (shift, mut walk) = (rng.u32(..64), rng.u64(..));
            let row = |_| {
                walk = walk.wrapping_add((rng.i64(-9..99) << shift) as u64);
                [walk, rng.u64(..) << shift, rng.u64(..) >> shift, seed]
            };
            let rows: Vec<_> = (0..seed).map(row).collect();
            assert_eq!(recode(&rows), rows, "seed {seed}");
        }
    }

    #[test]
    fn unknown_columns_are_skipped_and_missing_ones_are_zero() {
        assert_eq!(recode(&[[1, 2, 3], [4, 5, 6]]), [[1, 2], [4, 5]]);
        assert_eq!(recode(&[[1], [4]]), [[1, 0], [4, 0]]);
    }
}

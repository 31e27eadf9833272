//! The columns, and the cells of one group of rows.

use parquet::data_type::ByteArray;
use rustc_hash::FxHashMap;

use crate::{BlockTime, Catalog, Header, Request};

type Number = fn(&Request, &Catalog, &Header) -> Option<u64>;
type Text = for<'a> fn(&Request, &'a Catalog, &'a Header) -> Option<&'a str>;

const TEXTS: [(&str, Text); 6] = [
    ("host", |_, _, header| header.host.name.as_deref()),
    ("kernel", |_, _, header| header.host.kernel.as_deref()),
    ("api", |request, _, _| Some(request.api.name())),
    ("op", |request, _, _| Some(request.op.name())),
    ("path", |request, catalog, _| Some(&catalog[request.file].path)),
    ("thread", |request, catalog, _| Some(&catalog[request.thread].name)),
];

const NUMBERS: [(&str, Number); 18] = [
    ("started_unix_ns", |_, _, header| header.started_unix_ns),
    ("due_ns", |request, _, _| request.due),
    ("submit_ns", |request, _, _| Some(request.submit)),
    ("accept_ns", |request, _, _| request.accept),
    ("complete_ns", |request, _, _| request.complete),
    ("reap_ns", |request, _, _| request.reap),
    ("latency_ns", |request, _, _| request.latency()),
    ("pid", |request, catalog, _| catalog[request.thread].pid.map(u64::from)),
    ("tid", |request, catalog, _| catalog[request.thread].tid.map(u64::from)),
    ("queue", |request, _, _| request.queue.map(|queue| queue.0.into())),
    ("batch", |request, _, _| Some(request.batch)),
    ("offset", |request, _, _| Some(request.offset)),
    ("length", |request, _, _| Some(request.length)),
    ("result", |request, _, _| request.result.map(|result| result as u64)),
    ("flags", |request, _, _| Some(request.flags.bits().into())),
    ("file_system_ns", |request, _, _| request.file_system_ns()),
    ("queue_ns", |request, _, _| request.block.map(BlockTime::queue_ns)),
    ("device_ns", |request, _, _| request.block.map(BlockTime::device_ns)),
];

/// After the numbers, so that no earlier column moves.
const LATER_TEXTS: [(&str, Text); 1] =
    [("container", |request, catalog, _| catalog[request.file].container.as_deref())];

/// Numbers that seldom repeat, for which a dictionary would be built in vain.
pub const ALL_DIFFERENT: [&str; 11] = [
    "due_ns",
    "submit_ns",
    "accept_ns",
    "complete_ns",
    "reap_ns",
    "latency_ns",
    "batch",
    "offset",
    "file_system_ns",
    "queue_ns",
    "device_ns",
];

/// Rows are taken apart this many at a time, so that they stay in the first-level cache.
const BLOCK: usize = 128;

pub fn schema() -> String {
    let text = |(name, _): &(&str, Text)| format!("optional binary {name} (STRING);");
    let numbers = NUMBERS.iter().map(|(name, _)| format!("optional int64 {name};"));
    let columns: String =
        TEXTS.iter().map(text).chain(numbers).chain(LATER_TEXTS.iter().map(text)).collect();
    format!("message request {{ {columns} }}")
}

/// The cells of one column.
#[derive(Clone, Default, PartialEq)]
pub struct Cells {
    /// For each row, 1 if it has a value and 0 if not.
    pub levels: Vec<i16>,
    /// Of a column of text, these are places in `texts`.
    pub values: Vec<i64>,
    pub texts: Vec<ByteArray>,
}

impl Cells {
    #[inline]
    fn extend(&mut self, cells: impl Iterator<Item = Option<u64>>) {
        self.levels.extend(cells.map(|cell| {
            if let Some(value) = cell {
                self.values.push(value as i64);
            }
            i16::from(cell.is_some())
        }));
    }

    /// The first cell alone, if every other is the same.
    pub fn constant(&self) -> Option<Self> {
        let is_constant = self.values.is_empty()
            || self.values.len() == self.levels.len()
                && self.values[1..] == self.values[..self.values.len() - 1];
        is_constant.then(|| Self {
            levels: self.levels.iter().copied().take(1).collect(),
            values: self.values.iter().copied().take(1).collect(),
            texts: self.texts.clone(),
        })
    }
}

/// A group of rows that is being filled.
#[derive(Default)]
pub struct Group {
    numbers: [Cells; NUMBERS.len()],
    /// Each with the places of its texts.
    texts: [(Cells, FxHashMap<String, u64>); TEXTS.len() + LATER_TEXTS.len()],
}

impl Group {
    pub fn rows(&self) -> usize {
        self.numbers[0].levels.len()
    }

    pub fn add(&mut self, requests: &[Request], catalog: &Catalog, header: &Header) {
        for rows in requests.chunks(BLOCK) {
            for (cells, (_, cell)) in self.numbers.iter_mut().zip(NUMBERS) {
                cells.extend(rows.iter().map(|row| cell(row, catalog, header)));
            }
            let columns = self.texts.iter_mut().zip(TEXTS.iter().chain(&LATER_TEXTS));
            for ((cells, places), (_, cell)) in columns {
                let mut texts = std::mem::take(&mut cells.texts);
                let mut last: Option<(&str, u64)> = None;
                cells.extend(rows.iter().map(|row| {
                    let text = cell(row, catalog, header)?;
                    if last.is_none_or(|(same, _)| !std::ptr::eq(same, text)) {
                        let place = places.get(text).copied().unwrap_or_else(|| {
                            texts.push(text.into());
                            *places.entry(text.into()).or_insert(texts.len() as u64 - 1)
                        });
                        last = Some((text, place));
                    }
                    last.map(|(_, place)| place)
                }));
                cells.texts = texts;
            }
        }
    }

    /// In the schema's order.
    pub fn columns(&self) -> impl Iterator<Item = &Cells> {
        let texts = self.texts.iter().map(|(cells, _)| cells);
        texts.clone().take(TEXTS.len()).chain(&self.numbers).chain(texts.skip(TEXTS.len()))
    }

    /// Keeps its memory for the next group.
    pub fn clear(&mut self) {
        for (cells, places) in &mut self.texts {
            cells.texts.clear();
            places.clear();
        }
        for cells in self.texts.iter_mut().map(|(cells, _)| cells).chain(&mut self.numbers) {
            cells.levels.clear();
            cells.values.clear();
        }
    }
}

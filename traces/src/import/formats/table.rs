//! The formats that are tables, whose header row may name the columns in any order.

use super::table_row::TableRow;
use super::{own_csv, published};
use crate::export::csv::COLUMNS;
use crate::import::Format;
use crate::import::cells::Bad;
use crate::import::names::Names;
use crate::import::parser::{Item, LineParser};

fn columns(format: Format) -> &'static [&'static str] {
    if format == Format::Csv { &COLUMNS } else { published::columns(format) }
}

fn plain(name: &[u8]) -> Vec<u8> {
    name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase).collect()
}

pub struct Table {
    format: Format,
    row: TableRow,
    block_size: u64,
}

impl Table {
    pub fn new(format: Format, delimiter: u8, block_size: u64) -> Self {
        Self { format, row: TableRow::new(delimiter, columns(format).len()), block_size }
    }

    /// Where each of the format's columns is named in the latest line.
    fn named_places(&self) -> Vec<Option<usize>> {
        let found: Vec<_> =
            (0..self.row.cells.len()).map(|index| plain(self.row.cells.get(index))).collect();
        let place = |names: &&str| {
            found
                .iter()
                .position(|cell| names.split('|').any(|name| plain(name.as_bytes()) == *cell))
        };
        columns(self.format).iter().map(place).collect()
    }

    fn first_missing(&self, places: &[Option<usize>]) -> Option<usize> {
        let is_required =
            |index: usize| self.format != Format::Csv || own_csv::REQUIRED.contains(&index);
        (0..places.len()).find(|&index| places[index].is_none() && is_required(index))
    }

    fn take_as_header(&mut self) -> bool {
        let places = self.named_places();
        let is_header = self.first_missing(&places).is_none();
        if is_header {
            self.row.places = places.into_iter().map(|place| place.unwrap_or(usize::MAX)).collect();
            self.row.width = Some(self.row.cells.len());
        }
        is_header
    }
}

impl LineParser for Table {
    fn parse(&mut self, line: &[u8], names: &mut Names) -> Result<Option<Item>, Bad> {
        self.row.cells.split(line);
        let request = match self.format {
            Format::Csv => own_csv::request(&self.row, names).map(Some),
            format => published::request(&self.row, format, self.block_size, names),
        };
        match request {
            Err(_) if self.take_as_header() => Ok(None),
            request => Ok(request?.map(Item::request)),
        }
    }

    fn resembles(&mut self, line: &[u8]) -> bool {
        self.row.cells.split(line);
        match self.format {
            Format::Csv => own_csv::resembles(&self.row),
            format => published::resembles(&self.row, format),
        }
    }

    fn header_fault(&mut self, line: &[u8]) -> Option<Bad> {
        self.row.cells.split(line);
        let places = self.named_places();
        let missing = columns(self.format)[self.first_missing(&places)?].split('|').next()?;
        let is_moved =
            (0..).zip(&places).any(|(usual, place)| place.is_some_and(|place| place != usual));
        let is_own = self.format != Format::Csv || places[1].is_some();
        (is_moved && is_own && 2 * places.iter().flatten().count() > self.row.cells.len()).then(
            || {
                format!(
                    "it reads as {}, but its header has no column named {missing}; name one so",
                    self.format.name()
                )
            },
        )
    }

    fn has_header(&self) -> bool {
        self.row.width.is_some()
    }
}

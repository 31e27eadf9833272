//! The formats that are tables, whose header row may name the columns in any order.

use super::{own_csv, published};
use crate::export::csv::COLUMNS;
use crate::import::Format;
use crate::import::cells::{Bad, Cells, starts_as_number};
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
    cells: Cells,
    /// Where each of the format's columns is.
    places: Vec<usize>,
    /// How many cells the header row has, if there is one.
    width: Option<usize>,
    block_size: u64,
}

impl Table {
    pub fn new(format: Format, delimiter: u8, block_size: u64) -> Self {
        Self {
            format,
            cells: Cells::new(delimiter),
            places: (0..columns(format).len()).collect(),
            width: None,
            block_size,
        }
    }

    /// Where each of the format's columns is named in the latest line.
    fn named_places(&self) -> Vec<Option<usize>> {
        let found: Vec<_> =
            (0..self.cells.len()).map(|index| plain(self.cells.get(index))).collect();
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
            self.places = places.into_iter().map(|place| place.unwrap_or(usize::MAX)).collect();
            self.width = Some(self.cells.len());
        }
        is_header
    }

    #[inline]
    pub fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(self.places[column])
    }

    pub fn cells(&self) -> &Cells {
        &self.cells
    }

    pub fn width(&self) -> Option<usize> {
        self.width
    }

    pub fn usual_width(&self) -> usize {
        self.width.unwrap_or(self.places.len())
    }

    /// Whether a header row has named this column.
    pub fn has_named(&self, column: usize) -> bool {
        self.width.is_some() && self.places[column] != usize::MAX
    }

    /// Whether the row is no wider than the format, or else a header row has told the format.
    pub fn fits(&self) -> bool {
        self.width.is_some() || self.cells.len() <= self.places.len()
    }

    pub fn check_width(&self) -> Result<(), Bad> {
        let (found, expected) = (self.cells.len(), self.usual_width());
        if found > expected {
            return Err(format!(
                "it has {found} cells and should have {expected}, as if two lines ran together"
            ));
        }
        Ok(())
    }

    pub fn is_number(&self, column: usize) -> bool {
        starts_as_number(self.cell(column))
    }
}

impl LineParser for Table {
    fn parse(&mut self, line: &[u8], names: &mut Names) -> Result<Option<Item>, Bad> {
        self.cells.split(line);
        let request = match self.format {
            Format::Csv => own_csv::request(self, names).map(Some),
            format => published::request(self, format, self.block_size, names),
        };
        match request {
            Err(_) if self.take_as_header() => Ok(None),
            request => Ok(request?.map(Item::request)),
        }
    }

    fn resembles(&mut self, line: &[u8]) -> bool {
        self.cells.split(line);
        match self.format {
            Format::Csv => own_csv::resembles(self),
            format => published::resembles(self, format),
        }
    }

    fn header_fault(&mut self, line: &[u8]) -> Option<Bad> {
        self.cells.split(line);
        let places = self.named_places();
        let missing = columns(self.format)[self.first_missing(&places)?].split('|').next()?;
        let is_moved =
            (0..).zip(&places).any(|(usual, place)| place.is_some_and(|place| place != usual));
        let is_own = self.format != Format::Csv || places[1].is_some();
        (is_moved && is_own && 2 * places.iter().flatten().count() > self.cells.len()).then(|| {
            format!(
                "it reads as {}, but its header has no column named {missing}; name one so",
                self.format.name()
            )
        })
    }

    fn has_header(&self) -> bool {
        self.width.is_some()
    }
}

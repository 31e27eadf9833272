//! The latest row of a table, by the format's own columns.

use crate::import::cells::{Bad, Cells, starts_as_number};

pub struct TableRow {
    pub cells: Cells,
    /// Where each of the format's columns is.
    pub places: Vec<usize>,
    /// How many cells the header row has, if there is one.
    pub width: Option<usize>,
}

impl TableRow {
    pub fn new(delimiter: u8, columns: usize) -> Self {
        Self { cells: Cells::new(delimiter), places: (0..columns).collect(), width: None }
    }

    #[inline]
    pub fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(self.places[column])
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

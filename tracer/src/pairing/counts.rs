//! What is counted as events go by, for the trace's notes and for a status line.

use std::collections::BTreeMap;

use iotape_traces::{Note, NoteKind};

use crate::status::Meter;
use crate::transport::wire::Unseen;

#[derive(Default)]
pub struct Counts {
    pub meter: Meter,
    notes: BTreeMap<NoteKind, u64>,
    /// The bytes that no request accounts for, by the code of their source.
    unseen: BTreeMap<u32, Unseen>,
}

impl Counts {
    pub fn add(&mut self, kind: NoteKind) {
        self.add_many(kind, 1);
    }

    pub fn add_many(&mut self, kind: NoteKind, times: u64) {
        *self.notes.entry(kind).or_default() += times;
    }

    pub fn take_notes(&mut self) -> Vec<Note> {
        let counted = std::mem::take(&mut self.notes);
        counted.into_iter().filter_map(|(kind, count)| kind.times(count)).collect()
    }

    pub fn add_unseen(&mut self, more: Unseen) {
        let nothing = Unseen { read: 0, written: 0, ..more };
        let total = self.unseen.entry(more.source as u32).or_insert(nothing);
        total.read += more.read;
        total.written += more.written;
    }

    pub fn take_unseen(&mut self) -> impl Iterator<Item = Unseen> + use<> {
        std::mem::take(&mut self.unseen).into_values()
    }
}

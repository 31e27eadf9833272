//! Totals for each file: one row under its latest name, however often it was opened or made again.

use rustc_hash::FxHashMap;

use super::totals::{MOST_TIMED, Totals};
use crate::{File, FileId, Identity, Op, Request};

const RENAME_EXCHANGE: u32 = 2;

/// A path, the container that it is in, and the device that it leads to.
type Name = (String, Option<String>, Option<(u32, u32)>);

/// One inode.
struct Life {
    /// The entry with its latest name, and that name's number.
    entry: FileId,
    name: usize,
    /// Once it is gone, this has been added to its name's past.
    totals: Option<Box<Totals>>,
    is_gone: bool,
}

#[derive(Default)]
struct Bearers {
    /// The latest inode to have the name.
    present: Option<usize>,
    /// All that have had it and are gone.
    past: Option<(FileId, Box<Totals>)>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    life: usize,
    name: usize,
}

#[derive(Default)]
pub(super) struct ByFile {
    entries: Vec<Entry>,
    lives: Vec<Life>,
    identities: FxHashMap<Result<Identity, usize>, usize>,
    numbers: FxHashMap<Name, usize>,
    names: Vec<Bearers>,
    timed: usize,
}

impl ByFile {
    /// Takes an entry just before its first request, which does `op`.
    pub fn define(&mut self, id: FileId, file: &File, op: Op) {
        let device = file.identity.map(|identity| identity.device);
        let name = *self
            .numbers
            .entry((file.path.clone(), file.container.clone(), device))
            .or_insert(self.names.len());
        self.names.resize_with(self.names.len().max(name + 1), Bearers::default);
        let life = *self.identities.entry(file.identity.ok_or(name)).or_insert(self.lives.len());
        if life == self.lives.len() {
            self.lives.push(Life { entry: id, name, totals: None, is_gone: false });
            // Where creates are not recorded, an empty file under a name in use has been made again.
            let is_made_again = !op.names() && file.size == Some(0);
            if let Some(before) = self.names[name].present.replace(life).filter(|_| is_made_again) {
                self.end(before);
            }
        }
        self.entries.resize(self.entries.len().max(id.0 as usize + 1), Entry::default());
        self.entries[id.0 as usize] = Entry { life, name };
    }

    #[inline]
    pub fn add(&mut self, request: &Request, latency: Option<u64>) {
        let Entry { life, name } = self.entries[request.file.0 as usize];
        if request.op == Op::Rename {
            self.rename(life, request.file, name, request.op_flags & RENAME_EXCHANGE != 0);
        }
        let own = &mut self.lives[life];
        let totals = match own.is_gone {
            false => own.totals.get_or_insert_with(|| fresh(&mut self.timed)),
            true => {
                let past = &mut self.names[own.name].past;
                &mut past.get_or_insert_with(|| (own.entry, fresh(&mut self.timed))).1
            }
        };
        totals.add(request, latency);
        if request.op == Op::Unlink && self.lives[life].name == name {
            self.end(life);
        }
    }

    /// A number that every opening of one file has.
    #[inline]
    pub fn inode_of(&self, id: FileId) -> usize {
        self.entries[id.0 as usize].life
    }

    /// An entry that stands for every file with this one's latest name.
    pub fn namesake(&self, id: FileId) -> FileId {
        let own = &self.lives[self.inode_of(id)];
        let bearers = &self.names[own.name];
        let present = bearers.present.map(|life| self.lives[life].entry);
        present.or(bearers.past.as_ref().map(|past| past.0)).unwrap_or(own.entry)
    }

    fn rename(&mut self, life: usize, entry: FileId, name: usize, is_exchange: bool) {
        self.names[self.lives[life].name].present.take_if(|present| *present == life);
        match self.names[name].present.replace(life) {
            Some(other) if is_exchange => {
                self.lives[other].entry = self.lives[life].entry;
                self.lives[other].name = self.lives[life].name;
                self.names[self.lives[life].name].present = Some(other);
            }
            Some(replaced) => self.end(replaced),
            None => {}
        }
        self.lives[life].entry = entry;
        self.lives[life].name = name;
    }

    fn end(&mut self, life: usize) {
        let own = &mut self.lives[life];
        let bearers = &mut self.names[own.name];
        bearers.present.take_if(|present| *present == life);
        own.is_gone = true;
        match (own.totals.take(), &mut bearers.past) {
            (Some(totals), Some((_, past))) => {
                let timed = |totals: &Totals| usize::from(totals.latency.is_some());
                self.timed -= timed(past) + timed(&totals);
                past.merge(&totals);
                self.timed += timed(past);
            }
            (totals, past @ None) => *past = totals.map(|totals| (own.entry, totals)),
            (None, Some(_)) => {}
        }
    }

    /// The busiest first.
    pub fn ranked(mut self) -> Vec<(FileId, Totals)> {
        for name in 0..self.names.len() {
            if let Some(present) = self.names[name].present {
                self.end(present);
            }
        }
        let others = self.lives.into_iter().filter_map(|life| Some((life.entry, life.totals?)));
        let rows = self.names.into_iter().filter_map(|bearers| bearers.past).chain(others);
        let mut ranked: Vec<_> = rows.map(|(id, totals)| (id, *totals)).collect();
        ranked.sort_by_key(|(id, totals)| (std::cmp::Reverse(totals.requests), *id));
        ranked
    }
}

fn fresh(timed: &mut usize) -> Box<Totals> {
    let has_room = *timed < MOST_TIMED;
    *timed += usize::from(has_room);
    Box::new(if has_room { Totals::timed() } else { Totals::default() })
}

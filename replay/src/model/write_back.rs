//! Dirty pages, and the sweeps that write them: for a sync, as they grow old, or as they grow many.

use std::ops::Range;

use indexmap::IndexMap;
use iotape_traces::Op;
use rustc_hash::FxBuildHasher;
use slab::Slab;

use super::agenda::{Agenda, Chore, Event};
use super::device::{Device, Direction};
use super::inodes::{ALL_PAGES, Inode, PAGE};
use super::journal::Change;

/// Linux's defaults. Writers are held midway between `dirty_background_ratio` and `dirty_ratio`.
const EXPIRY_NS: u64 = 30_000_000_000;
const PERIOD_NS: u64 = 5_000_000_000;
const BACKGROUND_PERCENT: u64 = 10;
const THROTTLED_PERCENT: u64 = 15;
/// A trace does not say how much memory its machine had.
const USUAL_MEMORY: u64 = 16 << 30;
/// About how many writes a sweep keeps at the disk: for a request, and in the background.
const DEPTH: u32 = 64;
const BACKGROUND_DEPTH: u32 = 16;

/// The request that a sweep is for.
#[derive(Clone, Copy)]
pub struct Purpose {
    pub ticket: u32,
    pub inode: usize,
    /// The sync that follows, if any does.
    pub sync: Option<Op>,
    pub waits_for_writes: bool,
}

pub struct Sweep {
    pub purpose: Option<Purpose>,
    /// What is left: the files, and the pages of the last of them.
    inodes: Vec<usize>,
    pages: Range<u64>,
    written_at: u64,
    /// The files that it has found blocks for.
    pub placed: Vec<(usize, Change)>,
}

pub struct WriteBack {
    sweeps: Slab<Sweep>,
    /// The files that have dirty pages, and since when.
    dirtied: IndexMap<usize, u64, FxBuildHasher>,
    dirty_pages: u64,
    memory_pages: u64,
    is_timed: bool,
    is_sweeping_behind: bool,
    throttled: Vec<u32>,
}

fn count_in(inode: &Inode, pages: &Range<u64>) -> u64 {
    inode
        .dirty
        .overlapping(pages)
        .map(|run| run.end.min(pages.end) - run.start.max(pages.start))
        .sum()
}

impl WriteBack {
    pub fn new(memory: Option<u64>) -> Self {
        Self {
            sweeps: Slab::new(),
            dirtied: IndexMap::default(),
            dirty_pages: 0,
            memory_pages: memory.unwrap_or(USUAL_MEMORY) / PAGE,
            is_timed: false,
            is_sweeping_behind: false,
            throttled: Vec::new(),
        }
    }

    fn is_over(&self, percent: u64) -> bool {
        self.dirty_pages > self.memory_pages * percent / 100
    }

    pub fn dirty(
        &mut self,
        index: usize,
        inode: &mut Inode,
        pages: Range<u64>,
        agenda: &mut Agenda,
    ) {
        let new = pages.end - pages.start - count_in(inode, &pages);
        if new == 0 {
            return;
        }
        self.dirty_pages += new;
        inode.dirty.insert(pages);
        self.dirtied.entry(index).or_insert(agenda.now);
        if !std::mem::replace(&mut self.is_timed, true) {
            agenda.add_chore(agenda.now + PERIOD_NS, Chore::ExpireDirtyPages);
        }
        self.relieve(agenda);
    }

    /// Ends a write at `time`, or once few enough pages are dirty.
    pub fn end_write(&mut self, ticket: u32, time: u64, agenda: &mut Agenda) {
        match self.is_over(THROTTLED_PERCENT) {
            true => self.throttled.push(ticket),
            false => agenda.add(time, Event::Done(ticket)),
        }
    }

    /// Some pages need writing no more.
    pub fn clean(
        &mut self,
        index: usize,
        inode: &mut Inode,
        pages: Range<u64>,
        agenda: &mut Agenda,
    ) {
        if inode.dirty.is_empty() || pages.is_empty() {
            return;
        }
        self.dirty_pages -= count_in(inode, &pages);
        inode.dirty.remove(pages);
        if inode.dirty.is_empty() {
            self.dirtied.swap_remove(&index);
        }
        if !self.is_over(THROTTLED_PERCENT) {
            for ticket in self.throttled.drain(..) {
                agenda.add(agenda.now, Event::Done(ticket));
            }
        }
    }

    fn begin(
        &mut self,
        time: u64,
        purpose: Option<Purpose>,
        inodes: Vec<usize>,
        pages: Range<u64>,
        agenda: &mut Agenda,
    ) {
        let sweep = Sweep { purpose, inodes, pages, written_at: time, placed: Vec::new() };
        agenda.add_chore(time, Chore::Sweep(self.sweeps.insert(sweep) as u32));
    }

    /// Writes some pages of a request's file, from `time` on.
    pub fn sweep_file(
        &mut self,
        time: u64,
        purpose: Purpose,
        pages: Range<u64>,
        agenda: &mut Agenda,
    ) {
        self.begin(time, Some(purpose), vec![purpose.inode], pages, agenda);
    }

    pub fn sweep_all(&mut self, purpose: Purpose, agenda: &mut Agenda) {
        self.begin(
            agenda.now,
            Some(purpose),
            self.dirtied.keys().copied().collect(),
            ALL_PAGES,
            agenda,
        );
    }

    fn sweep_behind(&mut self, dirtied_by: u64, agenda: &mut Agenda) {
        if !std::mem::replace(&mut self.is_sweeping_behind, true) {
            let mut old = Vec::new();
            for (&index, since) in
                self.dirtied.iter_mut().filter(|(_, since)| **since <= dirtied_by)
            {
                // What is dirtied during the sweep is young.
                *since = agenda.now;
                old.push(index);
            }
            self.begin(agenda.now, None, old, ALL_PAGES, agenda);
        }
    }

    fn relieve(&mut self, agenda: &mut Agenda) {
        if self.is_over(BACKGROUND_PERCENT) {
            self.sweep_behind(agenda.now, agenda);
        }
    }

    /// The commands and bytes that it would take to clean all.
    pub fn backlog(&self, inodes: &[Inode], largest: u64) -> [u64; 2] {
        let runs = self.dirtied.keys().flat_map(|&index| inodes[index].dirty.iter());
        [
            runs.map(|run| (run.end - run.start).div_ceil(largest / PAGE)).sum(),
            self.dirty_pages * PAGE,
        ]
    }

    pub fn expire(&mut self, agenda: &mut Agenda) {
        self.is_timed = !self.dirtied.is_empty();
        if self.is_timed {
            agenda.add_chore(agenda.now + PERIOD_NS, Chore::ExpireDirtyPages);
            self.sweep_behind(agenda.now.saturating_sub(EXPIRY_NS), agenda);
        }
    }

    /// Takes a sweep further, and gives it up once it is over.
    pub fn step(
        &mut self,
        id: u32,
        inodes: &mut [Inode],
        agenda: &mut Agenda,
        device: &mut Device,
    ) -> Option<Sweep> {
        let now = agenda.now;
        let purpose = self.sweeps[id as usize].purpose;
        let mut room = if purpose.is_some() { DEPTH } else { BACKGROUND_DEPTH };
        let mut first_end = u64::MAX;
        loop {
            let sweep = &mut self.sweeps[id as usize];
            let Some(&index) = sweep.inodes.last() else { break };
            let inode = &mut inodes[index];
            // What is appended meanwhile is not for this sweep.
            let Range { start, end } = sweep.pages;
            sweep.pages.end = end.min(inode.size.div_ceil(PAGE)).max(start);
            let next = inode.dirty.overlapping(&sweep.pages).next();
            let Some(run) = next.filter(|run| run.start.max(start) < sweep.pages.end) else {
                sweep.written_at = sweep.written_at.max(inode.written_at);
                sweep.inodes.pop();
                sweep.pages = ALL_PAGES;
                continue;
            };
            if room == 0 {
                agenda.add_chore(first_end, Chore::Sweep(id));
                return None;
            }
            room -= 1;
            let start = run.start.max(start);
            let end = run.end.min(sweep.pages.end).min(start + device.model.largest / PAGE);
            sweep.pages.start = end;
            if let Some(change) = inode.unplaced
                && sweep.placed.last() != Some(&(index, change))
            {
                sweep.placed.push((index, change));
            }
            let served = device.transfer(now, Direction::Write, index, start * PAGE..end * PAGE);
            first_end = first_end.min(served.end);
            inode.written_at = inode.written_at.max(served.end);
            self.clean(index, inode, start..end, agenda);
            if inode.dirty.is_empty() {
                inode.unplaced = None;
            }
        }
        let written_at = self.sweeps[id as usize].written_at;
        if written_at > now && purpose.is_none_or(|own| own.waits_for_writes) {
            agenda.add_chore(written_at, Chore::Sweep(id));
            return None;
        }
        let sweep = self.sweeps.remove(id as usize);
        if purpose.is_none() {
            self.is_sweeping_behind = false;
            self.relieve(agenda);
        }
        Some(sweep)
    }
}

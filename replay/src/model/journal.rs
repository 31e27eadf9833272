//! What makes a change durable: a commit of the journal, as jbd2 makes them, or a flush alone. There is one
//! of each at a time, and it serves all who were waiting when it began.

use super::agenda::{Agenda, Chore, Event};
use super::device::{Device, Direction};
use super::disk::DiskModel;

const COMMIT_EVERY_NS: u64 = 5_000_000_000;
const BLOCK: u64 = 4 << 10;
/// The file number of the journal's own writes.
const JOURNAL: usize = usize::MAX;

/// The most that a transaction has changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// A file's size or times.
    Inode,
    /// Also bitmaps, and a group's descriptor or a folder.
    Blocks,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Pause(u64),
    /// A descriptor, and the blocks that changed.
    WriteBody,
    WriteRecord,
    Flush,
}

fn steps_on(model: &DiskModel) -> Vec<Step> {
    let steps = [
        (Step::Pause(model.journal_ns), model.journal_ns > 0),
        (Step::WriteBody, model.journal_writes == 2),
        (Step::Flush, model.journal_flushes >= 1),
        (Step::WriteRecord, model.journal_writes >= 1),
        (Step::Flush, model.journal_flushes == 2 && !model.has_fua),
    ];
    steps.into_iter().filter_map(|(step, is_made)| is_made.then_some(step)).collect()
}

struct Waiter {
    ticket: u32,
    transaction: u64,
    /// Whether it came too late for that commit's first flush.
    needs_flush: bool,
}

pub struct Journal {
    steps: Vec<Step>,
    /// The open transaction, and when it was first changed. All before it are committed, or being so.
    running: u64,
    changed_at: Option<u64>,
    /// How much has changed in it, and in the one before.
    changed: Change,
    committing: Change,
    is_timed: bool,
    is_due: bool,
    /// While the one before it is being committed: the next step.
    next_step: Option<usize>,
    waiters: Vec<Waiter>,
    /// What is to follow the flush that is under way, and the next.
    flushing: Vec<Event>,
    next_flush: Vec<Event>,
    /// How many flushes were asked for.
    pub flush_calls: u64,
}

impl Journal {
    pub fn on(model: &DiskModel) -> Self {
        Self {
            steps: steps_on(model),
            running: 1,
            changed_at: None,
            changed: Change::Inode,
            committing: Change::Inode,
            is_timed: false,
            is_due: false,
            next_step: None,
            waiters: Vec::new(),
            flushing: Vec::new(),
            next_flush: Vec::new(),
            flush_calls: 0,
        }
    }

    /// Some metadata changes. Gives the transaction that has the change.
    #[inline]
    pub fn change(&mut self, change: Change, agenda: &mut Agenda) -> u64 {
        self.changed = self.changed.max(change);
        if self.changed_at.is_none() {
            if !std::mem::replace(&mut self.is_timed, true) {
                agenda.add_chore(agenda.now + COMMIT_EVERY_NS, Chore::ExpireTransaction);
            }
            self.changed_at = Some(agenda.now);
        }
        self.running
    }

    /// The last that has any change.
    pub fn latest(&self) -> u64 {
        self.running - u64::from(self.changed_at.is_none())
    }

    /// Ends a request once a transaction is committed, and if it `has_data`, once a flush has followed that too.
    pub fn sync(
        &mut self,
        ticket: u32,
        transaction: u64,
        has_data: bool,
        agenda: &mut Agenda,
        device: &mut Device,
    ) {
        if transaction == self.running {
            self.waiters.push(Waiter { ticket, transaction, needs_flush: false });
            self.is_due = true;
            self.begin_if_due(agenda, device);
        } else if let Some(next) = self.next_step
            && transaction + 1 == self.running
        {
            let needs_flush = has_data && self.steps[..next].contains(&Step::Flush);
            self.waiters.push(Waiter { ticket, transaction, needs_flush });
        } else if has_data {
            self.flush_calls += 1;
            self.flush(Event::Done(ticket), agenda, device);
        } else {
            agenda.add(agenda.now, Event::Done(ticket));
        }
    }

    fn flush(&mut self, then: Event, agenda: &mut Agenda, device: &mut Device) {
        if device.model.flush.p50_ns == 0 {
            return agenda.add(agenda.now, then);
        }
        self.next_flush.push(then);
        if self.flushing.is_empty() {
            self.end_flush(agenda, device);
        }
    }

    pub fn end_flush(&mut self, agenda: &mut Agenda, device: &mut Device) {
        for event in self.flushing.drain(..) {
            agenda.add(agenda.now, event);
        }
        std::mem::swap(&mut self.flushing, &mut self.next_flush);
        if !self.flushing.is_empty() {
            agenda.add_chore(device.flush(agenda.now), Chore::EndFlush);
        }
    }

    fn begin_if_due(&mut self, agenda: &mut Agenda, device: &mut Device) {
        if self.is_due && self.next_step.is_none() {
            self.is_due = false;
            self.changed_at = None;
            self.committing = std::mem::replace(&mut self.changed, Change::Inode);
            self.running += 1;
            self.next_step = Some(0);
            self.step(agenda, device);
        }
    }

    pub fn step(&mut self, agenda: &mut Agenda, device: &mut Device) {
        let Some(next) = self.next_step else { return };
        self.next_step = Some(next + 1);
        let now = agenda.now;
        match self.steps.get(next) {
            Some(Step::Pause(time)) => agenda.add_chore(now + time, Chore::StepJournal),
            Some(step @ (Step::WriteBody | Step::WriteRecord)) => {
                let bytes = BLOCK
                    * match (step, self.committing) {
                        (Step::WriteBody, Change::Inode) => 2,
                        (Step::WriteBody, Change::Blocks) => 5,
                        _ => 1,
                    };
                let served = device.transfer(now, Direction::Write, JOURNAL, 0..bytes);
                agenda.add_chore(served.end, Chore::StepJournal);
            }
            Some(Step::Flush) => self.flush(Event::Storage(Chore::StepJournal), agenda, device),
            None => {
                self.next_step = None;
                let running = self.running;
                for waiter in
                    Vec::from_iter(self.waiters.extract_if(.., |own| own.transaction < running))
                {
                    self.sync(waiter.ticket, 0, waiter.needs_flush, agenda, device);
                }
                self.begin_if_due(agenda, device);
            }
        }
    }

    /// Commits a transaction that has been open too long.
    pub fn expire(&mut self, agenda: &mut Agenda, device: &mut Device) {
        match self.changed_at.map(|since| since + COMMIT_EVERY_NS) {
            Some(due) if due > agenda.now => {
                return agenda.add_chore(due, Chore::ExpireTransaction);
            }
            Some(_) => self.is_due = true,
            None => {}
        }
        self.is_timed = false;
        self.begin_if_due(agenda, device);
    }
}

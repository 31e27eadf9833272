//! The requests that are in flight, and who is waiting for each.

use std::collections::BTreeMap;
use std::sync::Arc;

use iotape_traces::{Api, FileId, Flags, Request, RequestId, Result};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::agenda::{Agenda, Event};
use super::output::Output;
use super::storage::Storage;
use crate::plan::assignment::QueuePlan;
use crate::run::cue::Marks;

/// What a result's rows keep of their recorded flags.
const KEPT: Flags =
    Flags::COPIES.union(Flags::STAND_IN).union(Flags::LINKED).union(Flags::AFTER_LINK);

/// Requests that go one after another: io_uring's links, and what glibc's POSIX AIO does to one file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Chain {
    Links(usize),
    Posix(FileId),
}

/// Whose end a request's is taken for.
pub enum Ending {
    Unmarked,
    Own(Arc<Marks>),
    /// That of the one that ended first in the recording, among those on its queue.
    Ranked((u64, u64), Arc<Marks>),
}

/// How a request is made.
pub struct Call {
    pub post: usize,
    pub slot: Option<usize>,
    /// When the kernel is done with it on a CPU, and whether its thread then waits for its end.
    pub returns_at: u64,
    pub blocks: bool,
    pub ending: Ending,
}

struct Ticket {
    id: RequestId,
    row: Request,
    call: Call,
    chain: Option<Chain>,
    follower: Option<u32>,
}

#[derive(Default)]
struct Queue {
    room: u32,
    ranked: BTreeMap<(u64, u64), Arc<Marks>>,
    held_up: Vec<usize>,
}

/// What follows from a request's end.
pub struct Ended {
    pub marks: Option<Arc<Marks>>,
    /// The post that was in its call.
    pub caller: Option<usize>,
    /// Those that found its queue full.
    pub held_up: Vec<usize>,
}

pub struct Requests {
    tickets: Slab<Ticket>,
    queues: Vec<Queue>,
    /// The last of each.
    chains: FxHashMap<Chain, u32>,
}

/// What the result shows of a row that has begun.
#[inline]
fn shown(row: &Request) -> Request {
    let mut shown = *row;
    shown.flags &= KEPT | Flags::CACHE_HIT | Flags::CACHE_MISS;
    shown.complete = None;
    shown.reap = None;
    shown.result = None;
    shown.delivery = None;
    shown.reap_minimum = 0;
    shown
}

impl Requests {
    pub fn new(slots: &[QueuePlan]) -> Self {
        let queues = slots.iter().map(|slot| Queue { room: slot.depth, ..Queue::default() });
        Self { tickets: Slab::new(), queues: queues.collect(), chains: FxHashMap::default() }
    }

    /// If it has not, the post is among the [held up](Ended::held_up) of its next end.
    #[inline]
    pub fn has_room(&mut self, slot: usize, post: usize) -> bool {
        let queue = &mut self.queues[slot];
        if queue.room == 0 && !queue.held_up.contains(&post) {
            queue.held_up.push(post);
        }
        queue.room > 0
    }

    #[inline]
    pub fn submit(
        &mut self,
        mut row: Request,
        mut call: Call,
        storage: &mut Storage,
        output: &mut Output,
        agenda: &mut Agenda,
    ) {
        if let Some(slot) = call.slot {
            self.queues[slot].room -= 1;
            if let Ending::Ranked(rank, marks) = &call.ending {
                self.queues[slot].ranked.insert(*rank, Arc::clone(marks));
            }
        } else if let Ending::Ranked(_, marks) = call.ending {
            call.ending = Ending::Own(marks);
        }
        let chain = match row.api {
            Api::Posix => Some(Chain::Posix(row.file)),
            _ => row
                .flags
                .intersects(Flags::LINKED | Flags::AFTER_LINK)
                .then_some(Chain::Links(call.post)),
        };
        let ticket = self.tickets.vacant_key() as u32;
        let before = chain.and_then(|chain| self.chains.insert(chain, ticket));
        row.submit = agenda.now;
        row.accept = (!call.blocks).then_some(call.returns_at);
        let mut begun = row;
        match before {
            Some(before) if row.api == Api::Posix || row.flags.contains(Flags::AFTER_LINK) => {
                self.tickets[before as usize].follower = Some(ticket);
                begun.flags &= KEPT;
                begun.block = None;
            }
            _ => {
                storage.begin(ticket, &mut row, agenda);
                begun = row;
            }
        }
        let id = output.begin(&shown(&begun));
        self.tickets.insert(Ticket { id, row, call, chain, follower: None });
    }

    /// Storage is done with one. It is `None` if the kernel still has work to do on it.
    #[inline]
    pub fn end(
        &mut self,
        key: u32,
        storage: &mut Storage,
        output: &mut Output,
        agenda: &mut Agenda,
    ) -> Result<Option<Ended>> {
        let now = agenda.now;
        let returns_at = self.tickets[key as usize].call.returns_at;
        if returns_at > now {
            agenda.add(returns_at, Event::Done(key));
            return Ok(None);
        }
        let Ticket { id, row, call, chain, follower } = self.tickets.remove(key as usize);
        let mut whole = shown(&row);
        whole.accept.get_or_insert(now);
        whole.reap = Some(now);
        whole.result = row.result.or(Some(if row.op.transfers() { row.length as i64 } else { 0 }));
        output.end(id, &whole, now)?;
        if let Some(follower) = follower {
            storage.begin(follower, &mut self.tickets[follower as usize].row, agenda);
        } else if let Some(chain) = chain
            && self.chains.get(&chain) == Some(&key)
        {
            self.chains.remove(&chain);
        }
        let mut ended =
            Ended { marks: None, caller: call.blocks.then_some(call.post), held_up: Vec::new() };
        let mut queue = call.slot.map(|slot| &mut self.queues[slot]);
        if let Some(queue) = &mut queue {
            queue.room += 1;
            ended.held_up = std::mem::take(&mut queue.held_up);
        }
        ended.marks = match call.ending {
            Ending::Unmarked => None,
            Ending::Own(marks) => Some(marks),
            Ending::Ranked(..) => {
                queue.and_then(|queue| queue.ranked.pop_first()).map(|(_, marks)| marks)
            }
        };
        Ok(Some(ended))
    }
}

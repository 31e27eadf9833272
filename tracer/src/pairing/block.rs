//! Ties bios to the requests that waited for them, and divides their time into queue and device.
//!
//! A direct bio names its request. Any other belongs to what its thread is doing, if that is one thing;
//! and a journal's, to every sync that is then waiting on its disk.

use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};

use iotape_traces::{Api, BlockTime, Delay, Flags, Op, Request, RequestId};
use rustc_hash::FxHashMap;

use super::files::Entry;
use crate::transport::message::Stamp;
use crate::transport::wire::{
    BIO_FLUSHES, BIO_FOR_SYNCS, BIO_REMAPPED, BIO_WRITES, DirectStep, QueuedBio, STACKED, ServedBio,
};

/// Beyond this many, the oldest requests and bios are taken to have ended unseen.
const MOST_FOLLOWED: usize = 1 << 18;

/// Gives a bit for the place of each probed disk that some files' device lies on.
pub type Locator = Box<dyn Fn((u32, u32)) -> u32 + Send + Sync + UnwindSafe + RefUnwindSafe>;

/// The union of stretches of time that come in the order of their ends.
#[derive(Default)]
struct Union {
    earlier: Vec<Range<u64>>,
    last: Range<u64>,
}

impl Union {
    fn add(&mut self, mut new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        while !self.last.is_empty() && self.last.end >= new.start {
            new = new.start.min(self.last.start)..new.end.max(self.last.end);
            self.last = self.earlier.pop().unwrap_or_default();
        }
        let before = std::mem::replace(&mut self.last, new);
        self.earlier.extend(Some(before).filter(|before| !before.is_empty()));
    }

    fn length(&self) -> u64 {
        self.earlier.iter().chain([&self.last]).map(|range| range.end - range.start).sum()
    }
}

/// What is known of one request's bios.
#[derive(Default)]
struct Tie {
    began: u64,
    /// The probed disks that its file is on.
    places: u32,
    is_read: bool,
    is_direct: bool,
    /// Whether it ends only after all of its bios, as read-ahead does not.
    awaits_all: bool,
    in_block: Union,
    at_device: Union,
    pending: u32,
    /// The bytes that it gave to a stacked device, and those that were seen beneath that.
    stacked_bytes: Option<u64>,
    bytes_beneath: u64,
    is_unsure: bool,
}

impl Tie {
    fn at_device(&mut self, issued: u64, now: u64) {
        self.at_device.add(issued.max(self.began)..now);
    }

    fn served(&mut self, bio: &Bio, issued: u64, now: u64, is_over: bool) {
        if bio.place & STACKED == 0 {
            match issued >= bio.queued {
                true => self.at_device(issued, now),
                false => self.is_unsure |= bio.flags & BIO_FLUSHES == 0,
            }
        }
        if !is_over {
            return;
        }
        self.in_block.add(bio.queued.max(self.began)..now);
        match (bio.place & STACKED != 0, bio.flags & BIO_REMAPPED != 0) {
            (true, false) => *self.stacked_bytes.get_or_insert(0) += bio.bytes,
            (false, true) => self.bytes_beneath += bio.bytes,
            _ => {}
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Request(RequestId),
    Syncs,
}

#[derive(Clone, Copy)]
struct Bio {
    owner: Owner,
    queued: u64,
    bytes: u64,
    place: u8,
    flags: u32,
}

/// What a thread is doing.
#[derive(Default)]
struct Context {
    fault: Option<RequestId>,
    batch: Option<u64>,
    /// The requests of its call, each with its inode's number and its bytes.
    call: Vec<(RequestId, u64, Range<u64>)>,
    /// Whose its reads are, and whose its writes.
    turn: [Option<RequestId>; 2],
    /// The owner of the last bio that it gave to a stacked device.
    passing_on: Option<Owner>,
}

#[derive(Default)]
pub struct Block {
    /// `None` unless some disk is probed.
    locator: Option<Locator>,
    places: FxHashMap<(u32, u32), u32>,
    ties: FxHashMap<RequestId, Tie>,
    syncs: Vec<RequestId>,
    /// By address. Those that a flush may serve are listed apart.
    bios: FxHashMap<u64, Bio>,
    flushing: Vec<u64>,
    contexts: FxHashMap<u32, Context>,
    /// Times in which the kernel skipped a probe.
    skips: Vec<Range<u64>>,
    pub untied: u64,
    pub undivided: u64,
}

impl Block {
    pub fn new(locator: Option<Locator>) -> Self {
        Self { locator, ..Self::default() }
    }

    /// A request has begun. `is_in_hand` says that the thread is now working on it.
    #[inline]
    pub fn opened(
        &mut self,
        at: Stamp,
        id: RequestId,
        request: &Request,
        file: Entry,
        is_in_hand: bool,
    ) {
        let Some(locator) = &self.locator else { return };
        let places = match request.op {
            Op::Sync => u32::MAX,
            _ => *self.places.entry(file.device).or_insert_with(|| locator(file.device)),
        };
        if self.ties.len() >= MOST_FOLLOWED {
            self.ties.retain(|old, _| id.0 - old.0 < MOST_FOLLOWED as u64 / 2);
            self.syncs.retain(|old| self.ties.contains_key(old));
        }
        let is_fault = request.api == Api::Mmap && request.op.transfers();
        let is_direct = file.is_direct && request.op.transfers() && !is_fault;
        let asks_for_sync = request.op_flags as i32 & (libc::RWF_DSYNC | libc::RWF_SYNC) != 0;
        let syncs = request.op.syncs() && request.op != Op::SyncRange
            || request.op == Op::Write && !is_fault && (file.is_synced || asks_for_sync);
        self.syncs.extend(syncs.then_some(id));
        let is_read = request.op == Op::Read;
        let awaits_all = is_direct || syncs;
        self.ties.insert(
            id,
            Tie { began: at.time, places, is_read, is_direct, awaits_all, ..Tie::default() },
        );

        let context = self.contexts.entry(at.tid).or_default();
        if is_fault {
            context.fault = Some(id);
        } else if is_in_hand || context.batch == Some(request.batch) {
            context.add(id, request, file);
        }
    }

    /// A helper of the C library takes up a request.
    pub fn works_for(&mut self, tid: u32, id: RequestId) {
        if self.locator.is_some() {
            self.contexts.entry(tid).or_default().turn = [Some(id); 2];
        }
    }

    /// A thread's call has submitted all that it will.
    pub fn accepted(&mut self, tid: u32) {
        if let Some(context) = self.contexts.get_mut(&tid) {
            context.batch = None;
            context.turn = [None; 2];
            context.call.clear();
        }
    }

    pub fn thread_gone(&mut self, tid: u32) {
        self.contexts.remove(&tid);
    }

    pub fn turn(&mut self, tid: u32, turn: DirectStep) {
        if let Some(context) = self.contexts.get_mut(&tid) {
            context.reaches(turn.inode, turn.offset);
        }
    }

    /// `named` is the request that the bio names, if it names one.
    pub fn queued(&mut self, at: Stamp, new: &QueuedBio, named: Option<RequestId>) {
        let flags = u32::from(new.flags);
        let parent = self.bios.get(&new.parent).copied();
        let context = self.contexts.entry(at.tid).or_default();
        let is_open = |id: &RequestId| self.ties.contains_key(id);
        let owner = match flags {
            _ if new.parent != 0 => parent.map(|parent| parent.owner),
            flags if flags & BIO_FOR_SYNCS != 0 => Some(Owner::Syncs),
            flags if flags & BIO_REMAPPED != 0 => context.passing_on,
            _ => {
                let in_hand = context
                    .fault
                    .filter(is_open)
                    .or(context.turn[usize::from(flags & BIO_WRITES != 0)]);
                named.or(in_hand).filter(is_open).map(Owner::Request)
            }
        };
        if new.place & STACKED != 0 {
            context.passing_on = owner;
        }
        if self.bios.len() >= MOST_FOLLOWED {
            self.bios.clear();
        }
        self.flushing.retain(|&address| address != new.bio && self.bios.contains_key(&address));
        let Some(owner) = owner else {
            self.bios.remove(&new.bio);
            return;
        };
        if let Some(tie) = self.own_tie(owner) {
            tie.pending += 1;
        }
        if flags & BIO_FLUSHES != 0 {
            self.flushing.push(new.bio);
        }
        let bio = Bio { owner, queued: at.time, bytes: new.bytes.into(), place: new.place, flags };
        self.bios.insert(new.bio, bio);
    }

    fn own_tie(&mut self, owner: Owner) -> Option<&mut Tie> {
        let Owner::Request(id) = owner else { return None };
        self.ties.get_mut(&id)
    }

    fn for_each_waiter(&mut self, bio: &Bio, act: impl Fn(&mut Tie)) {
        if let Some(tie) = self.own_tie(bio.owner) {
            act(tie);
        } else if bio.owner == Owner::Syncs {
            for id in &self.syncs {
                if let Some(tie) = self.ties.get_mut(id)
                    && tie.places >> (bio.place & !STACKED) & 1 != 0
                {
                    act(tie);
                }
            }
        }
    }

    pub fn served(&mut self, now: u64, served: &ServedBio) {
        let is_over = !served.goes_on;
        let bio = match is_over {
            true => self.bios.remove(&served.bio),
            false => self.bios.get(&served.bio).copied(),
        };
        let Some(bio) = bio else { return };
        self.for_each_waiter(&bio, |tie| tie.served(&bio, served.issued, now, is_over));
        if is_over && let Some(tie) = self.own_tie(bio.owner) {
            tie.pending -= 1;
        }
    }

    /// One flush serves every bio that was waiting for one when it was issued.
    pub fn flushed(&mut self, now: u64, flush: &ServedBio) {
        let issued = flush.issued;
        for index in 0..self.flushing.len() {
            let bio = self.bios.get(&self.flushing[index]).copied();
            if let Some(bio) = bio.filter(|bio| bio.place == flush.place && bio.queued <= issued) {
                self.for_each_waiter(&bio, |tie| tie.at_device(issued, now));
            }
        }
    }

    /// A request has ended with `result`, and with these flags of the page cache's.
    #[inline(always)]
    pub fn end(&mut self, id: RequestId, now: u64, result: i64, flags: Flags) -> Option<BlockTime> {
        self.locator.as_ref()?;
        self.divide(id, now, result, flags)
    }

    fn divide(&mut self, id: RequestId, now: u64, result: i64, flags: Flags) -> Option<BlockTime> {
        let tie = self.ties.remove(&id)?;
        self.syncs.retain(|&sync| sync != id);
        let in_block = tie.in_block.length();
        // Where the cache is not watched, a read that queued a bio and then took long has missed it.
        let has_missed = flags.contains(Flags::CACHE_MISS)
            || !flags.contains(Flags::CACHE_HIT)
                && tie.pending > 0
                && now >= tie.began + Delay::LEAST_NS;
        let is_expected = result > 0 && (tie.is_direct || tie.is_read && has_missed);
        let is_unsure = tie.is_unsure
            || tie.awaits_all && tie.pending > 0
            || in_block > 0
                && self.skips.iter().any(|skip| skip.start < now && skip.end > tie.began);
        if is_unsure || in_block == 0 {
            self.untied += u64::from(is_unsure || is_expected && tie.places != 0);
            return None;
        }
        let at_device = tie.at_device.length().min(in_block);
        if tie.stacked_bytes.is_some_and(|bytes| tie.bytes_beneath < bytes || at_device == 0) {
            self.undivided += 1;
            return BlockTime::new(0, in_block);
        }
        BlockTime::new(in_block - at_device, at_device)
    }

    /// Some bios in these times may have been missed.
    pub fn missed(&mut self, times: Range<u64>) {
        if let [first, second, ..] = &mut self.skips[..]
            && first.end + 1_000_000_000 < times.start
        {
            second.start = first.start;
            self.skips.remove(0);
        }
        self.skips.push(times);
    }

    /// Events were lost.
    pub fn forget(&mut self) {
        self.ties.clear();
        self.syncs.clear();
        self.bios.clear();
        self.contexts.clear();
    }
}

impl Context {
    fn add(&mut self, id: RequestId, request: &Request, file: Entry) {
        if self.batch.replace(request.batch) != Some(request.batch) {
            self.call.clear();
        }
        self.call.push((id, file.number, request.offset..request.offset + request.length));
        let is_first = self.call.len() == 1;
        self.turn = match request.api {
            Api::Posix => [None; 2],
            // Each is issued before the next is prepared, unless they are linked.
            Api::Uring => [Some(id).filter(|_| !request.flags.contains(Flags::AFTER_LINK)); 2],
            _ if is_first => [Some(id); 2],
            Api::Aio => [None; 2],
            // The second end of a copy.
            _ => [self.turn[0], Some(id)],
        };
    }

    /// Its direct I/O has come to an offset of an inode.
    fn reaches(&mut self, inode: u64, offset: u64) {
        let mut there = self.call.iter().filter(|own| own.1 == inode && own.2.contains(&offset));
        match (there.next(), there.next()) {
            (Some(only), None) => self.turn = [Some(only.0); 2],
            (Some(_), Some(_)) => self.turn = [None; 2],
            // The end of one, which is a step of its own.
            (None, _) => {}
        }
    }
}

//! Turns the probes' events, in time order, into a trace's.
//!
//! Each interface has a state machine of its own. They write their requests through a [`Ledger`].

mod aio;
mod block;
mod cache;
mod copies;
mod counts;
mod delays;
mod descriptions;
mod disk_waits;
mod faults;
mod files;
mod ids;
mod in_flight;
mod ledger;
mod memo_map;
mod naming;
mod offsets;
mod posix;
mod sockets;
mod sync;
#[cfg(test)]
mod tests;
mod threads;
mod timeline;
mod titles;
mod uring;
mod user_data;
mod wake_ups;

use std::ops::Range;

use iotape_traces::{Api, File, FileId, Identity, Note, NoteKind, Result, Sink};
use rustc_hash::FxHashSet;

use self::aio::Aio;
pub use self::block::Locator;
use self::copies::Copies;
use self::counts::Counts;
use self::delays::Delays;
use self::descriptions::Descriptions;
use self::disk_waits::DiskWaits;
use self::faults::Faults;
use self::ledger::Ledger;
use self::naming::Resolver;
use self::posix::Posix;
use self::sockets::Sockets;
use self::sync::Synchronous;
use self::uring::Uring;
use crate::containers::Containers;
use crate::kernel::Capabilities;
use crate::stacks::Stacks;
use crate::transport::message::{BlockEvent, CallEvent, Key, Message, Stamp, ThreadEvent};
use crate::transport::wire::{Cause, FileFacts, Source};

#[derive(Default)]
pub struct Setup {
    /// When the trace begins, by the clock of the events.
    pub origin: u64,
    pub async_only: bool,
    pub capabilities: Capabilities,
    /// Whether a CQE comes with its `user_data` alone.
    pub has_bare_cqes: bool,
    /// The recorder's own.
    pub host_name: Option<String>,
    pub locator: Option<Locator>,
    pub resolver: Option<Resolver>,
    pub stacks: Option<Stacks>,
    pub containers: Option<Containers>,
}

pub struct Pairing {
    ledger: Ledger,
    descriptions: Descriptions,
    aio: Aio,
    uring: Uring,
    posix: Posix,
    sync: Synchronous,
    copies: Copies,
    faults: Faults,
    disk_waits: DiskWaits,
    sockets: Sockets,
    delays: Delays,
}

impl Pairing {
    pub fn new(setup: Setup) -> Self {
        Self {
            ledger: Ledger::new(setup.origin, &setup.capabilities, setup.locator, setup.containers),
            descriptions: Descriptions::new(setup.host_name),
            aio: Aio::new(setup.capabilities.aio_completions),
            uring: Uring::new(setup.has_bare_cqes),
            posix: Posix::default(),
            sync: Synchronous::new(setup.async_only, setup.resolver),
            copies: Copies::default(),
            faults: Faults::default(),
            disk_waits: DiskWaits::default(),
            sockets: Sockets::default(),
            delays: Delays::new(setup.stacks),
        }
    }

    /// Takes an event ahead of its turn. Gives a file, and the facts that it was made from, if this completes one.
    pub fn take_urgent(
        &mut self,
        cpu: usize,
        at: Stamp,
        message: Message,
    ) -> Option<(FileFacts, File)> {
        let Message::Piece(piece) = message else {
            self.descriptions.naming_begins(at);
            return None;
        };
        let (facts, file) = self.descriptions.add(cpu, at, piece)?;
        self.ledger.files.describe(facts.fingerprint, file.clone());
        Some((facts, file))
    }

    /// When the oldest call began that later events should wait for, to see what it did by name.
    pub fn oldest_naming(&mut self, now: u64) -> Option<u64> {
        self.descriptions.oldest_naming(now)
    }

    #[inline(always)]
    pub fn take(&mut self, at: Stamp, message: Message, sink: &mut impl Sink) -> Result<()> {
        let ledger = &mut self.ledger;
        match message {
            Message::Aio(event) => self.aio.take(at, event, ledger, sink)?,
            Message::Uring(event) => self.uring.take(at, event, ledger, sink)?,
            Message::Posix(event) => self.posix.take(at, event, ledger, sink)?,
            Message::Call(event) => self.take_call(at, event, sink)?,
            Message::Fault(op, fault) => self.faults.begin(at, op, &fault, ledger, sink)?,
            Message::FaultEnds(end) => self.faults.end(at, &end, ledger, sink)?,
            Message::DiskWait(wait) => self.disk_waits.begin(at, wait, ledger, sink)?,
            Message::DiskWaitEnds => self.disk_waits.end(at, ledger, sink)?,
            Message::SocketRead(call) => self.sockets.read(at, call, ledger, sink)?,
            Message::SocketSent(call) => self.sockets.sent(at, call, ledger, sink)?,
            Message::Delay(delay) => self.delays.delay(at, delay, ledger, sink)?,
            Message::CallStack(call) => self.delays.call(at, call, ledger, sink)?,
            Message::Filled(fill) => ledger.filled(at, fill),
            Message::Block(event) => self.take_block(at, event),
            Message::Thread(event) => self.take_thread(at, event, sink)?,
            Message::Piece(_) => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn take_call(&mut self, at: Stamp, event: CallEvent, sink: &mut impl Sink) -> Result<()> {
        let Self { ledger, descriptions, posix, sync, copies, .. } = self;
        match event {
            CallEvent::Begins(call) => sync.begin(at, &call, posix, ledger, sink),
            CallEvent::Unreadable => ledger.unreadable(at, 1, sink),
            CallEvent::Naming => sync.begin_naming(at, descriptions, ledger, sink),
            CallEvent::Copy { is_clone, call } => copies.begin(at, is_clone, &call, ledger, sink),
            CallEvent::Return { outcome, has_missed } => {
                copies.end(at, outcome.result, has_missed, ledger, sink)?;
                sync.end_slow_naming(at, descriptions, ledger, sink)?;
                sync.end(at, outcome, has_missed, posix, ledger, sink)
            }
        }
    }

    fn take_block(&mut self, at: Stamp, event: BlockEvent) {
        let block = &mut self.ledger.block;
        match event {
            BlockEvent::Queued(bio, api) => {
                let key = Key { queue: bio.queue, request: bio.key };
                let named = match api {
                    Api::Aio => self.aio.id_of(key),
                    Api::Uring => self.uring.id_of(key),
                    _ => None,
                };
                block.queued(at, &bio, named);
            }
            BlockEvent::Served(bio) => block.served(at.time, &bio),
            BlockEvent::Flushed(flush) => block.flushed(at.time, &flush),
            BlockEvent::DirectStep(turn) => block.turn(at.tid, turn),
        }
    }

    fn take_thread(&mut self, at: Stamp, event: ThreadEvent, sink: &mut impl Sink) -> Result<()> {
        let ledger = &mut self.ledger;
        match event {
            ThreadEvent::Title(title) => ledger.threads.entitle(at.tid, title),
            ThreadEvent::Named(facts) => {
                ledger.threads.name(at.tid, &facts);
                if facts.is_compat {
                    ledger.counts.add(NoteKind::CompatThreads);
                }
            }
            ThreadEvent::Wake(wake) => {
                if !ledger.timeline.is_blind(at) {
                    let now = ledger.timeline.time_of(at);
                    let since = ledger.timeline.place(wake.asleep_since);
                    ledger.threads.wake(at.tid, wake, since, now, sink)?;
                }
                if wake.cause != Cause::WOKEN_BY_CPU {
                    self.copies.woken(wake.woken);
                    self.posix.woken(at, wake, ledger, sink)?;
                }
            }
            ThreadEvent::CpuTime(reading) => {
                ledger.threads.ran(at.tid, reading, ledger.timeline.time_of(at), sink)?;
            }
            ThreadEvent::Unseen(unseen) => {
                // io_uring goes on with recorded requests whenever their thread leaves the kernel.
                let may_be_recorded = ledger.threads.caller(at.tid).uses_uring;
                if unseen.source != Source::FROM_ELSEWHERE || !may_be_recorded {
                    ledger.counts.add_unseen(unseen);
                }
            }
            ThreadEvent::CrowdedOut => ledger.counts.add(NoteKind::CrowdedOut),
            ThreadEvent::Gone => {
                self.faults.abandon(at.tid, sink)?;
                self.posix.end_suspension(at.tid, None, ledger, sink)?;
                ledger.block.thread_gone(at.tid);
                if let Some(process) = ledger.threads.exit(at.tid) {
                    self.posix.process_exits(process, ledger, sink)?;
                }
            }
        }
        Ok(())
    }

    /// Events were lost from now until `until`. A key may have changed hands unseen, so every
    /// request in flight is given up, rather than risk pairing one with another's end.
    pub fn go_blind(&mut self, until: u64, sink: &mut impl Sink) -> Result<()> {
        self.ledger.go_blind(until);
        self.aio.give_up(sink)?;
        self.uring.give_up(&mut self.ledger, sink)?;
        self.posix.give_up(sink)?;
        self.copies.give_up(sink)?;
        self.faults.give_up(sink)?;
        self.disk_waits.give_up(sink)?;
        self.sockets.forget();
        self.sync.give_up(sink)
    }

    /// The kernel skipped some probes of the block layer's in these times.
    pub fn bios_were_missed(&mut self, times: Range<u64>) {
        self.ledger.block.missed(times);
    }

    /// Ends an era: files, threads and queues that took no part in it give up their ids.
    pub fn forget_idle(&mut self) {
        for request in self.uring.held() {
            self.ledger.touch(request);
        }
        let ids = self.aio.queue_ids().chain(self.uring.queue_ids()).chain(self.posix.queue_ids());
        self.ledger.forget_idle(ids);
    }

    /// Call it now and then.
    pub fn tidy(&mut self) {
        self.sync.tidy();
    }

    /// When the oldest request that is known to be in flight was submitted.
    pub fn oldest_in_flight(&self) -> Option<u64> {
        let each = [
            self.aio.oldest(),
            self.uring.oldest(),
            self.posix.oldest(),
            self.sync.oldest(),
            self.copies.oldest(),
            self.faults.oldest(),
        ];
        each.into_iter().flatten().min()
    }

    /// The recording thread's own I/O stays out of the trace.
    pub fn leave_out(&mut self, own_tid: u32) {
        self.ledger.threads.own_tid = own_tid;
    }

    pub fn counts(&mut self) -> &mut Counts {
        &mut self.ledger.counts
    }

    /// What has been counted since the last call.
    pub fn take_notes(&mut self) -> Vec<Note> {
        let Ledger { counts, files, block, .. } = &mut self.ledger;
        for (file, count) in self.aio.take_unhooked() {
            counts.add_many(NoteKind::NoCompletionHook { place: files.place(file).into() }, count);
        }
        counts.add_many(NoteKind::Untied, std::mem::take(&mut block.untied));
        counts.add_many(NoteKind::Undivided, std::mem::take(&mut block.undivided));
        counts.take_notes()
    }

    /// The processes first heard of, or renamed, since the last call.
    pub fn take_new_processes(&mut self) -> FxHashSet<u32> {
        std::mem::take(&mut self.ledger.threads.new_processes)
    }

    /// The devices of the files defined since the last call.
    pub fn take_new_devices(&mut self) -> Vec<(u32, u32)> {
        std::mem::take(&mut self.ledger.files.new_devices)
    }

    /// The first entry of the file that the kernel knows by this, once a request has used it.
    pub fn file_with(&mut self, identity: Identity) -> Option<FileId> {
        self.ledger.files.first_entry(identity)
    }

    pub fn knows_file(&self, identity: Identity) -> bool {
        self.ledger.files.knows_identity(identity)
    }

    /// Ends the recording. Where nothing would have shown a request's end, says so.
    pub fn finish(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.aio.finish(sink)
    }
}

//! Turns the probes' events, in time order, into a trace's.
//!
//! Each interface has a state machine of its own. They share a [`Ledger`], and do no I/O.

mod aio;
mod block;
mod cache;
mod copies;
mod faults;
mod frontier;
mod in_flight;
mod ledger;
mod naming;
mod offsets;
mod posix;
mod strand;
mod sync;
#[cfg(test)]
mod tests;
mod uring;
mod user_data;
mod wake_ups;

use iotape_traces::{Api, NoteKind, Result, Sink};

use self::aio::Aio;
pub use self::block::Locator;
use self::copies::Copies;
use self::faults::Faults;
pub use self::ledger::Ledger;
use self::posix::Posix;
use self::sync::Synchronous;
use self::uring::Uring;
use crate::wire::{Kind, RawEvent};

#[derive(Default)]
pub struct Pairing {
    pub ledger: Ledger,
    aio: Aio,
    pub uring: Uring,
    posix: Posix,
    pub sync: Synchronous,
    copies: Copies,
    faults: Faults,
}

impl Pairing {
    /// `sees_all_aio` says whether a probe sees the kernel finish every native AIO request.
    pub fn new(origin: u64, async_only: bool, sees_all_aio: bool) -> Self {
        Self {
            ledger: Ledger::new(origin),
            aio: Aio::new(sees_all_aio),
            sync: Synchronous::new(async_only),
            ..Self::default()
        }
    }

    pub fn take(&mut self, event: &RawEvent, sink: &mut impl Sink) -> Result<()> {
        let ledger = &mut self.ledger;
        match (event.kind(), event.api()) {
            (Kind::Thread, _) => {
                ledger.name_thread(event);
                Ok(())
            }
            (Kind::Title, _) => {
                ledger.entitle(event);
                Ok(())
            }
            (Kind::CrowdedOut, _) => {
                ledger.count(NoteKind::CrowdedOut);
                Ok(())
            }
            (Kind::Unseen, _) => {
                ledger.count_unseen(event);
                Ok(())
            }
            (Kind::Queued | Kind::Served | Kind::Flushed | Kind::Turn, api) => {
                let named = match api {
                    Api::Aio => self.aio.id_of(event.key()),
                    Api::Uring => self.uring.id_of(event.key()),
                    _ => None,
                };
                ledger.block.take(event, named);
                Ok(())
            }
            (Kind::Copy, _) => self.copies.begin(event, ledger, sink),
            (Kind::Fault | Kind::FaultEnds, _) => self.faults.take(event, ledger, sink),
            (Kind::Wake, _) => {
                self.copies.woken(event.body.key as u32);
                ledger.wake(event);
                self.posix.woken(event, ledger, sink)
            }
            (Kind::Filled, _) => {
                ledger.filled(event);
                Ok(())
            }
            (Kind::ThreadGone, _) => {
                self.faults.take(event, ledger, sink)?;
                self.posix.end_suspension(event.tid, None, ledger, sink)?;
                let process = ledger.remove_thread(event.tid);
                process.map_or(Ok(()), |process| self.posix.process_exits(process, ledger, sink))
            }
            (_, Api::Aio) => self.aio.take(event, ledger, sink),
            (_, Api::Uring) => self.uring.take(event, ledger, sink),
            (_, Api::Posix) => self.posix.take(event, ledger, sink),
            (kind, _) => {
                if kind == Kind::Return {
                    self.copies.end(event, ledger, sink)?;
                }
                self.sync.take(event, &mut self.posix, ledger, sink)
            }
        }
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
        self.sync.give_up(sink)
    }

    /// Ends an era: files, threads and queues that took no part in it give up their ids.
    pub fn forget_idle(&mut self) {
        for request in self.uring.held() {
            self.ledger.touch(request);
        }
        self.ledger.forget_idle();
        let ids = self.aio.queue_ids().chain(self.uring.queue_ids()).chain(self.posix.queue_ids());
        for id in ids {
            id.take_if(|id| self.ledger.queues.is_free(id.0));
        }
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

    /// Ends the recording. Where nothing would have shown a request's end, says so.
    pub fn finish(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.aio.finish(sink)
    }
}

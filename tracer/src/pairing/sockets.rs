//! Reads and sends on served connections. Which of them make a query is concluded on reading.

use iotape_traces::graph::FirstAnswers;
use iotape_traces::{ConnectionId, Event, Result, Sink, Turn, TurnKind, limits};
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use crate::transport::message::Stamp;
use crate::transport::wire::SocketCall;

/// The rest of a time would take a byte to store.
const TICK_NS: u64 = 1024;

/// Ids go round, and the connection that has had one longest gives it up.
#[derive(Default)]
pub struct Sockets {
    ids: FxHashMap<u64, ConnectionId>,
    owners: Vec<u64>,
    numbered: usize,
    answers: FirstAnswers,
}

impl Sockets {
    pub fn read(
        &mut self,
        at: Stamp,
        call: SocketCall,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        // Rounded down, it stays ahead of the requests that it led to.
        let round = |time: u64| time - time % TICK_NS;
        let Some(time) = ledger.timeline.place(at.time).map(round) else { return Ok(()) };
        let arrived_ns = if call.arrived == 0 { None } else { ledger.timeline.place(call.arrived) };
        let kind = TurnKind::Read { arrived_ns: arrived_ns.map(|own| round(own).min(time)) };
        self.write(at, call, time, kind, ledger, sink)
    }

    pub fn sent(
        &mut self,
        at: Stamp,
        call: SocketCall,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let Some(time) = ledger.timeline.place(at.time) else { return Ok(()) };
        self.write(at, call, time.next_multiple_of(TICK_NS), TurnKind::Sent, ledger, sink)
    }

    fn write(
        &mut self,
        at: Stamp,
        call: SocketCall,
        time: u64,
        kind: TurnKind,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if ledger.timeline.is_blind(at) {
            return Ok(());
        }
        let known = self.ids.get(&call.connection).copied();
        let connection = known.unwrap_or_else(|| self.number(call.connection));
        let mut turn = Turn::new(time, connection, ledger.threads.id(at.tid), kind);
        turn.is_first = known.is_none();
        if let Some(latency_ns) = self.answers.take(&turn) {
            ledger.counts.meter.answered(latency_ns);
        }
        sink.event(Event::Turn(turn))
    }

    fn number(&mut self, connection: u64) -> ConnectionId {
        let place = self.numbered % limits::CONNECTIONS;
        self.numbered += 1;
        match self.owners.get_mut(place) {
            Some(owner) => _ = self.ids.remove(&std::mem::replace(owner, connection)),
            None => self.owners.push(connection),
        }
        *self.ids.entry(connection).or_insert(ConnectionId(place as u32))
    }

    /// Events were lost, so each connection starts afresh.
    pub fn forget(&mut self) {
        self.ids.clear();
    }
}

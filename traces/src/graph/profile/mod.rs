//! What the rules must know of a whole recording before they can follow it: how its clients behave,
//! which of its files are logs, and how many CPUs it had.

mod clients;
mod cpus;
mod logs;

use rustc_hash::FxHashMap;

use self::clients::ClientSurvey;
pub use self::clients::Clients;
use self::cpus::CpuSurvey;
pub use self::cpus::Cpus;
use self::logs::LogSurvey;
pub(super) use self::logs::{Log, is_durable, is_soon_after};
use super::queries::{Conversations, Meaning};
use crate::{Chunk, FileId, Header, RecordedQueries, Result, Trace};

/// See the [`Surveyor`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// Its clients, if serving them is what it does.
    pub clients: Option<Clients>,
    /// Its queries, likewise.
    pub queries: Option<RecordedQueries>,
    /// When the first of those was read, and the last answered.
    pub served_ns: Option<(u64, u64)>,
    /// Whether it serves connections, most of which do not take turns.
    pub is_pipelined: bool,
    /// Whether it is a server with no log, many of whose syncs go through a queue.
    pub has_queued_syncs: bool,
    /// Its CPUs, if the trace knows them.
    pub cpus: Option<Cpus>,
    pub(super) logs: FxHashMap<FileId, Log>,
}

impl Profile {
    /// Reads a whole trace for it.
    pub fn of(trace: &Trace) -> Result<Self> {
        let mut surveyor = Surveyor::new(trace.header());
        let mut reader = trace.reader().with_wake_ups();
        while let Some(chunk) = reader.next_chunk()? {
            surveyor.take(&chunk);
        }
        Ok(surveyor.finish())
    }

    /// How many logs were in use at once.
    pub fn lanes(&self) -> usize {
        self.logs.values().map(|log| log.lane + 1).max().unwrap_or(0)
    }

    /// Whether some log is taken to sync for all who wait, though no two were ever seen to.
    pub fn guesses_groups(&self) -> bool {
        !self.logs.is_empty() && self.logs.values().all(|log| log.is_guess)
    }
}

/// Makes a [`Profile`] from the chunks of a reader [with wake-ups](crate::Reader::with_wake_ups).
pub struct Surveyor {
    conversations: Conversations,
    has_turns: bool,
    queued_syncs: u64,
    clients: ClientSurvey,
    logs: LogSurvey,
    cpus: CpuSurvey,
}

impl Surveyor {
    /// For the trace with this header.
    pub fn new(header: &Header) -> Self {
        Self {
            conversations: Conversations::of(header),
            has_turns: header.has_turns && header.has_wake_ups,
            queued_syncs: 0,
            clients: ClientSurvey::default(),
            logs: LogSurvey::default(),
            cpus: CpuSurvey::default(),
        }
    }

    /// Takes the next chunk.
    pub fn take(&mut self, chunk: &Chunk) {
        for reading in chunk.cpu_times {
            self.cpus.add(reading);
        }
        if !self.has_turns || chunk.turns.is_empty() && !self.clients.has_any() {
            self.clients.unrelated_requests += chunk.requests.len() as u64;
            return;
        }
        let mut rows = chunk.requests.iter().peekable();
        for turn in chunk.turns.iter().map(Some).chain([None]) {
            let until = turn.map_or(u64::MAX, |turn| turn.time_ns);
            while let Some(row) = rows.next_if(|row| row.submit < until) {
                self.clients.request(row.submit);
                self.queued_syncs += u64::from(row.op.syncs() && !row.api.is_synchronous());
                self.logs.request(row, chunk.catalog);
            }
            let Some(turn) = turn else { break };
            let (meaning, over) = self.conversations.take(turn);
            if let Some(query) = over {
                self.clients.over(&query);
            }
            match meaning {
                Meaning::Asks(query) => self.clients.asked(&query),
                Meaning::Answers { query, before: None } => {
                    self.clients.answered(turn.time_ns);
                    self.logs.answered(&query, turn.time_ns);
                }
                _ => {}
            }
        }
    }

    /// What it has found.
    pub fn finish(mut self) -> Profile {
        for query in self.conversations.finish() {
            self.clients.over(&query);
        }
        let mut profile = Profile { cpus: self.cpus.finish(), ..Profile::default() };
        let logs = self.logs.finish();
        if self.clients.is_a_service() || !logs.is_empty() {
            profile.is_pipelined = self.clients.is_pipelined();
            profile.queries = self.clients.figures();
            profile.served_ns = profile.queries.and(self.clients.served());
            profile.clients = profile.queries.map(|_| self.clients.finish());
        }
        if let Some(queries) = profile.queries {
            profile.has_queued_syncs = logs.is_empty() && self.queued_syncs * 100 >= queries.count;
            profile.logs = logs;
        }
        profile
    }
}

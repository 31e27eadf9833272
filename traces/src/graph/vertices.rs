//! Derives the vertices of a trace, a chunk at a time.

use rustc_hash::FxHashSet;

use super::derivation::{Derivation, Facts};
use super::effort::Efforts;
use super::held::{Held, MOST_HELD};
use super::profile::Profile;
use super::queries::{Conversations, Meaning};
use super::server::{Rows, Scene, Server};
use super::vertex::{Commit, Kind, Vertex, Work};
use crate::{Chunk, Header, Request, Sleeper, ThreadId, Turn, WakeUp, Waker};

/// Takes the chunks of a reader [with wake-ups](crate::Reader::with_wake_ups), and gives their [`Vertex`]es.
pub struct Vertices<'a> {
    profile: &'a Profile,
    derivation: Derivation,
    conversations: Conversations,
    server: Option<Server>,
    efforts: Option<Efforts>,
    held: Held,
    /// When the last loss that the server knows of ended.
    lost_until: Option<u64>,
    /// The places in this chunk of the rows that are part of an earlier one's sync.
    absorbed: FxHashSet<usize>,
}

impl<'a> Vertices<'a> {
    /// A [group](Kind::Group)'s commits come within this many vertices of it.
    pub const FURTHEST_COMMIT: usize = MOST_HELD;

    /// The longest that a [commit](Commit)'s write can be.
    pub const LONGEST_WRITE: u64 = super::server::LONGEST_WRITE;

    /// For the trace with this header and profile.
    pub fn new(header: &Header, profile: &'a Profile) -> Self {
        Self {
            profile,
            derivation: Derivation::default(),
            conversations: Conversations::of(header),
            server: profile.clients.map(Server::new),
            efforts: profile.cpus.map(|cpus| Efforts::new(cpus.count, cpus.used)),
            held: Held::default(),
            lost_until: None,
            absorbed: FxHashSet::default(),
        }
    }

    /// Takes the next chunk, or `None` at the end, and gives the vertices that are now settled.
    pub fn take(&mut self, chunk: Option<&Chunk>) -> std::vec::Drain<'_, Vertex> {
        match chunk {
            Some(chunk) => self.follow(chunk),
            None => self.held.release_all(),
        }
        self.held.released.drain(..)
    }

    fn follow(&mut self, chunk: &Chunk) {
        self.derivation.begin(&Facts {
            first_id: chunk.steps.first_id,
            rows: chunk.steps.rows(),
            wake_ups: chunk.wake_ups,
            waits: chunk.waits,
            gaps: chunk.gaps,
            catalog: chunk.catalog,
        });
        self.absorbed.clear();
        let mut rows = chunk.steps.rows().iter().enumerate().peekable();
        let mut wake_ups = chunk.wake_ups.iter().peekable();
        let mut turns = chunk.turns.iter().peekable();
        let mut readings = chunk.cpu_times.iter().peekable();
        loop {
            let times = [
                wake_ups.peek().map(|wake_up| wake_up.time_ns),
                turns.peek().map(|turn| turn.time_ns),
                rows.peek().map(|(_, row)| row.submit),
            ];
            let next = times.into_iter().flatten().min();
            while let Some(reading) =
                readings.next_if(|own| next.is_none_or(|next| own.time_ns <= next))
            {
                if let Some(efforts) = &mut self.efforts {
                    efforts.read(reading);
                }
            }
            let Some(now) = next else { return };
            self.advance(now);
            if let Some(wake_up) = wake_ups.next_if(|own| own.time_ns == now) {
                self.wake(wake_up);
            } else if let Some(turn) = turns.next_if(|own| own.time_ns == now) {
                self.turn(turn);
            } else if let Some((place, row)) = rows.next()
                && !self.absorbed.remove(&place)
            {
                self.row(row, place, chunk);
            }
        }
    }

    fn advance(&mut self, now: u64) {
        self.derivation.advance(now, &mut &[][..]);
        let lost_until = self.derivation.lost_until;
        if std::mem::replace(&mut self.lost_until, lost_until) != lost_until
            && let Some(server) = &mut self.server
        {
            server.forget();
        }
    }

    fn run(&mut self, thread: ThreadId, now: u64) {
        if let Some(efforts) = &mut self.efforts {
            efforts.run(thread, now);
        }
    }

    fn bill(&mut self, thread: ThreadId) -> Work {
        self.efforts.as_mut().map(|efforts| efforts.bill(thread)).unwrap_or_default()
    }

    fn with_server(
        &mut self,
        thread: ThreadId,
        now: u64,
        act: impl FnOnce(&mut Server, &mut Scene),
    ) {
        if let Some(server) = &mut self.server {
            act(
                server,
                &mut Scene { rules: &mut self.derivation.rules, held: &mut self.held, thread, now },
            );
        }
    }

    fn pause(&mut self, thread: ThreadId, now: u64) {
        if self.server.as_ref().is_some_and(|server| server.served_by(thread).is_some()) {
            let work = self.bill(thread);
            self.with_server(thread, now, |server, scene| server.pause(scene, work));
        }
    }

    fn wake(&mut self, wake_up: &WakeUp) {
        if let Waker::Thread(waker) | Waker::Parent(waker) = wake_up.waker {
            self.run(waker, wake_up.time_ns);
        }
        if let Sleeper::Thread(thread) = wake_up.sleeper {
            let now = wake_up.time_ns;
            if let Some(since) = wake_up.asleep_since {
                self.run(thread, since);
                if wake_up.waker != Waker::Cpu {
                    self.pause(thread, since);
                    if let Some(efforts) = &mut self.efforts {
                        efforts.sleep(thread);
                    }
                } else if self
                    .efforts
                    .as_mut()
                    .is_some_and(|efforts| efforts.wait(thread, now - since))
                {
                    self.derivation.rules.thread(thread, now).frontier.waited(now - since);
                }
            }
            if let Some(efforts) = &mut self.efforts {
                efforts.resume_at(thread, now);
            }
        }
        self.derivation.rules.wake(wake_up);
    }

    fn turn(&mut self, turn: &Turn) {
        if self.server.is_none() {
            return;
        }
        let &Turn { thread, time_ns, .. } = turn;
        let meaning = self.conversations.take(turn).0;
        if matches!(meaning, Meaning::Nothing) {
            return;
        }
        self.run(thread, time_ns);
        let work = self.bill(thread);
        self.with_server(thread, time_ns, |server, scene| match meaning {
            Meaning::Asks(query) => server.arrive(scene, &query, work),
            Meaning::Answers { query, .. } => server.answer(scene, &query, work),
            Meaning::Nothing => {}
        });
    }

    fn row(&mut self, row: &Request, place: usize, chunk: &Chunk) {
        let &Request { thread, submit, .. } = row;
        self.run(thread, submit);
        let log = self.server.as_ref().and(self.profile.logs.get(&row.file).copied());
        let group = log.and_then(|log| {
            Some((log, Rows::starting_at(chunk.steps.rows(), place, chunk.catalog)?))
        });
        let Some((log, rows)) = group else {
            self.with_server(thread, submit, |server, scene| server.begin_request(scene, row));
            return self.add(row, Kind::Row(*row));
        };
        self.pause(thread, submit);
        self.with_server(thread, submit, |server, scene| server.begin_group(scene, log, rows.end));
        self.absorbed.extend(&rows.places[1..]);
        let commit = Commit {
            lane: log.lane,
            is_shared: log.groups,
            patience_ns: 0,
            group: None,
            write: rows.write,
            sync: rows.sync,
            replaces: rows.places.len() as u32,
        };
        let as_one_call = Request { accept: Some(rows.end), reap: Some(rows.end), ..*row };
        self.add(&as_one_call, Kind::Commit(Box::new(commit)));
        self.with_server(thread, submit, Server::claim_early_answers);
    }

    fn add(&mut self, row: &Request, kind: Kind) {
        let id = self.held.next_id();
        let mut dependencies = Vec::new();
        self.derivation.submit(id, row, &mut dependencies);
        let mut work = self.bill(row.thread);
        // Time that it spent polling for completions was no work, and is in none of its delays.
        work.cpu_ns =
            work.cpu_ns.min(dependencies.iter().map(|own| own.delay_ns).max().unwrap_or(0));
        if let Some(efforts) = &mut self.efforts {
            efforts.resume_at(row.thread, row.accept.unwrap_or(row.submit));
        }
        let dependencies = dependencies.into_iter().collect();
        self.held.push(Vertex {
            id,
            time_ns: row.submit,
            thread: row.thread,
            connection: None,
            dependencies,
            obstacle: None,
            work,
            kind,
        });
    }
}

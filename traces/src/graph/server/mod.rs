//! The rules for queries: which sync each needs, and what its answer waits for.

mod arrivals;
mod groups;
mod open;
mod recent;
mod scene;
mod slow_calls;

use rustc_hash::FxHashMap;

use self::arrivals::Arrivals;
use self::groups::{Group, Groups};
pub use self::groups::{LONGEST_WRITE, Rows};
use self::open::{Open, Position};
use self::recent::Recent;
pub use self::scene::Scene;
use self::scene::{Awaited, only};
use self::slow_calls::{SlowCall, SlowCalls};
use super::frontier::{Chain, Edge, Frontier, Node};
use super::profile::{Clients, Log, is_soon_after};
use super::queries::Query;
use super::vertex::{Kind, Work};
use crate::{ConnectionId, Request, ThreadId, limits};

/// A query that missed a sync by no more than this was only not quite ready.
const NEAR_NS: u64 = 500_000;
/// No wake-up takes this long.
const LONG_UNREAD_NS: u64 = 2_000_000;
/// A connection whose queries one thread has read so many times in a row is that thread's.
const PINNED_AFTER: u32 = 6;

/// A query of a server that may answer before its own sync.
struct Unclaimed {
    arrival: Node,
    read: u64,
    answered: Option<u64>,
}

pub struct Server {
    arrivals: Arrivals,
    open: FxHashMap<ConnectionId, Box<Open>>,
    /// The connection that each thread last read.
    serving: FxHashMap<ThreadId, ConnectionId>,
    groups: Groups,
    slow_calls: SlowCalls,
    unclaimed: Recent<Unclaimed, 256>,
}

impl Server {
    pub fn new(clients: Clients) -> Self {
        Self {
            arrivals: Arrivals { clients, turns: Recent::default() },
            open: FxHashMap::default(),
            serving: FxHashMap::default(),
            groups: Groups::default(),
            slow_calls: SlowCalls::default(),
            unclaimed: Recent::default(),
        }
    }

    /// Events were lost.
    pub fn forget(&mut self) {
        *self = Self::new(self.arrivals.clients);
    }

    /// The connection whose query a thread has read, and that has yet to be answered.
    pub fn served_by(&self, thread: ThreadId) -> Option<ConnectionId> {
        let connection = *self.serving.get(&thread)?;
        let open = self.open.get(&connection)?;
        (open.reader == thread && !open.is_answered).then_some(connection)
    }

    pub fn arrive(&mut self, scene: &mut Scene, query: &Query, work: Work) {
        self.turn_to(scene, query.connection, work);
        let (arrival, awaited) = self.arrivals.of(query);
        let connection = Some(query.connection);
        let node =
            scene.add(Kind::Arrival(arrival), connection, query.arrived, &awaited, Work::default());
        self.arrivals.turns.add(node);
        self.unclaimed.add(Unclaimed { arrival: node, read: scene.now, answered: None });
        scene.rules.begin_query(scene.thread, node);

        let before = self.open.get(&query.connection).filter(|open| open.reader == scene.thread);
        let reads_before = before.map_or(0, |open| open.reads_before.saturating_add(1));
        let thread = scene.rules.thread(scene.thread, scene.now);
        // Its thread would have had to finish its last request first. A log has rules of its own.
        let is_in_the_way = |edge: &&Edge| {
            edge.from.chain == Chain::Thread(scene.thread)
                && (reads_before >= PINNED_AFTER || edge.from.time > query.arrived)
                && self.groups.with_id(edge.from.request).is_none()
        };
        let last_request =
            thread.frontier.edges.iter().filter(is_in_the_way).max_by_key(|edge| edge.from.time);
        let mut held_until = thread.reached_at;
        let mut last_request = last_request.copied();
        // One that lay unread for longer waited for a thread, and that for some other's call.
        if scene.now > query.arrived.max(held_until) + LONG_UNREAD_NS
            && let Some(call) = self.slow_calls.last_within(query.arrived..scene.now)
            && call.was_just_before(scene.now)
            && self
                .groups
                .latest(|group| group.times.end <= scene.now)
                .is_none_or(|group| group.times.end < call.end.time)
        {
            held_until = call.end.time;
            last_request = Some(Edge { from: call.end, slack: 0, is_place: false });
        }
        let mut position = Position::at(node, held_until.saturating_sub(query.arrived), scene.now);
        if let Some(edge) = last_request {
            let slack = query.arrived.saturating_sub(edge.from.time);
            position.frontier.edges.push(Edge { slack, ..edge });
        }
        thread.take_up(position.frontier.clone(), scene.now);
        self.open.insert(
            query.connection,
            Box::new(Open::new(node, scene.thread, reads_before, position)),
        );
        if self.serving.len() > 2 * limits::CONNECTIONS {
            self.serving.clear();
        }
        self.serving.insert(scene.thread, query.connection);
    }

    /// A thread leaves the query that it was serving, if that is another connection's.
    fn turn_to(&mut self, scene: &mut Scene, connection: ConnectionId, work: Work) {
        let Some(other) = self.served_by(scene.thread).filter(|&own| own != connection) else {
            return;
        };
        self.pause(scene, work);
        self.serving.remove(&scene.thread);
        if let Some(open) = self.open.get_mut(&other) {
            open.is_sole = false;
        }
    }

    /// A thread falls asleep, begins a sync of a log, or turns to another query.
    pub fn pause(&mut self, scene: &mut Scene, work: Work) {
        self.join_own_group(scene);
        let connection = self.served_by(scene.thread);
        let Some(open) = connection.and_then(|own| self.open.get_mut(&own)) else { return };
        open.work = Work { cpu_ns: open.work.cpu_ns.saturating_add(work.cpu_ns), ..work };
        let position = Position { frontier: scene.frontier(), time: scene.now };
        let awaited = self.groups.last_awaited(&position.frontier);
        // It has only waited for the sync that was under way, to have the next.
        if awaited.is_some_and(|group| group.times.contains(&open.latest.time)) {
            return;
        }
        let reached_at = scene.rules.thread(scene.thread, scene.now).reached_at;
        let has_made_requests = reached_at > open.worked_until && awaited.is_none();
        if has_made_requests {
            open.worked_until = reached_at;
        }
        if has_made_requests || !open.has_paused {
            open.settled = position.clone();
        }
        open.has_paused = true;
        open.latest = position;
    }

    /// A thread begins a request, which is to be the next vertex.
    pub fn begin_request(&mut self, scene: &mut Scene, row: &Request) {
        self.join_own_group(scene);
        self.slow_calls.add(scene.held.next_id(), row);
        if !self.arrivals.clients.are_paced {
            return;
        }
        let own = self.served_by(scene.thread).map(|connection| self.open[&connection].arrival);
        let edges = &mut scene.rules.thread(scene.thread, scene.now).frontier.edges;
        // Threads that take any work pass on arrivals that have nothing to do with theirs. Those would hold
        // it to the recorded clock, so one goes if a later request explains the thread's position as well.
        let before = edges.clone();
        edges.retain(|edge| {
            let explains = |other: &Edge| {
                other.from.chain != Chain::Query
                    && other.from.time > edge.from.time
                    && other.slack <= edge.slack + NEAR_NS
            };
            edge.from.chain != Chain::Query
                || own.is_some_and(|own| own.is(&edge.from))
                || !before.iter().any(explains)
        });
    }

    /// A thread goes on from a sync that it made itself, and so made it for its query too.
    fn join_own_group(&mut self, scene: &mut Scene) {
        let Some(connection) = self.served_by(scene.thread) else { return };
        let last = self.groups.last_awaited(&scene.rules.thread(scene.thread, scene.now).frontier);
        if let Some(group) = last.filter(|group| group.leader == scene.thread).cloned() {
            self.commit(scene, connection, &group);
        }
    }

    /// A thread begins a sync of a log, which is to be the next vertex.
    pub fn begin_group(&mut self, scene: &mut Scene, log: Log, end: u64) {
        let before = self.groups.latest(|group| group.log.lane == log.lane);
        let last = self.groups.last_awaited(&scene.frontier());
        self.groups.add(Group {
            id: scene.held.next_id(),
            log,
            times: scene.now..end,
            leader: scene.thread,
            previous: before.map(|group| (group.id, group.times.clone())),
            follows: last.filter(|group| group.log.lane != log.lane).map(|group| group.id),
        });
    }

    /// Where nobody waits for a sync, the one just added is for the queries that were read before it.
    pub fn claim_early_answers(&mut self, scene: &mut Scene) {
        let Some(group) = self.groups.latest(|_| true) else { return };
        for query in self.unclaimed.0.drain(..) {
            if group.log.answers_early
                && query.answered.is_none_or(|answered| scene.now <= answered + 2 * NEAR_NS)
                && let Some(mut commit) = scene.held.join(group.id, query.read)
            {
                commit.patience_ns = group.patience(query.arrival.time);
                let awaited = only(query.arrival, 0);
                scene.add(Kind::Commit(commit), None, query.read, &awaited, Work::default());
            }
        }
    }

    /// Makes a query one of a group's, if it can have been. Gives its own commit.
    fn commit(
        &mut self,
        scene: &mut Scene,
        connection: ConnectionId,
        group: &Group,
    ) -> Option<Node> {
        let open = self.open.get(&connection)?;
        let start = group.times.start;
        if let Some((_, commit)) = open.commit.filter(|(joined, _)| *joined == group.id) {
            return Some(commit);
        }
        if start < open.worked_until || open.arrival.request > group.id || group.log.answers_early {
            return None;
        }
        // Had it been ready for the last, that would have served it. So it waited for a call, or needed both.
        let missed = group.missed_since(open.position_by(start).time + NEAR_NS);
        let blocker =
            missed.as_ref().and_then(|(_, times)| self.slow_calls.last_within(times.start..start));
        let earlier = if blocker.is_some() { None } else { missed.map(|(id, _)| id) };
        if let Some(first) =
            group.follows.or(earlier).and_then(|id| self.groups.with_id(id)).cloned()
        {
            self.commit(scene, connection, &first);
        }

        let open = self.open.get_mut(&connection)?;
        let position = open.position_by(start);
        let follows_other_log =
            group.follows.is_some() && open.commit.map(|(id, _)| id) == group.follows;
        let mut ready = if follows_other_log { start } else { position.time.min(start) };
        let mut awaited = open.awaited(&position.frontier, ready);
        // Only an earlier group's commit may lie beyond this one, or they could wait for each other.
        let is_earlier_commit =
            |node: &Node| open.commit.is_some_and(|(id, own)| own.is(node) && id < group.id);
        awaited.retain(|(node, _)| node.request < group.id || is_earlier_commit(node));
        let are_paced = self.arrivals.clients.are_paced;
        let mut obstacle = None;
        if let Some(call) = blocker.filter(|call| call.end.request < group.id) {
            let was_in_the_way = are_paced && call.was_in_the_way(open.arrival.time, ready);
            ready = start.min(call.end.time + NEAR_NS / 2);
            let delay = ready - call.end.time;
            match was_in_the_way {
                true => obstacle = Some(call.as_obstacle(scene.held.next_id(), delay)),
                false => awaited.push((call.end, delay)),
            }
        } else if let Some((_, missed)) = group.missed_since(ready) {
            for (_, delay) in &mut awaited {
                *delay += missed.start - ready;
            }
            ready = missed.start;
        }
        let mut commit = scene.held.join(group.id, ready)?;
        commit.patience_ns = group.patience(ready);
        let work = std::mem::take(&mut open.work);
        let node =
            scene.add(Kind::Commit(commit), Some(connection), group.times.end, &awaited, work);
        if let Some(obstacle) = obstacle {
            scene.held.obstruct(obstacle);
        }
        open.commit = Some((group.id, node));
        open.move_to(node);
        Some(node)
    }

    /// The sync that an answer has waited for, and any slow call after that.
    fn ends_of_wait(
        &self,
        open: &Open,
        frontier: &Frontier,
        now: u64,
    ) -> (Option<Group>, Option<SlowCall>) {
        let since = open.worked_until;
        let shown = self.groups.last_awaited(frontier);
        let tightest = frontier.tightest().map(|edge| edge.from);
        let is_shown = tightest.is_some_and(|node| node.chain != Chain::Query && node.time > since);
        if open.is_sole && (is_shown || !open.has_paused) {
            return (shown.cloned(), None);
        }
        // A runtime that hands work between threads that are awake leaves no wake-ups, so the times must tell.
        let latest = self.groups.latest(|group| group.times.end <= now);
        let latest = latest.filter(|group| is_soon_after(&group.times, now));
        let group = latest.or(shown).filter(|group| group.times.start >= since);
        let paused_at = open.settled.time;
        if group.is_some_and(|group| {
            group.missed_since(paused_at + NEAR_NS).is_none() && latest.is_some()
        }) {
            return (group.cloned(), None);
        }
        match self.slow_calls.last_within(group.map_or(paused_at, |group| group.times.end)..now) {
            Some(call) if call.was_just_before(now) => {
                (self.groups.first_within(since..now).cloned(), Some(call))
            }
            _ => (group.cloned(), None),
        }
    }

    pub fn answer(&mut self, scene: &mut Scene, query: &Query, work: Work) {
        let &Query { connection, overlaps, .. } = query;
        let now = scene.now;
        self.turn_to(scene, connection, Work::default());
        let is_served = self.served_by(scene.thread).is_some();
        let Some(open) = self.open.get_mut(&connection) else { return };
        open.is_sole &= is_served;
        let frontier = scene.frontier();
        let (group, blocker) = self.ends_of_wait(&self.open[&connection], &frontier, now);
        let commit = group.and_then(|group| self.commit(scene, connection, &group));
        let Some(open) = self.open.get_mut(&connection) else { return };

        let tightest = frontier.tightest().copied();
        let is_request =
            |node: &Node| node.chain != Chain::Query && self.groups.with_id(node.request).is_none();
        let has_gone_on =
            commit.is_none_or(|commit| tightest.is_some_and(|edge| edge.from.time >= commit.time));
        // Waiting clients that skipped obstacles would run ahead of those whose requests they need.
        let are_paced = self.arrivals.clients.are_paced;
        let obstacle = blocker
            .filter(|own| are_paced && own.was_in_the_way(open.arrival.time, open.settled.time));
        let mut awaited;
        if open.is_sole && has_gone_on && blocker.is_none() {
            awaited = open.awaited(&frontier, now);
        } else {
            // Its sender may have come from a request that was made for it.
            let request = tightest
                .filter(|edge| is_request(&edge.from) && edge.from.time > open.settled.time);
            let request = blocker
                .map(|call| (call.end, now - call.end.time))
                .or(request.map(|edge| (edge.from, edge.delay(now))));
            let until = request.map_or(now, |(_, delay)| open.settled.time + delay);
            awaited = open.awaited(&open.settled.frontier, until);
            awaited.extend(if obstacle.is_some() { None } else { request });
        }
        if let Some(holder) =
            self.groups.latest(|group| group.log.holds_up_all && group.times.end <= now)
            && open.commit.is_none()
            && open.settled.has(&open.arrival)
        {
            awaited.retain(|(node, _)| is_request(node));
            Self::await_vacancy(scene, connection, open.arrival, holder, &mut awaited);
        }
        let cpu_ns = std::mem::take(&mut open.work).cpu_ns.saturating_add(work.cpu_ns);
        let kind = Kind::Answer { counts: !overlaps };
        let node = scene.add(kind, Some(connection), now, &awaited, Work { cpu_ns, ..work });
        if let Some(call) = obstacle {
            scene.held.obstruct(call.as_obstacle(node.request, now - call.end.time));
        }
        open.move_to(node);
        open.is_sole = false;
        open.is_answered = true;
        if let Some(query) = self.unclaimed.0.iter_mut().rfind(|own| own.arrival.is(&open.arrival))
        {
            query.answered = Some(now);
        }
        self.arrivals.turns.add(node);
    }

    /// A query that needs no sync is still held up by one that is under way. `last` is the last to have ended.
    fn await_vacancy(
        scene: &mut Scene,
        connection: ConnectionId,
        arrival: Node,
        last: &Group,
        awaited: &mut Awaited,
    ) {
        let free_at = last.times.end.max(arrival.time);
        let kind = Kind::Vacancy { lane: last.log.lane };
        let vacancy =
            scene.add(kind, Some(connection), free_at, &only(arrival, 0), Work::default());
        let went_on_at = awaited.iter().map(|(node, _)| node.time).fold(free_at, u64::max);
        awaited.push((vacancy, scene.now.saturating_sub(went_on_at)));
    }
}

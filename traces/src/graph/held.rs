//! Vertices wait here for a while, since whom a sync served is known only as they are answered.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::vertex::{Commit, Kind, Obstacle, Vertex};
use crate::{Request, RequestId};

/// A replay must be able to look this far past a vertex that it is waiting for.
pub const MOST_HELD: usize = 4096;
/// Writes with this alignment may be direct, and cannot be cut.
const SECTOR: u64 = 512;

/// A group that has been given out, and some of whose commits have not.
struct Sharing {
    whole: Box<Commit>,
    /// For each commit that is still to come, the last first: its place in the order that they were ready.
    ranks: Vec<u32>,
    commits: u32,
}

#[derive(Default)]
pub struct Held {
    vertices: VecDeque<Vertex>,
    next_id: u64,
    /// By group that is still held: when each commit that it has gained was ready.
    members: FxHashMap<RequestId, Vec<u64>>,
    sharings: FxHashMap<RequestId, Sharing>,
    pub released: Vec<Vertex>,
}

/// One of `count` parts of a write. An aligned one is made whole for each, as a log's last block is.
fn part(write: Request, index: u32, count: u32) -> Request {
    if (write.offset | write.length).is_multiple_of(SECTOR) || write.length < count.into() {
        return write;
    }
    let [start, end] =
        [index, index + 1].map(|own| write.length * u64::from(own) / u64::from(count));
    Request { result: Some((end - start) as i64), ..write.at(write.offset + start, end - start) }
}

fn ranks(ready: &[u64]) -> Vec<u32> {
    let mut order = Vec::from_iter(0..ready.len());
    order.sort_by_key(|&member| ready[member]);
    let mut ranks = vec![0; ready.len()];
    for (rank, member) in (0..).zip(order) {
        ranks[ready.len() - 1 - member] = rank;
    }
    ranks
}

impl Held {
    pub fn next_id(&self) -> RequestId {
        RequestId(self.next_id)
    }

    /// Its id is to be the next.
    pub fn push(&mut self, vertex: Vertex) {
        self.vertices.push_back(vertex);
        self.next_id += 1;
        if self.vertices.len() > MOST_HELD {
            self.release();
            // The two ends of a copy go together.
            if let Some((last, next)) =
                self.released.last().and_then(Vertex::step).zip(self.vertices[0].step())
                && last.row.is_source_of(next.row)
            {
                self.release();
            }
        }
    }

    /// Gives the vertex that was pushed last an obstacle.
    pub fn obstruct(&mut self, obstacle: Obstacle) {
        if let Some(vertex) = self.vertices.back_mut() {
            vertex.obstacle = Some(Box::new(obstacle));
        }
    }

    /// A whole commit is to gain a member, which is pushed next. Gives a copy of it, unless it has gone.
    pub fn join(&mut self, group: RequestId, ready: u64) -> Option<Box<Commit>> {
        let place = (self.vertices.len() as u64 + group.0).checked_sub(self.next_id)?;
        let Kind::Commit(whole) = &self.vertices.get(place as usize)?.kind else { return None };
        self.members.entry(group).or_default().push(ready);
        Some(Box::new(Commit { group: Some(group), replaces: 0, ..**whole }))
    }

    fn release(&mut self) {
        let Some(mut vertex) = self.vertices.pop_front() else { return };
        if let Kind::Commit(commit) = &mut vertex.kind {
            if let Some(group) = commit.group {
                self.give_part(group, commit);
            } else if let Some(ready) = self.members.remove(&vertex.id) {
                let commits = ready.len() as u32;
                self.sharings.insert(
                    vertex.id,
                    Sharing { whole: commit.clone(), ranks: ranks(&ready), commits },
                );
                vertex.kind = Kind::Group { commits };
                vertex.dependencies.clear();
            }
        }
        self.released.push(vertex);
    }

    fn give_part(&mut self, group: RequestId, commit: &mut Commit) {
        let Some(sharing) = self.sharings.get_mut(&group) else { return };
        let rank = sharing.ranks.pop().unwrap_or(0);
        commit.write = sharing.whole.write.map(|write| part(write, rank, sharing.commits));
        if sharing.ranks.is_empty() {
            commit.replaces = sharing.whole.replaces;
            self.sharings.remove(&group);
        }
    }

    pub fn release_all(&mut self) {
        while !self.vertices.is_empty() {
            self.release();
        }
    }
}

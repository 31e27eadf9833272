//! Keeps dependencies true in a copy that leaves some requests out. What waited for one of those
//! waits for what it did, and for as long again as it took.

use std::collections::VecDeque;

use arrayvec::ArrayVec;

use crate::{Dependency, Milestone, Request, RequestId, limits};

/// A dependency on a request of the copy.
#[derive(Clone, Copy)]
struct Link {
    on: RequestId,
    milestone: Milestone,
    /// When that milestone was, and when it let the waiting request go.
    time: u64,
    ready_at: u64,
}

type Links = ArrayVec<Link, { limits::DEPENDENCIES }>;

enum Fate {
    Kept(RequestId),
    LeftOut(Box<Links>),
}

struct Row {
    times: [Option<u64>; 3],
    fate: Fate,
}

#[derive(Default)]
pub struct Splice {
    /// The latest rows of the original.
    recent: VecDeque<Row>,
    next_id: u64,
}

impl Splice {
    /// Takes the original's next row, with its id in the copy if it is kept. Gives its dependencies there.
    pub fn next(
        &mut self,
        id: RequestId,
        request: &Request,
        dependencies: &[Dependency],
        copy: Option<RequestId>,
    ) -> impl Iterator<Item = Dependency> + use<> {
        if id.0 != self.next_id {
            self.recent.clear();
        }
        let mut links = Links::new();
        for dependency in dependencies {
            let distance = (id.0 - dependency.on.0) as usize;
            if let Some(row) = self.recent.len().checked_sub(distance).map(|at| &self.recent[at]) {
                follow(row, dependency.milestone, dependency.delay_ns, &mut links);
            }
        }
        // A row that has none keeps its distance from the one before.
        if let Some(row) = self.recent.back().filter(|_| dependencies.is_empty())
            && (copy.is_none() || matches!(row.fate, Fate::LeftOut(_)))
        {
            let gap = request.submit - row.times[0].unwrap_or(request.submit);
            follow(row, Milestone::Submit, gap, &mut links);
        }
        let fate = copy.map_or_else(|| Fate::LeftOut(Box::new(links.clone())), Fate::Kept);
        if self.recent.len() as u64 == limits::REACH {
            self.recent.pop_front();
        }
        self.recent.push_back(Row { times: Milestone::ALL.map(|own| own.of(request)), fate });
        self.next_id = id.0 + 1;
        links.into_iter().filter_map(move |link| {
            let request = copy.filter(|copy| copy.0 - link.on.0 <= limits::REACH)?;
            let delay_ns = (link.ready_at - link.time).min(limits::TIME_NS);
            Some(Dependency::new(request, link.on, link.milestone, delay_ns))
        })
    }
}

fn follow(row: &Row, milestone: Milestone, delay_ns: u64, links: &mut Links) {
    let submit = row.times[0].unwrap_or(0);
    let time = row.times[milestone as usize].unwrap_or(submit);
    match &row.fate {
        Fate::Kept(on) => add(Link { on: *on, milestone, time, ready_at: time + delay_ns }, links),
        Fate::LeftOut(its_own) => {
            for link in its_own.iter() {
                let ready_at = link.ready_at.saturating_add(time - submit + delay_ns);
                add(Link { ready_at, ..*link }, links);
            }
        }
    }
}

/// Keeps those that came closest to holding the request back.
fn add(new: Link, links: &mut Links) {
    let same = links.iter().position(|old| (old.on, old.milestone) == (new.on, new.milestone));
    let slackest = (0..links.len()).min_by_key(|&index| links[index].ready_at);
    match same.or(slackest.filter(|_| links.is_full())) {
        Some(index) if links[index].ready_at < new.ready_at => links[index] = new,
        Some(_) => {}
        None => links.push(new),
    }
}

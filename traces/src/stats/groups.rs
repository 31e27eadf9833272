//! Totals for files of one kind, and for threads of one role.

use std::collections::BTreeMap;

use super::{Analysis, Totals};
use crate::patterns::{self, LEAST_GROUP};

/// Several files or threads, taken together.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group {
    /// What their names have in common: `/db/*.sst`, or `worker-*`.
    pub pattern: String,
    /// How many there are.
    pub members: usize,
    /// All their requests.
    pub totals: Totals,
}

fn grouped<'a>(members: impl Iterator<Item = (String, &'a Totals)>) -> Vec<Group> {
    let mut groups: BTreeMap<String, Vec<&Totals>> = BTreeMap::new();
    for (pattern, totals) in members {
        groups.entry(pattern).or_default().push(totals);
    }
    groups.retain(|pattern, members| members.len() >= LEAST_GROUP && !pattern.is_empty());
    let group = |(pattern, members): (String, Vec<&Totals>)| {
        let mut totals = Totals::timed();
        for own in &members {
            totals.merge(own);
        }
        Group { pattern, members: members.len(), totals }
    };
    let mut groups = Vec::from_iter(groups.into_iter().map(group));
    groups.sort_by_key(|group| std::cmp::Reverse(group.totals.requests));
    groups
}

impl Analysis {
    /// The kinds of file of which it has four or more, the busiest first.
    pub fn file_groups(&self) -> Vec<Group> {
        grouped(
            self.by_file
                .iter()
                .map(|(id, totals)| (patterns::file(&self.catalog[*id].path), totals)),
        )
    }

    /// Likewise the roles of its threads.
    pub fn thread_groups(&self) -> Vec<Group> {
        grouped(
            self.by_thread
                .iter()
                .map(|(id, totals)| (patterns::role(&self.catalog[*id].name), totals)),
        )
    }
}

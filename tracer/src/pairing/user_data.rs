//! Linux 5 tells only the `user_data` of a CQE. This finds its request, where just one can be meant.

use rustc_hash::FxHashMap;

/// More than a ring's queues can hold. Beyond it, CQEs are evidently being posted unseen.
const MOST_VALUES: usize = 1 << 17;

/// Which request on one ring has each value.
#[derive(Default)]
pub struct Holders {
    /// The request's address. `None` once two have had the value together: counting their CQEs
    /// would go wrong for ever if a third is older than the recording.
    by_value: FxHashMap<u64, Option<u64>>,
    first_value: Option<u64>,
    /// Whether the ring has been seen empty, or to use several values. Until then a CQE may well be
    /// that of an older request with the same.
    is_trusted: bool,
    pub has_posted: bool,
}

/// What a CQE says of the request at an address.
pub enum Match {
    Sure(u64),
    Unsure(u64),
}

impl Holders {
    /// Returns the addresses of those whose CQE cannot now be recognised, this one perhaps among them.
    pub fn submit(&mut self, value: u64, address: u64, is_alone: bool) -> Vec<u64> {
        let mut orphans = Vec::new();
        if is_alone || self.by_value.len() > MOST_VALUES {
            orphans.extend(self.by_value.drain().filter_map(|(_, holder)| holder));
            orphans.retain(|&old| old != address);
            self.by_value.shrink_to(1 << 8);
        }
        self.is_trusted |= is_alone;
        self.see(value);
        let holder = self.by_value.entry(value).and_modify(|holder| {
            orphans.extend(holder.take().filter(|&old| old != address));
            orphans.push(address);
        });
        holder.or_insert(Some(address));
        orphans
    }

    pub fn post(&mut self, value: u64) -> Option<Match> {
        self.has_posted = true;
        self.see(value);
        let address = self.by_value.get_mut(&value)?.take()?;
        if !self.is_trusted {
            return Some(Match::Unsure(address));
        }
        self.by_value.remove(&value);
        Some(Match::Sure(address))
    }

    fn see(&mut self, value: u64) {
        self.is_trusted |= *self.first_value.get_or_insert(value) != value;
    }
}

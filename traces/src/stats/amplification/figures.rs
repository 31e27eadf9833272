use serde::Serialize;

use crate::text::{bytes, number};

/// The bytes of one direction. The last three add up to `moved`, unless that is less than was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Moved {
    /// What the disk moved.
    pub moved: u64,
    /// What the application asked for.
    pub asked: u64,
    /// What it took to make whole pages of that.
    pub whole_pages: u64,
    /// Of writes, the journal and metadata. Of reads, read-ahead, read-around and metadata.
    pub rest: u64,
}

impl Moved {
    pub(super) fn new(moved: u64, asked: u64, padding: u64) -> Option<Self> {
        let whole_pages = padding.min(moved.saturating_sub(asked));
        let rest = moved.saturating_sub(asked) - whole_pages;
        (asked > 0).then_some(Self { moved, asked, whole_pages, rest })
    }

    /// What was moved, over what was asked for.
    pub fn ratio(&self) -> f64 {
        self.moved as f64 / self.asked as f64
    }
}

/// A trace's amplification. Each direction is `None` where it cannot be told.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Amplification {
    /// Of reads.
    pub reads: Option<Moved>,
    /// Of writes.
    pub writes: Option<Moved>,
    /// Without block probes: what the disk read and wrote beyond all that the application can have caused.
    pub(in crate::stats) strangers: Option<[u64; 2]>,
    pub(super) own: [u64; 2],
    pub(super) is_probed: bool,
}

impl Amplification {
    /// What the application's own reads and writes come to at the disk, with no journal.
    pub(in crate::stats) fn own_bytes(&self) -> [u64; 2] {
        self.own
    }

    /// A sentence for each direction in which the disk moved notably more than was asked for.
    pub fn sentences(&self) -> Vec<String> {
        let whose = if self.is_probed { "" } else { ", if nothing else wrote to it" };
        let directions = [
            (self.writes, "wrote", whose, "journal and metadata"),
            (self.reads, "read", "", "read-ahead, read-around and metadata"),
        ];
        let sentence = |(own, verb, whose, rest): (Option<Moved>, &str, &str, &str)| {
            let own = own.filter(|own| own.ratio() >= 1.2 && own.moved - own.asked >= 1 << 20)?;
            let parts =
                [(own.whole_pages, "to make whole pages"), (own.rest, &format!("of {rest}"))];
            let parts = parts
                .iter()
                .filter(|part| part.0 > own.moved / 100)
                .map(|(size, what)| format!("{} {what}", bytes(*size)));
            Some(format!(
                "the disk {verb} {}× what was asked for{whose}: {} for {}, with {}",
                number(own.ratio()),
                bytes(own.moved),
                bytes(own.asked),
                Vec::from_iter(parts).join(" and ")
            ))
        };
        directions.into_iter().filter_map(sentence).collect()
    }
}

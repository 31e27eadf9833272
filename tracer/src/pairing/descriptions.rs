//! Assembles files, and the paths that calls named, from the pieces that the probes send.
//!
//! These skip the queue of events waiting for their turn. Another CPU may use a file the moment
//! that it is described, and a call's request must be written before the events that it overlapped.

use std::collections::VecDeque;

use iotape_traces::{File, Identity, Op, limits, text};
use rustc_hash::FxHashMap;

use crate::transport::message::{Piece, Stamp, until_zero};
use crate::transport::wire::{FILE_BLOCK_DEVICE, FILE_DELETED, FILE_PATH_CUT, FileFacts, Naming};

/// How long other events wait for a call to show what it did.
const LONGEST_NAMING_NS: u64 = 300_000_000;

#[derive(Default)]
struct Pieces {
    filesystem: String,
    container: Option<String>,
    /// Innermost first.
    components: Vec<Vec<u8>>,
    text: Vec<u8>,
}

impl Pieces {
    fn path(&self) -> Vec<u8> {
        self.components.iter().rev().flat_map(|name| b"/".iter().chain(name)).copied().collect()
    }
}

/// What a call did by name.
pub struct Named {
    returned_at: u64,
    pub op: Op,
    pub deed: Naming,
    /// From the root, as its process sees that. An open has none, and a rename two.
    pub paths: Vec<Vec<u8>>,
    pub container: Option<String>,
}

#[derive(Default)]
struct Sender {
    pieces: Pieces,
    paths: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct Descriptions {
    /// The recorder's own.
    host_name: Option<String>,
    /// By CPU and thread. One run of a probe sends a whole description, and stays on its CPU.
    senders: FxHashMap<(usize, u32), Sender>,
    /// By thread, oldest first.
    named: FxHashMap<u32, VecDeque<Named>>,
    /// By thread: when it began its latest such call.
    naming: FxHashMap<u32, u64>,
}

impl Descriptions {
    pub fn new(host_name: Option<String>) -> Self {
        Self { host_name, ..Self::default() }
    }

    /// Takes a piece. Gives a file, and the facts that it was made from, if it is now whole.
    pub fn add(&mut self, cpu: usize, at: Stamp, piece: Piece) -> Option<(FileFacts, File)> {
        let sender = (cpu, at.tid);
        let Sender { pieces, paths } = self.senders.entry(sender).or_default();
        match piece {
            Piece::Filesystem(name) => {
                let filesystem = text::from_bytes(until_zero(&name.bytes));
                *pieces = Pieces { filesystem, ..Pieces::default() };
            }
            Piece::Container(name) => {
                let host = Some(text::from_bytes(until_zero(&name.bytes)))
                    .filter(|host| Some(host) != self.host_name.as_ref());
                let host = host.map_or_else(String::new, |host| host + " ");
                pieces.container = Some(format!("{host}mnt:[{}]", name.mount_namespace));
            }
            Piece::Component(name) => match pieces.components.last_mut() {
                Some(component) if name.piece > 0 => component.extend(until_zero(&name.bytes)),
                _ => pieces.components.push(until_zero(&name.bytes).to_vec()),
            },
            Piece::Spelling(part) => pieces.text.extend(until_zero(&part.bytes)),
            Piece::Spelled => paths.push([&pieces.path(), &b"/"[..], &pieces.text].concat()),
            Piece::Named(op, deed) => {
                let Sender { pieces, paths } = self.senders.remove(&sender)?;
                let container = pieces.container;
                let named = Named { returned_at: at.time, op, deed, paths, container };
                self.named.entry(at.tid).or_default().push_back(named);
            }
            Piece::File(facts) => {
                let pieces = self.senders.remove(&sender)?.pieces;
                return Some((facts, describe(&facts, pieces)));
            }
        }
        None
    }

    pub fn naming_begins(&mut self, at: Stamp) {
        let began = self.naming.entry(at.tid).or_default();
        *began = at.time.max(*began);
    }

    /// When the oldest call began that has yet to show what it did, and is worth waiting for.
    pub fn oldest_naming(&mut self, now: u64) -> Option<u64> {
        self.naming.retain(|tid, began| {
            let latest = self.named.get(tid).and_then(VecDeque::back);
            latest.is_none_or(|named| named.returned_at < *began)
                && now < *began + LONGEST_NAMING_NS
        });
        self.naming.values().copied().min()
    }

    /// What a thread's call that was under way at an event did, if that is known yet.
    pub fn take_named(&mut self, Stamp { tid, time }: Stamp) -> Option<Named> {
        let waiting = self.named.get_mut(&tid)?;
        // A thread's calls may have ended on different CPUs, which are drained in turn.
        let next = (0..waiting.len())
            .filter(|&index| waiting[index].returned_at >= time)
            .min_by_key(|&index| waiting[index].returned_at);
        let named = next.and_then(|index| waiting.remove(index));
        while waiting.pop_front_if(|stale| stale.returned_at < time).is_some() {}
        if waiting.is_empty() {
            self.named.remove(&tid);
        }
        named
    }
}

/// A path as a trace holds it.
pub fn printable_path(bytes: &[u8]) -> String {
    match text::from_bytes(bytes) {
        path if path.is_empty() => "/".into(),
        path if path.len() > limits::PATH_BYTES / 2 => {
            text::shortened(&path, limits::PATH_BYTES / 8)
        }
        path => path,
    }
}

fn describe(facts: &FileFacts, pieces: Pieces) -> File {
    let cut = if facts.flags & FILE_PATH_CUT != 0 { "…" } else { "" };
    let mut file = File::new(printable_path(&[cut.as_bytes(), &pieces.path()].concat()));
    // The kernel's own dev_t has twenty bits of minor number.
    let device = (facts.device >> 20, facts.device & 0xf_ffff);
    file.identity = Some(Identity::new(device, facts.inode, facts.generation));
    file.open_flags = Some(File::portable_flags(facts.open_flags));
    file.size = Some(facts.size);
    file.container = pieces.container;
    file.block_device = facts.flags & FILE_BLOCK_DEVICE != 0;
    file.deleted = facts.flags & FILE_DELETED != 0;
    file.filesystem = (!file.block_device).then_some(pieces.filesystem);
    file
}

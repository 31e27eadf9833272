//! Assembles files, and the paths that calls named, from the pieces that the probes send.
//!
//! These skip the queue of events waiting for their turn. Another CPU may use a file the moment
//! that it is described, and a call's request must be written before the events that it overlapped.

use std::collections::VecDeque;

use iotape_traces::{File, Identity, limits, text};
use rustc_hash::FxHashMap;

use crate::wire::{FileFacts, Kind, Name, RawEvent};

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
    pub event: RawEvent,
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
    pub host_name: Option<String>,
    /// By CPU and thread. One run of a probe sends a whole description, and stays on its CPU.
    senders: FxHashMap<(usize, u32), Sender>,
    /// By thread, oldest first.
    named: FxHashMap<u32, VecDeque<Named>>,
    /// By thread: when it began its latest such call.
    naming: FxHashMap<u32, u64>,
}

impl Descriptions {
    /// Takes a piece. Gives a file, and the facts that it was made from, if it is now whole.
    pub fn add(&mut self, cpu: usize, event: &RawEvent) -> Option<(FileFacts, File)> {
        let name: Name = bytemuck::cast(event.body);
        let sender = (cpu, event.tid);
        let Sender { pieces, paths } = self.senders.entry(sender).or_default();
        match (event.kind(), pieces.components.last_mut()) {
            (Kind::Filesystem, _) => {
                *pieces = Pieces { filesystem: text::from_bytes(name.text()), ..Pieces::default() };
            }
            (Kind::Container, _) => {
                let host = Some(text::from_bytes(name.text()))
                    .filter(|host| Some(host) != self.host_name.as_ref());
                let host = host.map_or_else(String::new, |host| host + " ");
                pieces.container = Some(format!("{host}mnt:[{}]", name.process));
            }
            (Kind::Path, Some(component)) if event.op > 0 => component.extend(name.text()),
            (Kind::Path, _) => pieces.components.push(name.text().to_vec()),
            (Kind::Text, _) => pieces.text.extend(name.text()),
            (Kind::Spelled, _) => paths.push([&pieces.path(), &b"/"[..], &pieces.text].concat()),
            (Kind::Named, _) => {
                let Sender { pieces, paths } = self.senders.remove(&sender)?;
                let named = Named { event: *event, paths, container: pieces.container };
                self.named.entry(event.tid).or_default().push_back(named);
            }
            (Kind::File, _) => {
                let facts: FileFacts = bytemuck::cast(event.body);
                let pieces = self.senders.remove(&sender)?.pieces;
                return Some((facts, describe(&facts, pieces)));
            }
            _ => {}
        }
        None
    }

    pub fn naming_begins(&mut self, event: &RawEvent) {
        let began = self.naming.entry(event.tid).or_default();
        *began = event.time.max(*began);
    }

    /// When the oldest call began that has yet to show what it did, and is worth waiting for.
    pub fn oldest_naming(&mut self, now: u64) -> Option<u64> {
        self.naming.retain(|tid, began| {
            let latest = self.named.get(tid).and_then(VecDeque::back);
            latest.is_none_or(|named| named.event.time < *began) && now < *began + LONGEST_NAMING_NS
        });
        self.naming.values().copied().min()
    }

    /// What a thread's call that was under way at `time` did, if that is known yet.
    pub fn take_named(&mut self, tid: u32, time: u64) -> Option<Named> {
        let waiting = self.named.get_mut(&tid)?;
        // A thread's calls may have ended on different CPUs, which are drained in turn.
        let next = (0..waiting.len())
            .filter(|&index| waiting[index].event.time >= time)
            .min_by_key(|&index| waiting[index].event.time);
        let named = next.and_then(|index| waiting.remove(index));
        while waiting.pop_front_if(|stale| stale.event.time < time).is_some() {}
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
    let cut = if facts.flags & FileFacts::PATH_CUT != 0 { "…" } else { "" };
    let mut file = File::new(printable_path(&[cut.as_bytes(), &pieces.path()].concat()));
    // The kernel's own dev_t has twenty bits of minor number.
    let device = (facts.device >> 20, facts.device & 0xf_ffff);
    file.identity = Some(Identity::new(device, facts.inode, facts.generation));
    file.open_flags = Some(File::portable_flags(facts.open_flags));
    file.size = Some(facts.size);
    file.container = pieces.container;
    file.block_device = facts.flags & FileFacts::BLOCK_DEVICE != 0;
    file.deleted = facts.flags & FileFacts::DELETED != 0;
    file.filesystem = (!file.block_device).then_some(pieces.filesystem);
    file
}

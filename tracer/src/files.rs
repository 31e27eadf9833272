//! Assembles files from the pieces that the probes send.

use iotape_traces::{Event, File, FileId, Identity, Result, Sink, text};
use rustc_hash::FxHashMap;

use crate::wire::{FileFacts, Kind, Name, RawEvent};

#[derive(Default)]
struct Pieces {
    filesystem: String,
    /// Innermost first.
    components: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct Files {
    /// By the thread that is sending them.
    pieces: FxHashMap<u32, Pieces>,
    /// Described, but not yet used by a request.
    described: FxHashMap<u64, File>,
    ids: FxHashMap<u64, FileId>,
    /// One inode may have several fingerprints in turn, as the kernel drops and rereads it.
    by_description: FxHashMap<(Option<Identity>, Option<u32>, String), FileId>,
    /// By id: the first id that its inode had, and the index of its kind of storage.
    known: Vec<(FileId, usize)>,
    inodes: FxHashMap<Identity, FileId>,
    places: Vec<String>,
    /// Devices first used since the caller last emptied this.
    pub new_devices: Vec<(u32, u32)>,
}

impl Files {
    /// Takes the event if it describes a file. These skip the queue of events waiting for their
    /// turn, because another CPU may use a file the moment that it is described.
    pub fn absorb(&mut self, event: &RawEvent) -> bool {
        if event.kind() < Kind::Path {
            return false;
        }
        let name: Name = bytemuck::cast(event.body);
        let pieces = self.pieces.entry(event.tid).or_default();
        match (event.kind(), pieces.components.last_mut()) {
            (Kind::Filesystem, _) => {
                *pieces =
                    Pieces { filesystem: text::from_bytes(name.text()), components: Vec::new() };
            }
            (Kind::Path, Some(component)) if event.op > 0 => component.extend(name.text()),
            (Kind::Path, _) => pieces.components.push(name.text().to_vec()),
            (Kind::File, _) => {
                let facts: FileFacts = bytemuck::cast(event.body);
                let pieces = self.pieces.remove(&event.tid).unwrap_or_default();
                if !self.ids.contains_key(&facts.fingerprint) {
                    self.described
                        .entry(facts.fingerprint)
                        .or_insert_with(|| describe(&facts, pieces));
                }
            }
            _ => {}
        }
        true
    }

    /// The id of a file, which is defined in `sink` on first use.
    pub fn id(&mut self, fingerprint: u64, sink: &mut impl Sink) -> Result<FileId> {
        if let Some(&id) = self.ids.get(&fingerprint) {
            return Ok(id);
        }
        let described = self.described.remove(&fingerprint);
        let is_described = described.is_some();
        let file = described.unwrap_or_else(|| File::new("(path lost)"));
        let next = FileId(self.by_description.len() as u32);
        let description = (file.identity, file.open_flags, file.path.clone());
        let id = *self.by_description.entry(description).or_insert(next);
        if id == next {
            self.new_devices.extend(file.identity.map(|identity| identity.device));
            self.remember(id, &file);
            sink.event(Event::File(id, file))?;
        }
        if is_described {
            self.ids.insert(fingerprint, id);
        }
        Ok(id)
    }

    fn remember(&mut self, id: FileId, file: &File) {
        let inode = file.identity.map_or(id, |identity| *self.inodes.entry(identity).or_insert(id));
        let place = match &file.filesystem {
            Some(name) => name,
            None if file.block_device => "a block device",
            None => "an unknown file system",
        };
        let index = self.places.iter().position(|known| known == place).unwrap_or_else(|| {
            self.places.push(place.into());
            self.places.len() - 1
        });
        self.known.push((inode, index));
    }

    /// One id for all the ways in which a file was opened.
    pub fn inode(&self, id: FileId) -> FileId {
        self.known[id.0 as usize].0
    }

    /// The type of a file's file system, or that it is a device.
    pub fn place(&self, id: FileId) -> &str {
        &self.places[self.known[id.0 as usize].1]
    }
}

fn describe(facts: &FileFacts, pieces: Pieces) -> File {
    let mut path = String::from(if facts.flags & FileFacts::PATH_CUT != 0 { "…" } else { "" });
    for component in pieces.components.iter().rev() {
        path.push('/');
        path.push_str(&text::from_bytes(component));
    }
    if path.len() > iotape_traces::limits::PATH_BYTES / 2 {
        path = text::shortened(&path, iotape_traces::limits::PATH_BYTES / 8);
    }
    let mut file = File::new(if path.is_empty() { "/".into() } else { path });
    // The kernel's own dev_t has twenty bits of minor number.
    let device = (facts.device >> 20, facts.device & 0xf_ffff);
    file.identity = Some(Identity::new(device, facts.inode, facts.generation));
    file.open_flags = Some(facts.open_flags);
    file.size = Some(facts.size);
    file.block_device = facts.flags & FileFacts::BLOCK_DEVICE != 0;
    file.deleted = facts.flags & FileFacts::DELETED != 0;
    file.filesystem = (!file.block_device).then_some(pieces.filesystem);
    file
}

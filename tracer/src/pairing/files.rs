//! Gives files their ids, and follows them as they are created, renamed and unlinked.

use iotape_traces::{Event, File, FileId, Identity, Op, Result, Sink, limits};
use rustc_hash::FxHashMap;

use super::ids::{Ids, put};
use super::memo_map::MemoMap;

/// File systems whose reads do not, or need not, go through the page cache.
const OWN_CACHES: [&str; 3] = ["zfs", "fuse", "virtiofs"];

/// Entries that only give a file a name may take this much of the trace's room for names.
const MOST_NAMING_BYTES: usize = limits::CATALOG_BYTES / 4;

/// A path, and the container that it is in.
pub type Location = (String, Option<String>);

fn location(file: &File) -> Location {
    (file.path.clone(), file.container.clone())
}

/// A file, however it was opened.
struct Inode {
    /// As the trace has it. That is not the kernel's where the kernel would repeat itself, nor for
    /// a file that was first known only by name.
    identity: Identity,
    /// Its first entry in the trace.
    first: Option<FileId>,
    /// Each way that it was opened, as it was then, with its fingerprint.
    views: Vec<(u64, File)>,
}

/// What pairing needs to know of an entry.
#[derive(Clone, Copy)]
pub struct Entry {
    /// One id for all the ways in which its file was opened.
    pub inode: FileId,
    pub number: u64,
    pub device: (u32, u32),
    pub is_direct: bool,
    /// Whether each write to it ends with a sync.
    pub is_synced: bool,
    /// Whether its reads are known to go through the page cache.
    pub is_cached: bool,
    /// Whether its pages are cached under another inode's number.
    pub is_stacked: bool,
    place: u32,
    /// Its inode's place among those.
    life: Option<u32>,
    /// What it takes of the room for names, if it only gives a file a name.
    naming_bytes: u32,
}

/// A file that no request has used yet.
struct Described {
    file: File,
    is_of_this_era: bool,
}

impl From<File> for Described {
    fn from(file: File) -> Self {
        Self { file, is_of_this_era: true }
    }
}

#[derive(Default)]
pub struct Files {
    /// By fingerprint.
    described: FxHashMap<u64, Described>,
    /// By fingerprint: the entry, and the inode.
    ids: MemoMap<u64, (FileId, Option<usize>)>,
    /// One inode may have several fingerprints in turn, as the kernel drops and rereads it.
    by_description: FxHashMap<(Option<Identity>, Option<u32>, String), FileId>,
    entries: Vec<Entry>,
    entry_ids: Ids,
    inodes: Vec<Inode>,
    inode_ids: Ids,
    /// How many there have been, which gives each invented identity a generation of its own.
    inodes_ever: u32,
    /// By the kernel's identity, and by present path.
    by_identity: FxHashMap<Identity, usize>,
    by_path: FxHashMap<Location, usize>,
    naming_bytes: usize,
    places: Vec<String>,
    /// Devices first used since the caller last emptied this.
    pub new_devices: Vec<(u32, u32)>,
}

impl Files {
    pub fn describe(&mut self, fingerprint: u64, file: File) {
        match self.ids.get(&fingerprint) {
            Some(&(id, _)) => self.touch(id),
            None => self.described.entry(fingerprint).or_insert(file.into()).is_of_this_era = true,
        }
    }

    /// The id of a file, which is defined in `sink` on first use.
    #[inline]
    pub fn id(&mut self, fingerprint: u64, sink: &mut impl Sink) -> Result<FileId> {
        match self.ids.find(fingerprint) {
            Some(&mut (id, _)) => Ok(id),
            None => self.first_use(fingerprint, sink),
        }
    }

    /// The entry that stands for every file system.
    pub fn everything(&mut self, sink: &mut impl Sink) -> Result<FileId> {
        let mut folder = File::new("(every file system)");
        folder.open_flags = Some(File::O_DIRECTORY);
        self.define(folder, None, sink)
    }

    /// The entry on which waits for the disk outside any request are replayed.
    pub fn stand_in(&mut self, sink: &mut impl Sink) -> Result<FileId> {
        self.define(File::opened("(metadata)", true), None, sink)
    }

    #[cold]
    fn first_use(&mut self, fingerprint: u64, sink: &mut impl Sink) -> Result<FileId> {
        let Some(Described { file, .. }) = self.described.remove(&fingerprint) else {
            return self.define(File::new("(path lost)"), None, sink);
        };
        let inode = file.identity.map(|identity| self.inode_of(identity, fingerprint, &file));
        let id = self.define(file, inode, sink)?;
        self.ids.insert(fingerprint, (id, inode));
        Ok(id)
    }

    fn inode_of(&mut self, identity: Identity, fingerprint: u64, file: &File) -> usize {
        let only_named = self.by_path.get(&location(file)).copied();
        let only_named = only_named.filter(|&inode| {
            self.inodes[inode].identity.inode == 0 && self.inodes[inode].views.is_empty()
        });
        let known = self.by_identity.get(&identity).copied().or(only_named);
        let inode = known.unwrap_or_else(|| self.add_inode(identity));
        self.by_identity.insert(identity, inode);
        let views = &mut self.inodes[inode].views;
        if views.iter().all(|view| view.0 != fingerprint) {
            views.push((fingerprint, file.clone()));
            self.by_path.extend((!file.deleted).then(|| (location(file), inode)));
        }
        inode
    }

    fn add_inode(&mut self, identity: Identity) -> usize {
        let id = self.inode_ids.take();
        put(&mut self.inodes, id, Inode { identity, first: None, views: Vec::new() });
        self.inodes_ever = self.inodes_ever.wrapping_add(1);
        id as usize
    }

    fn define(
        &mut self,
        mut file: File,
        inode: Option<usize>,
        sink: &mut impl Sink,
    ) -> Result<FileId> {
        let number = file.identity.map_or(0, |identity| identity.inode);
        let device = file.identity.map_or((0, 0), |identity| identity.device);
        self.new_devices.extend(file.identity.map(|identity| identity.device));
        file.identity = inode.map(|inode| self.inodes[inode].identity);
        let description = (file.identity, file.open_flags, file.path.clone());
        if let Some(&id) = self.by_description.get(&description) {
            self.touch(id);
            return Ok(id);
        }
        let id = FileId(self.entry_ids.take());
        self.by_description.insert(description, id);
        let place = match &file.filesystem {
            Some(name) => name,
            None if file.block_device => "a block device",
            None => "an unknown file system",
        };
        let index = self.places.iter().position(|known| known == place).unwrap_or_else(|| {
            self.places.push(place.into());
            self.places.len() - 1
        });
        let entry = Entry {
            inode: inode.map_or(id, |inode| *self.inodes[inode].first.get_or_insert(id)),
            number,
            device,
            is_direct: file.is_direct(),
            is_synced: file.open_flags.is_some_and(|flags| flags as i32 & libc::O_DSYNC != 0),
            is_cached: file.open_flags.is_some()
                && !file.is_direct()
                && !OWN_CACHES.iter().any(|name| place.starts_with(name)),
            is_stacked: file.block_device || place == "overlay",
            place: index as u32,
            life: inode.map(|inode| inode as u32),
            naming_bytes: 0,
        };
        put(&mut self.entries, id.0, entry);
        sink.event(Event::File(id, file)).map(|()| id)
    }

    /// The id of a file that an open has just made.
    pub fn created(&mut self, fingerprint: u64, sink: &mut impl Sink) -> Result<FileId> {
        let described = self.described.get(&fingerprint).and_then(|own| own.file.identity);
        let earlier = match self.ids.get(&fingerprint) {
            Some(&(_, inode)) => inode,
            None => described.and_then(|identity| self.by_identity.get(&identity).copied()),
        };
        // Where inodes have no generation, a new file may look just like one that is gone.
        if let Some(earlier) = earlier {
            let mut identity = self.inodes[earlier].identity;
            identity.generation = self.inodes_ever;
            let inode = self.add_inode(identity);
            for (fingerprint, mut file) in std::mem::take(&mut self.inodes[earlier].views) {
                file.size = Some(0);
                file.deleted = false;
                self.by_identity.extend(file.identity.map(|identity| (identity, inode)));
                self.ids.swap_remove(&fingerprint);
                self.described.insert(fingerprint, file.into());
            }
        }
        self.id(fingerprint, sink)
    }

    /// The file that has a path now. One that no request has used is known by that alone.
    fn inode_at(&mut self, path: &Location, device: (u32, u32)) -> usize {
        self.by_path.get(path).copied().unwrap_or_else(|| {
            let inode = self.add_inode(Identity::new(device, 0, self.inodes_ever));
            self.by_path.insert(path.clone(), inode);
            inode
        })
    }

    /// An entry for the file that has a path now.
    pub fn named(
        &mut self,
        op: Op,
        path: &Location,
        device: (u32, u32),
        sink: &mut impl Sink,
    ) -> Result<FileId> {
        let inode = self.inode_at(path, device);
        let is_writable =
            |view: &&(u64, File)| view.1.open_flags.is_some_and(|flags| flags & 3 != 0);
        let views = &self.inodes[inode].views;
        let mut file =
            match views.iter().find(is_writable).or(views.first().filter(|_| op != Op::Truncate)) {
                Some((_, file)) => file.clone(),
                None => File::default(),
            };
        (file.path, file.container) = path.clone();
        let entries = self.by_description.len();
        let id = self.define(file, Some(inode), sink)?;
        if self.by_description.len() > entries {
            let bytes = size_of::<File>() + path.0.len();
            self.entries[id.0 as usize].naming_bytes = bytes as u32;
            self.naming_bytes += bytes;
        }
        Ok(id)
    }

    /// Whether a request has used the file that has a path now.
    pub fn knows(&self, path: &Location) -> bool {
        self.by_path.contains_key(path)
    }

    /// Otherwise removing a large tree could end the recording.
    pub fn has_room_for_names(&self) -> bool {
        self.naming_bytes < MOST_NAMING_BYTES
    }

    pub fn unlinked(&mut self, path: &Location) {
        self.by_path.remove(path);
    }

    /// From now on the requests of the file at `from` have the path `to`.
    pub fn renamed(
        &mut self,
        from: &Location,
        to: &Location,
        device: (u32, u32),
        is_exchange: bool,
    ) {
        let moved = self.inode_at(from, device);
        self.by_path.remove(from);
        if let Some(other) = self.by_path.get(to).copied().filter(|_| is_exchange) {
            self.move_to(other, from);
        }
        self.move_to(moved, to);
    }

    fn move_to(&mut self, inode: usize, path: &Location) {
        self.by_path.insert(path.clone(), inode);
        for (fingerprint, file) in &self.inodes[inode].views {
            let mut moved = file.clone();
            (moved.path, moved.container) = path.clone();
            self.ids.swap_remove(fingerprint);
            self.described.insert(*fingerprint, moved.into());
        }
    }

    /// The first entry of the file that the kernel knows by this, once a request has used it.
    pub fn first_entry(&mut self, identity: Identity) -> Option<FileId> {
        self.inodes[*self.by_identity.get(&identity)?].first.inspect(|&id| self.touch(id))
    }

    pub fn knows_identity(&self, identity: Identity) -> bool {
        self.by_identity.contains_key(&identity)
    }

    #[inline]
    pub fn touch(&mut self, id: FileId) {
        self.entry_ids.touch(id.0);
    }

    /// Ends an era. The probes will describe again whatever is used in the next.
    pub fn forget_idle(&mut self) {
        for (id, entry) in (0..).zip(&self.entries) {
            if let Some(life) = entry.life.filter(|_| self.entry_ids.is_used(id)) {
                self.entry_ids.touch(entry.inode.0);
                self.inode_ids.touch(life);
            }
        }
        self.entry_ids.sweep();
        self.inode_ids.sweep();
        let is_kept = |id: FileId| !self.entry_ids.is_free(id.0);
        let lives = |inode: &mut usize| !self.inode_ids.is_free(*inode as u32);
        self.described.retain(|_, own| std::mem::take(&mut own.is_of_this_era));
        self.ids.retain(|_, &mut (id, _)| is_kept(id));
        self.by_description.retain(|_, &mut id| is_kept(id));
        self.by_identity.retain(|_, inode| lives(inode));
        self.by_path.retain(|_, inode| lives(inode));
        for inode in &mut self.inodes {
            inode.first.take_if(|id| !is_kept(*id));
            inode
                .views
                .retain(|(own, _)| self.ids.contains_key(own) || self.described.contains_key(own));
        }
        let kept = self.by_description.values().map(|&id| self.entry(id).naming_bytes as usize);
        self.naming_bytes = kept.sum();
    }

    #[inline]
    pub fn entry(&self, id: FileId) -> Entry {
        self.entries[id.0 as usize]
    }

    /// The type of a file's file system, or that it is a device.
    pub fn place(&self, id: FileId) -> &str {
        &self.places[self.entry(id).place as usize]
    }
}

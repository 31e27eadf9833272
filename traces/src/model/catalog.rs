//! The files, threads and queues that requests refer to.

use std::ops::Index;

use serde::{Deserialize, Serialize};

use crate::{Api, Error, Result, limits};

/// A file or device, as one `open` saw it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct File {
    /// Its path for the process that used it. Bytes that are not UTF-8 appear as `\xNN`.
    pub path: String,
    /// Equal for entries that are the same file opened in different ways.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// The x86-64 `O_*` flags that it was opened with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_flags: Option<u32>,
    /// Its size when first seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The type of its file system, such as `ext4`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<String>,
    /// The mount namespace that has it under that path, unless that is the recorder's own. It is
    /// `mnt:[NUMBER]`, after the container's host name if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// Whether it is a block device.
    #[serde(skip_serializing_if = "is_false")]
    pub block_device: bool,
    /// Whether it had been unlinked when first seen.
    #[serde(skip_serializing_if = "is_false")]
    pub deleted: bool,
}

impl File {
    /// `O_DIRECT` as it appears in [`open_flags`](Self::open_flags).
    pub const O_DIRECT: u32 = 0o40000;
    /// `O_DIRECTORY`, likewise. Every folder has it.
    pub const O_DIRECTORY: u32 = 0o200000;
    /// It has that bit too.
    const O_TMPFILE: u32 = 0o20200000;
    const O_RDWR: u32 = 2;

    /// This machine's `O_*` flags, as [`open_flags`](Self::open_flags) has them.
    pub fn portable_flags(native: u32) -> u32 {
        if !cfg!(target_arch = "aarch64") {
            return native;
        }
        // O_DIRECTORY, O_NOFOLLOW, O_DIRECT and O_LARGEFILE, whose two pairs have changed places.
        const LOW_PAIR: u32 = 0o140000;
        const HIGH_PAIR: u32 = LOW_PAIR << 2;
        native & !(LOW_PAIR | HIGH_PAIR) | (native & LOW_PAIR) << 2 | (native & HIGH_PAIR) >> 2
    }

    /// A file of which only the path is known.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// A file open for reading and writing, with or without `O_DIRECT`.
    pub fn opened(path: impl Into<String>, direct: bool) -> Self {
        let open_flags = Some(Self::O_RDWR | if direct { Self::O_DIRECT } else { 0 });
        Self { open_flags, ..Self::new(path) }
    }

    pub(crate) fn text_bytes(&self) -> usize {
        self.path.len()
            + self.filesystem.iter().chain(&self.container).map(String::len).sum::<usize>()
    }

    /// Whether it is a folder, which can only be synced.
    pub fn is_folder(&self) -> bool {
        self.open_flags.is_some_and(|flags| flags & Self::O_TMPFILE == Self::O_DIRECTORY)
    }

    /// Whether it was opened to bypass the page cache.
    pub fn is_direct(&self) -> bool {
        self.open_flags.is_some_and(|flags| flags & Self::O_DIRECT != 0)
    }

    /// Whether it was opened with `O_DSYNC` or `O_SYNC`.
    pub(crate) fn syncs_each_write(&self) -> bool {
        const O_DSYNC: u32 = 0o10000;
        self.open_flags.is_some_and(|flags| flags & O_DSYNC != 0)
    }
}

/// What tells one file from another, whatever they are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// Major and minor number of the device that holds the file, or that the file is.
    pub device: (u32, u32),
    /// The inode number, or 0 for a block device.
    pub inode: u64,
    /// Tells apart files that had the same inode number in turn.
    pub generation: u32,
}

impl Identity {
    /// An identity from its three parts.
    pub fn new(device: (u32, u32), inode: u64, generation: u32) -> Self {
        Self { device, inode, generation }
    }
}

/// A thread that made requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Thread {
    /// Its process, as the recorder's PID namespace numbers it.
    pub pid: Option<u32>,
    /// Its own id, likewise.
    pub tid: Option<u32>,
    /// Its name.
    pub name: String,
    /// The container that its cgroup belongs to, such as `container 3f2a1b9c0d4e of pod shop/db-0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
}

impl Thread {
    /// A thread of a known process.
    pub fn new(pid: u32, tid: u32, name: impl Into<String>) -> Self {
        Self { pid: Some(pid), tid: Some(tid), name: name.into(), container: None }
    }

    fn text_bytes(&self) -> usize {
        self.name.len() + self.container.as_ref().map_or(0, String::len)
    }

    /// Its name, or else its id, or else nothing.
    pub fn label(&self) -> String {
        match self.tid {
            Some(tid) if self.name.is_empty() => format!("thread {tid}"),
            _ => self.name.clone(),
        }
    }
}

/// An AIO context, an io_uring, or one process's POSIX AIO.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Queue {
    /// Its interface.
    pub api: Api,
    /// The `IORING_SETUP_*` flags of a ring.
    #[serde(default)]
    pub setup_flags: u32,
    /// The depth that a generated workload asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depth: Option<u32>,
}

impl Queue {
    /// A plain queue.
    pub fn new(api: Api) -> Self {
        Self { api, setup_flags: 0, depth: None }
    }
}

fn is_false(value: &bool) -> bool {
    !value
}

/// The files, threads and queues defined so far. Index it with an id to get the entry.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    // Boxed, so that a lone large id costs eight bytes for each id below it.
    files: Vec<Option<Box<File>>>,
    threads: Vec<Option<Box<Thread>>>,
    queues: Vec<Option<Box<Queue>>>,
    bytes: usize,
}

macro_rules! entries {
    ($id:ident, $entry:ident, $list:ident, $get:ident, $define:ident, $next:ident, $bytes:literal, $text_bytes:expr) => {
        #[doc = concat!("Names a [`", stringify!($entry), "`] within one trace.")]
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
        )]
        pub struct $id(pub u32);

        impl Catalog {
            #[doc = concat!("The ", stringify!($get), " with this id, if it is defined.")]
            #[inline]
            pub fn $get(&self, id: $id) -> Option<&$entry> {
                self.$list.get(id.0 as usize)?.as_deref()
            }

            #[doc = concat!("Every ", stringify!($get), ", in the order of their ids.")]
            pub fn $list(&self) -> impl Iterator<Item = ($id, &$entry)> {
                (0..).zip(&self.$list).filter_map(|(id, entry)| Some(($id(id), entry.as_deref()?)))
            }

            pub(crate) fn $next(&self) -> $id {
                $id(self.$list.len() as u32)
            }

            pub(crate) fn $define(&mut self, id: $id, entry: $entry) -> Result<()> {
                let index = id.0 as usize;
                if index >= limits::NAMES {
                    return Err(Error::limit(stringify!($list), limits::NAMES));
                }
                let text_bytes: fn(&$entry) -> usize = $text_bytes;
                if text_bytes(&entry) > limits::PATH_BYTES {
                    return Err(Error::limit("bytes in a name", limits::PATH_BYTES));
                }
                let weigh = |entry: &$entry| $bytes + text_bytes(entry);
                self.bytes += weigh(&entry);
                if self.$list.len() <= index {
                    self.$list.resize(index + 1, None);
                }
                if let Some(old) = self.$list[index].replace(Box::new(entry)) {
                    self.bytes -= weigh(&old);
                }
                if self.bytes > limits::CATALOG_BYTES {
                    return Err(Error::limit("bytes of names", limits::CATALOG_BYTES));
                }
                Ok(())
            }
        }

        /// Panics if the id is not defined. Ids in the requests that a reader gives always are.
        impl Index<$id> for Catalog {
            type Output = $entry;

            #[inline]
            fn index(&self, id: $id) -> &$entry {
                self.$get(id).expect("the id belongs to this trace")
            }
        }
    };
}

// Sizes are fixed, so that a trace that fitted the limit still does when these types grow.
entries!(FileId, File, files, file, define_file, next_file, 104, File::text_bytes);
entries!(ThreadId, Thread, threads, thread, define_thread, next_thread, 40, Thread::text_bytes);
entries!(QueueId, Queue, queues, queue, define_queue, next_queue, 16, |_| 0);

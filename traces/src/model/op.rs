//! What a request does, and through which interface.

/// Declares an enum whose values have a fixed code in the file and a fixed name in output.
macro_rules! coded_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $code:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $text)] $variant = $code,)*
        }

        impl $name {
            /// Every value, in the order of their codes.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name used in tables, JSON and CSV.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            /// The value with this name, in any letter case.
            pub(crate) fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name().eq_ignore_ascii_case(name))
            }

            pub(crate) fn from_code(code: u64) -> Option<Self> {
                Self::ALL.get(usize::try_from(code).ok()?).copied()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

coded_enum! {
    /// What a request does.
    Op {
        /// Reads data.
        Read = 0 "read",
        /// Writes data.
        Write = 1 "write",
        /// Flushes a file's data and metadata, or a device's cache.
        Fsync = 2 "fsync",
        /// Flushes a file's data.
        Fdatasync = 3 "fdatasync",
        /// Discards a range, or punches a hole.
        Discard = 4 "discard",
        /// Any other `fallocate`; the mode is in [`op_flags`](crate::Request::op_flags).
        Allocate = 5 "allocate",
        /// `sync_file_range`; the flags are in [`op_flags`](crate::Request::op_flags).
        SyncRange = 6 "sync_range",
        /// Sets a file's size to [`offset`](crate::Request::offset).
        Truncate = 7 "truncate",
        /// An `open` that made its file.
        Create = 8 "create",
        /// Gives a file the path that this request's entry for it has, in place of any other file there.
        Rename = 9 "rename",
        /// Removes a file's name.
        Unlink = 10 "unlink",
        /// `fadvise`, or `readahead`; the advice is in [`op_flags`](crate::Request::op_flags). It is
        /// among a chunk's [`Steps`](crate::Steps), and not its requests.
        Advise = 11 "advise",
        /// Flushes every file system. Its file stands for them all.
        Sync = 12 "sync",
        /// Flushes the file system that its file or folder is on.
        Syncfs = 13 "syncfs",
        /// Makes a range share another file's blocks: a reflink. No data moves.
        Clone = 14 "clone",
        /// The range that the next row clones. Like advice, it is a step and not a request.
        CloneSource = 15 "clone_source",
    }
}

impl Op {
    /// Whether it moves data: a read or a write.
    pub fn transfers(self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }

    /// Whether it flushes earlier writes.
    pub fn syncs(self) -> bool {
        matches!(self, Self::Fsync | Self::Fdatasync | Self::SyncRange | Self::Sync | Self::Syncfs)
    }

    /// Whether it changes a file's contents or size.
    pub fn modifies(self) -> bool {
        matches!(self, Self::Write | Self::Discard | Self::Allocate | Self::Truncate | Self::Clone)
    }

    /// Whether it changes a folder: a create, a rename or an unlink.
    pub fn names(self) -> bool {
        matches!(self, Self::Create | Self::Rename | Self::Unlink)
    }
}

coded_enum! {
    /// The interface through which a request was made.
    Api {
        /// Linux native AIO.
        Aio = 0 "aio",
        /// io_uring.
        Uring = 1 "uring",
        /// POSIX AIO.
        Posix = 2 "posix",
        /// A system call that returns when the work is done.
        Sync = 3 "sync",
        /// Unknown: the request was imported or generated.
        Imported = 4 "imported",
        /// A mapped file: a page fault that read from the device or dirtied pages, or `msync`.
        Mmap = 5 "mmap",
    }
}

impl Api {
    /// Whether the thread waits for each request, so that there is no queue.
    #[inline]
    pub fn is_synchronous(self) -> bool {
        matches!(self, Self::Sync | Self::Mmap)
    }
}

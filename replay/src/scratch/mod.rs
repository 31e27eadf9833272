//! The files that a replay really uses.

mod cached;
mod files;
mod folder;
mod gaps;
mod layout;
mod page_cache;
mod ranges;
mod reset;
mod storage;
mod temporary;

pub use self::files::{Scratch, Source};
pub use self::gaps::Content;
pub use self::layout::{Layout, Target};
pub use self::page_cache::{is_resident, map_inertly};
pub use self::ranges::words;
pub use self::storage::{DirectIo, Facts, has_own_cache};
pub use self::temporary::TemporaryFolder;

//! The files that a replay really uses.

mod files;
mod folder;
mod layout;
mod ranges;
mod reset;
mod storage;

pub use self::files::{Scratch, Source};
pub use self::layout::Layout;
pub use self::storage::{DirectIo, Facts};

//! What the disk moved for the application, against what that asked for.

mod builder;
mod figures;

pub(super) use self::builder::{Builder, Mode};
pub use self::figures::{Amplification, Moved};

//! What the time of slow requests and queries went to, by the kernel's reason for each long wait.

mod attribution;
mod blame;
mod explanation;
mod limits;
mod recent;
mod sentences;
mod tally;

pub use self::attribution::Reasons;
pub(super) use self::attribution::{Attribution, at_the_disk};
pub use self::explanation::Explanation;
pub(super) use self::limits::Limits;
pub(super) use self::recent::Recent;
pub(super) use self::sentences::explain;
pub(super) use self::tally::Tally;
pub use self::tally::{ReasonShare, Waited};

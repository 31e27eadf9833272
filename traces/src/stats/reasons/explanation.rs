use serde::Serialize;

use crate::{Op, Reason};

/// What the queries, an operation or the other calls waited for.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The operation, if it is of one.
    pub op: Option<Op>,
    /// The reason that it leads with.
    pub reason: Reason,
    /// Whether a healthy system would not show it. It is then a finding too.
    pub is_trouble: bool,
    /// Whether it lays that to somebody else's use of the disk.
    pub blames_neighbour: bool,
    /// The sentence.
    pub text: String,
}

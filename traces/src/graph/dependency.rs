//! The graph's edges, and the rows that they join.

use crate::{Request, RequestId};

/// A point in a request's life that another can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Milestone {
    /// Its submitting call began.
    Submit,
    /// That call returned.
    Accept,
    /// The application learned that it was over.
    End,
}

impl Milestone {
    /// Every value, in the order of their codes.
    pub const ALL: [Self; 3] = [Self::Submit, Self::Accept, Self::End];

    /// When a request reached it, if that was seen.
    #[inline]
    pub fn of(self, request: &Request) -> Option<u64> {
        match self {
            Self::Submit => Some(request.submit),
            Self::Accept => request.accept,
            Self::End => request.end(),
        }
    }
}

/// A request could not have gone sooner than `delay_ns` after an earlier one's milestone. It went
/// when the last of its dependencies allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dependency {
    /// The request that waited.
    pub request: RequestId,
    /// The earlier one, at most [`limits::REACH`](crate::limits::REACH) back.
    pub on: RequestId,
    /// What of that one it waited for.
    pub milestone: Milestone,
    /// Time that threads spent running, on timers or waiting for the outside, in between.
    pub delay_ns: u64,
}

impl Dependency {
    /// A dependency from its four parts.
    pub fn new(request: RequestId, on: RequestId, milestone: Milestone, delay_ns: u64) -> Self {
        Self { request, on, milestone, delay_ns }
    }
}

/// A row, and what it waited for.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// Its id.
    pub id: RequestId,
    /// A request, advice, or a submission that was refused.
    pub row: &'a Request,
    /// There are none for the later rows of a batch, nor where events were lost.
    pub dependencies: &'a [Dependency],
}

/// Every row of a chunk: its requests, and also advice and submissions that were refused.
#[derive(Clone, Copy, Debug)]
pub struct Steps<'a> {
    pub(crate) first_id: u64,
    pub(crate) rows: &'a [Request],
    pub(crate) dependencies: &'a [Dependency],
}

impl<'a> Steps<'a> {
    /// The rows, in submit order.
    pub fn rows(self) -> &'a [Request] {
        self.rows
    }

    /// Whether any of them has dependencies.
    pub fn have_dependencies(self) -> bool {
        !self.dependencies.is_empty()
    }

    /// Each in turn. Their dependencies are there only if the reader was made
    /// [`with_dependencies`](crate::Reader::with_dependencies).
    pub fn iter(self) -> impl Iterator<Item = Step<'a>> {
        let mut rest = self.dependencies;
        (self.first_id..).map(RequestId).zip(self.rows).map(move |(id, row)| {
            let count = rest.iter().take_while(|dependency| dependency.request == id).count();
            Step { id, row, dependencies: rest.split_off(..count).unwrap_or_default() }
        })
    }
}

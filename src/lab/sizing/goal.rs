//! What a volume has to achieve.

use std::time::Duration;

use iotape_replay::Figures;
use iotape_traces::Recorded;

use crate::lab::{Error, Result};

/// What a volume has to achieve.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Goal {
    /// 99% of a server's queries are answered within this.
    QueryP99(Duration),
    /// 99% of the requests are done within this.
    P99(Duration),
    /// It does at most this much worse than the recording: 0.1 for 10%. For a server with paced clients that is
    /// of the queries' p99, and otherwise of the run's length.
    Within(f64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    QueryP99,
    P99,
    Length,
}

impl Figure {
    pub fn name(self) -> &'static str {
        match self {
            Self::QueryP99 => "the queries' p99",
            Self::P99 => "the requests' p99",
            Self::Length => "the run's length",
        }
    }

    /// There is none where the server or the disk falls behind.
    pub fn of(self, figures: &Figures) -> Option<u64> {
        match self {
            _ if figures.keeps_up == Some(false) => None,
            Self::Length => Some(figures.duration_ns.max(figures.least_ns)),
            _ if !figures.is_sustained => None,
            Self::QueryP99 => figures.queries.quantile(0.99),
            Self::P99 => figures.requests.quantile(0.99),
        }
    }
}

impl Goal {
    /// The figure and its limit. `any` is a prediction on any disk.
    pub(super) fn resolve(
        self,
        recorded: Option<&Recorded>,
        any: &Figures,
    ) -> Result<(Figure, u64)> {
        let (figure, limit_ns) = match self {
            Self::QueryP99(_) if any.queries.count() == 0 => return Err(Error::NoQueries),
            Self::QueryP99(limit) => (Figure::QueryP99, limit.as_nanos() as u64),
            Self::P99(limit) => (Figure::P99, limit.as_nanos() as u64),
            Self::Within(share) => {
                let recorded = recorded.ok_or(Error::NothingRecorded)?;
                let (figure, was_ns) = match recorded.queries {
                    Some(queries) if any.keeps_up.is_some() => (Figure::QueryP99, queries.p99_ns),
                    _ => (Figure::Length, recorded.duration_ns),
                };
                (figure, (was_ns as f64 * (1.0 + share)) as u64)
            }
        };
        if limit_ns == 0 { Err(Error::ZeroLimit) } else { Ok((figure, limit_ns)) }
    }
}

//! How a candidate kernel can fail to give its runs.

use std::path::PathBuf;

use serde::Serialize;

/// How a candidate failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// The kernel never reached its init.
    NoBoot,
    /// It panicked, or the guest stopped.
    Panic,
    /// It, or its disk, stopped responding.
    Hang,
    /// The host could not be reached, or the connection dropped.
    Connection,
    /// It lacks a driver or the mechanism, or the replay was refused.
    Error,
    /// Its requests took seconds each, so that the replay was cut short.
    Stall,
}

impl FailureKind {
    /// What a verdict is said to be decided by, if this is the kernel's own fault.
    pub(super) fn as_regression(self) -> Option<&'static str> {
        match self {
            Self::Panic => Some("panic"),
            Self::Hang => Some("hang"),
            Self::Stall => Some("stall"),
            Self::NoBoot | Self::Connection | Self::Error => None,
        }
    }
}

/// Why a candidate has fewer runs than were asked for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// What kind.
    pub kind: FailureKind,
    /// What was seen.
    pub cause: String,
    /// Whether it had got as far as the replay.
    pub during_replay: bool,
    /// The guest's console log.
    pub log: Option<PathBuf>,
}

impl Failure {
    pub(super) fn new(kind: FailureKind, cause: String, during_replay: bool) -> Self {
        Self { kind, cause, during_replay, log: None }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let what = ["did not boot", "panicked", "hung", "lost its connection", "failed", "stalled"]
            [self.kind as usize];
        write!(
            f,
            "{what}{}: {}",
            if self.during_replay { " during the replay" } else { "" },
            self.cause
        )
    }
}

//! What each request waited for. A trace holds facts, and this is the one place that concludes from them.
//!
//! | The trace has | Its graph comes from |
//! |---|---|
//! | [Wake-ups](crate::WakeUp) | The rules of `docs/prediction.md`, as it is [read](crate::Reader::with_dependencies) |
//! | [Dependencies](Dependency), as version 2 has | Those |
//! | Neither | The [`Order`] of its requests |
//!
//! Each goes through a trace once, in bounded memory. A [`Splice`] closes the graph over rows that are left out.
//!
//! A server's queries, its group commit and an application's CPU time need more than rows. For those a
//! first pass makes a [`Profile`], and a second gives [`Vertices`].

mod agenda;
pub(crate) mod critical_path;
mod dependency;
mod derivation;
mod effort;
mod frontier;
mod held;
mod order;
mod profile;
pub(crate) mod queries;
mod rules;
mod server;
mod splice;
#[cfg(test)]
mod tests;
mod thread;
mod vertex;
mod vertices;

pub use self::dependency::{Dependency, Milestone, Step, Steps};
pub(crate) use self::derivation::{Derivation, Facts};
pub use self::order::{Order, Place, Precondition, StreamId};
pub use self::profile::{Clients, Cpus, Profile, Surveyor};
pub use self::queries::FirstAnswers;
pub use self::splice::{Link, Links, Splice};
pub use self::vertex::{Arrival, Commit, Kind, Obstacle, Vertex, Work};
pub use self::vertices::Vertices;

//! The plain types that a trace is made of.

pub mod catalog;
pub mod caveats;
pub mod delay;
pub mod event;
pub mod header;
pub mod host;
pub mod load;
pub mod note;
pub mod op;
pub mod reason;
pub mod request;
pub mod turn;
pub mod wake_up;

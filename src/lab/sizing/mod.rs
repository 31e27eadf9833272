//! Finds the least volume that keeps a limit, by predicting on one after another.

mod answer;
mod goal;
mod ladder;
mod search;
mod trials;

pub use self::answer::{Limit, Outcome};
pub use self::goal::Goal;
pub use self::search::Sizing;
pub use self::trials::Point;

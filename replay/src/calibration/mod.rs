//! Measures a real disk into a model. The [probe] makes the loads, and [fit] says what their figures mean.

mod fit;
mod flood;
mod probe;
mod session;
mod steal;

pub use self::session::Calibration;

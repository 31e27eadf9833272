//! Learns how long before a deadline a thread must wake.

/// Tracks about the 95th percentile of how late sleeps end.
pub struct Margin(u64);

impl Margin {
    const STEP_NS: u64 = 100;
    const LIMITS_NS: (u64, u64) = (2_000, 200_000);

    pub fn new() -> Self {
        Self(40_000)
    }

    pub fn get(&self) -> u64 {
        self.0
    }

    pub fn overslept(&mut self, by_ns: u64) {
        let moved =
            if by_ns > self.0 { self.0 + 19 * Self::STEP_NS } else { self.0 - Self::STEP_NS };
        self.0 = moved.clamp(Self::LIMITS_NS.0, Self::LIMITS_NS.1);
    }
}

//! Makes a measurement again if a hypervisor held the machine up during it. One calibration decides many predictions.

use std::time::{Duration, Instant};

use crate::Error;

/// Of one CPU. Less moves no median.
const MOST_STOLEN: f64 = 0.1;

pub struct StealWatch<C> {
    steal_ns: C,
    began: Instant,
    /// The greatest share that was stolen from a measurement that was kept.
    worst: f64,
}

impl<C: Fn() -> u64> StealWatch<C> {
    /// `steal_ns` reads the machine's total.
    pub fn start(steal_ns: C) -> Self {
        Self { steal_ns, began: Instant::now(), worst: 0.0 }
    }

    /// The first that was left in peace; or, once `until` has passed since the start, the least disturbed.
    pub fn calmest<T>(
        &mut self,
        until: Duration,
        mut measure: impl FnMut() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut attempt = || -> Result<(f64, T), Error> {
            let (began, before) = (Instant::now(), (self.steal_ns)());
            let figure = measure()?;
            let stolen = Duration::from_nanos((self.steal_ns)().saturating_sub(before));
            Ok((stolen.div_duration_f64(began.elapsed()), figure))
        };
        let mut best = attempt()?;
        while best.0 > MOST_STOLEN && self.began.elapsed() < until {
            let next = attempt()?;
            if next.0 < best.0 {
                best = next;
            }
        }
        self.worst = self.worst.max(best.0);
        Ok(best.1)
    }

    pub fn note(&self) -> Option<String> {
        (self.worst > MOST_STOLEN).then(|| {
            format!(
                "a hypervisor kept taking up to {:.0}% of a CPU, which is in these figures; unless that is usual here, run it again",
                100.0 * self.worst
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const HOUR_NS: u64 = 3_600_000_000_000;

    /// Each measurement gives its number, and loses an hour if it is among the first `disturbed`.
    fn kept(disturbed: u32, until: Duration) -> (u32, Option<String>) {
        let (stolen, mut number) = (Cell::new(0), 0);
        let mut watch = StealWatch::start(|| stolen.get());
        let measure = || {
            number += 1;
            stolen.update(|total| total + if number <= disturbed { HOUR_NS } else { 0 });
            Ok(number)
        };
        (watch.calmest(until, measure).unwrap(), watch.note())
    }

    #[test]
    fn a_disturbed_measurement_is_made_again_while_there_is_time() {
        assert_eq!(kept(0, Duration::MAX), (1, None));
        assert_eq!(kept(2, Duration::MAX), (3, None));
        let (number, note) = kept(2, Duration::ZERO);
        assert_eq!(number, 1);
        assert!(note.unwrap().contains("hypervisor"));
    }
}

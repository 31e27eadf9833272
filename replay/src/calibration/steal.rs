//! Makes a measurement again if a hypervisor held the machine up during it. One calibration decides many predictions.

use std::time::{Duration, Instant};

use crate::Error;

const MOST_STOLEN: f64 = 0.05;
/// For all repeats together, since the whole must fit a minute.
const SPARE: Duration = Duration::from_secs(7);
/// A longer flood has drained a volume's credits, and a repeat would not see them.
const LONGEST_REPEATED: Duration = Duration::from_secs(4);

pub struct StealWatch<C> {
    steal_ns: C,
    spare: Duration,
    /// The greatest share that was stolen from a measurement that was kept.
    worst: f64,
}

struct Attempt<T> {
    figure: T,
    took: Duration,
    stolen: f64,
}

impl<C: Fn() -> u64> StealWatch<C> {
    /// `steal_ns` reads the average CPU's total.
    pub fn new(steal_ns: C) -> Self {
        Self { steal_ns, spare: SPARE, worst: 0.0 }
    }

    fn attempt<T>(&self, measure: impl FnOnce() -> Result<T, Error>) -> Result<Attempt<T>, Error> {
        let (began, before) = (Instant::now(), (self.steal_ns)());
        let figure = measure()?;
        let took = began.elapsed();
        let stolen = Duration::from_nanos((self.steal_ns)().saturating_sub(before));
        Ok(Attempt { figure, took, stolen: stolen.div_duration_f64(took) })
    }

    /// The first, or if that was disturbed and there is time, the calmer of two.
    pub fn calmer<T>(&mut self, mut measure: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
        let mut kept = self.attempt(&mut measure)?;
        if kept.stolen > MOST_STOLEN && kept.took < self.spare.min(LONGEST_REPEATED) {
            let again = self.attempt(measure)?;
            self.spare = self.spare.saturating_sub(again.took);
            if again.stolen < kept.stolen {
                kept = again;
            }
        }
        self.worst = self.worst.max(kept.stolen);
        Ok(kept.figure)
    }

    pub fn note(&self) -> Option<String> {
        (self.worst > MOST_STOLEN).then(|| {
            format!(
                "a hypervisor took up to {:.0}% of the CPUs' time, which is in these figures; unless that is usual here, run it again",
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
    /// Gives the one that was kept, how many were made, and whether there is a note.
    fn kept(disturbed: u32, spare: Duration) -> (u32, u32, bool) {
        let (stolen, mut made) = (Cell::new(0), 0);
        let mut watch = StealWatch { spare, ..StealWatch::new(|| stolen.get()) };
        let measure = || {
            made += 1;
            stolen.update(|total| total + if made <= disturbed { HOUR_NS } else { 0 });
            Ok(made)
        };
        (watch.calmer(measure).unwrap(), made, watch.note().is_some())
    }

    #[test]
    fn a_disturbed_measurement_is_made_once_more_if_there_is_time() {
        assert_eq!(kept(0, SPARE), (1, 1, false));
        assert_eq!(kept(1, SPARE), (2, 2, false));
        assert!(matches!(kept(9, SPARE), (_, 2, true)));
        assert_eq!(kept(1, Duration::ZERO), (1, 1, true));
    }
}

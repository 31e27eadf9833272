//! Fits time = overhead + size / bandwidth.

#[derive(Clone, Copy, Debug)]
pub struct Fit {
    pub overhead_ns: f64,
    pub bytes_per_second: f64,
}

impl Fit {
    /// From sizes in bytes and times in nanoseconds. Noise grows with the time, so the errors
    /// that are minimised are relative ones. `None` unless both parameters come out positive.
    pub fn to(points: &[(f64, f64)]) -> Option<Self> {
        let sum = |term: fn(f64, f64) -> f64| {
            points.iter().map(|&(size, time)| term(size, time) / (time * time)).sum::<f64>()
        };
        let (weight, sizes, times) = (sum(|_, _| 1.0), sum(|size, _| size), sum(|_, time| time));
        let slope = (weight * sum(|size, time| size * time) - sizes * times)
            / (weight * sum(|size, _| size * size) - sizes * sizes);
        let overhead_ns = (times - slope * sizes) / weight;
        (points.len() >= 3 && slope > 0.0 && overhead_ns > 0.0 && slope.is_finite())
            .then(|| Self { overhead_ns, bytes_per_second: 1e9 / slope })
    }

    /// The size at which moving the data takes as long as the overhead.
    pub fn bend_bytes(self) -> f64 {
        self.overhead_ns * self.bytes_per_second / 1e9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_recovers_known_parameters_from_noisy_times() {
        for (overhead_ns, bytes_per_second) in [(80e3, 500e6), (1e3, 8e9), (4e6, 5e6)] {
            let noise = [1.03, 0.98, 1.0, 0.96, 1.04].into_iter().cycle();
            let sizes = (0..24).map(|index| f64::from(512 << (index % 8)));
            let points: Vec<_> = sizes
                .zip(noise)
                .map(|(size, noise)| (size, (overhead_ns + size * 1e9 / bytes_per_second) * noise))
                .collect();
            let fit = Fit::to(&points).unwrap();
            assert!(
                (fit.overhead_ns / overhead_ns - 1.0).abs() < 0.03
                    && (fit.bytes_per_second / bytes_per_second - 1.0).abs() < 0.06,
                "{fit:?}"
            );
        }
    }

    #[test]
    fn times_that_do_not_grow_have_no_fit() {
        assert!(Fit::to(&[(512.0, 9e4), (4096.0, 8e4), (65536.0, 7e4)]).is_none());
    }
}

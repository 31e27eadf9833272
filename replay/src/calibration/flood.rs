//! What a disk does when it is given all that it will take.

#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    Reads,
    Writes,
    Both,
}

#[derive(Clone, Copy, Debug)]
pub struct Flood {
    /// Requests a second, towards its end.
    pub rate: f64,
    /// How far ahead of that rate it got at first, in seconds.
    pub head_start: f64,
    /// Whether its rate held as exactly as only a cap makes it.
    pub is_level: bool,
    /// Whether it was still falling.
    pub is_falling: bool,
}

/// Completions a second between two times, by least squares, as a cap may let them through in clumps.
fn rate_between(ends: &[f64], from: f64, to: f64) -> Option<f64> {
    let part =
        &ends[ends.partition_point(|&end| end < from)..ends.partition_point(|&end| end <= to)];
    let mean = part.iter().sum::<f64>() / part.len() as f64;
    let middle = (part.len() as f64 - 1.0) / 2.0;
    let places = (0_u32..).map(|place| f64::from(place) - middle);
    let together: f64 = places.clone().zip(part).map(|(place, end)| place * (end - mean)).sum();
    let apart: f64 = places.take(part.len()).map(|place| place * place).sum();
    (part.len() >= 3 && together > 0.0).then(|| apart / together)
}

impl Flood {
    /// From the seconds at which its requests ended, in order, and when it stopped making them.
    pub fn of(ends: &[f64], length: f64) -> Self {
        let overall = ends.len() as f64 / ends.last().copied().unwrap_or(length).max(1e-6);
        let rate = rate_between(ends, 0.4 * length, length).unwrap_or(overall);
        let [earlier, later] = [0.4, 0.7]
            .map(|from| rate_between(ends, from * length, (from + 0.3) * length).unwrap_or(rate));
        let leads = (0_u32..).zip(ends).map(|(before, end)| f64::from(before) / rate - end);
        Self {
            rate,
            head_start: leads.fold(f64::MIN, f64::max),
            is_level: (earlier / later - 1.0).abs() < 0.025,
            is_falling: earlier > 1.4 * later,
        }
    }
}

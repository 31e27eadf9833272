//! How far predictions were from the truth.

use serde_json::Value;

use super::harness::{at, median};

const FIGURES: [(&str, &str); 3] = [
    ("run time", "/duration_ns"),
    ("query p50", "/queries/latency_ns/p50"),
    ("query p99", "/queries/latency_ns/p99"),
];

fn middle(runs: &[Value], path: &str) -> f64 {
    median(runs.iter().map(|run| at(run, path)).collect())
}

#[derive(Default)]
pub struct Scores {
    errors: [Vec<f64>; 3],
    /// For each stated range: whether it held the truth, and its width over the figure.
    ranges: Vec<(bool, f64)>,
}

impl Scores {
    /// Takes one application's runs on a disk, and the replays that were to predict them. Gives that in words.
    pub fn add(&mut self, real: &[Value], replays: &[Value]) -> String {
        let mut words = Vec::new();
        for ((name, path), errors) in FIGURES.into_iter().zip(&mut self.errors) {
            let truth = middle(real, path);
            if truth.is_nan() {
                continue;
            }
            let error = middle(replays, path) / truth - 1.0;
            errors.push(if error.is_nan() { f64::INFINITY } else { error.abs() });
            words.push(format!("{name} {:.2} ms {:+.0}%", truth / 1e6, 100.0 * error));
        }
        let of = |key: &str| middle(replays, &format!("/prediction/{key}"));
        let length = middle(replays, "/duration_ns");
        let p99 = FIGURES[2].1;
        let (truth, figure, [low, high]) = if (middle(real, p99) + of("query_p99_low_ns")).is_nan()
        {
            let ends = ["ratio_low", "ratio_high"].map(|key| of(key) / of("ratio") * length);
            (middle(real, "/duration_ns"), length, ends)
        } else {
            let ends = ["query_p99_low_ns", "query_p99_high_ns"].map(of);
            (middle(real, p99), middle(replays, p99), ends)
        };
        let holds = (low..=high).contains(&truth);
        self.ranges.push((holds, (high - low) / figure));
        let verdict = if holds { "holds" } else { "MISSES" };
        words.push(format!("range {:.2} to {:.2} ms {verdict}", low / 1e6, high / 1e6));
        words.join("; ")
    }

    /// Each figure has a target.
    pub fn print(&self, heading: &str, targets: [f64; 3]) {
        if self.ranges.is_empty() {
            return;
        }
        println!("{heading}:");
        for (((name, _), target), errors) in FIGURES.into_iter().zip(targets).zip(&self.errors) {
            let Some(worst) = errors.iter().copied().reduce(f64::max) else { continue };
            println!(
                "  {name} is within {:.0}% in {} cells of {}; the median error is {:.1}%, and the worst {:.0}%",
                100.0 * target,
                errors.iter().filter(|&&error| error <= target).count(),
                errors.len(),
                100.0 * median(errors.clone()),
                100.0 * worst
            );
        }
        println!(
            "  the range holds the truth in {} of {}, and its median width is {:.0}%",
            self.ranges.iter().filter(|(holds, _)| *holds).count(),
            self.ranges.len(),
            100.0 * median(self.ranges.iter().map(|(_, width)| *width).collect())
        );
    }
}

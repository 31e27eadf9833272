//! Where the time of two sides' runs went.

use serde::Serialize;

use crate::text;

/// The time that one thing took on each side.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// A function, a subsystem, a part of the run or a reason.
    pub name: String,
    /// The mean over the baseline's runs.
    pub baseline_ns: u64,
    /// And over the candidate's.
    pub candidate_ns: u64,
    /// The subsystem that a function is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subsystem: Option<String>,
    /// The functions that count as this one, since they are its old name or were inlined in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub includes: Vec<String>,
}

/// Each list has the greatest change first.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// How many requests a run has.
    #[serde(skip)]
    pub requests: u64,
    /// These add up to the run: `kernel`, `application` and `waiting`.
    pub parts: Vec<Change>,
    /// These add up to the kernel's part.
    pub subsystems: Vec<Change>,
    /// The kernel's functions that changed most, each without those that it calls.
    pub functions: Vec<Change>,
}

impl Change {
    /// Of `name`, with the baseline's time and the candidate's.
    pub fn new(name: impl Into<String>, [baseline_ns, candidate_ns]: [u64; 2]) -> Self {
        Self { name: name.into(), baseline_ns, candidate_ns, ..Self::default() }
    }

    /// How much longer it took the candidate.
    pub fn gain_ns(&self) -> i64 {
        (self.candidate_ns as i64).saturating_sub(self.baseline_ns as i64)
    }

    /// Its subsystem, and what it includes.
    pub fn remark(&self) -> String {
        let with = match &self.includes[..] {
            [] => None,
            [only] => Some(format!("with {only}")),
            [first, rest @ ..] => Some(format!("with {first} and {} more", rest.len())),
        };
        Vec::from_iter(self.subsystem.iter().cloned().chain(with)).join(", ")
    }
}

impl Breakdown {
    /// A smaller share of the kernel's time than this is no change worth showing.
    const LEAST_SHARE: f64 = 0.002;

    /// The three lists under their headings, less the rows that hardly changed.
    pub fn highlights(&self) -> [(&'static str, &[Change]); 3] {
        let kernel_ns: u64 = self.subsystems.iter().map(|own| own.baseline_ns).sum();
        let shown = |changes: &[Change], most: usize| {
            let matters =
                |own: &&Change| own.gain_ns().abs() as f64 > Self::LEAST_SHARE * kernel_ns as f64;
            changes.iter().take(most).take_while(matters).count()
        };
        [
            ("part of the run", &self.parts),
            ("subsystem", &self.subsystems[..shown(&self.subsystems, 6)]),
            ("function", &self.functions[..shown(&self.functions, 12)]),
        ]
    }

    /// A time in a run, as so much for each request.
    pub fn each_ns(&self, time_ns: i64) -> f64 {
        time_ns as f64 / self.requests.max(1) as f64
    }

    /// For each request: the baseline's time, the candidate's, and the change with its sign.
    pub fn shown(&self, change: &Change) -> [String; 3] {
        let each = |time_ns: i64| text::duration(self.each_ns(time_ns).abs().round() as u64);
        let sign = if change.gain_ns() < 0 { '-' } else { '+' };
        [
            each(change.baseline_ns as i64),
            each(change.candidate_ns as i64),
            format!("{sign}{}", each(change.gain_ns())),
        ]
    }
}

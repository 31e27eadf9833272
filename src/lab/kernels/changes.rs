//! Sets two kernels' profiles side by side, and allows for functions that were renamed or inlined.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use iotape_traces::compare::{Breakdown, Change};

use super::profile::{Function, Profile};
use super::subsystem::Subsystem;

const MOST_FUNCTIONS: usize = 100;
/// A function is one side's alone if the other spent less than this share as much in it.
const ABSENT: f64 = 0.05;
/// One that was renamed is called as often as before, to within this share.
const SAME_CALLS: f64 = 0.1;
const MOST_RENAMED: usize = 400;
const MOST_DEPTH: u32 = 6;

/// A function's time in a run, on each side.
#[derive(Default)]
struct Row<'a> {
    times: [f64; 2],
    /// How much of that is other functions'.
    includes: BTreeMap<&'a str, f64>,
}

struct Table<'a> {
    sides: [&'a Profile; 2],
    rows: BTreeMap<&'a str, Row<'a>>,
    /// The new name for each old one.
    renamed: BTreeMap<&'a str, &'a str>,
}

fn words(name: &str) -> BTreeSet<&str> {
    name.split('_').filter(|word| !word.is_empty()).collect()
}

impl<'a> Table<'a> {
    fn new(sides: [&'a Profile; 2]) -> Self {
        let mut rows: BTreeMap<_, Row> = BTreeMap::new();
        for (side, profile) in sides.into_iter().enumerate() {
            for (name, function) in &profile.functions {
                rows.entry(name.as_str()).or_default().times[side] =
                    function.own_ns as f64 / profile.runs as f64;
            }
        }
        Self { sides, rows, renamed: BTreeMap::new() }
    }

    fn is_alone(&self, name: &str, side: usize) -> bool {
        self.rows.get(name).is_some_and(|row| row.times[1 - side] < ABSENT * row.times[side])
    }

    /// Those that only one side ran, the longest first.
    fn alone(&self, side: usize) -> Vec<(&'a str, &'a Function)> {
        let all = self.sides[side].functions.iter().map(|(name, own)| (name.as_str(), own));
        let mut alone = Vec::from_iter(all.filter(|(name, _)| self.is_alone(name, side)));
        alone.sort_by_key(|(_, function)| Reverse(function.own_ns));
        alone
    }

    fn new_name(&self, name: &'a str) -> &'a str {
        self.renamed.get(name).copied().unwrap_or(name)
    }

    fn shift(&mut self, from: &'a str, to: &'a str, side: usize, time_ns: f64) {
        self.rows.entry(from).or_default().times[side] -= time_ns;
        let row = self.rows.entry(to).or_default();
        row.times[side] += time_ns;
        *row.includes.entry(from).or_default() += time_ns;
    }

    /// How likely it is that one function became the other, if it may have.
    fn likeness(&self, old: (&str, &Function), new: (&str, &Function)) -> Option<f64> {
        let each_run = |total: u64, side: usize| total as f64 / self.sides[side].runs as f64;
        let calls = each_run(new.1.calls(), 1) / each_run(old.1.calls(), 0);
        let growth = each_run(new.1.own_ns, 1) / each_run(old.1.own_ns, 0);
        let [old_words, new_words] = [old.0, new.0].map(words);
        let in_common = old_words.intersection(&new_words).count() as f64
            / old_words.union(&new_words).count() as f64;
        let share_of = |caller| new.1.shares().find(|own| own.0 == caller).map_or(0.0, |own| own.1);
        let callers: f64 = old
            .1
            .shares()
            .map(|(name, share)| {
                share.min(share_of(self.renamed.get(name).copied().unwrap_or(name)))
            })
            .sum();
        let is_called_alike = (calls - 1.0).abs() <= SAME_CALLS;
        let is_same = in_common >= 0.5 && (is_called_alike || callers > 0.5)
            || is_called_alike && callers > 0.5 && in_common > 0.0 && (0.33..3.0).contains(&growth)
            || is_called_alike && callers > 0.5 && (0.8..1.25).contains(&growth);
        is_same.then_some(2.0 * in_common + callers - growth.ln().abs() / 4.0)
    }

    fn follow_renames(&mut self) {
        let [old, mut new] = [0, 1].map(|side| self.alone(side));
        new.truncate(MOST_RENAMED);
        let mut pairs = Vec::new();
        for &old in old.iter().take(MOST_RENAMED) {
            pairs.extend(
                new.iter().filter_map(|&new| Some((self.likeness(old, new)?, old.0, new.0))),
            );
        }
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, old, new) in pairs {
            if self.is_alone(old, 0)
                && self.is_alone(new, 1)
                && !self.renamed.values().any(|own| *own == new)
            {
                self.shift(old, new, 0, self.rows[old].times[0]);
                self.renamed.insert(old, new);
            }
        }
    }

    /// Gives time of `name`'s to each caller of `callee` that spent about as much more on the other side.
    fn inline(
        &mut self,
        name: &'a str,
        callee: &'a Function,
        side: usize,
        time_ns: f64,
        depth: u32,
    ) {
        for (caller, share) in callee.shares() {
            let part_ns = time_ns * share;
            let host = if side == 0 { self.new_name(caller) } else { caller };
            let times = self.rows.get(host).map_or([0.0; 2], |row| row.times);
            if times[1 - side] - times[side] >= part_ns / 2.0 {
                self.shift(name, host, side, part_ns);
            } else if times[1 - side] == 0.0
                && depth < MOST_DEPTH
                && part_ns >= 1.0
                && let Some(next) = self.sides[side].functions.get(caller)
            {
                // The caller may have been inlined in its turn.
                self.inline(name, next, side, part_ns, depth + 1);
            }
        }
    }

    fn follow_inlining(&mut self) {
        for side in [0, 1] {
            for (name, function) in self.alone(side) {
                self.inline(name, function, side, self.rows[name].times[side], 0);
            }
        }
    }

    /// For a library function, the subsystem that called it most.
    fn subsystem(&self, name: &str, side: usize) -> Option<Subsystem> {
        let function = self.sides[side].functions.get(name)?;
        let mut times = BTreeMap::new();
        self.sides[side].charge(function, function.own_ns as f64, 0, &mut times);
        times.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(subsystem, _)| subsystem)
    }

    fn changes(&self) -> Vec<Change> {
        let change = |(&name, row): (&&str, &Row)| {
            let mut change = Change::new(name, row.times.map(|time| time.round() as u64));
            let side = usize::from(row.times[1] >= row.times[0]);
            let subsystem = self.subsystem(name, side).or(self.subsystem(name, 1 - side));
            change.subsystem = subsystem.map(|own| own.name().into());
            let mut includes = Vec::from_iter(&row.includes);
            includes.retain(|(_, time_ns)| **time_ns >= row.times[side] / 10.0);
            includes.sort_by(|a, b| b.1.total_cmp(a.1));
            change.includes = includes.into_iter().map(|(&own, _)| own.into()).collect();
            change
        };
        self.rows.iter().map(change).collect()
    }
}

fn greatest_first(mut changes: Vec<Change>) -> Vec<Change> {
    changes.retain(|change| change.baseline_ns + change.candidate_ns > 0);
    changes.sort_by_key(|change| Reverse(change.gain_ns().abs()));
    changes
}

/// `None` unless both were counted.
pub fn between(baseline: &Profile, candidate: &Profile) -> Option<Breakdown> {
    let sides = [baseline, candidate];
    if sides.iter().any(|side| side.runs == 0 || side.functions.is_empty()) {
        return None;
    }
    let mut breakdown = Breakdown::default();
    breakdown.requests = baseline.requests / baseline.runs;
    let part = |name, total: fn(&Profile) -> u64| {
        Change::new(name, sides.map(|side| total(side) / side.runs))
    };
    breakdown.parts = greatest_first(vec![
        part("kernel", Profile::kernel_ns),
        part("application", |side| side.application_ns),
        part("waiting", |side| {
            side.duration_ns.saturating_sub(side.kernel_ns() + side.application_ns)
        }),
    ]);

    let mut subsystems: BTreeMap<Subsystem, [u64; 2]> = BTreeMap::new();
    for (side, profile) in sides.into_iter().enumerate() {
        for (subsystem, time_ns) in profile.by_subsystem() {
            subsystems.entry(subsystem).or_default()[side] = (time_ns / profile.runs as f64) as u64;
        }
    }
    let subsystems = subsystems.into_iter().map(|(own, times)| Change::new(own.name(), times));
    breakdown.subsystems = greatest_first(subsystems.collect());

    let mut table = Table::new(sides);
    // A function is known by its callers, which may have new names too.
    for _ in 0..3 {
        table.follow_renames();
    }
    table.follow_inlining();
    breakdown.functions = greatest_first(table.changes());
    breakdown.functions.truncate(MOST_FUNCTIONS);
    Some(breakdown)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each function has its time, its caller and its calls.
    fn profile(functions: &[(&str, u64, &str, u64)]) -> Profile {
        let function = |&(name, own_ns, caller, calls): &(&str, u64, &str, u64)| {
            let subsystem = Subsystem::of(name).unwrap_or_default();
            (name.into(), Function { own_ns, subsystem, callers: [(caller.into(), calls)].into() })
        };
        let functions = functions.iter().map(function).collect();
        Profile { runs: 1, requests: 10, duration_ns: 10_000, functions, ..Profile::default() }
    }

    fn gains(changes: &[Change]) -> Vec<(&str, i64)> {
        changes.iter().map(|change| (change.name.as_str(), change.gain_ns())).collect()
    }

    #[test]
    fn a_new_name_or_inlining_is_no_change_and_new_work_keeps_its_name() {
        let before = profile(&[
            ("blk_submit", 1000, "entry", 10),
            ("blk_check", 600, "blk_submit", 10),
            ("blk_check_limits", 300, "blk_check", 10),
            ("get_user_pages_fast", 200, "entry", 30),
            ("internal_walk", 2000, "get_user_pages_fast", 30),
        ]);
        let after = profile(&[
            ("blk_submit", 1880, "entry", 10),
            ("pin_user_pages_fast", 200, "entry", 30),
            ("gup_fallback", 2040, "pin_user_pages_fast", 30),
            ("security_hook", 500, "blk_submit", 70),
        ]);
        let functions = between(&before, &after).unwrap().functions;
        assert_eq!(
            gains(&functions),
            [
                ("security_hook", 500),
                ("gup_fallback", 40),
                ("blk_submit", -20),
                ("pin_user_pages_fast", 0)
            ]
        );
        assert_eq!(functions[1].includes, ["internal_walk"]);
        assert_eq!(functions[2].includes, ["blk_check", "blk_check_limits"]);
    }

    #[test]
    fn waiting_is_set_apart_and_a_copy_is_charged_to_its_caller() {
        let before = profile(&[("ext4_read", 1000, "entry", 1), ("memcpy", 500, "ext4_read", 1)]);
        let mut after =
            profile(&[("ext4_read", 1000, "entry", 1), ("memcpy", 800, "ext4_read", 1)]);
        after.duration_ns += 2300;
        let breakdown = between(&before, &after).unwrap();
        assert_eq!(gains(&breakdown.parts), [("waiting", 2000), ("kernel", 300)]);
        assert_eq!(gains(&breakdown.subsystems), [("file system", 300)]);
        assert_eq!(breakdown.functions[0].subsystem.as_deref(), Some("file system"));
    }
}

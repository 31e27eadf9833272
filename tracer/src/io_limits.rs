//! Watches the `io.max` of the traced processes' cgroups. A thread that one holds back sleeps just where it
//! would for the disk, so only the cgroup's rate shows it.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use iotape_traces::IoLimit;

const ROOT: &str = "/sys/fs/cgroup";
const MOST_GROUPS: usize = 256;
const WINDOW_NS: u64 = 500_000_000;
/// How often a cgroup that has no limit is asked again.
const ASKING_NS: u64 = 1_000_000_000;
/// Each limit's key in `io.max`, and its count's in `io.stat`.
const KEYS: [(&str, &str); 4] =
    [("riops", "rios"), ("wiops", "wios"), ("rbps", "rbytes"), ("wbps", "wbytes")];

#[derive(Default)]
struct Group {
    next_look_ns: u64,
    /// `io.stat` over the last window, while it has a limit.
    readings: VecDeque<(u64, String)>,
}

#[derive(Default)]
pub struct IoLimits {
    groups: BTreeMap<PathBuf, Group>,
}

/// The number after `key=` on a disk's line.
fn value(table: &str, (major, minor): (u32, u32), key: &str) -> Option<u64> {
    let line = table.lines().find_map(|line| line.strip_prefix(&format!("{major}:{minor} ")))?;
    line.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))?.parse().ok()
}

impl Group {
    /// The limits of which it has lately used half.
    fn near(&self, limits: &str, disks: &[(u32, u32)]) -> Vec<IoLimit> {
        let Some(((then, before), (now, after))) = self.readings.front().zip(self.readings.back())
        else {
            return Vec::new();
        };
        let of = |disk, (key, counted): (&str, &str)| {
            let count = value(after, disk, counted)?
                .checked_sub(value(before, disk, counted).unwrap_or(0))?;
            let mut limit = IoLimit::default();
            limit.is_on_writes = key.starts_with('w');
            limit.is_on_bytes = key.ends_with("bps");
            limit.allowed = value(limits, disk, key)?;
            limit.used = (count as f64 * 1e9 / (now - then).max(1) as f64) as u64;
            (limit.used > limit.allowed / 2).then_some(limit)
        };
        disks
            .iter()
            .flat_map(|&disk| KEYS.into_iter().filter_map(move |keys| of(disk, keys)))
            .collect()
    }
}

impl IoLimits {
    /// Adds a process's cgroup, and those above it.
    pub fn follow(&mut self, pid: u32) {
        let groups = procfs::process::Process::new(pid as i32).and_then(|own| own.cgroups());
        // One outside the recorder's cgroup namespace has a path that climbs out of it.
        let is_in_view = |group: &procfs::ProcessCGroup| {
            group.hierarchy == 0 && !group.pathname.starts_with("/..")
        };
        for group in groups.into_iter().flatten().filter(is_in_view) {
            let path = Path::new(ROOT).join(group.pathname.trim_start_matches('/'));
            for folder in path.ancestors().take_while(|folder| folder.starts_with(ROOT)) {
                if self.groups.len() < MOST_GROUPS {
                    self.groups.entry(folder.into()).or_default();
                }
            }
        }
    }

    pub fn sample(&mut self, now_ns: u64, disks: &[(u32, u32)]) -> Vec<IoLimit> {
        let mut near = Vec::new();
        self.groups.retain(|folder, group| {
            if now_ns < group.next_look_ns {
                return true;
            }
            let read = |name| std::fs::read_to_string(folder.join(name)).unwrap_or_default();
            let limits = read("io.max");
            if limits.is_empty() {
                *group = Group { next_look_ns: now_ns + ASKING_NS, ..Group::default() };
                return folder.exists();
            }
            group.readings.push_back((now_ns, read("io.stat")));
            while group.readings.get(1).is_some_and(|second| second.0 + WINDOW_NS <= now_ns) {
                group.readings.pop_front();
            }
            near.extend(group.near(&limits, disks));
            true
        });
        near.truncate(KEYS.len());
        near
    }
}

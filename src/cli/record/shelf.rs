//! A flight recorder's files: their names, and the room that they take. None is ever replaced.

use std::cmp::Reverse;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use iotape_traces::text::{self, bytes};
use iotape_traces::{Header, NoteKind, Snapshot, Trace};
use rustix::time::{ClockId, clock_gettime};

use crate::input::name_of;
use crate::invoker::{Invoker, create_private};

pub struct Shelf {
    output: PathBuf,
    header: Header,
    invoker: Option<Invoker>,
    budget_bytes: u64,
    /// The least number that the next name may have. The first is the output's own.
    number: u64,
}

/// A capture that says that it may be removed, and still has the name that it was saved under.
#[derive(Clone, Copy)]
struct Removable {
    number: u64,
    bytes: u64,
    worst_ns: u64,
}

fn file_name(path: &Path) -> String {
    text::from_bytes(path.file_name().unwrap_or_default().as_encoded_bytes())
}

/// The oldest go first. The very worst stays, and so do the next worst as far as half the budget.
fn to_remove(mut old: Vec<Removable>, new_bytes: u64, budget_bytes: u64) -> Vec<u64> {
    let mut total = new_bytes + old.iter().map(|own| own.bytes).sum::<u64>();
    old.sort_by_key(|own| Reverse((own.worst_ns, own.number)));
    let sums = old.iter().scan(0, |sum, own| {
        *sum += own.bytes;
        Some(*sum)
    });
    let spared = sums.take_while(|&sum| sum <= budget_bytes / 2).count().max(1);
    let mut others = old.split_off(spared.min(old.len()));
    others.sort_by_key(|own| own.number);
    let mut numbers = Vec::new();
    for own in others.iter().chain(old.iter().skip(1).rev()) {
        if total > budget_bytes {
            total -= own.bytes;
            numbers.push(own.number);
        }
    }
    numbers
}

impl Shelf {
    pub fn new(output: &Path, header: Header, invoker: Option<Invoker>, budget_bytes: u64) -> Self {
        Self { output: output.into(), header, invoker, budget_bytes, number: 1 }
    }

    /// Gives its path and its bytes, and tells of each capture that made room. One with no `worst` is outside the budget.
    pub fn save(
        &mut self,
        window: &Snapshot,
        reason: &str,
        worst: Option<Duration>,
        tell: impl Fn(String),
    ) -> Result<(PathBuf, Vec<u8>)> {
        let old = self.removables();
        self.number = old.iter().map(|own| own.number + 1).fold(self.number, u64::max);
        while self.path(self.number).symlink_metadata().is_ok() {
            self.number += 1;
        }
        let path = self.path(self.number);
        self.refresh_header();
        let mut header = self.header.clone();
        header.notes.push(NoteKind::Saved { reason: reason.into() }.into());
        header.notes.extend(worst.map(|worst| {
            NoteKind::Removable {
                name: file_name(&path),
                output: file_name(&self.output),
                worst_ns: worst.as_nanos() as u64,
            }
            .into()
        }));
        let mut trace = Vec::new();
        window.save(&header, &mut trace)?;
        let output = create_private(&path, self.invoker.as_ref())?;
        if worst.is_some() {
            for number in to_remove(old, trace.len() as u64, self.budget_bytes) {
                let old = self.path(number);
                std::fs::remove_file(&old)
                    .with_context(|| format!("cannot remove {}", name_of(&old)))?;
                tell(format!(
                    "removed {} to stay within {}",
                    name_of(&old),
                    bytes(self.budget_bytes)
                ));
            }
        }
        // A write that is bound to fail would take the last of the space from the application.
        let space = rustix::fs::fstatvfs(output.file())?;
        let free = space.f_bfree.saturating_mul(space.f_frsize);
        ensure!(
            space.f_blocks == 0 || free >= trace.len() as u64,
            "no space for {}, which needs {}",
            name_of(&path),
            bytes(trace.len() as u64)
        );
        output.writer().write_all(&trace)?;
        output.commit_as_new()?;
        self.number += 1;
        Ok((path, trace))
    }

    /// Over weeks disks are attached, and the wall clock is set.
    fn refresh_header(&mut self) {
        let now = Header::here(self.header.origin);
        let monotonic = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        if let Some((unix_ns, start_ns)) = now.started_unix_ns.zip(self.header.started_monotonic_ns)
        {
            self.header.started_unix_ns =
                (unix_ns + start_ns).checked_sub(monotonic.as_nanos() as u64);
        }
        let devices = &mut self.header.host.devices;
        devices.retain(|old| now.host.device(old.number).is_none());
        devices.extend(now.host.devices);
    }

    fn path(&self, number: u64) -> PathBuf {
        let mut name = self.output.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number}.iotape"));
        if number == 1 { self.output.clone() } else { self.output.with_file_name(name) }
    }

    fn number_of(&self, name: &str) -> Option<u64> {
        let suffix = name.strip_suffix(".iotape").and_then(|stem| stem.rsplit_once('-'));
        let numbered = suffix.and_then(|(_, digits)| digits.parse::<u32>().ok()).map(u64::from);
        numbered.into_iter().chain([1]).find(|&number| file_name(&self.path(number)) == name)
    }

    fn removables(&self) -> Vec<Removable> {
        let removable = |entry: std::fs::DirEntry| {
            let own_name = file_name(&entry.path());
            let number = self.number_of(&own_name)?;
            let bytes = entry.metadata().ok().filter(|found| found.is_file())?.len();
            Trace::open(entry.path()).ok()?.header().notes.iter().find_map(|note| {
                match &note.kind {
                    Some(NoteKind::Removable { name, output, worst_ns })
                        if *name == own_name && *output == file_name(&self.output) =>
                    {
                        Some(Removable { number, bytes, worst_ns: *worst_ns })
                    }
                    _ => None,
                }
            })
        };
        let entries = std::fs::read_dir(self.output.with_file_name("."));
        entries.into_iter().flatten().flatten().filter_map(removable).collect()
    }
}

#[test]
fn the_oldest_make_room_and_the_worst_stay() {
    let old = |each: &[(u64, u64)]| {
        let numbered = (1..).zip(each);
        numbered.map(|(number, &(bytes, worst_ns))| Removable { number, bytes, worst_ns }).collect()
    };
    let five = [(10, 9), (10, 1), (10, 8), (10, 3), (10, 2)];
    assert_eq!(to_remove(old(&five), 10, 60), [0; 0]);
    assert_eq!(to_remove(old(&five), 10, 50), [2]);
    assert_eq!(to_remove(old(&five), 15, 45), [2, 4]);
    assert_eq!(to_remove(old(&five), 35, 45), [2, 4, 5, 3]);
    assert_eq!(to_remove(old(&[(90, 9), (10, 1)]), 10, 50), [2]);
}

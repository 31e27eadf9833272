//! Counts the runs that the kernel skipped because the program was already running on that CPU.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;

/// One program's count, which the kernel shows only in its descriptor's fdinfo.
struct Counter(Option<File>);

impl Counter {
    fn read(&self) -> u64 {
        let mut text = [0; 512];
        let length = self.0.as_ref().and_then(|file| file.read_at(&mut text, 0).ok());
        let text = String::from_utf8_lossy(&text[..length.unwrap_or(0)]);
        text.lines()
            .find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok())
            .unwrap_or(0)
    }
}

#[derive(Default)]
pub struct Skips {
    /// Programs that stand alone, and then each half of the twins.
    programs: [Vec<Counter>; 3],
    twins_skipped: [u64; 2],
    reported: [u64; 2],
}

impl Skips {
    /// `twin` says which of a pair the program is, if it is one.
    pub fn watch(&mut self, program: BorrowedFd, twin: Option<usize>) {
        let fdinfo = File::open(format!("/proc/self/fdinfo/{}", program.as_raw_fd())).ok();
        self.programs[twin.map_or(0, |twin| 1 + twin)].push(Counter(fdinfo));
    }

    /// The events missed since the last call: those that pairing needs, and those that would only
    /// have added a time. `handled` is how many each twin has dealt with so far.
    pub fn newly_missed(&mut self, handled: [u64; 2]) -> [u64; 2] {
        let [alone, first, second] = self
            .programs
            .each_ref()
            .map(|programs| programs.iter().map(Counter::read).sum::<u64>());
        // A skip is set against what the other twin handled only a call later, once that has run.
        let [first, second] = std::mem::replace(&mut self.twins_skipped, [first, second]);
        let totals =
            [alone, first.saturating_sub(handled[1]).max(second.saturating_sub(handled[0]))];
        [0, 1].map(|kind| {
            let new = totals[kind].saturating_sub(self.reported[kind]);
            self.reported[kind] += new;
            new
        })
    }
}

//! Counts the runs that the kernel skipped because the program was already under way on that CPU.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;

#[derive(Default)]
pub struct Skips {
    /// The kernel shows a program's count only in its descriptor's fdinfo.
    programs: Vec<File>,
    reported: u64,
}

fn misses(fdinfo: &File) -> Option<u64> {
    let mut text = [0; 512];
    let length = fdinfo.read_at(&mut text, 0).ok()?;
    let text = String::from_utf8_lossy(&text[..length]);
    text.lines().find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok())
}

impl Skips {
    pub fn watch(&mut self, program: BorrowedFd) {
        self.programs.extend(File::open(format!("/proc/self/fdinfo/{}", program.as_raw_fd())).ok());
    }

    /// The runs skipped since the last call.
    pub fn newly_missed(&mut self) -> u64 {
        let new =
            self.programs.iter().filter_map(misses).sum::<u64>().saturating_sub(self.reported);
        self.reported += new;
        new
    }
}

//! Counts the runs that the kernel skipped because the program was already under way on that CPU.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

/// Each program is kept with the count that was last reported of it.
#[derive(Default)]
pub struct Skips {
    always: Vec<(File, u64)>,
    in_turn: VecDeque<(OwnedFd, u64)>,
}

/// The kernel shows a program's count only there.
fn fdinfo(program: BorrowedFd) -> Option<File> {
    File::open(format!("/proc/self/fdinfo/{}", program.as_raw_fd())).ok()
}

fn gain(fdinfo: &File, reported: &mut u64) -> Option<u64> {
    let mut text = [0; 512];
    let length = fdinfo.read_at(&mut text, 0).ok()?;
    let text = String::from_utf8_lossy(&text[..length]);
    let total: u64 = text
        .lines()
        .find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok())?;
    Some(total.saturating_sub(std::mem::replace(reported, total)))
}

impl Skips {
    pub fn watch(&mut self, program: BorrowedFd) {
        self.always.extend(fdinfo(program).map(|fdinfo| (fdinfo, 0)));
    }

    /// For the many programs that can be skipped only if preemption is turned on meanwhile.
    pub fn watch_in_turn(&mut self, program: OwnedFd) {
        self.in_turn.push_back((program, 0));
    }

    /// The runs skipped since the last call.
    pub fn newly_missed(&mut self) -> u64 {
        self.in_turn.rotate_left(self.in_turn.len().min(1));
        let next = self.in_turn.front_mut();
        let of_next =
            next.and_then(|(program, reported)| gain(&fdinfo(program.as_fd())?, reported));
        let always = self.always.iter_mut().filter_map(|(fdinfo, reported)| gain(fdinfo, reported));
        always.chain(of_next).sum()
    }
}

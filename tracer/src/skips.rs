//! Counts the runs that the kernel skipped because the program was already under way on that CPU.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

struct Count {
    /// The kernel shows a program's count only there.
    fdinfo: File,
    reported: u64,
}

impl Count {
    fn of(program: BorrowedFd) -> Option<Self> {
        let fdinfo = File::open(format!("/proc/self/fdinfo/{}", program.as_raw_fd())).ok()?;
        Some(Self { fdinfo, reported: 0 })
    }

    fn gain(&mut self) -> Option<u64> {
        let mut text = [0; 512];
        let length = self.fdinfo.read_at(&mut text, 0).ok()?;
        let text = String::from_utf8_lossy(&text[..length]);
        let total: u64 = text
            .lines()
            .find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok())?;
        Some(total.saturating_sub(std::mem::replace(&mut self.reported, total)))
    }
}

#[derive(Default)]
pub struct Skips {
    always: Vec<Count>,
    in_turn: VecDeque<(Count, OwnedFd)>,
}

impl Skips {
    pub fn watch(&mut self, program: BorrowedFd) {
        self.always.extend(Count::of(program));
    }

    /// For the many programs that can be skipped only if preemption is turned on meanwhile.
    pub fn watch_in_turn(&mut self, program: OwnedFd) {
        self.in_turn.extend(Count::of(program.as_fd()).map(|count| (count, program)));
    }

    /// The runs skipped since the last call.
    pub fn newly_missed(&mut self) -> u64 {
        self.in_turn.rotate_left(self.in_turn.len().min(1));
        let next = self.in_turn.front_mut().map(|(count, _)| count);
        self.always.iter_mut().chain(next).filter_map(Count::gain).sum()
    }
}

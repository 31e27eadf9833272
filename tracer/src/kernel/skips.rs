//! Counts the runs that the kernel skipped because the program was already under way on that CPU.

use std::collections::VecDeque;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_info};

struct Watched {
    program: OwnedFd,
    reported: u64,
}

impl Watched {
    fn new(program: BorrowedFd) -> io::Result<Self> {
        Ok(Self { program: program.try_clone_to_owned()?, reported: 0 })
    }

    /// aya keeps this field to itself, and `fdinfo` would have to be printed and parsed. Before Linux 5.12 it stays zero.
    fn newly_missed(&mut self) -> u64 {
        // SAFETY: both are plain integers, for which zero is a value.
        let (mut info, mut attr): (bpf_prog_info, bpf_attr) = unsafe { std::mem::zeroed() };
        attr.info.bpf_fd = self.program.as_raw_fd() as u32;
        attr.info.info_len =
            (offset_of!(bpf_prog_info, recursion_misses) + size_of::<u64>()) as u32;
        attr.info.info = (&raw mut info).expose_provenance() as u64;
        let command = bpf_cmd::BPF_OBJ_GET_INFO_BY_FD as libc::c_long;
        // SAFETY: the kernel writes at most `info_len` bytes to `info`, and its zeros ask for no lists.
        let outcome =
            unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attr, size_of_val(&attr)) };
        debug_assert_eq!(outcome, 0, "{}", io::Error::last_os_error());
        let missed = info.recursion_misses.saturating_sub(self.reported);
        self.reported += missed;
        missed
    }
}

#[derive(Default)]
pub struct Skips {
    always: Vec<Watched>,
    in_turn: VecDeque<Watched>,
}

impl Skips {
    pub fn watch(&mut self, program: BorrowedFd) -> io::Result<()> {
        self.always.push(Watched::new(program)?);
        Ok(())
    }

    /// For the many programs that can be skipped only if preemption is turned on meanwhile.
    pub fn watch_in_turn(&mut self, program: BorrowedFd) -> io::Result<()> {
        self.in_turn.push_back(Watched::new(program)?);
        Ok(())
    }

    /// The runs skipped since the last call.
    pub fn newly_missed(&mut self) -> u64 {
        self.in_turn.rotate_left(self.in_turn.len().min(1));
        self.always.iter_mut().chain(self.in_turn.front_mut()).map(Watched::newly_missed).sum()
    }
}

use super::figures::{Amplification, Moved};
use crate::stats::{Analysis, DeviceUse};
use crate::{Api, File, Flags, NoteKind, Op, Request};

const PAGE: u64 = 4096;
/// More than a file system adds for a sync, or for a change to a folder.
const MOST_OVERHEAD_BYTES: u64 = 128 << 10;
/// Starting a program, or a file system's own housekeeping, comes to less.
const SLACK_BYTES: u64 = 4 << 20;

/// How a file was opened.
#[derive(Clone, Copy, Default)]
pub struct Mode {
    pub is_direct: bool,
    syncs_each_write: bool,
}

impl Mode {
    pub fn of(file: &File) -> Self {
        Self { is_direct: file.is_direct(), syncs_each_write: file.syncs_each_write() }
    }
}

#[derive(Default)]
pub struct Builder {
    /// By inode: the last page that was written to, until that is synced.
    last_dirtied: Vec<Option<u64>>,
    /// What whole pages added to the reads that missed the cache, and to the writes. A page that is written twice takes away.
    padding: [i64; 2],
    commits: u64,
}

impl Builder {
    #[inline]
    pub fn add(&mut self, request: &Request, inode: usize, mode: Mode) {
        let length = request.bytes();
        let syncs = request.op == Op::Write && (mode.syncs_each_write || request.asks_for_sync());
        self.commits += u64::from(syncs);
        if request.op.transfers() && (mode.is_direct || length == 0 || request.api == Api::Mmap) {
            return;
        }
        if inode >= self.last_dirtied.len() {
            self.last_dirtied.resize(inode + 1, None);
        }
        let first = request.offset / PAGE;
        let end = (request.offset + length).div_ceil(PAGE);
        let padding = ((end - first) * PAGE - length) as i64;
        match request.op {
            Op::Read if request.flags.contains(Flags::CACHE_MISS) => self.padding[0] += padding,
            Op::Read => {}
            Op::Write => {
                let is_dirty = self.last_dirtied[inode] == Some(first);
                self.last_dirtied[inode] = (!syncs).then_some(end - 1);
                self.padding[1] += padding - if is_dirty { PAGE as i64 } else { 0 };
            }
            _ => {
                self.last_dirtied[inode] = None;
                self.commits += 1;
            }
        }
    }

    /// `analysis` has its totals, its disks and the kernel's counts.
    pub fn finish(self, analysis: &Analysis) -> Amplification {
        let totals = &analysis.totals;
        let [read_padding, write_padding] = self.padding.map(|own| own.max(0) as u64);
        let asked_to_read = totals.bytes_read.saturating_sub(analysis.faults.bytes_read_around);
        let counted_read = analysis.kernel_counts.as_ref().map(|counts| counts.bytes_read);
        let for_data = (analysis.kernel_counts.as_ref())
            .map(|counts| counts.bytes_read.saturating_sub(counts.bytes_of_programs));
        let pages_written = totals.bytes_written.saturating_add(write_padding);
        let own = [counted_read.unwrap_or(totals.bytes_read), pages_written];

        // The disks' counts have all that a filter left out.
        if analysis.header.has_note(&NoteKind::PartOfLargerTrace) {
            return Amplification { own, ..Amplification::default() };
        }

        // A stacked disk's work is counted again by those beneath it.
        let mut tops: Vec<&DeviceUse> = Vec::new();
        for disk in &analysis.devices {
            if !tops.iter().any(|top| top.holds.iter().any(|held| disk.holds.contains(held))) {
                tops.push(disk);
            }
        }
        let sum = |of: &dyn Fn(&DeviceUse) -> u64| {
            tops.iter().map(|disk| of(disk)).fold(0, u64::saturating_add)
        };
        let [all_read, all_written] =
            [sum(&|disk| disk.all.bytes_read), sum(&|disk| disk.all.bytes_written)];
        let is_probed = !tops.is_empty() && tops.iter().all(|disk| disk.shares.is_some());
        let most_written =
            pages_written.saturating_add(self.commits.saturating_mul(MOST_OVERHEAD_BYTES));
        let beyond = |all: u64, own: u64| {
            if all > own.saturating_add(own / 2).saturating_add(SLACK_BYTES) {
                all - own
            } else {
                0
            }
        };
        let strangers = [beyond(all_read, own[0]), beyond(all_written, most_written)];
        let written = if is_probed {
            // The kernel's threads write everyone's pages, and a journal that all share.
            let by_others = analysis
                .neighbours
                .iter()
                .flatten()
                .map(|own| own.bytes_written)
                .fold(0, u64::saturating_add);
            let shared = |disk: &DeviceUse| {
                disk.shares.map_or(0, |own| {
                    own.ours.bytes_written.saturating_add(own.write_back.bytes_written)
                })
            };
            // An anonymized trace has no neighbours to show for it.
            let by_others =
                by_others.max(sum(&|disk| disk.shares.map_or(0, |own| own.others.bytes_written)));
            let is_own = by_others <= pages_written / 10 && beyond(sum(&shared), most_written) == 0;
            is_own.then(|| sum(&shared))
        } else {
            (!tops.is_empty() && strangers[1] == 0).then_some(all_written)
        };
        Amplification {
            reads: for_data.and_then(|moved| Moved::new(moved, asked_to_read, read_padding)),
            writes: written
                .and_then(|moved| Moved::new(moved, totals.bytes_written, write_padding)),
            strangers: (strangers != [0; 2] && analysis.header.replay.is_none())
                .then_some(strangers),
            own,
            is_probed,
        }
    }
}

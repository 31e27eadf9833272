//! Which pages are followed: at level `k`, one in each aligned run of 2^k, chosen by hash. Those of a level
//! are among those of the level below, so a sample can be thinned. Unlike a plain hash's, it has no clumps.

use std::ops::Range;

use crate::stats::scramble;

/// The page that stands for a run, if it is among `pages`.
#[inline]
pub fn chosen(inode: usize, mut run: u64, level: u32, pages: &Range<u64>) -> Option<u64> {
    for below in (0..level).rev() {
        let half = scramble(run ^ (inode as u64 + 1) << 42 ^ u64::from(below) << 36) & 1;
        run = 2 * run + half;
        if (run + 1) << below <= pages.start || run << below >= pages.end {
            return None;
        }
    }
    Some(run)
}

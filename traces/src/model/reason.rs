//! Why a thread waited in the kernel, as its stack shows.
//!
//! A trace holds the stacks, so a better table here improves the traces that people already have.

use serde::{Deserialize, Serialize};

/// What a long wait was for.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// The disk was reading or writing its data.
    Device,
    /// The disk was emptying its write cache.
    Flush,
    /// The file system was committing its journal or log.
    Journal,
    /// Dirty pages were being written out.
    WriteBack,
    /// The kernel paused a writer, as there were too many dirty pages.
    DirtyThrottling,
    /// A cgroup's limit held its I/O back.
    IoLimit,
    /// The disk's queue had no room.
    QueueFull,
    /// Another thread had the file or the folder locked.
    InodeLock,
    /// Inodes, folders or extents were being read from the disk.
    Metadata,
    /// Memory was being reclaimed.
    Memory,
    /// It could have run, and no CPU was free.
    Cpu,
    /// None of those.
    Other,
}

/// How functions' names begin, after any underscores. The first row that fits any frame counts.
const ANYWHERE: [(Reason, &str); 9] = [
    (Reason::DirtyThrottling, "balance_dirty_pages"),
    (
        Reason::Memory,
        "try_to_free_ shrink_node reclaim_throttle mem_cgroup_handle_over_high alloc_pages_slowpath do_swap_page compact_zone",
    ),
    (Reason::IoLimit, "blkcg_maybe_throttle ioc_rqos_throttle blkcg_iolatency_throttle"),
    (Reason::QueueFull, "blk_mq_get_tag rq_qos_wait wbt_wait"),
    (
        Reason::Flush,
        "blkdev_issue_flush barrier_all_devices wait_dev_flush write_all_supers wait_dev_supers",
    ),
    (
        Reason::Metadata,
        "ext4_read_bh ext4_bread ext4_sb_bread ext4_get_inode_loc ext4_find_entry ext4_wait_block_bitmap read_extent_tree_block bread_gfp xfs_buf_read xfs_trans_read_buf read_extent_buffer_pages btrfs_read_extent_buffer btree_read_extent_buffer read_tree_block read_block_for_search",
    ),
    (
        Reason::Journal,
        "jbd2_ wait_transaction_ add_transaction_credits start_this_handle do_get_write_access ext4_fc_ xlog_ xfs_log_ btrfs_sync_log wait_log_commit btrfs_commit_transaction wait_current_trans wait_for_commit start_log_trans",
    ),
    (
        Reason::WriteBack,
        "folio_wait_writeback folio_wait_stable wait_on_page_writeback wait_for_stable_page filemap_fdatawait filemap_write_and_wait file_write_and_wait do_writepages wb_wait_for_completion sync_inodes_sb inode_wait_for_writeback btrfs_wait_ordered btrfs_start_ordered_extent",
    ),
    (Reason::Device, "iomap_dio_rw blkdev_direct_IO submit_bio_wait"),
];

/// A stack leaves out the scheduler's own functions. Those of locks are among them on some kernels only.
const LOCKING: &str = "rwsem_ down_ mutex_lock schedule";
/// Where a thread that is not waiting for I/O waits for a file's or a folder's lock.
const TAKING_INODE_LOCKS: &str = "ext4_buffered_write_iter ext4_file_write_iter ext4_file_read_iter ext4_dio_ ext4_fallocate ext4_llseek \
    ext4_map_blocks ext4_da_get_block ext4_page_mkwrite xfs_ilock xfs_file_ btrfs_inode_lock btrfs_file_write_iter btrfs_buffered_write btrfs_sync_file \
    inode_dio_wait fdget_pos do_truncate path_openat open_last_lookups lookup_slow walk_component iterate_dir filename_create start_dirop \
    do_unlinkat filename_unlinkat vfs_unlink do_rmdir lock_rename chmod_common";

fn is_among(function: &str, prefixes: &str) -> bool {
    let name = function.trim_start_matches('_');
    prefixes.split_whitespace().any(|prefix| name.starts_with(prefix))
}

/// The first frame that is not a lock's own.
pub(crate) fn innermost(frames: &[String]) -> Option<&str> {
    frames.iter().map(String::as_str).find(|frame| !is_among(frame, LOCKING))
}

impl Reason {
    /// Every reason.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// For a sleep with these frames, the innermost first.
    pub(crate) fn of_sleep(frames: &[String], in_iowait: bool) -> Self {
        if !in_iowait && innermost(frames).is_some_and(|own| is_among(own, TAKING_INODE_LOCKS)) {
            return Self::InodeLock;
        }
        let has = |prefixes: &str| frames.iter().any(|own| is_among(own, prefixes));
        // An allocation group's header is cached, and another transaction holds it.
        if has("xfs_buf_lock") && has("xfs_read_agf xfs_read_agi") {
            return Self::Other;
        }
        let fits = |(_, prefixes): &(Self, &str)| has(prefixes);
        let unknown = if in_iowait { Self::Device } else { Self::Other };
        ANYWHERE.into_iter().find(fits).map_or(unknown, |(reason, _)| reason)
    }

    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// What follows "waiting for".
    pub fn label(self) -> &'static str {
        match self {
            Self::Device => "the device",
            Self::Flush => "the disk's flush",
            Self::Journal => "the journal",
            Self::WriteBack => "write-back",
            Self::DirtyThrottling => "dirty-page throttling",
            Self::IoLimit => "a cgroup's I/O limit",
            Self::QueueFull => "room in a full queue",
            Self::InodeLock => "an inode lock",
            Self::Metadata => "cold metadata",
            Self::Memory => "memory reclaim",
            Self::Cpu => "a free CPU",
            Self::Other => "something else",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Reason::{self, *};

    #[test]
    fn the_cause_that_lies_deepest_wins_and_a_lock_is_known_by_its_taker() {
        for (stack, in_iowait, expected) in [
            ("jbd2_log_wait_commit ext4_sync_file", false, Journal),
            ("submit_bio_wait blkdev_issue_flush ext4_sync_file", true, Flush),
            ("blk_mq_get_tag submit_bio __iomap_dio_rw ext4_file_write_iter", true, QueueFull),
            ("__iomap_dio_rw iomap_dio_rw ext4_file_read_iter", true, Device),
            (
                "folio_wait_bit_common folio_wait_writeback file_write_and_wait_range",
                true,
                WriteBack,
            ),
            ("reclaim_throttle try_charge_memcg jbd2_journal_start", false, Memory),
            ("rwsem_down_write_slowpath ext4_buffered_write_iter vfs_write", false, InodeLock),
            ("balance_dirty_pages ext4_buffered_write_iter", true, DirtyThrottling),
            ("xfs_buf_iowait xfs_buf_read_map lookup_slow", false, Metadata),
            ("folio_wait_bit_common filemap_read", true, Device),
            ("xfs_buf_lock xfs_buf_read_map xfs_read_agi", false, Other),
            ("request_wait_answer fuse_simple_request", false, Other),
        ] {
            let frames = Vec::from_iter(stack.split(' ').map(String::from));
            assert_eq!(Reason::of_sleep(&frames, in_iowait), expected, "{stack}");
        }
    }
}

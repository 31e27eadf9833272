//! The parts of a kernel, and the words by which their functions are known.

use iotape_tracer::Symbols;

/// A function that its name does not place is put with most of this many neighbours on each side.
const NEIGHBOURS: usize = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Subsystem {
    #[strum(serialize = "null_blk")]
    NullBlk,
    #[strum(serialize = "file system")]
    FileSystem,
    #[strum(serialize = "VFS")]
    Vfs,
    #[strum(serialize = "native AIO")]
    Aio,
    #[strum(serialize = "io_uring")]
    Uring,
    #[strum(serialize = "block layer")]
    Block,
    #[strum(serialize = "page cache")]
    PageCache,
    #[strum(serialize = "slab allocator")]
    Slab,
    Memory,
    Scheduler,
    Workqueues,
    Timers,
    #[strum(serialize = "RCU")]
    Rcu,
    Security,
    #[strum(serialize = "entry and interrupts")]
    Entry,
    /// Copies, locks and data structures, whose time is their callers'.
    Library,
    #[default]
    Other,
}

use Subsystem::*;

/// How names begin, after any underscores. The longest that fits counts.
const PREFIXES: [(Subsystem, &str); 16] = [
    (NullBlk, "null_ nullb_ copy_to_nullb copy_from_nullb"),
    (FileSystem, "ext4_ jbd2_ mb_ mpage_ xfs_ xlog_ btrfs_ f2fs_"),
    (
        Aio,
        "aio_ lookup_ioctx io_submit_one do_io_getevents read_events get_reqs_ put_reqs_ x64_sys_io_submit x64_sys_io_getevents",
    ),
    (
        Scheduler,
        "io_schedule sched schedule pick_ enqueue_task dequeue_task enqueue_entit dequeue_entit update_curr update_load update_rq update_cfs ttwu_ try_to_wake wake_up psi_ cpuacct_ cpuidle_ futex_ do_idle default_idle arch_cpu_idle pv_native_safe_halt native_safe_halt finish_task switch_to switch_fpu set_next_ put_prev_ reweight_ avg_vruntime dl_ rt_ account_ kthread_",
    ),
    (Uring, "io_ x64_sys_io_uring do_sys_io_uring tctx_"),
    (
        Block,
        "blk_ blkdev_ blkcg_ blkg_ bio_ bdev_ submit_bio sbitmap_ rq_qos wbt_ elv_ dd_ bfq_ kyber_ disk_ part_ update_io_ticks",
    ),
    (
        PageCache,
        "filemap_ page_cache_ pagecache_ wb_ writeback_ balance_dirty truncate_ invalidate_ workingset_ find_get_ readahead_ generic_perform_write",
    ),
    (
        Slab,
        "kmem_cache kmalloc kfree slab_ slub_ memcg_slab obj_cgroup check_object check_bytes check_slab init_object set_track on_freelist alloc_debug free_debug free_to_partial",
    ),
    (
        Vfs,
        "vfs_ iomap_ dio_ fget fput fdget ksys_ rw_verify inode_ d_ path_ lookup_ link_path file_ fsnotify mnt_ do_sys_open do_filp bh_ block_ touch_atime ep_ eventfd_",
    ),
    (
        Memory,
        "alloc_pages alloc_frozen free_pages free_unref get_page_from rmqueue folio_ page_ lru_ mem_cgroup memcg_ mod_memcg mod_node mod_lruvec mod_zone gup_ get_user_pages pin_user unpin_user try_grab vma_ mmap_ handle_mm handle_pte do_anonymous do_user_addr pte_ pmd_ tlb_ flush_tlb switch_mm mempool_ check_heap check_object_size",
    ),
    (
        Workqueues,
        "queue_work queue_delayed process_one worker_ pwq_ wq_ insert_work assign_work kick_pool",
    ),
    (
        Timers,
        "hrtimer_ enqueue_hrtimer remove_hrtimer timerqueue_ tick_ clockevents_ ktime_ timekeeping_ lapic_ read_tsc timer_ tmigr_ mod_timer next_timer",
    ),
    (Rcu, "rcu_ srcu_ call_rcu ct_"),
    (Security, "security_ apparmor_ aa_ selinux_ bpf_lsm_ tomoyo_ ima_ audit_ landlock_"),
    (
        Entry,
        "entry_ syscall_ do_syscall x64_sys_call asm_ sysvec_ irq irqentry_ exit_to_user error_ native_apic native_irq apic_ handle_softirq do_softirq restore_regs swapgs sync_regs el0 el1 gic_",
    ),
    (
        Library,
        "memcpy memset memmove memchr memcmp strlen strn strcmp clear_page copy_page copy_user rep_movs rep_stos copy_to_user copy_from_user copy_to_iter copy_from_iter get_user_ put_user_ iov_iter raw_spin raw_read raw_write down_ up_ mutex_ radix_tree xas_ xa_ rb_ list_ llist_ find_first find_next bitmap_ percpu_counter cond_resched x86_indirect x86_return its_ crc32 crypto_ chksum_ stack_ unwind_ orc_ arch_stack",
    ),
];

impl Subsystem {
    pub fn of(function: &str) -> Option<Self> {
        let name = function.trim_start_matches('_');
        let fits = PREFIXES.iter().flat_map(|(subsystem, prefixes)| {
            let own = prefixes.split(' ').filter(|prefix| name.starts_with(prefix));
            own.map(move |prefix| (prefix.len(), *subsystem))
        });
        fits.max().map(|(_, subsystem)| subsystem)
    }

    /// The linker keeps a source file's functions together, and a folder's files.
    pub fn at(address: u64, symbols: &Symbols) -> Self {
        let Some(own) = symbols.at(address) else { return Other };
        let of_module = own.module.and_then(|module| Self::of(&format!("{module}_")));
        if let Some(known) = of_module.or(Self::of(own.name)) {
            return known;
        }
        let near = symbols.around(address, NEIGHBOURS);
        let votes = Vec::from_iter(near.filter_map(|other| Self::of(other.name)));
        let count = |subsystem: &&Self| votes.iter().filter(|vote| vote == subsystem).count();
        votes.iter().max_by_key(count).filter(|winner| count(winner) > 1).copied().unwrap_or(Other)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[test]
fn a_function_is_placed_by_its_module_or_else_its_neighbours() {
    let symbols =
        Symbols::parse("100 T blk_rq_init\n120 t helper\n140 T bio_put\n900 t odd\t[xfs]\n");
    assert_eq!([0x130, 0x910].map(|address| Subsystem::at(address, &symbols)), [Block, FileSystem]);
}

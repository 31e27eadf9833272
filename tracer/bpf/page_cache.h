/* Pages that enter the cache, or become dirty. A read that finds all of its own costs nothing here. */
#pragma once

static __always_inline bool fills_are_wanted(void)
{
	u32 tid = current_tid();
	u8 state = *state_of(tid);

	if (fault_of(tid))
		return true;
	if (!(state & THREAD_IN_CALL))
		return state & THREAD_TRACED && current_is(PF_IO_WORKER) && traced_thread();
	if (!is_write(SYSCALL_NUMBER(current_regs())))
		return true;

	/* A replay's write will bring in the same pages, so only the miss is of interest. */
	*state_of(tid) |= THREAD_HAS_MISSED;
	return false;
}

static __always_inline u64 pages_in(u8 order)
{
	return 1ull << ((order + config.page_order) & 31);
}

static __always_inline int pages_are_cached(u64 inode, u64 index, u8 order)
{
	struct fault *fault = fault_of(current_tid());
	u64 first = index << config.page_order;

	if (fault)
		fault_brings_in(fault, inode, first, pages_in(order));
	else
		write_event(EV_FILLED, API_SYNC, fill, inode, first, pages_in(order));
	return 0;
}

/* A kernel without folios passes a page, and caches no larger one of a file on a disk. */
#define FOLIO(own, ...) \
	(bpf_core_type_exists(struct folio) ? BPF_CORE_READ(own, __VA_ARGS__) : \
					      BPF_CORE_READ((struct page *)own, __VA_ARGS__))

static __always_inline u8 order_of(struct folio *folio)
{
	if (!bpf_core_type_exists(struct folio) ||
	    !(kernel_word(folio) >> bpf_core_enum_value(enum pageflags, PG_head) & 1))
		return 0;
	if (bpf_core_field_exists(folio->_folio_order))
		return BPF_CORE_READ(folio, _folio_order);
	return bpf_core_field_exists(folio->_flags_1) ? BPF_CORE_READ(folio, _flags_1) : 0;
}

static __always_inline int folio_is_cached(struct folio *folio)
{
	if (!fills_are_wanted())
		return 0;
	return pages_are_cached(FOLIO(folio, mapping, host, i_ino), FOLIO(folio, index), order_of(folio));
}

/* It runs with interrupts off, so it is never preempted. */
SEC("tp_btf/writeback_dirty_folio")
int on_dirtied(u64 *args)
{
	struct folio *folio = (void *)address_of((void *)args[0]);
	struct fault *fault = fault_of(current_tid());

	if (!fault && !watched_numbers[0])
		return 0;

	u64 cache = address_of((void *)args[1]), pages = pages_in(order_of(folio));

	if (fault)
		fault_dirties(fault, cache, FOLIO(folio, index) << config.page_order, pages);
	else
		neighbour_dirties((void *)cache, pages << PAGE_SHIFT);
	return 0;
}

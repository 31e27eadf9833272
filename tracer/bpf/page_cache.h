/* Pages that recorded calls bring into the cache. A read that finds all of its own costs nothing here. */
#pragma once

static __always_inline bool fills_are_wanted(void)
{
	u32 tid = current_tid();
	u8 state = *state_of(tid);

	if (!(state & THREAD_IN_CALL))
		return state & THREAD_TRACED && bpf_get_current_task_btf()->flags & PF_IO_WORKER && traced_thread();
	if (!is_write(SYSCALL_NUMBER(current_regs())))
		return true;

	/* A replay's write will bring in the same pages, so only the miss is of interest. */
	recent_file_of(tid)->missed_by = tid;
	return false;
}

static __always_inline int pages_are_cached(u64 inode, u64 index, u8 order)
{
	write_news(EV_FILLED, API_SYNC, 0, inode, 1 << (order & 31), index);
	return 0;
}

static __always_inline u8 order_of(struct folio *folio)
{
	if (!(kernel_word(folio) >> bpf_core_enum_value(enum pageflags, PG_head) & 1))
		return 0;
	if (bpf_core_field_exists(folio->_folio_order))
		return BPF_CORE_READ(folio, _folio_order);
	return BPF_CORE_READ(folio, _flags_1);
}

static __always_inline int folio_is_cached(struct folio *folio)
{
	if (!fills_are_wanted())
		return 0;
	return pages_are_cached(BPF_CORE_READ(folio, mapping, host, i_ino), BPF_CORE_READ(folio, index), order_of(folio));
}

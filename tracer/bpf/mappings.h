/* Finds the mapping at an address. bpf_find_vma() fails whenever another thread wants the lock. */
#pragma once

#define MAPLE_LEVELS 8
#define MAPLE_PIVOTS 15
#define PIVOTS_AT_ONCE 5
#define RED_BLACK_LEVELS 48
#define SEGMENTS_APART 4
#define XARRAY_LEVELS 8
#define XARRAY_SLOTS 64

/* The node or mapping that a node of the tree has for an address. */
__noinline u64 maple_child(u64 tagged, u64 address)
{
	/* Older verifiers check every global function that is named, whether or not it is reached. */
	if (!bpf_core_field_exists(struct mm_struct, mm_mt))
		return 0;

	void *node = (void *)(tagged & ~0xffull);
	bool has_gaps = (tagged >> 3 & 15) == bpf_core_enum_value(enum maple_type, maple_arange_64);
	u32 slots = has_gaps ? bpf_core_field_offset(struct maple_arange_64, slot) :
			       bpf_core_field_offset(struct maple_range_64, slot);
	u64 pivots[PIVOTS_AT_ONCE];
	u32 index;

	/* They lie between the parent's pointer and the slots. The last slot in use may have none. */
#pragma unroll
	for (index = 0; index < MAPLE_PIVOTS; index++) {
		if (index % PIVOTS_AT_ONCE == 0)
			bpf_probe_read_kernel(pivots, sizeof(pivots), node + 8 + 8 * index);

		u64 pivot = pivots[index % PIVOTS_AT_ONCE];

		if (index >= slots / 8 - 1 || address <= pivot || (index && !pivot))
			break;
	}
	return kernel_element(node + slots, index);
}

static __always_inline u64 search_maple_tree(struct mm_struct *mm, u64 address)
{
	u64 entry = (u64)BPF_CORE_READ(mm, mm_mt.ma_root);

	for (int level = 0; level < MAPLE_LEVELS; level++) {
		bool is_leaf = (entry >> 3 & 15) == bpf_core_enum_value(enum maple_type, maple_leaf_64);

		entry = maple_child(entry, address);
		if (is_leaf)
			break;
	}
	return entry;
}

static __always_inline u64 search_red_black_tree(struct mm_struct *mm, u64 address)
{
	struct rb_node *node = BPF_CORE_READ(mm, mm_rb.rb_node);

#pragma nounroll
	for (int level = 0; level < RED_BLACK_LEVELS && node; level++) {
		struct vm_area_struct *area = (void *)node - bpf_core_field_offset(struct vm_area_struct, vm_rb);

		if (address < BPF_CORE_READ(area, vm_start))
			node = BPF_CORE_READ(node, rb_left);
		else if (address >= BPF_CORE_READ(area, vm_end))
			node = BPF_CORE_READ(node, rb_right);
		else
			return (u64)area;
	}
	return 0;
}

/* The current process's mapping at an address, or 0. The tree is read without its lock. */
__noinline u64 mapping_at(u64 address)
{
	struct mm_struct *mm = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm);
	u64 entry = bpf_core_field_exists(mm->mm_mt) ? search_maple_tree(mm, address) :
						       search_red_black_tree(mm, address);
	struct vm_area_struct *area = (void *)entry;

	if (BPF_CORE_READ(area, vm_mm) != mm || address < BPF_CORE_READ(area, vm_start) ||
	    address >= BPF_CORE_READ(area, vm_end))
		return 0;
	return entry;
}

/* Whether a file's mapping has code before or after it, with nothing else between. */
__noinline bool adjoins_code(u64 mapping, bool is_after)
{
	struct vm_area_struct *area = (void *)mapping;
	struct file *file = BPF_CORE_READ(area, vm_file);

#pragma nounroll
	for (int step = 0; step < SEGMENTS_APART; step++) {
		area = (void *)mapping_at(is_after ? BPF_CORE_READ(area, vm_end) : BPF_CORE_READ(area, vm_start) - 1);
		if (BPF_CORE_READ(area, vm_file) != file)
			return false;
		if (BPF_CORE_READ(area, vm_flags) & VM_EXEC)
			return true;
	}
	return false;
}

/* Whether a file's mapping is a segment of a program or a library. */
static __always_inline bool is_image(struct vm_area_struct *area)
{
	u64 flags = BPF_CORE_READ(area, vm_flags);

	if (flags & VM_MAYSHARE)
		return false;
	return flags & VM_EXEC || BPF_CORE_READ(area, vm_file) == BPF_CORE_READ(area, vm_mm, exe_file) ||
	       adjoins_code((u64)area, false) || adjoins_code((u64)area, true);
}

/* Whether the page cache has the data of one of a file's pages. The tree is read without its lock. */
__noinline bool is_up_to_date(u64 file, u64 page)
{
	u64 entry = (u64)BPF_CORE_READ((struct file *)file, f_mapping, i_pages.xa_head);
	u64 index = page >> config.page_order;

	/* The low bits are 2 for a node, and for a slot that refers to its large folio's first. */
#pragma nounroll
	for (int level = 0; level < XARRAY_LEVELS && (entry & 3) == 2; level++) {
		struct xa_node *node = (void *)(entry - 2);
		u8 shift = BPF_CORE_READ(node, shift) & 63;

		if (index >> shift >= XARRAY_SLOTS)
			return false;
		entry = kernel_element(node->slots, index >> shift);
		if ((entry & 3) == 2 && entry >> 2 < XARRAY_SLOTS)
			entry = kernel_element(node->slots, entry >> 2);
		index = (entry & 3) == 2 ? index & ((1ull << shift) - 1) : 0;
	}
	return !index && !(entry & 3) && kernel_word((void *)entry) >> bpf_core_enum_value(enum pageflags, PG_uptodate) & 1;
}

/* Which page of its file a mapping has at an address. */
static __always_inline u64 page_at(struct vm_area_struct *area, u64 address)
{
	return (BPF_CORE_READ(area, vm_pgoff) << config.page_order) +
	       ((address - BPF_CORE_READ(area, vm_start)) >> PAGE_SHIFT);
}

/* msync does what fdatasync would, to a range. */
static __noinline bool msync_begins(u8 *state, struct pt_regs *regs)
{
	struct event event = { .tid = current_tid(), .kind = EV_CALL, .api = API_MMAP, .op = OP_FDATASYNC };
	u64 address = SYSCALL_ARG1(regs);

	if (!(SYSCALL_ARG3(regs) & MS_SYNC))
		return false;

	struct vm_area_struct *area = (void *)mapping_at(address);

	event.request.offset = page_at(area, address) << PAGE_SHIFT;
	event.request.length = SYSCALL_ARG2(regs);
	if (!event.request.length || !(BPF_CORE_READ(area, vm_flags) & VM_SHARED))
		return false;
	event.request.file = identify((u64)BPF_CORE_READ(area, vm_file), OP_FDATASYNC);
	if (!event.request.file)
		return false;
	name_thread(state, false);
	event.time = bpf_ktime_get_ns();
	emit(&event);
	return true;
}

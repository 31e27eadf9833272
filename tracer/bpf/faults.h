/*
 * Page faults that read a mapped file from its device, or dirty it. perf's software events mark the
 * start and end of every fault. Most come to nothing, so one is announced only once it has to wait,
 * or has ended.
 */
#pragma once

/* In place of a fault's file. */
enum { NO_FILE = 1, IMAGE };

/* The fault that a thread is in, or NULL. */
static __always_inline struct fault *fault_of(u32 tid)
{
	struct account *account = account_of(tid);

	return account->tid == tid && account->fault.began ? &account->fault : NULL;
}

static __always_inline bool has_acted(struct fault *fault)
{
	return fault->end || fault->dirtied_at || fault->is_reading || fault->is_writing;
}

/* The file of the current thread's fault, or 0. A program's own image is none of its I/O. */
__noinline u64 faulting_file(void)
{
	struct fault *fault = fault_of(current_tid());

	if (!fault)
		return 0;
	if (!fault->file) {
		struct vm_area_struct *area = (void *)mapping_at(fault->address);
		u64 file = (u64)BPF_CORE_READ(area, vm_file);

		fault->file = !file ? NO_FILE : is_image(area) ? IMAGE : file;
		fault->page = page_at(area, fault->address);
		fault->may_store = (BPF_CORE_READ(area, vm_flags) & (VM_SHARED | VM_WRITE)) == (VM_SHARED | VM_WRITE);
	}
	return fault->file > IMAGE ? fault->file : 0;
}

/* The bytes of some pages, as far as the file has them. */
static __always_inline void span_pages(struct span *span, struct file *file, u64 first, u64 end)
{
	u64 size = BPF_CORE_READ(file, f_mapping, host, i_size);

	span->offset = first << PAGE_SHIFT;
	end <<= PAGE_SHIFT;
	span->length = (size > span->offset && size < end ? size : end) - span->offset;
}

/* Says that the fault has been reading, or is storing. */
__noinline bool announce_fault(u32 op, u64 since)
{
	struct fault *fault = fault_of(current_tid());
	struct file *file = (void *)faulting_file();
	struct event event = { .time = since, .tid = current_tid(), .kind = EV_FAULT, .api = API_MMAP, .op = op };

	if (!fault || !file)
		return false;
	event.fault_start.file = identify_opened((u64)file, BPF_CORE_READ(file, f_flags), op);
	if (!event.fault_start.file)
		return false;
	name_thread_at(state_of(event.tid), SYSCALL_IS_COMPAT(current_regs()), since);
	span_pages(&event.fault_start.span, file, fault->page, fault->page + 1);
	event.fault_start.page = fault->page;
	event.fault_start.has_brought_in = fault->end;
	event.fault_start.is_advice = fault->is_advice;
	emit(&event);
	return true;
}

static __always_inline u64 bytes_read_in_fault(void)
{
	return IO_COUNT(current_task(), read_bytes) - account_of(current_tid())->read;
}

/* Ends what has been announced, with the pages that it brought in or dirtied. */
__noinline int finish_fault(u64 time, bool is_cut_short)
{
	struct fault *fault = fault_of(current_tid());
	struct event event = { .time = time, .tid = current_tid(), .kind = EV_FAULT_ENDS, .api = API_MMAP };
	struct fault_end *end = &event.fault_end;

	if (!fault || !(fault->is_reading || fault->is_writing))
		return 0;
	if (fault->is_reading && fault->end) {
		span_pages(&end->span, (void *)fault->file, fault->first, fault->end);
		end->bytes_moved = bytes_read_in_fault();
	} else if (fault->is_writing && fault->dirtied_at) {
		span_pages(&end->span, (void *)fault->file, fault->first_dirty, fault->first_dirty + fault->dirty_pages);
		end->bytes_moved = end->span.length;
	}
	end->is_cut_short = is_cut_short;
	fault->is_reading = fault->is_writing = false;
	emit(&event);
	return 0;
}

/* With its page there, and no read-ahead under way to hold a plug, it can only be waiting for leave to store. */
__noinline bool waits_to_store(void)
{
	struct fault *fault = fault_of(current_tid());

	return fault && faulting_file() && fault->may_store &&
	       !BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), plug) && is_up_to_date(fault->file, fault->page);
}

/* Tells user space what the fault has done so far. One that reads and then stores is two requests. */
__noinline int report_fault(bool is_waiting)
{
	struct fault *fault = fault_of(current_tid());

	if (!fault || fault->is_writing)
		return 0;

	bool is_storing = fault->dirtied_at || (is_waiting && waits_to_store());
	/* A page that came without a wait was a hole's. What is read after that is the file system's own. */
	bool was_hole = is_waiting && is_storing && fault->first <= fault->page && fault->page < fault->end;
	bool has_read = fault->end && bytes_read_in_fault() && !was_hole;

	if (!fault->is_reading && (has_read || (is_waiting && !is_storing)))
		fault->is_reading = announce_fault(OP_READ, fault->began);
	if (is_storing) {
		u64 since = !fault->is_reading ? fault->began : fault->dirtied_at ?: bpf_ktime_get_ns();

		finish_fault(since, false);
		fault->is_writing = announce_fault(OP_WRITE, since);
	}
	return 0;
}

/* `inode` is a number, which is all that perf's record has. */
static __always_inline void fault_brings_in(struct fault *fault, u64 inode, u64 first, u64 pages)
{
	struct file *file = (void *)faulting_file();

	if (!file || BPF_CORE_READ(file, f_mapping, host, i_ino) != inode)
		return;
	if (!fault->end || first < fault->first)
		fault->first = first;
	if (first + pages > fault->end)
		fault->end = first + pages;
}

static __always_inline void fault_dirties(struct fault *fault, u64 cache, u64 first, u64 pages)
{
	struct file *file = (void *)faulting_file();

	if (!file || fault->dirtied_at || (u64)BPF_CORE_READ(file, f_mapping) != cache)
		return;
	fault->dirtied_at = bpf_ktime_get_ns();
	fault->first_dirty = first;
	fault->dirty_pages = pages;
}

/* Advice to read a mapping ahead is followed like a fault, so that its bytes count too. */
static __always_inline void fault_begins(u64 address, bool is_advice)
{
	struct account *account = account_of(current_tid());
	struct fault *fault = &account->fault;

	if (account->tid != current_tid())
		return;
	fault->address = address;
	fault->call = SYSCALL_NUMBER(current_regs());
	fault->is_advice = is_advice;
	fault->file = fault->end = fault->dirtied_at = fault->is_reading = fault->is_writing = 0;
	fault->began = bpf_ktime_get_ns();
}

/* A fault that fails, or that a signal cuts short, has no event for its end. The thread's next move shows it. */
static __always_inline int fault_ends(bool is_cut_short)
{
	struct fault *fault = fault_of(current_tid());

	if (!fault)
		return 0;
	if (has_acted(fault)) {
		u64 now = bpf_ktime_get_ns();

		report_fault(false);
		finish_fault(now, is_cut_short);
	}
	if (has_news() && (!is_cut_short || has_acted(fault))) {
		faulting_file();
		book(fault->file == NO_FILE ? FROM_SWAP : fault->file == IMAGE ? FROM_PROGRAM : FROM_RECORDED);
	}
	fault->began = 0;
	return 0;
}

SEC("perf_event")
int on_fault(struct perf_sample *sample)
{
	u8 *state = traced_thread();

	if (!state)
		return 0;

	struct fault *fault = fault_of(current_tid());
	u64 address = sample->address;

	/* After a signal the instruction is tried again, and that is the same request. */
	if (fault && fault->address == address && has_acted(fault))
		return 0;
	fault_ends(true);
	audit_account(*state);
	fault_begins(address, false);
	return 0;
}

/* Minor or major. */
SEC("perf_event")
int on_fault_end(struct perf_sample *sample)
{
	return fault_ends(false);
}

/* perf's events belong to a CPU, and are gone once that has been offline. */
SEC("raw_tp")
int on_hotplug(u64 *args)
{
	struct cursor *cursor = cursor_of(args[0]);

	if (cursor)
		__sync_fetch_and_add(&cursor->hotplug_steps, 1);
	return 0;
}

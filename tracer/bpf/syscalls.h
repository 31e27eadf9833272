/* System calls: synchronous I/O, and the calls that submit and reap. */
#pragma once

/* The dynamic loader's code lies within this many bytes of its start. */
#define LOADER_BYTES	(192 << 10)
#define ELF_HEADER_BYTES 4096

/* Whether the dynamic loader made this call. */
__noinline bool called_by_loader(u64 caller)
{
	struct mm_struct *mm = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm);
	struct { u64 type, value; } auxv[16];

	bpf_probe_read_kernel(auxv, sizeof(auxv), &mm->saved_auxv);
	for (int i = 0; i < 16; i++) {
		if (auxv[i].type == AT_BASE)
			return auxv[i].value && caller - auxv[i].value < LOADER_BYTES;
	}
	return false;
}

static __always_inline bool is_write(u64 number)
{
	return number == SYS_WRITE || number == SYS_WRITEV || number == SYS_PWRITE || number == SYS_PWRITEV ||
	       number == SYS_PWRITEV2;
}

static __always_inline void describe_call(struct event *event, u64 number, struct pt_regs *regs)
{
	u64 second = SYSCALL_ARG2(regs), third = SYSCALL_ARG3(regs), fourth = SYSCALL_ARG4(regs);
	struct request *request = &event->request;

	switch (number) {
	case SYS_FSYNC:
	case SYS_FDATASYNC:
		event->op = number == SYS_FSYNC ? OP_FSYNC : OP_FDATASYNC;
		return;
	case SYS_SYNC:
	case SYS_SYNCFS:
		event->op = number == SYS_SYNC ? OP_SYNC : OP_SYNCFS;
		return;
	case SYS_FTRUNCATE:
		event->op = OP_TRUNCATE;
		request->offset = second;
		return;
	case SYS_FALLOCATE:
		set_fallocate(event, second, third, fourth);
		return;
	case SYS_SYNC_FILE_RANGE:
		event->op = OP_SYNC_RANGE;
		request->offset = second;
		request->length = third;
		request->op_flags = fourth;
		return;
	case SYS_FADVISE:
	case SYS_READAHEAD:
		event->op = OP_ADVISE;
		request->offset = second;
		request->length = third;
		request->op_flags = number == SYS_FADVISE ? fourth : FADV_WILLNEED;
		return;
	}
	event->op = is_write(number) ? OP_WRITE : OP_READ;

	bool is_plain = number == SYS_READ || number == SYS_WRITE;
	bool is_positional = !is_plain && number != SYS_READV && number != SYS_WRITEV;

	request->buffer = second;
	request->length = third;
	request->offset = is_positional ? fourth : -1;
	if (number == SYS_PREADV2 || number == SYS_PWRITEV2)
		request->op_flags = SYSCALL_ARG6(regs);
	if (!is_plain && number != SYS_PREAD && number != SYS_PWRITE)
		measure_vectors(event, second, third);
}

/* Not inlined, so that its event is off the stack when the deeper asynchronous path runs. */
static __noinline bool sync_call_begins(u8 *state, u64 number, struct pt_regs *regs)
{
	struct event event = { .tid = current_tid(), .kind = EV_CALL, .api = API_SYNC };

	/* The calls of POSIX AIO's workers are its completions, so they are always wanted. */
	if (config.async_only && !(*state_of(current_pid()) & THREAD_USES_POSIX) && era())
		return false;
	describe_call(&event, number, regs);
	if (event.op == OP_READ && event.request.length < ELF_HEADER_BYTES &&
	    called_by_loader(SYSCALL_CALLER(regs)))
		return false;
	name_thread(state, false);
	if (number == SYS_SYNC)
		event.time = bpf_ktime_get_ns();
	else if (!resolve_file(&event, (u64)file_of(SYSCALL_ARG1(regs)), SYSCALL_ARG1(regs)))
		return false;
	if (event.request.flags & F_IMPLIED_OFFSET)
		*state |= event.request.flags & F_APPENDS ? THREAD_APPENDS : THREAD_ADVANCES;
	emit(&event);
	return true;
}

static __always_inline bool uring_call_begins(u8 *state, struct pt_regs *regs)
{
	u32 minimum = SYSCALL_ARG3(regs), flags = SYSCALL_ARG4(regs);

	name_thread(state, false);
	if (uring_is_unseen)
		return false;
	if (minimum && flags & IORING_ENTER_GETEVENTS)
		emit_wait(API_URING, ring_of(SYSCALL_ARG1(regs), flags), minimum);
	return true;
}

static __always_inline bool aio_call_begins(u8 *state, u64 number, struct pt_regs *regs)
{
	name_thread(state, false);
	if (number == SYS_IO_SETUP)
		return true;

	u64 queue = enter_aio_context(SYSCALL_ARG1(regs));

	if (!queue)
		return false;
	if (number == SYS_IO_DESTROY) {
		emit_outcome(EV_QUEUE_GONE, API_AIO, queue, 0, 0);
		return false;
	}
	*state |= THREAD_IN_CALL;
	if (number == SYS_IO_SUBMIT)
		aio_submit_begins(queue, SYSCALL_ARG2(regs), SYSCALL_ARG3(regs));
	else
		emit_wait(API_AIO, queue, SYSCALL_ARG2(regs));
	return true;
}

static __always_inline bool mapping_call_begins(u8 *state, u64 number, struct pt_regs *regs)
{
	if (number == SYS_MSYNC)
		return msync_begins(state, regs);
	fault_begins(SYSCALL_ARG1(regs), true);
	return true;
}

static __always_inline bool is_wanted(enum family family, u64 number, struct pt_regs *regs)
{
	bool wants_all = config.predicts && !config.async_only;

	switch (number) {
	case SYS_IOCTL:
		return wants_all && is_clone(regs);
	case SYS_MADVISE:
		return wants_all && SYSCALL_ARG3(regs) == MADV_WILLNEED;
	case SYS_FADVISE:
	case SYS_READAHEAD:
	case SYS_SYNC:
	case SYS_SYNCFS:
		return wants_all;
	}
	return wants_all || family & (FILE_CALLS | AIO_CALLS | URING_CALLS);
}

/* `families` is a constant, so the code of the others is left out. */
static __always_inline int syscall_begins(struct pt_regs *regs, u64 number, enum family families)
{
	enum family family = family_of(number) & families;
	u8 *state = family && is_wanted(family, number, regs) ? traced_thread() : NULL;
	bool is_recorded = false;

	if (!state)
		return 0;
	if (SYSCALL_IS_COMPAT(regs)) {
		name_thread(state, true);
		return 0;
	}
	fault_ends(true);
	settle_account(FROM_ELSEWHERE);
	if (family & FILE_CALLS)
		is_recorded = sync_call_begins(state, number, regs);
	else if (family & AIO_CALLS)
		is_recorded = aio_call_begins(state, number, regs);
	else if (family & URING_CALLS)
		is_recorded = uring_call_begins(state, regs);
	else if (family & NAMING_CALLS)
		is_recorded = naming_begins(state, number, regs);
	else if (family & COPY_CALLS)
		is_recorded = copy_begins(state, number, regs);
	else if (family & MAPPING_CALLS)
		is_recorded = mapping_call_begins(state, number, regs);
	if (is_recorded)
		*state |= THREAD_IN_CALL;
	return 0;
}

/*
 * Other threads may move a file's end or position between a call's start and its turn at the lock.
 * This runs where a file system begins the transfer, and leaves the true offset for the call's return.
 */
static __always_inline int offset_is_settled(void)
{
	u32 tid = current_tid();
	u8 *state = state_of(tid);

	if (!(*state & (THREAD_APPENDS | THREAD_ADVANCES)))
		return 0;

	struct file *file = file_of(SYSCALL_ARG1(current_regs()));
	struct recent_file *recent = recent_file_of(tid);
	u64 position = *state & THREAD_APPENDS ? BPF_CORE_READ(file, f_mapping, host, i_size) : BPF_CORE_READ(file, f_pos);

	*state &= ~(THREAD_APPENDS | THREAD_ADVANCES);
	if (file) {
		recent->position = position;
		recent->position_check = mix(tid) ^ position;
	}
	return 0;
}

static __always_inline u64 take_settled_offset(u32 tid)
{
	struct recent_file *recent = recent_file_of(tid);
	u64 position = *(volatile u64 *)&recent->position;

	if (recent->position_check != (mix(tid) ^ position))
		return NO_POSITION;
	recent->position_check = 0;
	return position;
}

static __always_inline bool is_reaping(u64 number)
{
	return number == SYS_IO_GETEVENTS || number == SYS_IO_PGETEVENTS;
}

static __always_inline int syscall_ends(struct pt_regs *regs, s64 result, enum family families)
{
	u32 tid = current_tid();
	u8 *state = state_of(tid);

	/* A reaper may have been asleep in its call since before the recording began. */
	if (!(*state & THREAD_IN_CALL) &&
	    !(families & AIO_CALLS && is_reaping(SYSCALL_NUMBER(regs)) && !SYSCALL_IS_COMPAT(regs) && traced_thread()))
		return 0;

	u64 number = SYSCALL_NUMBER(regs);
	enum family family = family_of(number) & families;
	bool is_advice = family & MAPPING_CALLS && number == SYS_MADVISE;

	if (is_advice)
		fault_ends(false);
	settle_account(FROM_RECORDED);

	bool has_missed = *state & THREAD_HAS_MISSED;

	*state &= ~(THREAD_IN_CALL | THREAD_HAS_MISSED | THREAD_APPENDS | THREAD_ADVANCES);
	recent_file_of(tid)->check = 0;

	if (family & AIO_CALLS) {
		if (number == SYS_IO_SUBMIT)
			emit_return(API_AIO, result);
		else if (is_reaping(number))
			aio_wait_ends(SYSCALL_ARG1(regs), SYSCALL_ARG4(regs), result);
		else if (result == 0)
			aio_setup_ends(SYSCALL_ARG2(regs));
	} else if (family & URING_CALLS) {
		emit_return(API_URING, result);
	} else if (family & NAMING_CALLS) {
		naming_ends(number, regs, result);
	} else if (family && !is_advice) {
		u64 position = take_settled_offset(tid);

		write_event(EV_RETURN, API_SYNC, returned, result, position, has_missed);
	}
	return 0;
}

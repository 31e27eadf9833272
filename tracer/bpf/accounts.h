/*
 * The kernel's own counts of each traced thread's I/O. What they gain outside every recorded call and
 * fault is I/O that the recording did not see.
 */
#pragma once

#define ACCOUNT_BITS	15
#define MOST_DETOURS	64
#define CROWDED_OUT	0xff

struct fault {
	u64 began;		/* 0 unless the thread is in one */
	u64 address;
	u64 file;		/* 0 until it is looked up, and then perhaps NO_FILE */
	u64 page;		/* the one touched */
	u64 first, end;		/* the pages that it has brought in */
	u64 dirtied_at;
	u64 first_dirty, dirty_pages;
	s32 call;		/* the system call that it is part of, or -1 */
	u8 is_reading, is_writing;	/* whether user space has been told so */
	u8 is_advice, may_store;
};

struct account {
	u64 tid;		/* 0 while it is free */
	u64 read, written;
	u64 off_cpu_since;	/* asleep, or else runnable */
	u64 cpu_reported;	/* how much of its time on a CPU user space knows of */
	struct fault fault;
	u32 unawaited;		/* bytes read outside the recorded calls, since it last waited for such */
	u8 awaits_disk, awaits_cpu;
} accounts[1 << ACCOUNT_BITS] SEC(".bss.accounts");

/* For each thread: how many places it passed over, as other threads had them. */
u8 detours[1 << PID_BITS] SEC(".bss.detours");

/* Whether any io_uring has been asked to move file data in a way that is not recorded. */
bool uring_moves_unseen;
/* Whether one has been used, on a kernel whose io_uring cannot be recorded at all. */
bool uring_is_unseen;

static __always_inline u8 *detours_of(u32 tid)
{
	barrier_var(tid);
	return &detours[tid & ((1 << PID_BITS) - 1)];
}

static __always_inline struct account *account_at(u32 tid, u32 detours)
{
	/* Threads that start together have neighbouring ids, so each step goes far. */
	u32 index = tid + detours * 20251;

	barrier_var(index);
	return &accounts[index & ((1 << ACCOUNT_BITS) - 1)];
}

/* It is the thread's own only if it bears its id. */
static __always_inline struct account *account_of(u32 tid)
{
	return account_at(tid, *detours_of(tid));
}

/* Gives a thread an empty account, and says whether there was room. */
__noinline bool open_account(u32 tid, u64 cpu_ns)
{
#pragma nounroll
	for (u32 detours = 0; detours < MOST_DETOURS; detours++) {
		struct account *account = account_at(tid, detours);

		if (account->tid == tid || (!account->tid && compare_and_swap(&account->tid, 0, tid))) {
			account->read = account->written = account->off_cpu_since = 0;
			account->cpu_reported = cpu_ns;
			account->fault.began = 0;
			account->unawaited = account->awaits_disk = account->awaits_cpu = 0;
			*detours_of(tid) = detours;
			return true;
		}
	}
	return false;
}

#define IO_COUNT(task, field) (bpf_core_field_exists((task)->ioac.field) ? READ(task, ioac.field) : 0)

/* Adds what the counts have gained to the totals. Unless it was seen, says what it is likely to be. */
__noinline int book(u32 source)
{
	struct task_struct *task = current_task();
	u32 tid = current_tid();
	bool is_new = account_of(tid)->tid != tid;

	/* It is too late to open one. */
	if (is_new && (current_is(PF_EXITING) || *detours_of(tid) == CROWDED_OUT))
		return 0;
	if (is_new && !open_account(tid, READ(task, se.sum_exec_runtime))) {
		*detours_of(tid) = CROWDED_OUT;
		emit_kind(EV_CROWDED_OUT, API_SYNC);
		return 0;
	}

	struct account *account = account_of(tid);
	struct cursor *cursor = cursor_of(bpf_get_smp_processor_id());
	u64 read = IO_COUNT(task, read_bytes), written = IO_COUNT(task, write_bytes);
	u64 more_read = read - account->read, more_written = written - account->written;

	/* An exec by another thread of the process takes over this id, with counts of its own. */
	if (is_new || (s64)(more_read | more_written) < 0)
		more_read = more_written = 0;
	account->read = read;
	account->written = written;
	if (source == FROM_RECORDED || source == FROM_SWAP || source == FROM_PROGRAM)
		account->unawaited = 0;
	else
		account->unawaited += more_read;
	if (!cursor || !(more_read | more_written) || !traced_thread())
		return 0;
	__sync_fetch_and_add(&cursor->counted_read, more_read);
	__sync_fetch_and_add(&cursor->counted_written, more_written);
	if (source == FROM_ELSEWHERE && uring_is_unseen)
		source = FROM_URING;
	if (source != FROM_RECORDED)
		write_event(EV_UNSEEN, API_SYNC, unseen, more_read, more_written, source);
	return 0;
}

static __always_inline bool has_news(void)
{
	struct task_struct *task = current_task();
	u32 tid = READ(task, pid);
	struct account *account = account_of(tid);

	return config.predicts && (account->read != IO_COUNT(task, read_bytes) ||
				   account->written != IO_COUNT(task, write_bytes) || account->tid != tid);
}

/* Call at each start and end of what is recorded. */
static __always_inline void settle_account(enum source source)
{
	if (has_news())
		book(source);
}

static __always_inline enum source source_by_call(u64 number)
{
	switch (number) {
	case SYS_EXECVE:
	case SYS_EXECVEAT:
		return FROM_PROGRAM;
	case SYS_MMAP:
	case SYS_MADVISE:
	case SYS_MLOCK:
	case SYS_MLOCK2:
	case SYS_MLOCKALL:
		return FROM_POPULATING;
	case SYS_OPEN:
	case SYS_OPENAT:
	case SYS_STAT:
	case SYS_LSTAT:
	case SYS_NEWFSTATAT:
	case SYS_STATX:
	case SYS_GETDENTS64:
		return FROM_LOOKUPS;
	}
	return FROM_ELSEWHERE;
}

/* For a moment that is no such boundary. A thread mostly sleeps inside the call that reads. */
static __always_inline void audit_account(u8 state)
{
	struct pt_regs *regs = current_regs();

	if (!has_news())
		return;
	if (state & THREAD_IN_CALL)
		book(FROM_RECORDED);
	else if (current_is(PF_IO_WORKER))
		book(uring_moves_unseen ? FROM_URING : FROM_RECORDED);
	else
		book(SYSCALL_IS_COMPAT(regs) ? FROM_COMPAT : source_by_call(SYSCALL_NUMBER(regs)));
}

static __always_inline void close_account(void)
{
	u32 tid = current_tid();
	struct account *account = account_of(tid);

	if (account->tid == tid) {
		order_stores();
		*(volatile u64 *)&account->tid = 0;
	}
	*detours_of(tid) = 0;
}

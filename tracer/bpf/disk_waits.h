/*
 * Waits for the disk outside every recorded call and fault, as in stat, getdents or close. They are
 * found from the sleep, so the call may be any.
 */
#pragma once

/* Programs are left out on purpose, and a file call is unrecorded only if it is the loader's or began too early. */
static __always_inline bool may_wait_unrecorded(struct pt_regs *regs)
{
	u64 number = SYSCALL_NUMBER(regs);

	return (s32)number >= 0 && !SYSCALL_IS_COMPAT(regs) && source_by_call(number) != FROM_PROGRAM &&
	       !(family_of(number) & ~NAMING_CALLS) && !current_is(PF_IO_WORKER | PF_EXITING);
}

/* The current thread falls asleep. XFS waits for its metadata without iowait, but its read was counted. */
__noinline int disk_wait_may_begin(bool in_iowait)
{
	u32 tid = current_tid();
	struct account *account = account_of(tid);
	struct pt_regs *regs = current_regs();
	u64 number = SYSCALL_NUMBER(regs), bytes = account->unawaited;

	if (account->tid != tid || !(in_iowait || bytes) || config.async_only || !may_wait_unrecorded(regs))
		return 0;

	u8 *state = traced_thread();

	if (!state)
		return 0;
	account->unawaited = 0;
	account->awaits_disk = true;
	name_thread(state, false);
	write_event(EV_DISK_WAIT, API_SYNC, disk_wait, bytes, bytes || source_by_call(number) != FROM_ELSEWHERE,
		    number == SYS_CLOSE);
	return 0;
}

static __always_inline bool awaits_disk(u32 tid)
{
	struct account *account = account_of(tid);

	return account->tid == tid && account->awaits_disk;
}

/* Like a call, it is over when its thread runs again. */
static __always_inline void disk_wait_ends(u32 tid)
{
	struct event event = { .time = bpf_ktime_get_ns(), .tid = tid, .kind = EV_DISK_WAIT_ENDS, .api = API_SYNC };

	account_of(tid)->awaits_disk = false;
	emit(&event);
}

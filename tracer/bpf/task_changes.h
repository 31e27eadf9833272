/* Tasks that begin, end or are renamed. */
#pragma once

/* Runs before the new task first does, so none of its I/O is missed. */
static __always_inline int task_begins(u32 child, u64 clone_flags)
{
	bool is_process = !(clone_flags & CLONE_THREAD);
	u8 parent = *judged_state();
	bool traced = parent & THREAD_TRACED;

	if (config.target == TARGET_CHILDREN && is_process && !traced)
		traced = own_id(bpf_get_current_task()) == config.spawner;

	if (config.predicts && traced_thread())
		emit_wake(WOKEN_NEWBORN, child, 0);
	if (traced && config.predicts)
		open_account(child, 0);
	if (config.target == TARGET_CGROUP || config.target == TARGET_ALL || !(parent & THREAD_JUDGED))
		*state_of(child) = 0;
	else
		*state_of(child) = THREAD_JUDGED | (traced ? THREAD_TRACED : 0);
	return 0;
}

static __always_inline int task_ends(void)
{
	u8 *state = judged_state();

	if (account_of(current_tid())->tid == current_tid())
		audit_account(*state);
	name_if_compat(state);
	if (*state & THREAD_NAMED || (config.predicts && traced_thread()))
		emit_kind(EV_THREAD_GONE, API_SYNC);
	return 0;
}

/* An exec renames the task too. */
static __always_inline int task_is_renamed(u32 tid)
{
	/* Another thread's byte is left alone: writing it could undo that thread's own change. */
	if (tid == current_tid())
		*state_of(tid) &= ~THREAD_NAMED;
	return 0;
}

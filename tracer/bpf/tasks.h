/* Decides which threads are traced, and names them to user space. */
#pragma once

#define THREAD_JUDGED	(1 << 0)
#define THREAD_TRACED	(1 << 1)
#define THREAD_NAMED	(1 << 2)
#define THREAD_IN_CALL	(1 << 3)	/* the return of its system call is wanted */
#define THREAD_IN_POSIX	(1 << 4)	/* likewise, of its call into libc */
#define THREAD_USES_POSIX (1 << 5)	/* on a process's first thread, for the whole process */
#define THREAD_APPENDS	(1 << 6)	/* its call's offset is its file's end, once it has the lock */
#define THREAD_ADVANCES	(1 << 7)	/* likewise, its file's position */

#define PID_BITS 22

/* A byte for every possible thread: cheaper than any map, for the untraced above all. */
u8 threads[1 << PID_BITS];

static __always_inline u8 *state_of(u32 tid)
{
	/* Rotated, so that threads with neighbouring ids do not share a cache line. */
	u32 index = tid << 6 | tid >> (PID_BITS - 6);

	barrier_var(index);
	return &threads[index & ((1 << PID_BITS) - 1)];
}

/* A task's id in the recorder's PID namespace, or 0 if it is outside that. */
__noinline u32 own_id(u64 task)
{
	struct pid *pid = BPF_CORE_READ((struct task_struct *)task, thread_pid);
	u32 levels = BPF_CORE_READ(pid, level);

	for (u32 level = 0; level <= 32 && level <= levels; level++) {
		struct upid *upid = (void *)&pid->numbers + level * bpf_core_type_size(struct upid);

		if (BPF_CORE_READ(upid, ns, ns.inum) == config.pid_namespace)
			return BPF_CORE_READ(upid, nr);
	}
	return 0;
}

static __always_inline u32 own_process_id(struct task_struct *task)
{
	return own_id((u64)BPF_CORE_READ(task, group_leader));
}

/* Whether a thread that is older than the recording belongs in it. */
__noinline bool is_target(u64 address)
{
	struct task_struct *task = (void *)address;

	if (config.target == TARGET_CHILDREN || BPF_CORE_READ(task, flags) & PF_KTHREAD)
		return false;
	if (own_process_id(task) == config.own_pid)
		return config.target == TARGET_PROCESS && config.target_id == config.own_pid;
	if (config.target != TARGET_PROCESS)
		return true;

	for (int generation = 0; generation < 64 && task; generation++) {
		if (own_process_id(task) == config.target_id)
			return true;
		task = BPF_CORE_READ(task, real_parent);
	}
	return false;
}

/* Tasks move between cgroups, so this is asked every time. */
__noinline bool in_target_cgroup(u64 task)
{
	if (!bpf_core_field_exists(struct task_struct, cgroups))
		return false;

	struct cgroup_subsys_state *css = &BPF_CORE_READ((struct task_struct *)task, cgroups, dfl_cgrp)->self;

	for (int depth = 0; depth < 32 && css; depth++) {
		if (BPF_CORE_READ(css, cgroup, kn, id) == config.target_id)
			return true;
		css = BPF_CORE_READ(css, parent);
	}
	return false;
}

static __always_inline u8 *judged_state(void)
{
	u8 *state = state_of(current_tid());

	if (!(*state & THREAD_JUDGED))
		*state |= THREAD_JUDGED | (is_target(bpf_get_current_task()) ? THREAD_TRACED : 0);
	return state;
}

/* The current thread's state if it is traced, and NULL otherwise. */
static __always_inline u8 *traced_thread(void)
{
	u8 *state = judged_state();

	if (!(*state & THREAD_TRACED) || (config.target == TARGET_CGROUP && !in_target_cgroup(bpf_get_current_task())))
		return NULL;
	return state;
}

/* The same for any task. It writes nothing, so it may be asked from an interrupt. */
static __always_inline bool is_traced(struct task_struct *task)
{
	u8 state = *state_of(task->pid);

	return (state & THREAD_JUDGED ? state & THREAD_TRACED : is_target(address_of(task))) &&
	       (config.target != TARGET_CGROUP || in_target_cgroup(address_of(task)));
}

__noinline bool announce_thread(bool compat)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct event event = event_now(EV_THREAD, 0);

	event.op = compat;
	event.name.process = bpf_get_current_pid_tgid() >> 32;
	event.name.own_tid = own_id((u64)task);
	event.name.own_pid = own_process_id(task);
	bpf_get_current_comm(event.name.text, 16);
	return emit(&event);
}

/* Call before a thread's first event. */
static __always_inline void name_thread(u8 *state, bool compat)
{
	if (!(*state & THREAD_NAMED) && announce_thread(compat))
		*state |= THREAD_NAMED;
}

static __always_inline void emit_wake(enum cause cause, u32 woken, u64 asleep_since)
{
	struct event event = event_now(EV_WAKE, API_SYNC);

	event.op = cause;
	event.request.key = woken;
	event.request.offset = asleep_since;
	emit(&event);
}

/* Runs before the new task first does, so none of its I/O is missed. */
static __always_inline int task_begins(u32 child, u64 clone_flags)
{
	bool is_process = !(clone_flags & CLONE_THREAD);
	bool traced = *judged_state() & THREAD_TRACED;

	if (config.target == TARGET_CHILDREN && is_process && !traced)
		traced = own_id(bpf_get_current_task()) == config.target_id;

	if (config.predicts && traced_thread())
		emit_wake(WOKEN_NEWBORN, child, 0);
	if (config.target == TARGET_CGROUP || config.target == TARGET_ALL)
		*state_of(child) = 0;
	else
		*state_of(child) = THREAD_JUDGED | (traced ? THREAD_TRACED : 0);
	return 0;
}

static __always_inline int task_ends(void)
{
	if (*state_of(current_tid()) & THREAD_NAMED)
		emit_news(EV_THREAD_GONE, API_SYNC, 0, 0, 0);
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

static __always_inline struct pt_regs *current_regs(void)
{
	return (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

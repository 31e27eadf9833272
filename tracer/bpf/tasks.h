/* Decides which threads are traced, and names them to user space. */
#pragma once

#define THREAD_JUDGED	(1 << 0)
#define THREAD_TRACED	(1 << 1)
#define THREAD_NAMED	(1 << 2)
#define THREAD_IN_CALL	(1 << 3)	/* the return of its system call is wanted */
#define THREAD_HAS_MISSED (1 << 4)	/* that call has waited to read, or has written to a page that was not there */
#define THREAD_USES_POSIX (1 << 5)	/* on a process's first thread, for the whole process */
#define THREAD_APPENDS	(1 << 6)	/* its call's offset is its file's end, once it has the lock */
#define THREAD_ADVANCES	(1 << 7)	/* likewise, its file's position */

#define PID_BITS 22

/*
 * A byte for every possible thread: cheaper than any map, for the untraced above all. It has a
 * section to itself, as before Linux 6.0 one holds no more than this.
 */
u8 threads[1 << PID_BITS] SEC(".bss.threads");

static __always_inline u8 *state_of(u32 tid)
{
	/* Rotated, so that threads with neighbouring ids do not share a cache line. */
	u32 index = tid << 6 | tid >> (PID_BITS - 6);

	barrier_var(index);
	return &threads[index & ((1 << PID_BITS) - 1)];
}

/*
 * It is 0 until every probe is in place, and till then only the recorder's calibrating thread is traced.
 * User space moves it on when it wants to be told of each file afresh.
 */
static __always_inline u64 era(void)
{
	struct cursor *cursor = cursor_of(0);

	return cursor ? *(volatile u64 *)&cursor->era : 0;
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

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u8);
} target_processes SEC(".maps");

static __always_inline bool is_target_process(u32 id)
{
	return bpf_map_lookup_elem(&target_processes, &id);
}

/* Whether a thread that is older than the recording belongs in it. */
__noinline bool is_target(u64 address)
{
	struct task_struct *task = (void *)address;

	if (config.target == TARGET_CHILDREN || BPF_CORE_READ(task, flags) & PF_KTHREAD)
		return false;
	if (own_process_id(task) == config.own_pid)
		return is_target_process(config.own_pid);
	if (config.target != TARGET_PROCESS)
		return true;

	for (int generation = 0; generation < 64 && task; generation++) {
		if (is_target_process(own_process_id(task)))
			return true;
		task = BPF_CORE_READ(task, real_parent);
	}
	return false;
}

/* Tasks move between cgroups, so this is asked every time. `GET` reads a field. */
#define IN_TARGET_CGROUP(task, GET) do {					\
	struct cursor *cursor = cursor_of(0);					\
										\
	if (!cursor || !bpf_core_field_exists(struct task_struct, cgroups))	\
		return false;							\
										\
	struct css_set *set = GET(task, cgroups);				\
	struct cgroup *cgroup = GET(set, dfl_cgrp);				\
										\
	for (int depth = 0; depth < 32; depth++) {				\
		struct kernfs_node *folder = GET(cgroup, kn);			\
										\
		if (GET(folder, id) == cursor->cgroup)				\
			return true;						\
										\
		struct cgroup_subsys_state *above = GET(cgroup, self.parent);	\
										\
		if (!above)							\
			break;							\
		cgroup = GET(above, cgroup);					\
	}									\
	return !cursor->era;							\
} while (0)

__noinline bool in_target_cgroup(u64 address)
{
	struct task_struct *task = (void *)address;

	IN_TARGET_CGROUP(task, BPF_CORE_READ);
}

/* Every process of the machine comes here, and its own fields need no helper to read. */
__noinline bool current_in_target_cgroup(void)
{
	struct task_struct *task = current_task();

	IN_TARGET_CGROUP(task, READ);
}

/* The bits that the current thread's state lacks until it has been judged. */
__noinline int judge(void)
{
	u64 task = bpf_get_current_task();
	struct cursor *cursor = cursor_of(0);

	if (era())
		return THREAD_JUDGED | (is_target(task) ? THREAD_TRACED : 0);
	return cursor && cursor->calibrator && cursor->calibrator == own_id(task) ? THREAD_JUDGED | THREAD_TRACED : 0;
}

/* `tid` is the current thread's. */
static __always_inline u8 *judged_state_of(u32 tid)
{
	u8 *state = state_of(tid);

	if (!(*state & THREAD_JUDGED)) {
		u8 verdict = judge();

		*state |= verdict;
	}
	return state;
}

#define judged_state() judged_state_of(current_tid())

/* Whether the current thread is known not to be traced. */
static __always_inline bool is_bystander(void)
{
	return (*state_of(current_tid()) & (THREAD_JUDGED | THREAD_TRACED)) == THREAD_JUDGED;
}

/* The current thread's state if it is traced, and NULL otherwise. */
static __always_inline u8 *traced_thread(void)
{
	u8 *state = judged_state();

	if (!(*state & THREAD_TRACED) || (config.target == TARGET_CGROUP && !current_in_target_cgroup()))
		return NULL;
	return state;
}

/* The same for any task. It writes nothing, so it may be asked from an interrupt. */
static __always_inline bool is_traced(struct task_struct *task)
{
	u8 state = *state_of(READ(task, pid));

	return (state & THREAD_JUDGED ? state & THREAD_TRACED : era() && is_target(address_of(task))) &&
	       (config.target != TARGET_CGROUP || in_target_cgroup(address_of(task)));
}

/* A thread that has not been given a name of its own goes by its process's. */
static __always_inline bool is_named_as_process(struct task_struct *task)
{
	struct task_struct *leader = BPF_CORE_READ(task, group_leader);
	u64 own[2], leaders[2];

	bpf_core_read(own, sizeof(own), &task->comm);
	bpf_core_read(leaders, sizeof(leaders), &leader->comm);
	return own[0] == leaders[0] && own[1] == leaders[1];
}

__noinline bool announce_thread(bool compat, u64 time)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct event event = { .time = time, .tid = current_tid(), .kind = EV_TITLE };

	/* A title is written over the first argument. The others are never read. */
	if (is_named_as_process(task) &&
	    bpf_probe_read_user_str(event.text.bytes, NAME_BYTES, (void *)BPF_CORE_READ(task, mm, arg_start)) > 0)
		emit(&event);
	event.kind = EV_THREAD;
	event.thread.process = current_pid();
	event.thread.own_tid = own_id((u64)task);
	event.thread.own_pid = own_process_id(task);
	event.thread.is_compat = compat;
	bpf_get_current_comm(event.thread.name, THREAD_NAME_BYTES);
	return emit(&event);
}

/* Call before a thread's first event, with a time that is no later. */
#define name_thread_at(state, compat, time)					\
	do {									\
		if (!(*(state) & THREAD_NAMED) && announce_thread(compat, time))	\
			*(state) |= THREAD_NAMED;				\
	} while (0)

#define name_thread(state, compat) name_thread_at(state, compat, bpf_ktime_get_ns())

static __noinline void emit_wake(enum cause cause, u32 woken, u64 asleep_since)
{
	write_event(EV_WAKE, API_SYNC, wake, asleep_since, woken, cause);
}

static __always_inline struct pt_regs *current_regs(void)
{
	return regs_of(current_task());
}

/* No function probe sees a 32-bit program's calls, so its threads are also looked for as they stop. */
static __always_inline void name_if_compat(u8 *state)
{
	if ((*state & (THREAD_TRACED | THREAD_NAMED)) == THREAD_TRACED && SYSCALL_IS_COMPAT(current_regs()) && traced_thread())
		name_thread(state, true);
}

static __always_inline u32 run_state(struct task_struct *task)
{
	return bpf_core_field_exists(task->__state) ? READ(task, __state) : READ(task, state);
}

static __always_inline bool current_is(u32 kinds)
{
	return READ(current_task(), flags) & kinds;
}

/*
 * Long waits in the kernel. A stack is taken only as such a thread is about to run again, so a quick
 * sleep costs little, and a request that does not sleep nothing.
 */
#pragma once

/* Reclaim works in small batches, of which one request may do many. */
#define LONG_RECLAIM_NS	50000

/* Threads that share a slot may lose a delay. */
struct off_cpu { u64 since, woken_at; u32 tid, kind; } off_cpus[THREAD_SLOTS] SEC(".bss.delays");

static __always_inline struct off_cpu *off_cpu_of(u32 tid)
{
	barrier_var(tid);
	return &off_cpus[tid & (THREAD_SLOTS - 1)];
}

/* Whether a traced thread's sleep is part of a request, whose replay will sleep by itself. */
static __always_inline bool sleeps_in_request(struct task_struct *task, u32 tid)
{
	struct fault *fault = fault_of(tid);

	if (fault && (fault->is_reading || fault->is_writing))
		return true;
	if (!(*state_of(tid) & THREAD_IN_CALL))
		return awaits_disk(tid);

	struct pt_regs *regs = regs_of(task);
	u64 number = SYSCALL_NUMBER(regs);

	/* These may be waiting for the other end of a pipe or a socket. */
	if (is_open(number) || is_copy(number))
		return !(run_state(task) & TASK_INTERRUPTIBLE);
	return number != SYS_IO_URING_ENTER && !is_reaping(number);
}

/* The current thread, which is traced, leaves its CPU. */
__noinline int delay_may_begin(bool is_preempted)
{
	struct task_struct *task = current_task();
	u32 tid = current_tid(), state = run_state(task), kind = DELAY_RUNNABLE;
	struct off_cpu *own = off_cpu_of(tid);

	if (own->tid == tid && own->kind == DELAY_RECLAIM && current_is(PF_MEMALLOC))
		return 0;
	if (is_preempted || !(state & TASK_SLEEPS)) {
		/* Outside a request, the wake-ups have that. */
		if (!fault_of(tid) && !(*state_of(tid) & THREAD_IN_CALL))
			return 0;
	} else if (state & TASK_NOLOAD || (state & TASK_INTERRUPTIBLE && !sleeps_in_request(task, tid))) {
		return 0;
	} else {
		kind = BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait) ? DELAY_IOWAIT : DELAY_SLEEP;
	}
	*own = (struct off_cpu){ .since = bpf_ktime_get_ns(), .tid = tid, .kind = kind };
	return 0;
}

static __always_inline void delay_is_woken(u32 tid)
{
	struct off_cpu *own = off_cpu_of(tid);

	if (own->tid == tid && !own->woken_at)
		own->woken_at = bpf_ktime_get_ns();
}

/* A traced task is about to run. */
static __noinline void delay_ends(struct task_struct *task)
{
	u32 tid = task->pid;
	struct off_cpu *own = off_cpu_of(tid);

	if (own->tid != tid || own->kind == DELAY_RECLAIM)
		return;
	own->tid = 0;

	struct event event = { .time = bpf_ktime_get_ns(), .tid = tid, .kind = EV_DELAY, .api = API_SYNC };
	struct delay *delay = &event.delay;

	delay->since = own->since;
	if (event.time - delay->since < LONG_SLEEP_NS || !is_traced(task))
		return;
	delay->kind = own->kind;
	delay->woken_at = own->kind == DELAY_RUNNABLE ? delay->since : own->woken_at ?: event.time;
	delay->is_worker = task->flags & PF_IO_WORKER;
	if (delay->woken_at - delay->since >= LONG_SLEEP_NS)
		delay->stack = kernel_stack_of(task);
	emit(&event);
}

/* These two stand in for those of wake_ups.h, where that is not wanted. */
SEC("tp_btf/sched_switch")
int on_switch_alone(u64 *args)
{
	struct task_struct *next = (void *)args[2];

	if (*state_of(next->pid) & THREAD_TRACED)
		delay_ends(next);
	if (traced_thread())
		delay_may_begin(args[0]);
	return 0;
}

SEC("tp_btf/sched_waking")
int on_waking_alone(u64 *args)
{
	delay_is_woken(((struct task_struct *)args[0])->pid);
	return 0;
}

/* Reclaim is mostly work, and so shows in no sleep. Each of these serves the machine's and a cgroup's. */
SEC("raw_tp")
int on_reclaim(void *context)
{
	u32 tid = current_tid();

	if (traced_thread())
		*off_cpu_of(tid) = (struct off_cpu){ .since = bpf_ktime_get_ns(), .tid = tid, .kind = DELAY_RECLAIM };
	return 0;
}

SEC("raw_tp")
int on_reclaim_end(void *context)
{
	u32 tid = current_tid();
	struct off_cpu *own = off_cpu_of(tid);

	if (own->tid != tid || own->kind != DELAY_RECLAIM)
		return 0;
	own->tid = 0;

	u64 since = own->since, now = bpf_ktime_get_ns();
	bool is_worker = current_is(PF_IO_WORKER);

	if (now - since >= LONG_RECLAIM_NS)
		write_event(EV_DELAY, API_SYNC, delay, since, now, 0, DELAY_RECLAIM, is_worker);
	return 0;
}

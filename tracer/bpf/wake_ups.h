/* Who ended each sleep of a traced thread. Preemption is off at all of these tracepoints. */
#pragma once

/* Why a thread waits for a CPU. Each is also the least wait that is reported, in microseconds: waking takes a while. */
enum { AFTER_PREEMPTION = 10, AFTER_WAKING = 100 };

/* A traced thread is about to run. */
__noinline int thread_gets_cpu(u32 tid)
{
	struct account *account = account_of(tid);

	if (account->tid != tid)
		return 0;
	if (account->awaits_disk)
		disk_wait_ends(tid);
	else if (account->awaits_cpu && bpf_ktime_get_ns() - account->off_cpu_since >= account->awaits_cpu * 1000)
		emit_wake(WOKEN_BY_CPU, tid, account->off_cpu_since);
	account->awaits_cpu = 0;
	return 0;
}

/* Any thread may join the target cgroup. Until then, or once it has left with nothing under way, it needs no account. */
static __always_inline bool is_outside_cgroup(u32 tid, u8 state)
{
	if (config.target != TARGET_CGROUP || state & THREAD_IN_CALL || current_in_target_cgroup() || fault_of(tid))
		return false;
	if (account_of(tid)->tid == tid)
		close_account();
	return true;
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *args)
{
	struct task_struct *task = (void *)args[1];
	u32 tid = task->pid, next = ((struct task_struct *)args[2])->pid;
	u8 *state = judged_state_of(tid);

	if (*state_of(next) & THREAD_TRACED)
		thread_gets_cpu(next);
	if (config.reasons && *state_of(next) & THREAD_TRACED)
		delay_ends((void *)args[2]);
	if (!(*state & THREAD_TRACED) || is_outside_cgroup(tid, *state))
		return 0;
	if (config.reasons)
		delay_may_begin(args[0]);

	/* Only now does its time on a CPU have its last stretch in it, and the undoing of its memory. */
	if (run_state(task) & TASK_DEAD) {
		report_cpu_time(CPU_TICK_NS);
		close_account();
		return 0;
	}

	struct fault *fault = fault_of(tid);
	s32 call = SYSCALL_NUMBER(current_regs());

	/* Otherwise the fault would be charged for a signal's handler, or for being stopped. */
	if (fault && (fault->call != call || run_state(task) & TASK_IS_STOPPED)) {
		fault_ends(true);
		fault = NULL;
	}
	name_if_compat(state);
	if (!fault)
		audit_account(*state);
	report_cpu_time(LEAST_CPU_NS);

	struct account *account = account_of(tid);
	bool is_in_request = fault || *state & THREAD_IN_CALL;
	bool is_preempted = args[0] || !(run_state(task) & TASK_SLEEPS);

	/* Inside a request, a wait for a CPU is part of its latency. */
	if (account->tid == tid && !(is_preempted && is_in_request)) {
		account->off_cpu_since = bpf_ktime_get_ns();
		account->awaits_cpu = is_preempted && traced_thread() ? AFTER_PREEMPTION : 0;
	}
	if (is_preempted)
		return 0;
	if (!is_in_request && run_state(task) & TASK_INTERRUPTIBLE)
		return 0;

	bool in_iowait = BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait);

	if (!is_in_request)
		return disk_wait_may_begin(in_iowait);
	if (!in_iowait)
		return 0;
	/* A write also waits for its own sync, for the journal and for write-back, with its page there. */
	if (fault)
		report_fault(true);
	else if (!is_write(call))
		*state |= THREAD_HAS_MISSED;
	return 0;
}

static __always_inline int mark_timer(bool is_running)
{
	struct cursor *cursor = cursor_of(bpf_get_smp_processor_id());

	if (cursor)
		cursor->in_timer = is_running;
	return 0;
}

SEC("tp_btf/hrtimer_expire_entry")
int on_timer(u64 *args)
{
	/* The scheduler's tick finds a thread that never leaves its CPU. */
	if (*state_of(current_tid()) & THREAD_TRACED)
		report_cpu_time(LEAST_CPU_NS);
	return mark_timer(true);
}

SEC("tp_btf/hrtimer_expire_exit")
int on_timer_end(u64 *args)
{
	return mark_timer(false);
}

/* A packet to this machine is delivered in a soft interrupt, before its sender's call returns. */
static __always_inline bool may_deliver(u64 number, struct task_struct *woken)
{
	switch (number) {
	case SYS_WRITE:
	case SYS_WRITEV:
	case SYS_SENDTO:
	case SYS_SENDMSG:
	case SYS_SENDMMSG:
	case SYS_CONNECT:
	case SYS_SHUTDOWN:
	case SYS_CLOSE:
		return run_state(woken) & TASK_INTERRUPTIBLE && !(*state_of(current_tid()) & THREAD_IN_CALL);
	}
	return false;
}

/*
 * Whether the current task's own system call is running, and not an interrupt. One that arrives in
 * the kernel runs on a stack of its own, and one that arrives in user space leaves no call's number.
 */
static __always_inline bool runs_own_call(struct task_struct *task, struct pt_regs *regs, u64 stack_pointer)
{
	return stack_pointer >= address_of(READ(task, stack)) && stack_pointer < address_of(regs) &&
	       (s64)SYSCALL_NUMBER(regs) >= 0;
}

static __always_inline enum cause cause_of_waking(struct task_struct *woken, u64 stack_pointer)
{
	struct task_struct *task = current_task();
	struct cursor *cursor = cursor_of(bpf_get_smp_processor_id());
	struct pt_regs *regs = current_regs();

	if (cursor && cursor->in_timer)
		return WOKEN_BY_TIMER;
	if (current_is(PF_KTHREAD | PF_IO_WORKER))
		return WOKEN_BY_KERNEL;
	if (!runs_own_call(task, regs, stack_pointer) && !may_deliver(SYSCALL_NUMBER(regs), woken))
		return WOKEN_BY_KERNEL;
	return is_traced(task) ? WOKEN_BY_THREAD : WOKEN_BY_CLIENT;
}

SEC("tp_btf/sched_waking")
int on_waking(u64 *args)
{
	struct task_struct *woken = (void *)args[0];
	u32 tid = woken->pid, waker = current_tid();

	if (woken->flags & PF_KTHREAD || tid == waker)
		return 0;
	if (!is_traced(woken)) {
		/* A client that is answered may come back, and then it was that answer that it waited for. */
		if (*state_of(waker) & THREAD_TRACED && cause_of_waking(woken, address_of(args)) == WOKEN_BY_THREAD) {
			note_delivery();
			emit_wake(WOKEN_AS_CLIENT, tid, 0);
		}
		return 0;
	}
	delay_is_woken(tid);
	if (sleeps_in_request(woken, tid))
		return 0;

	struct account *account = account_of(tid);
	u64 since = account->tid == tid ? account->off_cpu_since : 0;

	/* One that has not left its CPU yet, or was preempted on its way, has not slept. */
	if ((bpf_core_field_exists(woken->on_cpu) && BPF_CORE_READ(woken, on_cpu)) || (since && account->awaits_cpu)) {
		since = -1;
	} else if (account->tid == tid) {
		account->off_cpu_since = bpf_ktime_get_ns();
		account->awaits_cpu = AFTER_WAKING;
	}

	enum cause cause = cause_of_waking(woken, address_of(args));

	/* One call of io_uring's may wake a worker for a sync, and send long after. */
	if (cause == WOKEN_BY_THREAD && SYSCALL_NUMBER(current_regs()) != SYS_IO_URING_ENTER && !current_is(PF_IO_WORKER))
		note_delivery();
	emit_wake(cause, tid, since);
	return 0;
}

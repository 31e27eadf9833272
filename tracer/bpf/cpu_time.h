/* Each traced thread's time on a CPU, as the scheduler counts it. */
#pragma once

/* Less waits for the thread's next reading, or its exit. */
#define LEAST_CPU_NS	1000000
/* So does what is left of this, which would take a byte to store. */
#define CPU_TICK_NS	1024

/* Reports what the current thread has used since its last reading, if that is at least `least_ns`. */
__noinline int report_cpu_time(u64 least_ns)
{
	struct task_struct *task = current_task();
	u32 tid = current_tid();
	struct account *account = account_of(tid);

	if (account->tid != tid)
		return 0;

	s64 used = (READ(task, se.sum_exec_runtime) - account->cpu_reported) & -CPU_TICK_NS;

	if ((u64)used < least_ns)
		return 0;
	account->cpu_reported += used;
	/* An exec by another thread of the process takes over this id, with a count of its own. */
	if (used > 0 && is_traced(task))
		write_event(EV_CPU_TIME, API_SYNC, cpu_ns, used);
	return 0;
}

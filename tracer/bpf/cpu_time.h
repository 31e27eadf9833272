/* Each traced thread's time on a CPU, as the scheduler counts it. */
#pragma once

/* Less waits for the thread's next reading, or its exit. */
#define LEAST_CPU_NS	1000000
/* So does what is left of this, which would take a byte to store. */
#define CPU_TICK_NS	1024

#define NO_QUOTA	(-1ull)

/* How many CPUs the current thread can have at once, by its affinity and its cgroups' quotas. */
__noinline u32 cpus_allowed(void)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	u64 cpus = bpf_core_field_exists(task->nr_cpus_allowed) ? BPF_CORE_READ(task, nr_cpus_allowed) : 1;

	if (!bpf_core_field_exists(struct task_group, cfs_bandwidth.quota))
		return cpus;

	struct task_group *group = BPF_CORE_READ(task, sched_task_group);

#pragma nounroll
	for (int depth = 0; depth < 8 && group; depth++) {
		u64 quota = BPF_CORE_READ(group, cfs_bandwidth.quota), period = BPF_CORE_READ(group, cfs_bandwidth.period);

		if (quota != NO_QUOTA && quota && period && quota < cpus * period)
			cpus = (quota + period - 1) / period;
		group = BPF_CORE_READ(group, parent);
	}
	return cpus;
}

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
	if (used <= 0 || !is_traced(task))
		return 0;

	u32 cpus = cpus_allowed();
	bool is_pinned = bpf_core_field_exists(task->nr_cpus_allowed) && READ(task, nr_cpus_allowed) == 1;

	write_event(EV_CPU_TIME, API_SYNC, cpu_time, used, cpus, bpf_get_smp_processor_id(), is_pinned);
	return 0;
}

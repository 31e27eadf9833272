/* What the hooks that see requests end have in common. */
#pragma once

/*
 * The kernel skips a program that is already under way on this CPU: one that an interrupt cut into,
 * or in which a task was preempted. So a completion hook has two programs, and whichever runs first
 * does the work.
 */
#define TWINS(section, name, handler)				\
	SEC(section) int name(u64 *args)			\
	{							\
		if (is_first_to_see(args[0], 0))		\
			handler(args);				\
		return 0;					\
	}							\
	SEC(section) int name##_twin(u64 *args)			\
	{							\
		if (is_first_to_see(args[0], 1))		\
			handler(args);				\
		return 0;					\
	}

/*
 * Preempted tasks can hold both twins. A kprobe cannot be preempted, so a function gets one too. It
 * runs before them, and always reports: the last address may be what a late twin has left behind.
 */
#define KPROBE 2

#define TRIPLETS(function, name, handler)					\
	TWINS("fentry/" function, name, handler)				\
	SEC("kprobe") int name##_kprobe(struct user_regs *regs)			\
	{									\
		u64 args[] = { FUNCTION_ARG1(regs), FUNCTION_ARG2(regs) };	\
										\
		if (is_first_to_see(args[0], KPROBE))				\
			handler(args);						\
		return 0;							\
	}

/*
 * The low bits of the last address say which programs have seen it, so a program that finds its own
 * knows that the address is in use again. Another completion in between makes a repeat, which user
 * space drops.
 */
static __always_inline bool is_first_to_see(u64 request, int program)
{
	struct cursor *cursor = cursor_of(bpf_get_smp_processor_id());

	if (!cursor)
		return false;
	request = address_of((void *)request);

	u64 last = cursor->last_handled, own = 1 << program;
	bool is_first = program == KPROBE || (last & ~7ull) != request || last & own;

	cursor->last_handled = (is_first ? request : last) | own;
	return is_first;
}

/*
 * Completions arrive in any context, so they are filtered by queue. This is a Bloom filter: what
 * gets through by chance matches no request, and user space drops it.
 */
enum mark {
	AIO_CONTEXT,
	RING,
	MIXED_RING,	/* it has carried requests that are not recorded */
	LINKING_RING,	/* a recorded request has waited for one of those */
	SETTLES_LATE,	/* the kernel has chosen an offset or a length for one of its requests */
	MARKS
};

u8 marked_queues[1 << 16];
bool mark_in_use[MARKS];

static __always_inline u8 *mark_of(u64 queue, enum mark mark)
{
	return &marked_queues[(u16)mix(address_of((void *)queue) + mark)];
}

static __always_inline bool is_marked(u64 queue, enum mark mark)
{
	return mark_in_use[mark] && queue && *mark_of(queue, mark);
}

static __always_inline void mark_queue(u64 queue, enum mark mark)
{
	if (!mark_in_use[mark])
		mark_in_use[mark] = true;
	if (!is_marked(queue, mark))
		*mark_of(queue, mark) = 1;
}

/* Where a transfer ended in its file, if anyone needs to know. */
static __always_inline u64 end_position(u64 queue, struct kiocb *kiocb)
{
	return is_marked(queue, SETTLES_LATE) ? BPF_CORE_READ(kiocb, ki_pos) : NO_POSITION;
}

/* Stacks are too long for an event, so that has only their hash, and user space looks them up. */
#pragma once

#define KERNEL_FRAMES	24
#define THREAD_SLOTS	(1 << 16)
#define SLOW_CALL_NS	1000000
#define SAMPLE_ONE_IN	32

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, STACK_SLOTS);
	__type(key, u32);
	__type(value, struct stack_slot);
} stacks SEC(".maps");

/* Each has a draft of its own, as the first may cut into the second. */
enum space { OF_KERNEL, OF_PROGRAM, SPACES };

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, SPACES);
	__type(key, u32);
	__type(value, struct stack_slot);
} drafts SEC(".maps");

static __always_inline struct stack_slot *draft_of(u32 space)
{
	return bpf_map_lookup_elem(&drafts, &space);
}

/* Puts a draft where user space finds it, and gives its hash. */
__noinline u64 keep_stack(u32 space)
{
	struct stack_slot *draft = draft_of(space);
	u64 hash = 0;

	if (!draft)
		return 0;
#pragma nounroll
	for (u32 frame = 0; frame < STACK_FRAMES && draft->frames[frame]; frame++)
		hash = mix(hash ^ draft->frames[frame]);
	draft->hash = hash;

	u32 index = hash % STACK_SLOTS;
	struct stack_slot *slot = bpf_map_lookup_elem(&stacks, &index);

	if (slot && hash && slot->hash != hash)
		bpf_probe_read_kernel(slot, sizeof(*slot), draft);
	return hash;
}

/* Of a task that is not running. */
static __always_inline u64 kernel_stack_of(struct task_struct *task)
{
	struct stack_slot *draft = draft_of(OF_KERNEL);

	if (!draft || bpf_get_task_stack(task, draft->frames, KERNEL_FRAMES * sizeof(u64), 0) <= 0)
		return 0;
	return keep_stack(OF_KERNEL);
}

/* The two programs below are attached only on request. Threads that share a slot may lose a stack. */
struct timed_call { u64 began; u32 tid, family; } timed_calls[THREAD_SLOTS] SEC(".bss.calls");

static __always_inline struct timed_call *timed_call_of(u32 tid)
{
	barrier_var(tid);
	return &timed_calls[tid & (THREAD_SLOTS - 1)];
}

SEC("raw_tp")
int on_call_timed(u64 *args)
{
	u32 tid = current_tid(), family = family_of(args[1]);

	if (family && traced_thread())
		*timed_call_of(tid) = (struct timed_call){ bpf_ktime_get_ns(), tid, family };
	return 0;
}

SEC("raw_tp")
int on_call_stack(void *context)
{
	u32 tid = current_tid();
	struct timed_call *call = timed_call_of(tid);

	if (call->tid != tid)
		return 0;
	call->tid = 0;

	u64 began = call->began, length = bpf_ktime_get_ns() - began;
	bool is_slow = length >= SLOW_CALL_NS, is_of_queue = call->family & (AIO_CALLS | URING_CALLS);
	struct stack_slot *draft = draft_of(OF_PROGRAM);

	if (!draft || (!is_slow && bpf_get_prandom_u32() % SAMPLE_ONE_IN))
		return 0;
	if (bpf_get_stack(context, draft->frames, sizeof(draft->frames), BPF_F_USER_STACK) <= 0)
		return 0;

	u64 stack = keep_stack(OF_PROGRAM);

	write_event(EV_CALL_STACK, API_SYNC, call_stack, began, is_slow ? length : length * SAMPLE_ONE_IN, stack, is_of_queue);
	return 0;
}

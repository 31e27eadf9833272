/*
 * What the probes use of BPF itself, in two dialects. The full one came with Linux 5.17. With
 * BASIC_BPF the same names are built from what 5.10 has, at some cost to each event.
 */
#pragma once

#if !BASIC_BPF

#define current_task() bpf_get_current_task_btf()
#define regs_of(task) ((struct pt_regs *)bpf_task_pt_regs(task))
#define learn_place_of_regs(regs)

/* A field behind either of those. */
#define READ(pointer, field) ((pointer)->field)

/* For a function with pointers among its arguments. The verifier checks a global one only once. */
#define __out_of_line __noinline

#define compare_and_swap(place, old, new) __sync_bool_compare_and_swap(place, old, new)

/* A loop calls its body with the turn's number and a `struct state`, until that returns true. */
#define LOOP_STATE(state)
#define LOOP_BODY(body, state)
#define new_loop_state(state, ...) (&(struct state){ __VA_ARGS__ })
#define loop(turns, body, state) bpf_loop(turns, body, state, 0)
#define long_loop loop
/* The kernel's own cap on an AIO context is about the same. */
#define LONGEST_LOOP (1 << 23)

#else

#define current_task() ((struct task_struct *)bpf_get_current_task())
#define READ BPF_CORE_READ
#define __out_of_line static __noinline

/* They are at the top of each task's stack, whose size depends on the kernel's configuration. */
u64 place_of_regs;

#define regs_of(task) ((struct pt_regs *)((u64)READ(task, stack) + place_of_regs))

/* The recorder's own system calls come here before anything asks. */
static __always_inline void learn_place_of_regs(void *regs)
{
	if (!place_of_regs)
		place_of_regs = address_of(regs) - (u64)READ(current_task(), stack);
}

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__type(key, u64);
	__type(value, u8);
} locks SEC(".maps");

static __noinline bool try_lock(u64 address)
{
	u8 nothing = 0;

	return !bpf_map_update_elem(&locks, &address, &nothing, BPF_NOEXIST);
}

static __noinline bool unlock(u64 address)
{
	return !bpf_map_delete_elem(&locks, &address);
}

/* It also fails while another CPU is at the same place. */
#define compare_and_swap(place, old, new) ({				\
	bool has_swapped = false;					\
									\
	if (try_lock(address_of(place))) {				\
		has_swapped = *(volatile typeof(place))(place) == (old);\
		if (has_swapped)					\
			*(place) = (new);				\
		unlock(address_of(place));				\
	}								\
	has_swapped;							\
})

/*
 * The verifier walks every turn of a loop, so its body is a global function, which is checked once.
 * That takes no pointer, and finds its state on the CPU. No probe with a loop can be preempted.
 */
#define LOOP_STATE(state)						\
	struct {							\
		__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);		\
		__uint(max_entries, 1);					\
		__type(key, u32);					\
		__type(value, struct state);				\
	} state##s SEC(".maps");					\
	struct state state##_never_used

#define loop_state(state) ((struct state *)bpf_map_lookup_elem(&state##s, &(u32){ 0 }) ?: &state##_never_used)

#define new_loop_state(state, ...) ({					\
	struct state *fresh = loop_state(state);			\
									\
	*fresh = (struct state){ __VA_ARGS__ };				\
	fresh;								\
})

#define SHORT_LOOP 256
#define LONGEST_LOOP (SHORT_LOOP * SHORT_LOOP)

#define count_to(name, limit) _Pragma("nounroll") for (u32 name = 0; name < SHORT_LOOP && (limit); name++)

#define LOOP_BODY(body, state)						\
	__noinline int body##_turn(u32 index)				\
	{								\
		return body(index, loop_state(state));			\
	}								\
	__noinline int body##_turns(u32 first, u32 end)			\
	{								\
		count_to(turn, first + turn < end)			\
			if (body##_turn(first + turn))			\
				return 1;				\
		return 0;						\
	}

#define loop(turns, body, state)					\
	count_to(turn, turn < (turns))					\
		if (body##_turn(turn))					\
			break

#define long_loop(turns, body, state)					\
	count_to(round, round * SHORT_LOOP < (turns))			\
		if (body##_turns(round * SHORT_LOOP, turns))		\
			break

#endif

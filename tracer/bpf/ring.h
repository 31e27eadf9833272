/*
 * A ring of events for each CPU, in memory that user space maps.
 *
 * The kernel's ring buffer takes a lock that all CPUs share, and staging events in front of it
 * strands them on an idle CPU. Here an event costs one uncontended compare-and-swap, which is
 * there because an interrupt may run another probe in the middle of this one.
 */
#pragma once

const volatile struct config config;

/* A field behind a tracepoint's argument. perf passes those on without their types. */
#define FIELD(pointer, field) (config.through_perf ? BPF_CORE_READ(pointer, field) : (pointer)->field)

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct event);
} events SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct cursor);
} cursors SEC(".maps");

static __always_inline struct cursor *cursor_of(u32 cpu)
{
	return bpf_map_lookup_elem(&cursors, &cpu);
}

/* Takes the next slot, or counts an event as lost. Storing `lap` in the slot sends it. */
static __always_inline struct event *reserve(u8 *lap)
{
	u32 cpu = bpf_get_smp_processor_id();
	struct cursor *cursor = cursor_of(cpu);
	u64 capacity = 1ull << config.ring_shift;

	if (!cursor)
		return NULL;

#pragma nounroll
	for (int attempt = 0; attempt < 4; attempt++) {
		u64 head = *(volatile u64 *)&cursor->head;
		u32 index = (cpu << config.ring_shift) + (head & (capacity - 1));

		if (head - *(volatile u64 *)&cursor->tail >= capacity)
			break;
		if (__sync_val_compare_and_swap(&cursor->head, head, head + 1) == head) {
			*lap = (head >> config.ring_shift) + 1;
			return bpf_map_lookup_elem(&events, &index);
		}
	}

	if (!cursor->first_lost_time)
		cursor->first_lost_time = bpf_ktime_get_ns();
	__sync_fetch_and_add(&cursor->lost, 1);
	return NULL;
}

/* Sends an event, or counts it as lost. Global, so that the verifier checks it once. */
__noinline bool emit(const struct event *event)
{
	u8 lap;
	struct event *slot = event ? reserve(&lap) : NULL;

	if (!slot)
		return false;
	slot->time = event->time;
	slot->tid = event->tid;
	slot->kind = event->kind;
	slot->api = event->api;
	slot->op = event->op;
	slot->request = event->request;
	store_release(slot->lap, lap);
	return true;
}

static __always_inline u32 current_tid(void)
{
	return bpf_get_current_pid_tgid();
}

static __always_inline u32 current_pid(void)
{
	return bpf_get_current_pid_tgid() >> 32;
}

/* An event of the current thread, stamped now. */
static __always_inline struct event event_now(enum kind kind, enum api api)
{
	return (struct event){ .time = bpf_ktime_get_ns(), .tid = current_tid(), .kind = kind, .api = api };
}

#define NO_POSITION (-1ull)

/* Says something of one request. Half of all events are these, so they are written in place. */
static __always_inline void write_news(enum kind kind, enum api api, u64 queue, u64 key, s64 result, u64 position)
{
	u64 time = bpf_ktime_get_ns();
	u32 tid = current_tid();
	u8 lap;
	struct event *slot = reserve(&lap);

	if (!slot)
		return;
	slot->time = time;
	slot->tid = tid;
	slot->kind = kind;
	slot->api = api;
	slot->request.queue = address_of((void *)queue);
	slot->request.key = address_of((void *)key);
	slot->request.offset = position;
	slot->request.length = result;
	store_release(slot->lap, lap);
}

/* The same out of line. A chain of calls has 512 bytes of stack, and sys_enter's needs most. */
static __noinline void emit_news(enum kind kind, enum api api, u64 queue, u64 key, s64 result)
{
	write_news(kind, api, queue, key, result, NO_POSITION);
}

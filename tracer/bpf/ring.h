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
#define FIELD(pointer, field) (BASIC_BPF || config.through_perf ? BPF_CORE_READ(pointer, field) : (pointer)->field)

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

static __always_inline struct event *slot_at(u32 cpu, u64 place)
{
	u32 index = (cpu << config.ring_shift) + (place & ((1ull << config.ring_shift) - 1));

	return bpf_map_lookup_elem(&events, &index);
}

#if BASIC_BPF
/*
 * With no compare-and-swap, a probe stakes its claim and then looks. An interrupt that comes later
 * respects the claim, and one that came earlier has run to its end, and so has sent the slot.
 */
#define ATTEMPTS 8

static __always_inline u64 next_place(struct cursor *cursor)
{
	u64 head = *(volatile u64 *)&cursor->head, claimed = *(volatile u64 *)&cursor->claimed;

	return claimed > head ? claimed : head;
}

static __always_inline bool take_place(struct cursor *cursor, u64 place, struct event *slot)
{
	*(volatile u64 *)&cursor->claimed = place + 1;
	if (*(volatile u8 *)&slot->lap != (u8)(place >> config.ring_shift))
		return false;
	__sync_fetch_and_add(&cursor->head, 1);
	return true;
}
#else
#define ATTEMPTS 4
#define next_place(cursor) (*(volatile u64 *)&(cursor)->head)
#define take_place(cursor, place, slot) compare_and_swap(&(cursor)->head, place, (place) + 1)
#endif

/* Takes the next slot, or counts an event as lost. */
static __always_inline struct event *reserve(u8 *lap)
{
	u32 cpu = bpf_get_smp_processor_id();
	struct cursor *cursor = cursor_of(cpu);

	if (!cursor)
		return NULL;

#pragma nounroll
	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		u64 place = next_place(cursor);
		struct event *slot = slot_at(cpu, place);

		if (!slot || (s64)(place - *(volatile u64 *)&cursor->tail) >= 1ll << config.ring_shift)
			break;
		if (take_place(cursor, place, slot)) {
			*lap = (place >> config.ring_shift) + 1;
			return slot;
		}
	}

	if (!cursor->first_lost_time)
		cursor->first_lost_time = bpf_ktime_get_ns();
	__sync_fetch_and_add(&cursor->lost, 1);
	return NULL;
}

static __always_inline void send(struct event *slot, u8 lap)
{
	order_stores();
	*(volatile u8 *)&slot->lap = lap;
}

/* Sends an event, or counts it as lost. */
__out_of_line bool emit(const struct event *event)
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
	send(slot, lap);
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

/* Sends an event of the current thread with one member. It is written in place, and takes no stack. */
#define write_event(own_kind, own_api, member, ...)				\
	do {									\
		u64 time_ = bpf_ktime_get_ns();					\
		u32 tid_ = current_tid();					\
		u8 lap_;							\
		struct event *slot_ = reserve(&lap_);				\
										\
		if (slot_) {							\
			slot_->time = time_;					\
			slot_->tid = tid_;					\
			slot_->kind = own_kind;					\
			slot_->api = own_api;					\
			slot_->member = (typeof(slot_->member)){ __VA_ARGS__ };	\
			send(slot_, lap_);					\
		}								\
	} while (0)

static __always_inline void write_outcome(enum kind kind, enum api api, u64 queue, u64 key, s64 result, u64 position)
{
	write_event(kind, api, outcome, address_of((void *)queue), address_of((void *)key), result, position);
}

/* These are out of line. A chain of calls has 512 bytes of stack, and sys_enter's needs most. */
static __noinline void emit_outcome(enum kind kind, enum api api, u64 queue, u64 key, s64 result)
{
	write_outcome(kind, api, queue, key, result, NO_POSITION);
}

static __noinline void emit_wait(enum api api, u64 queue, s64 minimum)
{
	write_event(EV_WAIT, api, wait, address_of((void *)queue), minimum);
}

static __noinline void emit_return(enum api api, s64 result)
{
	write_event(EV_RETURN, api, returned, result, NO_POSITION);
}

/* For a kind that has no member. */
static __always_inline void emit_kind(enum kind kind, enum api api)
{
	emit_outcome(kind, api, 0, 0, 0);
}

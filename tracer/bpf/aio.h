/* Native AIO. It has no tracepoints of its own, so most of this reads system call arguments. */
#pragma once

#define IOCB_CMD_PREAD	0
#define IOCB_CMD_PWRITE	1
#define IOCB_CMD_FSYNC	2
#define IOCB_CMD_FDSYNC	3
#define IOCB_CMD_PREADV	7
#define IOCB_CMD_PWRITEV 8
#define IOCB_FLAG_RESFD	 1
#define IOCB_FLAG_IOPRIO 2

struct user_iocb {
	u64 data;
	u32 key, rw_flags;
	u16 opcode, priority;
	u32 fd;
	u64 buffer, bytes, offset, reserved;
	u32 flags, eventfd;
};

struct user_io_event {
	u64 data, iocb;
	s64 result, unused;
};

/* A context's id is the address of this, and the events follow it. */
struct user_aio_ring {
	u32 id, slots, head, tail, unused[4];
};

/* For each context, how far along its ring the completions have been reported. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__type(key, u64);
	__type(value, u32);
} aio_heads SEC(".maps");

/*
 * A read of user memory costs as much as the rest of an event, so lists are read a part at a time.
 * A program is never entered twice on one CPU, so each of the two that do so has a place of its own.
 */
#define AIO_PART 32

union aio_part {
	struct {
		u64 iocbs[AIO_PART];
		struct user_iocb iocb;	/* here, to spare the stack */
	};
	struct user_io_event events[AIO_PART];
};

enum aio_reader { AT_ENTRY, AT_EXIT };

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(union aio_part));
} aio_parts SEC(".maps");

static __always_inline union aio_part *aio_part_for(u32 reader)
{
	return bpf_map_lookup_elem(&aio_parts, &reader);
}

/* A loop's state cannot keep a pointer unless it is on the stack. Where it is not, no probe is preempted. */
static __always_inline union aio_part *kept_part(union aio_part *part)
{
	return BASIC_BPF ? aio_part_for(AT_ENTRY) : part;
}

/* Reads the part of a list that starts at `index`, if one does. True if it cannot be read. */
static __always_inline bool fetch_part(union aio_part *part, const void *list, u32 size, u32 index, u64 count)
{
	u64 left = count - index;

	if (index % AIO_PART)
		return false;
	barrier_var(left);
	return bpf_probe_read_user(part, (left < AIO_PART ? left : AIO_PART) * size, list + (u64)index * size);
}

/* The kernel copies an iocb, so one address may be in flight many times with different data. */
static __always_inline u64 aio_key(u64 iocb, u64 data)
{
	return iocb + mix(data);
}

struct context_search {
	u64 id, found;
};
LOOP_STATE(context_search);

static __always_inline struct kioctx_table *context_table(void)
{
	struct mm_struct *mm = READ(current_task(), mm);

	return READ(mm, ioctx_table);
}

static long try_context(u32 index, struct context_search *search)
{
	struct kioctx_table *table = context_table();
	struct kioctx *context = (void *)kernel_element(&table->table, index);

	if (BPF_CORE_READ(context, user_id) != search->id)
		return 0;
	search->found = (u64)context;
	return 1;
}
LOOP_BODY(try_context, context_search)

__noinline u64 search_for_context(u64 id)
{
	if (!bpf_core_field_exists(struct mm_struct, ioctx_table))
		return 0;

	struct kioctx_table *table = context_table();
	struct context_search *search = new_loop_state(context_search, .id = id);
	u32 count = READ(table, nr);

	long_loop(count, try_context, search);
	return search->found;
}

/* The kernel's object behind a context id, or 0. `ring` is zeroed if it cannot be read. */
static __always_inline u64 aio_context(u64 id, struct user_aio_ring *ring)
{
	if (!bpf_core_field_exists(struct mm_struct, ioctx_table)) {
		ring->slots = 0;
		return 0;
	}

	struct kioctx_table *table = context_table();

	/* The ring's page is not mapped until something touches it, and a probe cannot. */
	if (bpf_probe_read_user(ring, sizeof(*ring), (void *)id))
		return search_for_context(id);
	if (ring->id >= READ(table, nr))
		return 0;
	return kernel_element(&table->table, ring->id);
}

struct aio_reaping {
	struct event event;
	union aio_part *part;
	const struct user_io_event *list;
	u64 count;
};
LOOP_STATE(aio_reaping);

static long report_aio_event(u32 index, struct aio_reaping *walk)
{
	union aio_part *part = kept_part(walk->part);

	if (!part || fetch_part(part, walk->list, sizeof(struct user_io_event), index, walk->count))
		return 1;

	const struct user_io_event *done = &part->events[index % AIO_PART];

	walk->event.outcome.key = aio_key(done->iocb, done->data);
	walk->event.outcome.result = done->result;
	walk->event.outcome.position = NO_POSITION;
	emit(&walk->event);
	return 0;
}
LOOP_BODY(report_aio_event, aio_reaping)

static __always_inline void report_aio_events(struct aio_reaping *walk, const void *list, u32 count)
{
	walk->list = list;
	walk->count = count;
	long_loop(count, report_aio_event, walk);
}

/*
 * An application may take completions from the ring with no system call. They stay readable
 * behind the head, so its next call reports their results, before any iocb is used again.
 */
static __always_inline void report_ring_reaps(u64 queue, u64 id, const struct user_aio_ring *ring)
{
	u32 *reported = bpf_map_lookup_elem(&aio_heads, &queue);
	u32 head = ring->head;

	if (!ring->slots)
		return;
	if (!reported) {
		bpf_map_update_elem(&aio_heads, &queue, &head, BPF_NOEXIST);
		return;
	}

	u32 first = *reported;

	if (first == head)
		return;

	struct aio_reaping *walk =
		new_loop_state(aio_reaping, .event = event_now(EV_RING_REAPED, API_AIO), .part = aio_part_for(AT_ENTRY));
	const struct user_io_event *slots = (void *)id + sizeof(*ring);
	u32 now;

	/* Another thread may have moved on since the ring was read. */
	if (bpf_probe_read_user(&now, sizeof(now), &((struct user_aio_ring *)id)->head))
		return;
	walk->event.outcome.queue = queue;
	if (!compare_and_swap(reported, first, now))
		return;
	report_aio_events(walk, slots + first, (now < first ? ring->slots : now) - first);
	report_aio_events(walk, slots, now < first ? now : 0);
}

struct aio_batch {
	u64 time, queue;
	u32 count, tid;
	union aio_part *part;
	const u64 *list;
};
LOOP_STATE(aio_batch);

static long report_iocb(u32 index, struct aio_batch *batch)
{
	struct event event = { .time = batch->time, .tid = batch->tid, .kind = EV_SUBMIT, .api = API_AIO };
	struct request *request = &event.request;
	union aio_part *part = kept_part(batch->part);

	if (!part)
		return 1;

	const u64 *address = &part->iocbs[index % AIO_PART];
	struct user_iocb *iocb = &part->iocb;

	request->queue = batch->queue;
	request->place = index;
	if (index == LONGEST_LOOP - 1 || fetch_part(part, batch->list, sizeof(*address), index, batch->count) ||
	    bpf_probe_read_user(iocb, sizeof(*iocb), (void *)*address)) {
		event.kind = EV_UNREADABLE;
		emit(&event);
		return 1;
	}

	request->key = aio_key(*address, iocb->data);
	request->offset = iocb->offset;
	request->length = iocb->bytes;
	request->op_flags = iocb->rw_flags;
	request->flags = iocb->flags & IOCB_FLAG_RESFD ? F_EVENTFD : 0;
	request->priority = iocb->flags & IOCB_FLAG_IOPRIO ? iocb->priority : 0;

	switch (iocb->opcode) {
	case IOCB_CMD_PREADV:
	case IOCB_CMD_PWRITEV:
		event.op = iocb->opcode - IOCB_CMD_PREADV;
		measure_vectors(&event, iocb->buffer, iocb->bytes);
		break;
	case IOCB_CMD_PREAD ... IOCB_CMD_FDSYNC:
		event.op = iocb->opcode;
		break;
	default:
		return 0;
	}
	if (!resolve_descriptor(&event, iocb->fd))
		return 0;
	if (request->flags & F_IMPLIED_OFFSET)
		mark_queue(request->queue, SETTLES_LATE);
	emit(&event);
	return 0;
}
LOOP_BODY(report_iocb, aio_batch)

/* Starts any call on a context, and gives its kernel object or 0. */
__noinline u64 enter_aio_context(u64 id)
{
	struct user_aio_ring ring;
	u64 queue = aio_context(id, &ring);

	if (queue)
		report_ring_reaps(queue, id, &ring);
	return queue;
}

static __always_inline void aio_submit_begins(u64 queue, s64 count, u64 list)
{
	/* Stamped after the ring's reaps were, which keeps them ahead of a reused iocb. */
	struct aio_batch *batch = new_loop_state(aio_batch,
		.time = bpf_ktime_get_ns(),
		.queue = queue,
		.count = count < 0 ? 0 : count < LONGEST_LOOP ? count : LONGEST_LOOP,
		.tid = current_tid(),
		.part = aio_part_for(AT_ENTRY),
		.list = (void *)list);

	mark_queue(queue, AIO_CONTEXT);
	long_loop(batch->count, report_iocb, batch);
}

/* Reports what io_getevents returns. The return itself comes last, with the same time. */
__noinline int aio_wait_ends(u64 id, u64 list, s64 count)
{
	struct aio_reaping *walk =
		new_loop_state(aio_reaping, .event = event_now(EV_REAPED, API_AIO), .part = aio_part_for(AT_EXIT));

	if (count > 0) {
		struct user_aio_ring ring;
		u64 queue = aio_context(id, &ring);
		u32 *reported = bpf_map_lookup_elem(&aio_heads, &queue);

		/* With the head unknown, start afresh rather than report these again. */
		if (!ring.slots)
			bpf_map_delete_elem(&aio_heads, &queue);
		else if (reported)
			*reported = ring.head;
		walk->event.outcome.queue = queue;
		report_aio_events(walk, (void *)list, count);
	}
	walk->event.kind = EV_RETURN;
	walk->event.returned = (struct returned){ count, NO_POSITION };
	emit(&walk->event);
	return 0;
}

/*
 * A new context may have the address of one that is gone. Its head is noted now, since the ring
 * cannot be read until the application has touched it, and by then that has reaped.
 */
static __noinline void aio_setup_ends(u64 id_address)
{
	struct user_aio_ring ring;
	u64 id, queue;
	u32 head = 0;

	bpf_probe_read_user(&id, sizeof(id), (void *)id_address);
	queue = aio_context(id, &ring);
	bpf_map_update_elem(&aio_heads, &queue, &head, BPF_ANY);
	emit_outcome(EV_QUEUE_GONE, API_AIO, queue, 0, 0);
}

/* `transfer` is the kiocb that did the work, which under overlayfs is a copy of the request's. */
static __always_inline bool aio_finished(struct aio_kiocb *request, struct kiocb *transfer, s64 result)
{
	if (!bpf_core_type_exists(struct aio_kiocb) || !mark_in_use[AIO_CONTEXT])
		return false;

	u64 queue = (u64)BPF_CORE_READ(request, ki_ctx);

	if (!is_marked(queue, AIO_CONTEXT))
		return false;

	u64 key = aio_key(BPF_CORE_READ(request, ki_res.obj), BPF_CORE_READ(request, ki_res.data));

	write_outcome(EV_FINISHED, API_AIO, queue, key, result, end_position(queue, transfer));
	return true;
}

static __always_inline void aio_event_published(u64 *args)
{
	struct aio_kiocb *request = (void *)args[0];

	aio_finished(request, (void *)request, BPF_CORE_READ(request, ki_res.res));
}

static __always_inline void aio_transfer_done(u64 *args)
{
	aio_finished((void *)args[0], (void *)args[0], args[1]);
}

/* Every opcode passes through the first, but a compiler may have inlined it. */
TRIPLETS("aio_complete", on_aio_complete, aio_event_published)
TRIPLETS("aio_complete_rw", on_aio_complete_rw, aio_transfer_done)

/* io_uring. A request is known by its address, since user_data need not be unique. */
#pragma once

enum uring_opcode {
	URING_READV = 1,
	URING_WRITEV = 2,
	URING_FSYNC = 3,
	URING_READ_FIXED = 4,
	URING_WRITE_FIXED = 5,
	URING_SYNC_FILE_RANGE = 8,
	URING_LINK_TIMEOUT = 15,
	URING_FALLOCATE = 17,
	URING_OPENAT = 18,
	URING_READ = 22,
	URING_WRITE = 23,
	URING_OPENAT2 = 28,
	URING_SPLICE = 30,
	URING_FTRUNCATE = 55,
	URING_READV_FIXED = 60,
	URING_WRITEV_FIXED = 61,
};

#define OPCODE(name) (1ull << URING_##name)
#define URING_READS	(OPCODE(READ) | OPCODE(READV) | OPCODE(READ_FIXED) | OPCODE(READV_FIXED))
#define URING_WRITES	(OPCODE(WRITE) | OPCODE(WRITEV) | OPCODE(WRITE_FIXED) | OPCODE(WRITEV_FIXED))
#define URING_VECTORED	(OPCODE(READV) | OPCODE(WRITEV) | OPCODE(READV_FIXED) | OPCODE(WRITEV_FIXED))
#define URING_FIXED	(OPCODE(READ_FIXED) | OPCODE(WRITE_FIXED) | OPCODE(READV_FIXED) | OPCODE(WRITEV_FIXED))
#define URING_RECORDED	(URING_READS | URING_WRITES | OPCODE(FSYNC) | OPCODE(SYNC_FILE_RANGE) | \
			 OPCODE(FALLOCATE) | OPCODE(FTRUNCATE))

/* The low bits of a request's flags are the IOSQE_* flags, which are ABI. */
#define IOSQE_FIXED_FILE	(1 << 0)
#define IOSQE_IO_DRAIN		(1 << 1)
#define IOSQE_LINKS		(3 << 2)
#define IOSQE_ASYNC		(1 << 4)
#define IOSQE_BUFFER_SELECT	(1 << 5)
#define IOSQE_CQE_SKIP_SUCCESS	(1 << 6)
#define IORING_FSYNC_DATASYNC	1
#define IORING_ENTER_GETEVENTS	1
#define IORING_ENTER_REGISTERED_RING 16
#define REGISTERED_RINGS	16
#define RWF_OF_LINUX_5		0x1f
#define NO_DESCRIPTOR		(1u << 31)
/* A registered file's pointer carries flags. */
#define FILE_POINTER_FLAGS	7ull

static __always_inline bool is_one_of(u8 opcode, u64 set)
{
	return opcode < 64 && set >> opcode & 1;
}

static __always_inline u64 registered_file(struct io_ring_ctx *ring, u32 slot)
{
	if (bpf_core_field_exists(ring->file_table.files)) {
		if (slot >= FIELD(ring, nr_user_files))
			return 0;
		return kernel_element(FIELD(ring, file_table.files), slot) & ~FILE_POINTER_FLAGS;
	}
	if (slot >= FIELD(ring, file_table.data.nr))
		return 0;

	struct io_rsrc_node *node = (void *)kernel_element(FIELD(ring, file_table.data.nodes), slot);

	return BPF_CORE_READ(node, file_ptr) & ~FILE_POINTER_FLAGS;
}

static __always_inline bool resolve_slot(struct event *event, struct io_ring_ctx *ring, u32 slot)
{
	/* Negative, so that it is taken for no descriptor. */
	return recall_file(event, ~slot) || resolve_file(event, registered_file(ring, slot), ~slot);
}

/* Linux 5 has looked the file up already. */
static __always_inline bool resolve_uring_file(struct event *event, struct io_ring_ctx *ring, struct io_kiocb *req)
{
	if (BASIC_BPF)
		return resolve_file(event, (u64)FIELD(req, file), NO_DESCRIPTOR);

	u32 fd = FIELD(req, cqe.fd);

	return event->request.flags & F_FIXED_FILE ? resolve_slot(event, ring, fd) : resolve_descriptor(event, fd);
}

static __always_inline void count_opcode(u64 opcode)
{
	struct cursor *cursor = cursor_of(bpf_get_smp_processor_id());

	barrier_var(opcode);
	if (cursor)
		cursor->other_opcodes[opcode % URING_OPCODES]++;
}

static __always_inline void count_other_opcode(struct io_ring_ctx *ring, u64 opcode)
{
	/* It may open or close a file. */
	recent_file_of(current_tid())->check = 0;
	mark_queue((u64)ring, MIXED_RING);
	if (opcode == URING_SPLICE)
		uring_moves_unseen = true;
	count_opcode(opcode);
}

/* Linux 5 keeps only the kiocb's flags, in which those of the request are mixed with its file's. */
static __always_inline u32 rw_flags_of(struct io_rw *rw)
{
	if (!BASIC_BPF)
		return FIELD(rw, flags);

	u32 open_flags = BPF_CORE_READ(rw, kiocb.ki_filp, f_flags);
	u32 implied = (open_flags & O_APPEND ? RWF_APPEND : 0) | (open_flags & O_DSYNC ? RWF_DSYNC : 0) |
		      (open_flags & O_SYNC_ALONE ? RWF_SYNC : 0);

	return FIELD(rw, kiocb.ki_flags) & RWF_OF_LINUX_5 & ~implied;
}

/* Says which request an event is about, in all the ways that its end may come to be known by. */
static __always_inline void name_request(struct event *event, struct io_ring_ctx *ring, struct io_kiocb *req)
{
	struct request *request = &event->request;

	request->queue = address_of(ring);
	request->key = address_of(req);
	request->user_data = BASIC_BPF ? FIELD(req, user_data) : FIELD(req, cqe.user_data);
	if (BASIC_BPF && FIELD(ring, cached_sq_head) + FIELD(ring, cq_extra) - FIELD(ring, cached_cq_tail) == 1) {
		request->flags |= F_ALONE;
		/* It must sort behind the CQE that has just made it so. */
		event->time = bpf_ktime_get_ns();
	}
}

static __noinline void report_unrecorded(u64 ring, u64 req)
{
	struct event event = event_now(EV_UNRECORDED, API_URING);

	event.request.queue = ring;
	event.request.key = req;
	if (BASIC_BPF)
		name_request(&event, (void *)ring, (void *)req);
	emit(&event);
}

static __always_inline void describe_uring_op(struct event *event, struct io_kiocb *req, u8 opcode)
{
	struct request *request = &event->request;
	struct io_sync *sync = (void *)req;
	struct io_rw *rw = (void *)req;

	if (is_one_of(opcode, URING_READS | URING_WRITES)) {
		event->op = is_one_of(opcode, URING_WRITES) ? OP_WRITE : OP_READ;
		request->offset = FIELD(rw, kiocb.ki_pos);
		request->length = FIELD(rw, len);
		request->op_flags = rw_flags_of(rw);
		request->priority = FIELD(rw, kiocb.ki_ioprio);
		request->flags |= is_one_of(opcode, URING_FIXED) ? F_FIXED_BUFFER : 0;
		/* With a provided buffer, the kernel has already put the one vector's length there. */
		if (is_one_of(opcode, URING_VECTORED) && !(request->flags & F_CHOSEN_BUFFER))
			measure_vectors(event, FIELD(rw, addr), request->length);
	} else if (opcode == URING_FALLOCATE) {
		set_fallocate(event, BPF_CORE_READ(sync, mode), BPF_CORE_READ(sync, off), BPF_CORE_READ(sync, len));
	} else if (opcode == URING_FTRUNCATE) {
		event->op = OP_TRUNCATE;
		if (bpf_core_type_exists(struct io_ftrunc))
			request->offset = BPF_CORE_READ((struct io_ftrunc *)req, len);
	} else {
		u32 flags = BPF_CORE_READ(sync, flags);

		request->offset = BPF_CORE_READ(sync, off);
		request->length = BPF_CORE_READ(sync, len);
		if (opcode == URING_FSYNC) {
			event->op = flags & IORING_FSYNC_DATASYNC ? OP_FDATASYNC : OP_FSYNC;
		} else {
			event->op = OP_SYNC_RANGE;
			request->op_flags = flags;
		}
	}
}

static __noinline void emit_link(u64 ring, u64 req, u64 before, bool is_before_recorded)
{
	write_event(EV_LINKED, API_URING, link, ring, req, before, is_before_recorded);
}

/* Says what a request has to wait for, if anything, before the kernel will start it. */
static __always_inline void report_link(struct io_ring_ctx *ring, struct io_kiocb *req, u32 flags)
{
	if (!FIELD(ring, submit_state.link.head)) {
		if (flags & IOSQE_IO_DRAIN && is_marked((u64)ring, MIXED_RING))
			emit_link(address_of(ring), address_of(req), 0, false);
		return;
	}

	struct io_kiocb *before = BPF_CORE_READ(ring, submit_state.link.last);

	/* A linked timeout runs beside the request that it limits. */
	if (BPF_CORE_READ(before, opcode) == URING_LINK_TIMEOUT)
		before = BPF_CORE_READ((struct io_timeout *)before, head);

	bool is_recorded = is_one_of(BPF_CORE_READ(before, opcode), URING_RECORDED);

	if (!is_recorded)
		mark_queue((u64)ring, LINKING_RING);
	emit_link(address_of(ring), address_of(req), (u64)before, is_recorded);
}

/* A request that is linked behind an open has a slot that is not filled yet. */
static __always_inline bool awaits_open(struct io_ring_ctx *ring)
{
	struct io_kiocb *head = FIELD(ring, submit_state.link.head);

	return head && is_one_of(BPF_CORE_READ(head, opcode), OPCODE(OPENAT) | OPCODE(OPENAT2));
}

/* The kernel has prepared the request, but not yet looked up its file. */
static __always_inline int uring_submits(struct io_kiocb *req)
{
	struct io_ring_ctx *ring = FIELD(req, ctx);
	u8 *state = traced_thread();
	u8 opcode = FIELD(req, opcode);

	if (!is_one_of(opcode, URING_RECORDED)) {
		if (state)
			count_other_opcode(ring, opcode);
		else if (is_marked((u64)ring, RING))
			mark_queue((u64)ring, MIXED_RING);
		if (BASIC_BPF && is_marked((u64)ring, RING))
			report_unrecorded(address_of(ring), address_of(req));
		return 0;
	}
	if (!state) {
		/* An untraced process may share the ring. */
		if (is_marked((u64)ring, RING))
			report_unrecorded(address_of(ring), address_of(req));
		return 0;
	}
	name_thread(state, false);

	u32 flags = FIELD(req, flags);

	report_link(ring, req, flags);

	struct event event = event_now(EV_SUBMIT, API_URING);

	event.request.setup_flags = FIELD(ring, flags);
	event.request.flags = (flags & IOSQE_FIXED_FILE ? F_FIXED_FILE : 0) |
			      (flags & IOSQE_LINKS ? F_LINKED : 0) |
			      (flags & IOSQE_ASYNC ? F_FORCE_ASYNC : 0) |
			      (flags & IOSQE_BUFFER_SELECT ? F_CHOSEN_BUFFER : 0) |
			      (flags & IOSQE_CQE_SKIP_SUCCESS ? F_SKIP_CQE : 0) |
			      ((BASIC_BPF ? FIELD(ring, cq_ev_fd) : FIELD(ring, io_ev_fd)) ? F_EVENTFD : 0);
	name_request(&event, ring, req);
	describe_uring_op(&event, req, opcode);

	if (flags & IOSQE_FIXED_FILE && awaits_open(ring)) {
		event.kind = EV_UNREADABLE;
	} else if (resolve_uring_file(&event, ring, req)) {
		mark_queue((u64)ring, RING);
		if (event.request.flags & (F_IMPLIED_OFFSET | F_CHOSEN_BUFFER))
			mark_queue((u64)ring, SETTLES_LATE);
	} else {
		count_other_opcode(ring, opcode);
		if (!is_marked((u64)ring, RING))
			return 0;
		event.kind = EV_UNRECORDED;
	}
	emit(&event);
	return 0;
}

static __always_inline bool is_recorded(u64 ring, struct io_kiocb *req)
{
	/* The opcode costs a call to read, and most rings carry only what is recorded. */
	return !is_marked(ring, MIXED_RING) || is_one_of(BPF_CORE_READ(req, opcode), URING_RECORDED);
}

/* The ring of a recorded request, or 0. */
static __always_inline u64 recorded_ring(struct io_kiocb *req)
{
	if (!bpf_core_type_exists(struct io_kiocb) || !mark_in_use[RING])
		return 0;

	u64 ring = (u64)BPF_CORE_READ(req, ctx);

	return is_marked(ring, RING) && is_recorded(ring, req) ? ring : 0;
}

static __always_inline int uring_news(enum kind kind, struct io_kiocb *req, s64 result)
{
	u64 ring = recorded_ring(req);

	if (ring)
		emit_outcome(kind, API_URING, ring, (u64)req, result);
	return 0;
}

static __always_inline int uring_posts_cqe(u64 ring, struct io_kiocb *req, s32 result)
{
	if (!req || !is_marked(ring, RING))
		return 0;
	if (!is_recorded(ring, req)) {
		if (is_marked(ring, LINKING_RING) && BPF_CORE_READ(req, flags) & IOSQE_LINKS)
			emit_outcome(EV_LINK_ENDS, API_URING, ring, (u64)req, 0);
	} else if (is_marked(ring, SETTLES_LATE)) {
		struct event event = event_now(EV_SETTLED_CQE, API_URING);
		struct outcome *outcome = &event.settled_cqe.outcome;
		struct io_rw *rw = (void *)req;

		outcome->queue = address_of((void *)ring);
		outcome->key = address_of(req);
		outcome->result = result;
		outcome->position = BPF_CORE_READ(rw, kiocb.ki_pos);
		event.settled_cqe.length = BPF_CORE_READ(rw, len);
		emit(&event);
	} else {
		write_outcome(EV_CQE, API_URING, ring, (u64)req, result, NO_POSITION);
	}
	return 0;
}

static __always_inline int uring_overflows(u64 ring, u64 user_data, s32 result)
{
	if (!is_marked(ring, RING))
		return 0;

	bool is_mixed = is_marked(ring, MIXED_RING);

	write_event(EV_CQE_OVERFLOW, API_URING, bare_cqe, address_of((void *)ring), user_data, result, is_mixed);
	return 0;
}

/* A request that could not be prepared gets a CQE without ever being submitted. */
static __always_inline int uring_refuses(struct io_kiocb *req, s32 error)
{
	return uring_news(EV_REFUSED, req, error);
}

static __always_inline int uring_sleeps(void)
{
	if (*state_of(current_tid()) & THREAD_IN_CALL)
		emit_kind(EV_SLEEP, API_URING);
	return 0;
}

/* A new ring may have the address of one that is gone. */
static __always_inline int uring_is_created(u64 ring)
{
	if (is_marked(ring, RING))
		emit_outcome(EV_QUEUE_GONE, API_URING, ring, 0, 0);
	return 0;
}

/* `transfer` is the kiocb that did the work, as in aio_finished(). */
static __always_inline bool uring_finished(struct io_kiocb *req, struct kiocb *transfer, s64 result)
{
	u64 ring = recorded_ring(req);

	if (ring)
		write_outcome(EV_FINISHED, API_URING, ring, (u64)req, result, end_position(ring, transfer));
	return ring;
}

static __always_inline void uring_transfer_done(u64 *args)
{
	if ((s64)args[1] != -EAGAIN)
		uring_finished((void *)args[0], (void *)args[0], args[1]);
}

TRIPLETS("io_complete_rw", on_uring_complete_rw, uring_transfer_done)

static __always_inline u64 ring_of(u32 fd, u32 enter_flags)
{
	if (!bpf_core_field_exists(struct task_struct, io_uring))
		return 0;

	struct io_uring_task *task = READ(current_task(), io_uring);
	struct file *file;

	if (bpf_core_field_exists(task->registered_rings) && enter_flags & IORING_ENTER_REGISTERED_RING)
		file = (void *)kernel_element(&task->registered_rings, fd % REGISTERED_RINGS);
	else
		file = file_of(fd);
	return (u64)BPF_CORE_READ(file, private_data);
}

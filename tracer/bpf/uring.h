/* io_uring. A request is known by its address, since user_data need not be unique. */
#pragma once

enum uring_opcode {
	URING_READV = 1,
	URING_WRITEV = 2,
	URING_FSYNC = 3,
	URING_READ_FIXED = 4,
	URING_WRITE_FIXED = 5,
	URING_SYNC_FILE_RANGE = 8,
	URING_FALLOCATE = 17,
	URING_OPENAT = 18,
	URING_READ = 22,
	URING_WRITE = 23,
	URING_OPENAT2 = 28,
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
#define IOSQE_LINKS		(3 << 2)
#define IOSQE_ASYNC		(1 << 4)
#define IOSQE_BUFFER_SELECT	(1 << 5)
#define IOSQE_CQE_SKIP_SUCCESS	(1 << 6)
#define IORING_FSYNC_DATASYNC	1
#define IORING_ENTER_GETEVENTS	1
#define IORING_ENTER_REGISTERED_RING 16
#define REGISTERED_RINGS	16
/* A registered file's pointer carries flags. */
#define FILE_POINTER_FLAGS	7ull

static __always_inline bool is_one_of(u8 opcode, u64 set)
{
	return opcode < 64 && set >> opcode & 1;
}

static __always_inline u64 registered_file(struct io_ring_ctx *ring, u32 slot)
{
	if (bpf_core_field_exists(ring->file_table.files)) {
		if (slot >= ring->nr_user_files)
			return 0;
		return kernel_element(ring->file_table.files, slot) & ~FILE_POINTER_FLAGS;
	}
	if (slot >= ring->file_table.data.nr)
		return 0;

	struct io_rsrc_node *node = (void *)kernel_element(ring->file_table.data.nodes, slot);

	return BPF_CORE_READ(node, file_ptr) & ~FILE_POINTER_FLAGS;
}

static __always_inline bool resolve_slot(struct event *event, struct io_ring_ctx *ring, u32 slot)
{
	/* Negative, so that it is taken for no descriptor. */
	return recall_file(event, ~slot) || resolve_file(event, registered_file(ring, slot), ~slot);
}

/* A ring that has carried unrecorded requests is marked as if it were a queue of this kind. */
#define MIXED_RING API_SYNC

static __always_inline void count_other_opcode(struct io_ring_ctx *ring, u8 opcode)
{
	struct cursor *cursor = cursor_of(bpf_get_smp_processor_id());

	/* It may open or close a file. */
	recent_file_of(current_tid())->check = 0;
	watch((u64)ring, MIXED_RING);
	if (cursor)
		cursor->other_opcodes[opcode % URING_OPCODES]++;
}

static __always_inline void describe_uring_op(struct event *event, struct io_kiocb *req, u8 opcode)
{
	struct request *request = &event->request;
	struct io_sync *sync = (void *)req;
	struct io_rw *rw = (void *)req;

	if (is_one_of(opcode, URING_READS | URING_WRITES)) {
		event->op = is_one_of(opcode, URING_WRITES) ? OP_WRITE : OP_READ;
		request->offset = rw->kiocb.ki_pos;
		request->length = rw->len;
		request->op_flags = rw->flags;
		request->priority = rw->kiocb.ki_ioprio;
		request->flags |= is_one_of(opcode, URING_FIXED) ? F_FIXED_BUFFER : 0;
		/* With a provided buffer, the kernel has already put the one vector's length there. */
		if (is_one_of(opcode, URING_VECTORED) && !(req->flags & IOSQE_BUFFER_SELECT))
			measure_vectors(event, rw->addr, request->length);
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

/* The kernel has prepared the request, but not yet looked up its file. */
SEC("tp_btf/io_uring_submit_req")
int on_uring_submit(u64 *args)
{
	struct io_kiocb *req = (void *)args[0];
	struct io_ring_ctx *ring = req->ctx;
	u8 *state = traced_thread();
	u8 opcode = req->opcode;

	if (!is_one_of(opcode, URING_RECORDED)) {
		if (state)
			count_other_opcode(ring, opcode);
		else if (is_watched((u64)ring, API_URING))
			watch((u64)ring, MIXED_RING);
		return 0;
	}
	if (!state) {
		/* An untraced process may share the ring. */
		if (is_watched((u64)ring, API_URING))
			emit_news(EV_KEY_REUSED, API_URING, (u64)ring, (u64)req, 0);
		return 0;
	}
	name_thread(state, false);

	struct event event = event_now(EV_SUBMIT, API_URING);
	u32 flags = req->flags, fd = req->cqe.fd;

	event.request.queue = address_of(ring);
	event.request.key = address_of(req);
	event.request.tag = req->cqe.user_data;
	event.request.setup_flags = ring->flags;
	event.request.flags = (flags & IOSQE_FIXED_FILE ? F_FIXED_FILE : 0) |
			      (flags & IOSQE_LINKS ? F_LINKED : 0) |
			      (flags & IOSQE_ASYNC ? F_FORCE_ASYNC : 0) |
			      (flags & IOSQE_CQE_SKIP_SUCCESS ? F_SKIP_CQE : 0) |
			      (ring->io_ev_fd ? F_EVENTFD : 0);
	describe_uring_op(&event, req, opcode);

	if (flags & IOSQE_FIXED_FILE && is_one_of(ring->submit_state.link.head->opcode, OPCODE(OPENAT) | OPCODE(OPENAT2))) {
		/* It is linked behind the open that will fill its slot, so its file cannot be known. */
		event.kind = EV_UNREADABLE;
	} else if (flags & IOSQE_FIXED_FILE ? resolve_slot(&event, ring, fd) : resolve_descriptor(&event, fd)) {
		watch((u64)ring, API_URING);
	} else {
		count_other_opcode(ring, opcode);
		if (!is_watched((u64)ring, API_URING))
			return 0;
		event.kind = EV_KEY_REUSED;
	}
	emit(&event);
	return 0;
}

static __always_inline void ring_news(enum kind kind, u64 ring, struct io_kiocb *req, s64 result)
{
	if (!req || !is_watched(ring, API_URING))
		return;
	/* The opcode costs a call to read, and most rings carry only what is recorded. */
	if (!is_watched(ring, MIXED_RING) || is_one_of(BPF_CORE_READ(req, opcode), URING_RECORDED))
		write_news(kind, API_URING, ring, (u64)req, result);
}

static __always_inline void uring_news(enum kind kind, struct io_kiocb *req, s64 result)
{
	ring_news(kind, (u64)BPF_CORE_READ(req, ctx), req, result);
}

/* From Linux 6.13 the tracepoint has the CQE, and before that its fields. Only one of these loads. */
SEC("tp_btf/io_uring_complete")
int on_uring_cqe(u64 *args)
{
	ring_news(EV_CQE, args[0], (void *)args[1], ((struct io_uring_cqe *)args[2])->res);
	return 0;
}

SEC("tp_btf/io_uring_complete")
int on_uring_cqe_fields(u64 *args)
{
	ring_news(EV_CQE, args[0], (void *)args[1], (s32)args[3]);
	return 0;
}

SEC("tp_btf/io_uring_cqe_overflow")
int on_uring_overflow(u64 *args)
{
	if (!is_watched(args[0], API_URING))
		return 0;

	struct event event = event_now(EV_CQE_OVERFLOW, API_URING);

	event.op = is_watched(args[0], MIXED_RING);
	event.request.queue = address_of((void *)args[0]);
	event.request.key = args[1];
	event.request.length = (s32)args[2];
	emit(&event);
	return 0;
}

/* A request that could not be prepared gets a CQE without ever being submitted. */
SEC("tp_btf/io_uring_req_failed")
int on_uring_refused(u64 *args)
{
	uring_news(EV_KEY_REUSED, (void *)args[1], (s32)args[2]);
	return 0;
}

SEC("tp_btf/io_uring_queue_async_work")
int on_uring_hand_off(u64 *args)
{
	uring_news(EV_IO_WQ, (void *)args[0], 0);
	return 0;
}

SEC("tp_btf/io_uring_cqring_wait")
int on_uring_sleep(u64 *args)
{
	if (*state_of(current_tid()) & THREAD_IN_CALL)
		emit_news(EV_SLEEP, API_URING, args[0], 0, 0);
	return 0;
}

/* A new ring may have the address of one that is gone. */
SEC("tp_btf/io_uring_create")
int on_uring_create(u64 *args)
{
	if (is_watched(args[1], API_URING))
		emit_news(EV_QUEUE_GONE, API_URING, args[1], 0, 0);
	return 0;
}

static __always_inline void uring_transfer_done(u64 *args)
{
	if ((s64)args[1] != -EAGAIN)
		uring_news(EV_FINISHED, (void *)args[0], args[1]);
}

TWINS("fentry/io_complete_rw", on_uring_complete_rw, uring_transfer_done)

static __always_inline u64 ring_of(u32 fd, u32 enter_flags)
{
	struct io_uring_task *task = bpf_get_current_task_btf()->io_uring;
	struct file *file;

	if (enter_flags & IORING_ENTER_REGISTERED_RING)
		file = (void *)kernel_element(&task->registered_rings, fd % REGISTERED_RINGS);
	else
		file = file_of(fd);
	return (u64)BPF_CORE_READ(file, private_data);
}

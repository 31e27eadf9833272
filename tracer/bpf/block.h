/*
 * Bios on the watched devices. Each is marked with its party as it is queued, and the mark follows it
 * through merges, splits and stacked devices. Only those that a request may wait for become events.
 */
#pragma once

#define MARK_BITS	15
#define HINT_BITS	12
#define REQ_OP_MASK	0xff
#define REQ_OP_READ	0
#define REQ_OP_WRITE	1
#define REQ_OP_FLUSH	2
#define REQ(flag)	(1u << bpf_core_enum_value(enum req_flag_bits, __REQ_##flag))
#define MOST_BIOS	65536

struct bio_mark {
	u64 bio;
	u64 queued, issued;
	u8 party;
	u8 is_reported;
	u8 is_remapped;		/* it has been marked already, on its way from the device above */
};

/* Each bio has two places. One that is pushed out of both never ends, and its request gets no times. */
struct bio_mark bio_marks[1 << MARK_BITS][2] SEC(".bss.bios");

/* Where each bio on a stacked device starts, for a driver that passes it on from a thread of its own. */
struct sector_hint { u64 key, bio, queued; } sector_hints[1 << HINT_BITS];

/* When each flush was issued. The block layer makes those itself, with no bio. */
struct flush_hint { u64 request, issued; } flush_hints[1 << HINT_BITS];

static __always_inline struct bio_mark *marks_for(u64 bio)
{
	return bio_marks[mix(bio) & ((1 << MARK_BITS) - 1)];
}

static __always_inline struct bio_mark *find_mark(u64 bio)
{
	struct bio_mark *pair = marks_for(bio);

	return !bio ? NULL : pair[0].bio == bio ? &pair[0] : pair[1].bio == bio ? &pair[1] : NULL;
}

static __always_inline struct bio_mark *new_mark(u64 bio)
{
	struct bio_mark *pair = marks_for(bio);

	return pair[0].bio == bio || (pair[1].bio != bio && !pair[0].bio) ? &pair[0] : &pair[1];
}

static __always_inline struct sector_hint *sector_hint_of(u64 key)
{
	return &sector_hints[mix(key) & ((1 << HINT_BITS) - 1)];
}

static __always_inline struct flush_hint *flush_hint_of(u64 request)
{
	return &flush_hints[mix(request) & ((1 << HINT_BITS) - 1)];
}

static __always_inline u64 sector_key(int place, u64 sector)
{
	return sector << 8 | (u8)place;
}

/* Up to Linux 5.10 some tracepoints have the queue before their other arguments. */
typedef void (*btf_trace_block_bio_queue___with_queue)(void *, struct request_queue *, struct bio *);
typedef void (*btf_trace_block_rq_issue___with_queue)(void *, struct request_queue *, struct request___kernel *);

#define ARGUMENT(tracepoint, index) ({								\
	u64 argument;										\
												\
	/* Spelled out, as the verifier allows no sum of the context and a variable. */		\
	if (BASIC_BPF && bpf_core_type_exists(btf_trace_##tracepoint##___with_queue))		\
		asm volatile("%0 = *(u64 *)(%1 + %2)" : "=r"(argument) : "r"(args), "i"(8 * (index) + 8)); \
	else											\
		argument = args[index];								\
	argument;										\
})

static __always_inline u32 number_of_bio(struct bio *bio)
{
	if (bpf_core_field_exists(bio->bi_bdev))
		return bio->bi_bdev->bd_dev;
	return bio->bi_disk->major << 20 | bio->bi_disk->first_minor;
}

static __always_inline int place_of_bio(struct bio *bio)
{
	return place_of(number_of_bio(bio));
}

static __always_inline bool is_direct_write(u32 flags)
{
	return (flags & (REQ_OP_MASK | REQ(IDLE) | REQ(META))) == (REQ_OP_WRITE | REQ(IDLE));
}

/* Names the asynchronous request that a direct bio is part of. Anything else matches no request. */
static __always_inline void name_owner(struct event *event, struct bio *bio)
{
	/* iomap's and a raw device's records both start with the kiocb. The second may hold the bio itself. */
	void *direct = bio->bi_private ? (void *)address_of(bio->bi_private) :
		(void *)address_of(bio) - bpf_core_field_offset(struct blkdev_dio, bio);
	struct kiocb *kiocb = (void *)kernel_word(direct);

	if (overlay_in_use)
		kiocb = overlay_original(kiocb) ?: kiocb;
	if (SYSCALL_NUMBER(current_regs()) != SYS_IO_SUBMIT) {
		event->api = API_URING;
		event->queued_bio.queue = recorded_ring((void *)kiocb);
		event->queued_bio.key = (u64)kiocb;
	} else if (bpf_core_type_exists(struct aio_kiocb)) {
		struct aio_kiocb *request = (void *)kiocb;

		event->api = API_AIO;
		event->queued_bio.queue = (u64)BPF_CORE_READ(request, ki_ctx);
		event->queued_bio.key = aio_key(BPF_CORE_READ(request, ki_res.obj), BPF_CORE_READ(request, ki_res.data));
	}
}

/* Marks a bio, as its parent is if it has one, and otherwise by who is running. */
static __always_inline void mark_bio(struct bio *bio, int place, struct bio_mark *parent, u16 how)
{
	struct event event = event_now(EV_QUEUED, API_SYNC);
	struct bio_mark *mark = new_mark(address_of(bio));
	u32 flags = bio->bi_opf, bytes = bio->bi_iter.bi_size, op = flags & REQ_OP_MASK;
	u32 task_flags = READ(current_task(), flags);
	bool flushes = flags & (REQ(PREFLUSH) | REQ(FUA));
	bool writes_back = op == REQ_OP_WRITE && !is_direct_write(flags);
	bool is_for_sync = writes_back && (flushes || flags & REQ(SYNC));
	u8 party = traced_thread() ? OURS : task_flags & PF_KTHREAD && writes_back ? WRITE_BACK : OTHERS;
	bool is_reported = party == OURS || (party == WRITE_BACK && is_for_sync);

	if (parent) {
		party = parent->party;
		is_reported = parent->is_reported;
		event.queued_bio.parent = parent->bio;
	}
	*mark = (struct bio_mark){
		.bio = address_of(bio), .queued = event.time, .party = party, .is_reported = is_reported,
	};
	if (place & STACKED) {
		u64 key = sector_key(place, bio->bi_iter.bi_sector);

		*sector_hint_of(key) = (struct sector_hint){ key, address_of(bio), event.time };
	}

	struct load *load = how == BIO_SPLIT ? NULL : load_of(place, party);

	if (load && op <= REQ_OP_WRITE)
		__sync_fetch_and_add(op == REQ_OP_READ ? &load->read : &load->written, bytes);
	/* The kernel's workers pass on the I/O of any process, a traced one's too. */
	bool is_worker = task_flags & PF_KTHREAD && task_flags & (PF_WQ_WORKER | PF_IO_WORKER);

	if (party == OTHERS && !how && !is_worker && (op == REQ_OP_READ || is_direct_write(flags)))
		charge_neighbour(op == REQ_OP_READ ? bytes : 0, op == REQ_OP_READ ? 0 : bytes);
	if (!is_reported)
		return;
	if (party == OURS && !how && (mark_in_use[AIO_CONTEXT] || mark_in_use[RING]))
		name_owner(&event, bio);
	event.queued_bio.place = place;
	event.queued_bio.bio = address_of(bio);
	event.queued_bio.bytes = bytes;
	event.queued_bio.flags = how | (flushes ? BIO_FLUSHES : 0) | (op == REQ_OP_READ ? 0 : BIO_WRITES) |
				 (task_flags & (PF_KTHREAD | PF_IO_WORKER) && is_for_sync ? BIO_FOR_SYNCS : 0);
	emit(&event);
}

/* The mark of a stacked device's bio that a thread of the kernel's is passing on. Any other passes on its own. */
static __always_inline struct bio_mark *mark_above(int above, u64 sector)
{
	u64 key = sector_key(above, sector);
	struct sector_hint *hint = sector_hint_of(key);
	struct bio_mark *mark = current_is(PF_KTHREAD) && hint->key == key ? find_mark(hint->bio) : NULL;

	return mark && mark->queued == hint->queued ? mark : NULL;
}

/* Before Linux 5.18 dm-crypt traces no remap. The second word of its record is the bio that it was given. */
static __always_inline struct bio *encrypted_original(struct bio *bio)
{
	return config.watches_stacked ? (void *)kernel_element(bio->bi_private, 1) : NULL;
}

/* The same as place_of_bio(), for a pointer that may be to anything. */
__noinline int place_of_supposed_bio(u64 address)
{
	struct bio *bio = (void *)address;

	if (bpf_core_field_exists(bio->bi_bdev))
		return place_of(BPF_CORE_READ(bio, bi_bdev, bd_dev));
	return place_of(BPF_CORE_READ(bio, bi_disk, major) << 20 | BPF_CORE_READ(bio, bi_disk, first_minor));
}

SEC("tp_btf/block_bio_queue")
int on_bio_queued(u64 *args)
{
	struct bio *bio = (void *)ARGUMENT(block_bio_queue, 0);
	int place = place_of_bio(bio);

	/* Before the first era nobody is traced, and the target would be its own neighbour. */
	if (place < 0 || !era())
		return 0;

	struct bio_mark *mark = find_mark(address_of(bio));

	if (mark && mark->is_remapped) {
		mark->is_remapped = false;
		return 0;
	}

	struct bio *original = encrypted_original(bio);
	int above = original ? place_of_supposed_bio((u64)original) : -1;

	if (above >= 0 && above & STACKED && above != place)
		mark_bio(bio, place, mark_above(above, BPF_CORE_READ(original, bi_iter.bi_sector)), BIO_REMAPPED);
	else
		mark_bio(bio, place, NULL, 0);
	return 0;
}

/* A stacked device passes a bio on. A partition does too, but to its own disk; and a multipath disk, to a path. */
SEC("tp_btf/block_bio_remap")
int on_bio_remapped(u64 *args)
{
	struct bio *bio = (void *)ARGUMENT(block_bio_queue, 0);
	u32 number = number_of_bio(bio);
	int above = place_of(ARGUMENT(block_bio_queue, 1)), place = place_of(number);

	if (place < 0 && is_multipath(above))
		paths[number % PATH_SLOTS] = (u64)number << 8 | above;
	if (above < 0 || !(above & STACKED) || place < 0 || place == above || !era())
		return 0;
	mark_bio(bio, place, mark_above(above, ARGUMENT(block_bio_queue, 2)), BIO_REMAPPED);
	new_mark(address_of(bio))->is_remapped = true;
	return 0;
}

/* The front of a bio is cut off, and chained to the rest. On a stacked device the rest ends for both. */
SEC("tp_btf/block_split")
int on_bio_split(u64 *args)
{
	struct bio *bio = (void *)ARGUMENT(block_bio_queue, 0);
	int place = place_of_bio(bio);
	struct bio_mark *rest = find_mark(address_of(bio->bi_private));

	if (place >= 0 && !(place & STACKED) && rest)
		mark_bio(bio, place, rest, BIO_SPLIT);
	return 0;
}

static __always_inline int place_of_request(struct request___kernel *request)
{
	if (bpf_core_field_exists(request->rq_disk))
		return place_of(request->rq_disk->major << 20 | request->rq_disk->first_minor);
	return place_of(request->q->disk->part0->bd_dev);
}

/* The time goes in the mark of the request's first bio. */
SEC("tp_btf/block_rq_issue")
int on_issued(u64 *args)
{
	struct request___kernel *request = (void *)ARGUMENT(block_rq_issue, 0);

	if (place_of_request(request) < 0)
		return 0;

	struct bio_mark *mark = find_mark(address_of(request->bio));

	if (mark)
		mark->issued = bpf_ktime_get_ns();
	else if ((request->cmd_flags & REQ_OP_MASK) == REQ_OP_FLUSH)
		*flush_hint_of(address_of(request)) = (struct flush_hint){ address_of(request), bpf_ktime_get_ns() };
	return 0;
}

static __always_inline void count_end(int place, const struct bio_mark *mark, u64 now)
{
	struct load *load = load_of(place, mark->party);

	if (load) {
		__sync_fetch_and_add(&load->requests, 1);
		__sync_fetch_and_add(&load->time, now - mark->queued);
	}
}

struct serving {
	struct event event;
	struct bio *bio;
	u32 bytes_left;		/* were it wider, its range would grow at each turn, and a verifier never finish */
};
LOOP_STATE(serving);

static long serve_bio(u32 index, struct serving *serving)
{
	struct bio *bio = serving->bio;
	struct bio_mark *mark = find_mark((u64)bio);
	struct served_bio *served = &serving->event.served_bio;
	u32 bytes = BPF_CORE_READ(bio, bi_iter.bi_size);
	bool is_partial = bytes > serving->bytes_left;

	serving->bytes_left -= bytes;
	if (is_partial)
		served->goes_on = true;
	if (mark) {
		served->bio = (u64)bio;
		if (mark->is_reported)
			emit(&serving->event);
		mark->issued = is_partial ? served->issued : 0;
		if (!served->goes_on)
			mark->bio = 0;
	}
	serving->bio = BPF_CORE_READ(bio, bi_next);
	return !serving->bio || is_partial;
}
LOOP_BODY(serve_bio, serving)

static __always_inline void serve_bios(struct serving *serving)
{
#if BASIC_BPF
	/* This may have interrupted itself. */
	struct serving *shared = loop_state(serving), interrupted = *shared;

	*shared = *serving;
	long_loop(MOST_BIOS, serve_bio, shared);
	*shared = interrupted;
#else
	long_loop(MOST_BIOS, serve_bio, serving);
#endif
}

SEC("tp_btf/block_rq_complete")
int on_served(u64 *args)
{
	struct request___kernel *request = (void *)args[0];
	int place = place_of_request(request);

	if (place < 0)
		return 0;

	struct serving serving = {
		.event = event_now(EV_SERVED, API_SYNC), .bio = (void *)address_of(request->bio), .bytes_left = args[2],
	};
	struct bio_mark *first = find_mark((u64)serving.bio);
	struct flush_hint *flush = flush_hint_of(address_of(request));

	serving.event.served_bio.place = place;
	if (!serving.bio) {
		serving.event.kind = EV_FLUSHED;
		serving.event.served_bio.issued = flush->issued;
		if (flush->request == address_of(request))
			emit(&serving.event);
		flush->request = flush->request == address_of(request) ? 0 : flush->request;
		return 0;
	}
	/* A write with flushes about it ends twice, and has a handler of its own the first time. */
	if (request->end_io && args[2])
		serving.event.served_bio.goes_on = true;
	else if (first)
		count_end(place, first, serving.event.time);
	if (first)
		serving.event.served_bio.issued = first->issued;
	serve_bios(&serving);
	return 0;
}

/* The end of a bio on a stacked device. */
SEC("tp_btf/block_bio_complete")
int on_bio_ended(u64 *args)
{
	struct bio_mark *mark = find_mark(address_of((void *)args[1]));

	if (!mark)
		return 0;

	struct event event = event_now(EV_SERVED, API_SYNC);
	struct request_queue *queue = (void *)args[0];
	int place = bpf_core_field_exists(queue->disk) ? place_of(queue->disk->part0->bd_dev) : place_of_bio((void *)args[1]);

	/* NVMe says so of a request's first bio alone, and the request's own end follows. */
	if (is_multipath(place))
		return 0;
	event.served_bio.bio = mark->bio;
	if (place >= 0)
		count_end(place, mark, event.time);
	if (mark->is_reported)
		emit(&event);
	mark->bio = 0;
	return 0;
}

/* btrfs's bios do not lead to their kiocb, so this says which of a batch has its turn. */
SEC("tp_btf/iomap_iter")
int on_iomap_step(u64 *args)
{
	struct iomap_iter *step = (void *)args[0];

	if (*state_of(current_tid()) & THREAD_IN_CALL && step->inode->i_sb->s_magic == BTRFS_MAGIC)
		write_event(EV_DIRECT_STEP, API_SYNC, direct_step, step->inode->i_ino, step->pos);
	return 0;
}

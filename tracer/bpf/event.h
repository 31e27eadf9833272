/* What the probes tell user space. src/wire.rs mirrors this file, and tests that it does. */
#pragma once

enum kind {
	EV_SUBMIT = 1,	/* an asynchronous request begins */
	EV_CALL,	/* a synchronous one does; key is its buffer, and queue its open file */
	EV_WAIT,	/* a reaping call begins; length is its minimum */
	EV_SLEEP,	/* io_uring_enter has submitted and starts to wait */
	EV_RETURN,	/* the thread's call returns; length is the result, and key whether it missed the cache */
	EV_FINISHED,	/* the kernel finished a request */
	EV_CQE,
	EV_CQE_OF_DATA,	/* the same from a kernel that says only the user_data, which is in key */
	EV_CQE_OVERFLOW,/* key is the user_data; op says whether unrecorded requests share the ring */
	EV_REAPED,
	EV_RING_REAPED,	/* found behind the head of an AIO ring, so reaped at no known time */
	EV_IO_WQ,
	EV_LINKED,	/* the next request waits for the one in length, or drains the ring if that is 0 */
	EV_LINK_ENDS,	/* an unrecorded request lets the one behind it go */
	EV_KEY_REUSED,	/* this key now belongs to something that is not recorded */
	EV_UNREADABLE,	/* a request's description could not be read */
	EV_QUEUE_GONE,	/* it is destroyed, or a new one has its address */
	EV_WAKE,	/* op is the cause, key the thread woken, and offset when it fell asleep, or 0 */
	EV_FILLED,	/* pages enter the cache: key is the inode's number, offset and length count pages */
	EV_NAMING,	/* a call begins that may create, truncate, rename or unlink */
	EV_COPY,	/* a call moves data from file and offset to key and tag; a file of 0 is a pipe or socket */
	EV_FAULT,	/* op_flags is the page touched; key is set if any were brought in, and tag for advice */
	EV_FAULT_ENDS,	/* with its range, and in tag the bytes that it moved; op says whether it was cut short */
	EV_UNSEEN,	/* op is the source, offset the bytes read, and length those written */
	EV_QUEUED,	/* a bio: file is its address, op its place, and tag its parent's address, or 0 */
	EV_SERVED,	/* its request ends; offset is when that was issued, or 0 */
	EV_FLUSHED,	/* likewise for a flush, on the device in op */
	EV_TURN,	/* direct I/O reaches an offset of the inode in key */
	EV_CROWDED_OUT,	/* the thread can have no account */
	EV_THREAD_GONE,
	EV_TITLE,	/* of the process of the thread that is named next */
	EV_THREAD,
	EV_PATH,	/* a piece of a file's path, last component first */
	EV_FILESYSTEM,
	EV_CONTAINER,	/* the file is in another mount namespace: its number, and the host's name there */
	EV_FILE,
	EV_TEXT,	/* a piece of a path as the program spelled it */
	EV_SPELLED,	/* that path is whole; the pieces before its text are of the folder that it starts from */
	EV_NAMED,	/* what that call did, unless length is 0; file is set by an open */
};

enum cause {
	WOKEN_BY_THREAD,	/* the event's own, which is traced */
	WOKEN_BY_CLIENT,	/* the event's own, which is not */
	WOKEN_BY_TIMER,
	WOKEN_BY_KERNEL,	/* an interrupt, or a thread of the kernel's */
	WOKEN_AS_CLIENT,	/* the thread woken is not traced, and the event's own is */
	WOKEN_NEWBORN,		/* the event's own has made it */
};

/* Where bytes come from that the kernel has counted. */
enum source { FROM_RECORDED, FROM_ELSEWHERE, FROM_COMPAT, FROM_POPULATING, FROM_LOOKUPS, FROM_SWAP, FROM_URING };

/* These two follow the codes of the trace format. */
enum api { API_AIO, API_URING, API_POSIX, API_SYNC, API_IMPORTED, API_MMAP };
enum op {
	OP_READ, OP_WRITE, OP_FSYNC, OP_FDATASYNC, OP_DISCARD, OP_ALLOCATE, OP_SYNC_RANGE, OP_TRUNCATE,
	OP_CREATE, OP_RENAME, OP_UNLINK, OP_ADVISE, OP_SYNC, OP_SYNCFS, OP_CLONE, OP_CLONE_SOURCE,
};

#define F_FIXED_BUFFER		(1 << 0)
#define F_FIXED_FILE		(1 << 1)
#define F_LINKED		(1 << 2)
#define F_FORCE_ASYNC		(1 << 3)
#define F_SKIP_CQE		(1 << 4)
#define F_EVENTFD		(1 << 5)
#define F_NOTIFY_SIGNAL		(1 << 6)
#define F_NOTIFY_THREAD		(1 << 7)
#define F_IMPLIED_OFFSET	(1 << 8)
/* These three go in setup_flags, as flags has no room. */
#define F_SENDFILE		(1 << 20)
#define F_SPLICE		(1 << 21)
#define F_COPY_RANGE		(1 << 22)
/* These three are not the trace format's. */
#define F_ALONE			(1 << 13)	/* nothing else is in flight on its ring */
#define F_APPENDS		(1 << 14)
#define F_CHOSEN_BUFFER		(1 << 15)

/* Added to the address in EV_LINKED if that request's opcode is not recorded. */
#define UNRECORDED 1

#define FILE_BLOCK_DEVICE	(1 << 0)
#define FILE_DELETED		(1 << 1)
#define FILE_PATH_CUT		(1 << 2)
#define FILE_IS_LOCAL		(1 << 3)
#define FILE_IS_WATCHED		(1 << 4)	/* somebody would notice an open */

#define LEASE_SLOTS 16384

#define BIO_REMAPPED		(1 << 0)
#define BIO_SPLIT		(1 << 1)
#define BIO_FLUSHES		(1 << 2)
#define BIO_FOR_SYNCS		(1 << 3)	/* a helper has queued it, for whichever syncs are waiting */
#define BIO_GOES_ON		(1 << 4)

#define NAME_BYTES 48

struct request {
	u64 queue;	/* the kernel's context; for POSIX AIO, the process */
	u64 key;	/* what the completion will be known by */
	u64 file;
	u64 offset;	/* at a request's end: the file position that the kernel used, or -1 */
	s64 length;
	u64 tag;	/* AIO: place in the batch; io_uring: user_data; POSIX: the buffer;
			 * EV_CQE: the length that the kernel used */
	u32 op_flags;
	u32 setup_flags;
	u16 flags;
	u16 segments;
	u16 priority;
	u16 unused;
};

struct name {
	u64 process;	/* EV_THREAD: as the kernel numbers it */
	u32 own_tid;	/* and as the recorder's namespace numbers them */
	u32 own_pid;
	char text[NAME_BYTES];
};

struct file_facts {
	u64 fingerprint;
	u64 inode;
	u64 size;
	u32 device;
	u32 generation;
	u32 open_flags;
	u32 flags;
	u32 own_tid;	/* of the thread that used it, as the recorder's namespace numbers that */
};

struct event {
	u64 time;
	u32 tid;
	u8 kind;
	u8 api;
	u8 op;		/* EV_PATH: which piece of its component; EV_THREAD: 32-bit */
	u8 lap;		/* written last: one more than the times this ring has wrapped */
	union {
		struct request request;
		struct name name;
		struct file_facts file;
	};
};

#define URING_OPCODES 128
#define OPCODE_UNKNOWN 127

/* One for each CPU. The probes and user space write to different cache lines. */
struct cursor {
	u64 head;
	u64 lost;
	u64 first_lost_time;
	u64 last_handled;
	u64 in_timer;
	u64 counted_read;
	u64 counted_written;
	u64 claimed;
	u64 tail;
	u64 era;	/* these two are the first CPU's alone; see tasks.h */
	u64 rehearser;
	u64 hotplug_steps;
	u64 more_padding[4];
	u64 other_opcodes[URING_OPCODES];
};

#define WATCHED_DISKS 32
#define WATCHED_NUMBERS 128
#define STACKED (1 << 7)

enum party { OURS, WRITE_BACK, OTHERS, PARTIES };

struct load {
	u64 requests;
	u64 time;
	u64 read;
	u64 written;
};

#define NEIGHBOUR_SLOTS 2048

/* Any other tag is a hash of a process and its name. */
enum { SLOT_FREE, SLOT_CLAIMED };

struct neighbour_slot {
	u64 tag;
	u64 own_pid;
	u64 name[2];
	u64 read;
	u64 written;
};

enum target { TARGET_CHILDREN, TARGET_PROCESS, TARGET_CGROUP, TARGET_ALL };

struct config {
	u64 target_id;		/* the spawning thread, or the cgroup */
	u64 pid_namespace;	/* the recorder's, by inode number */
	u64 mount_namespace;
	u32 target;
	u32 own_pid;
	u32 ring_shift;		/* log2 of the events in each CPU's ring */
	u32 async_only;
	u32 predicts;		/* whether to record wake-ups, the cache, the life of files and the counts */
	u32 through_perf;	/* whether perf.h's programs are the ones in use */
	u32 page_order;		/* log2 of how many times 4 KiB a page is */
	u32 watches_stacked;
	u32 multipath_places;	/* a bit for each watched disk that passes its bios on to hidden paths */
	u32 unused;
};

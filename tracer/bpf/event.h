/* What the probes tell user space. `cargo xtask bpf` turns this into the Rust of objects/event.rs. */
#pragma once

#include <stdbool.h>
#include <linux/types.h>

/* Beside each is the member of struct event that it fills, if any. */
enum kind {
	EV_SUBMIT,		/* request: an asynchronous one begins */
	EV_CALL,		/* request: a synchronous one does */
	EV_UNREADABLE,		/* request: its description could not be read */
	EV_UNRECORDED,		/* request: its key now belongs to something that is not recorded */
	EV_WAIT,		/* wait: a reaping call begins */
	EV_SLEEP,		/* io_uring_enter has submitted and starts to wait */
	EV_RETURN,		/* returned */
	EV_FINISHED,		/* outcome: the kernel finished a request */
	EV_CQE,			/* outcome */
	EV_SETTLED_CQE,		/* settled_cqe */
	EV_BARE_CQE,		/* bare_cqe: from a kernel that does not name its request */
	EV_CQE_OVERFLOW,	/* bare_cqe */
	EV_REAPED,		/* outcome */
	EV_RING_REAPED,		/* outcome: found behind the head of an AIO ring, so reaped at no known time */
	EV_IO_WQ,		/* outcome, with no result yet */
	EV_REFUSED,		/* outcome: an SQE could not be prepared */
	EV_LINKED,		/* link */
	EV_LINK_ENDS,		/* outcome: an unrecorded request lets the one behind it go */
	EV_QUEUE_GONE,		/* outcome, of the queue alone: it is destroyed, or a new one has its address */
	EV_WAKE,		/* wake */
	EV_CPU_TIME,		/* cpu_time */
	EV_DELAY,		/* delay */
	EV_CALL_STACK,		/* call_stack */
	EV_SOCKET_READ,		/* socket_call */
	EV_SOCKET_SENT,		/* socket_call, with no arrival */
	EV_DISK_WAIT,		/* disk_wait */
	EV_DISK_WAIT_ENDS,
	EV_FILLED,		/* fill */
	EV_NAMING,		/* a call begins that may create, truncate, rename or unlink */
	EV_COPY,		/* copy */
	EV_FAULT,		/* fault_start */
	EV_FAULT_ENDS,		/* fault_end */
	EV_UNSEEN,		/* unseen */
	EV_QUEUED,		/* queued_bio */
	EV_SERVED,		/* served_bio */
	EV_FLUSHED,		/* served_bio, with no bio */
	EV_DIRECT_STEP,		/* direct_step */
	EV_CROWDED_OUT,		/* the thread can have no account */
	EV_THREAD_GONE,
	EV_TITLE,		/* text: of the process of the thread that is named next */
	EV_THREAD,		/* thread */
	EV_PATH,		/* text: a piece of a file's path, last component first */
	EV_FILESYSTEM,		/* text */
	EV_CONTAINER,		/* text: the host's name in the file's mount namespace, which is not the recorder's */
	EV_FILE,		/* file */
	EV_TEXT,		/* text: a piece of a path as the program spelled it */
	EV_SPELLED,		/* that path is whole; the pieces before its text are of the folder that it starts from */
	EV_NAMED,		/* named */
} __attribute__((packed));

enum cause {
	WOKEN_BY_THREAD,	/* the event's own, which is traced */
	WOKEN_BY_CLIENT,	/* the event's own, which is not */
	WOKEN_BY_TIMER,
	WOKEN_BY_KERNEL,	/* an interrupt, or a thread of the kernel's */
	WOKEN_AS_CLIENT,	/* the thread woken is not traced, and the event's own is */
	WOKEN_NEWBORN,		/* the event's own has made it */
	WOKEN_BY_CPU,		/* it was runnable, and now runs */
};

/* Where bytes come from that the kernel has counted. */
enum source { FROM_RECORDED, FROM_ELSEWHERE, FROM_COMPAT, FROM_POPULATING, FROM_LOOKUPS, FROM_SWAP, FROM_URING, FROM_PROGRAM };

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
/* These three are a copy's. */
#define F_SENDFILE		(1 << 20)
#define F_SPLICE		(1 << 21)
#define F_COPY_RANGE		(1 << 22)
/* These three are not the trace format's. */
#define F_ALONE			(1 << 13)	/* nothing else is in flight on its ring */
#define F_APPENDS		(1 << 14)
#define F_CHOSEN_BUFFER		(1 << 15)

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
#define BIO_WRITES		(1 << 4)

#define NAME_BYTES 48

struct request {
	__u64 queue;		/* the kernel's context; for POSIX AIO, the process */
	__u64 key;		/* what the completion will be known by; for a synchronous call, the open file */
	__u64 file;
	__u64 offset;
	__s64 length;
	union {
		__u64 place;	/* native AIO: in the batch */
		__u64 user_data;
		__u64 buffer;	/* POSIX AIO, and the calls that may be its workers' */
	};
	__u32 op_flags;
	__u32 setup_flags;
	__u16 flags;
	__u16 segments;
	__u16 priority;
	__u16 unused;
};

struct wait {
	__u64 queue;
	__s64 minimum;
};

#define NO_POSITION (-1ull)

struct returned {
	__s64 result;
	__u64 position;		/* where in its file the transfer began */
	bool has_missed;	/* the page cache */
};

struct outcome {
	__u64 queue;
	__u64 key;
	__s64 result;
	__u64 position;		/* where in its file the transfer ended */
};

/* For a ring on which the kernel has chosen offsets or lengths. */
struct settled_cqe {
	struct outcome outcome;
	__u64 length;
};

struct bare_cqe {
	__u64 queue;
	__u64 user_data;
	__s64 result;
	bool is_mixed;		/* unrecorded requests share the ring */
};

/* The next request waits for the one before it, or drains the ring if that is 0. */
struct link {
	__u64 queue;
	__u64 key;
	__u64 before;
	bool is_before_recorded;
};

struct wake {
	__u64 asleep_since;	/* or 0 */
	__u32 woken;
	enum cause cause;
};

struct cpu_time {
	__u64 used_ns;		/* since the thread's last */
	__u32 cpus_allowed;
	__u32 cpu;
	bool is_pinned;		/* to that one */
};

/* These follow the codes of the trace format. */
enum delay_kind { DELAY_SLEEP, DELAY_IOWAIT, DELAY_RUNNABLE, DELAY_RECLAIM };

#define LONG_SLEEP_NS 500000

/* A thread runs again, or is done reclaiming. */
struct delay {
	__u64 since;
	__u64 woken_at;		/* from then on it only waited for a CPU */
	__u64 stack;		/* its hash, or 0 */
	enum delay_kind kind;
	bool is_worker;
};

struct call_stack {
	__u64 began;
	__u64 weight_ns;
	__u64 stack;
	bool is_of_queue;	/* it is a call of native AIO's or io_uring's */
};

#define STACK_SLOTS	4096
#define STACK_FRAMES	63

/* A stack is kept at its hash, until another wants the place. A zero ends its frames. */
struct stack_slot {
	__u64 hash;
	__u64 frames[STACK_FRAMES];
};

struct socket_call {
	__u64 connection;
	__u64 arrived;		/* or 0 */
};

/* Outside every recorded call and fault. */
struct disk_wait {
	__u64 bytes_read;	/* or 0 */
	bool is_reading;
	bool is_closing;
};

/* Pages of 4 KiB enter the cache. */
struct fill {
	__u64 inode;
	__u64 first;
	__u64 pages;
};

struct copy_end {
	__u64 file;		/* 0 for a pipe or a socket */
	__u64 offset;
};

struct copy {
	struct copy_end from, to;
	__s64 length;
	__u32 flags;
};

struct span {
	__u64 offset;
	__u64 length;
};

struct fault_start {
	struct span span;
	__u64 file;
	__u32 page;		/* the one touched */
	bool has_brought_in;
	bool is_advice;
};

struct fault_end {
	struct span span;
	__u64 bytes_moved;
	bool is_cut_short;
};

struct unseen {
	__u64 read;
	__u64 written;
	enum source source;
};

struct queued_bio {
	__u64 bio;
	__u64 parent;		/* or 0 */
	__u64 queue, key;	/* of the request that it names, if the event's interface is asynchronous */
	__u32 bytes;
	__u16 flags;
	__u8 place;
};

struct served_bio {
	__u64 bio;
	__u64 issued;		/* or 0 */
	__u8 place;
	bool goes_on;
};

/* Direct I/O reaches an offset. */
struct direct_step {
	__u64 inode;
	__u64 offset;
};

#define THREAD_NAME_BYTES 16

struct thread {
	__u32 process;		/* as the kernel numbers it */
	__u32 own_tid;		/* and as the recorder's namespace numbers them */
	__u32 own_pid;
	bool is_compat;		/* 32-bit */
	__u8 name[THREAD_NAME_BYTES];
};

struct text {
	__u32 piece;		/* EV_PATH: which of its component's */
	__u32 mount_namespace;	/* EV_CONTAINER */
	__u8 bytes[NAME_BYTES];
};

/* What a call did by name. */
struct named {
	__u64 file;		/* if it was an open */
	__u64 size;		/* after a truncation */
	__u32 op_flags;
	bool has_acted;
};

struct file_facts {
	__u64 fingerprint;
	__u64 inode;
	__u64 size;
	__u32 device;
	__u32 generation;
	__u32 open_flags;
	__u32 flags;
	__u32 own_tid;	/* of the thread that used it, as the recorder's namespace numbers that */
};

struct event {
	__u64 time;
	__u32 tid;
	enum kind kind;
	__u8 api;
	__u8 op;
	__u8 lap;		/* written last: one more than the times this ring has wrapped */
	union {
		struct request request;	/* the largest */
		struct wait wait;
		struct returned returned;
		struct outcome outcome;
		struct settled_cqe settled_cqe;
		struct bare_cqe bare_cqe;
		struct link link;
		struct wake wake;
		struct cpu_time cpu_time;
		struct delay delay;
		struct call_stack call_stack;
		struct socket_call socket_call;
		struct disk_wait disk_wait;
		struct fill fill;
		struct copy copy;
		struct fault_start fault_start;
		struct fault_end fault_end;
		struct unseen unseen;
		struct queued_bio queued_bio;
		struct served_bio served_bio;
		struct direct_step direct_step;
		struct thread thread;
		struct text text;
		struct file_facts file;
		struct named named;
	};
};

/* A word that user space and the probes use at the same time. */
typedef __u64 shared_u64;

#define URING_OPCODES 128
#define OPCODE_UNKNOWN 127

/* One for each CPU. The probes and user space write to different cache lines. */
struct cursor {
	shared_u64 head;
	shared_u64 lost;
	shared_u64 first_lost_time;
	shared_u64 last_handled;
	shared_u64 in_timer;
	shared_u64 counted_read;
	shared_u64 counted_written;
	shared_u64 claimed;
	shared_u64 tail;
	shared_u64 era;	/* these three are the first CPU's alone; see tasks.h */
	shared_u64 calibrator;
	shared_u64 cgroup;
	shared_u64 hotplug_steps;
	shared_u64 more_padding[3];
	shared_u64 other_opcodes[URING_OPCODES];
};

#define WATCHED_DISKS 32
#define WATCHED_NUMBERS 128
#define STACKED (1 << 7)

enum party { OURS, WRITE_BACK, OTHERS, PARTIES };

struct load {
	shared_u64 requests;
	shared_u64 time;
	shared_u64 read;
	shared_u64 written;
};

#define NEIGHBOUR_SLOTS 2048

/* Any other tag is a hash of a process and its name. */
#define SLOT_FREE 0
#define SLOT_CLAIMED 1

struct neighbour_slot {
	shared_u64 tag;
	shared_u64 own_pid;
	shared_u64 name[2];
	shared_u64 read;
	shared_u64 written;
};

enum target { TARGET_CHILDREN, TARGET_PROCESS, TARGET_CGROUP, TARGET_ALL };

struct config {
	__u64 spawner;		/* the thread whose children are traced */
	__u64 pid_namespace;	/* the recorder's, by inode number */
	__u64 mount_namespace;
	__u32 target;
	__u32 own_pid;
	__u32 ring_shift;		/* log2 of the events in each CPU's ring */
	__u32 async_only;
	__u32 predicts;		/* whether to record wake-ups, the cache, the life of files and the counts */
	__u32 through_perf;	/* whether perf.h's programs are the ones in use */
	__u32 page_order;		/* log2 of how many times 4 KiB a page is */
	__u32 watches_stacked;
	__u32 multipath_places;	/* a bit for each watched disk that passes its bios on to hidden paths */
	__u32 reasons;		/* whether to record long waits, with their stacks */
};

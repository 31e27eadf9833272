/* All that the probes assume of 64-bit Arm. */
#pragma once

struct pt_regs {
	u64 regs[31], pc, pstate, orig_x0;
	s32 syscallno;
} __attribute__((preserve_access_index));

/* The same without relocations, as a uprobe or kprobe sees it: this layout is ABI. */
struct user_regs {
	u64 x[31];
};

/* What a program on one of perf's events is given: the registers, the period and an address. */
struct perf_sample {
	u64 registers[34], period, address;
};

#define O_DIRECTORY 040000
#define PSR_MODE32_BIT 0x10

#define SYSCALL_NUMBER(own)	((s64)READ(own, syscallno))
/* The result takes the place of the first argument. */
#define SYSCALL_ARG1(own)	READ(own, orig_x0)
#define SYSCALL_ARG2(own)	READ(own, regs[1])
#define SYSCALL_ARG3(own)	READ(own, regs[2])
#define SYSCALL_ARG4(own)	READ(own, regs[3])
#define SYSCALL_ARG5(own)	READ(own, regs[4])
#define SYSCALL_ARG6(own)	READ(own, regs[5])
#define SYSCALL_CALLER(own)	READ(own, pc)
/* A 32-bit call has other numbers and other structures. */
#define SYSCALL_IS_COMPAT(own)	((READ(own, pstate) & PSR_MODE32_BIT) != 0)

#define FUNCTION_ARG1(regs)	((regs)->x[0])
#define FUNCTION_ARG2(regs)	((regs)->x[1])
#define FUNCTION_ARG3(regs)	((regs)->x[2])

/* Other CPUs see the stores before this ahead of those after it. BPF has no barrier as such. */
static __always_inline void order_stores(void)
{
#if BASIC_BPF
	/* Each takes a lock and lets it go, and Arm keeps a release ahead of the next acquire. */
	unlock(bpf_get_smp_processor_id());
	unlock(bpf_get_smp_processor_id());
#else
	u64 word = 0;

	/* A compare-and-swap that succeeds is fully ordered. */
	asm volatile("" : : "r"(&word) : "memory");
	__sync_val_compare_and_swap(&word, 0, 1);
#endif
}

enum syscall {
	SYS_IO_SETUP = 0,
	SYS_IO_DESTROY = 1,
	SYS_IO_SUBMIT = 2,
	SYS_IO_GETEVENTS = 4,
	SYS_IOCTL = 29,
	SYS_UNLINKAT = 35,
	SYS_RENAMEAT = 38,
	SYS_TRUNCATE = 45,
	SYS_FTRUNCATE = 46,
	SYS_FALLOCATE = 47,
	SYS_OPENAT = 56,
	SYS_CLOSE = 57,
	SYS_GETDENTS64 = 61,
	SYS_READ = 63,
	SYS_WRITE = 64,
	SYS_READV = 65,
	SYS_WRITEV = 66,
	SYS_PREAD = 67,
	SYS_PWRITE = 68,
	SYS_PREADV = 69,
	SYS_PWRITEV = 70,
	SYS_SENDFILE = 71,
	SYS_SPLICE = 76,
	SYS_NEWFSTATAT = 79,
	SYS_SYNC = 81,
	SYS_FSYNC = 82,
	SYS_FDATASYNC = 83,
	SYS_SYNC_FILE_RANGE = 84,
	SYS_CONNECT = 203,
	SYS_SENDTO = 206,
	SYS_SHUTDOWN = 210,
	SYS_SENDMSG = 211,
	SYS_READAHEAD = 213,
	SYS_EXECVE = 221,
	SYS_MMAP = 222,
	SYS_FADVISE = 223,
	SYS_MSYNC = 227,
	SYS_MLOCK = 228,
	SYS_MLOCKALL = 230,
	SYS_MADVISE = 233,
	SYS_SYNCFS = 267,
	SYS_SENDMMSG = 269,
	SYS_RENAMEAT2 = 276,
	SYS_EXECVEAT = 281,
	SYS_MLOCK2 = 284,
	SYS_COPY_FILE_RANGE = 285,
	SYS_PREADV2 = 286,
	SYS_PWRITEV2 = 287,
	SYS_STATX = 291,
	SYS_IO_PGETEVENTS = 292,
	SYS_IO_URING_ENTER = 426,
	SYS_OPENAT2 = 437,

	/* Arm has only the forms of these that start from a folder. */
	SYS_OPEN = 1 << 16, SYS_CREAT, SYS_STAT, SYS_LSTAT, SYS_RENAME, SYS_UNLINK,
};

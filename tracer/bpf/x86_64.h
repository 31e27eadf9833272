/* All that the probes assume of x86-64. */
#pragma once

struct pt_regs {
	unsigned long r10, r8, r9, ax, cx, dx, si, di, orig_ax, ip, cs;
} __attribute__((preserve_access_index));

/* The same without relocations, as a uprobe or kprobe sees it: this layout is ABI. */
struct user_regs {
	u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
};

/* What a program on one of perf's events is given: the registers, the period and an address. */
struct perf_sample {
	u64 registers[21], period, address;
};

#define O_DIRECTORY 0200000

#define SYSCALL_NUMBER(regs)	READ(regs, orig_ax)
#define SYSCALL_ARG1(regs)	READ(regs, di)
#define SYSCALL_ARG2(regs)	READ(regs, si)
#define SYSCALL_ARG3(regs)	READ(regs, dx)
#define SYSCALL_ARG4(regs)	READ(regs, r10)
#define SYSCALL_ARG5(regs)	READ(regs, r8)
#define SYSCALL_ARG6(regs)	READ(regs, r9)
#define SYSCALL_CALLER(regs)	READ(regs, ip)
/* A 32-bit call has other numbers and other structures. */
#define SYSCALL_IS_COMPAT(regs)	((u16)READ(regs, cs) == 0x23)

#define FUNCTION_ARG1(regs)	((regs)->di)
#define FUNCTION_ARG2(regs)	((regs)->si)
#define FUNCTION_ARG3(regs)	((regs)->dx)

/* Stores are seen in program order here, so only the compiler needs restraining. */
#define order_stores() barrier()

enum syscall {
	SYS_READ = 0,
	SYS_WRITE = 1,
	SYS_OPEN = 2,
	SYS_CLOSE = 3,
	SYS_STAT = 4,
	SYS_LSTAT = 6,
	SYS_MMAP = 9,
	SYS_IOCTL = 16,
	SYS_PREAD = 17,
	SYS_PWRITE = 18,
	SYS_READV = 19,
	SYS_WRITEV = 20,
	SYS_MSYNC = 26,
	SYS_MADVISE = 28,
	SYS_SENDFILE = 40,
	SYS_CONNECT = 42,
	SYS_SENDTO = 44,
	SYS_SENDMSG = 46,
	SYS_SHUTDOWN = 48,
	SYS_EXECVE = 59,
	SYS_FSYNC = 74,
	SYS_FDATASYNC = 75,
	SYS_TRUNCATE = 76,
	SYS_FTRUNCATE = 77,
	SYS_RENAME = 82,
	SYS_CREAT = 85,
	SYS_UNLINK = 87,
	SYS_MLOCK = 149,
	SYS_MLOCKALL = 151,
	SYS_SYNC = 162,
	SYS_READAHEAD = 187,
	SYS_IO_SETUP = 206,
	SYS_IO_DESTROY = 207,
	SYS_IO_GETEVENTS = 208,
	SYS_IO_SUBMIT = 209,
	SYS_GETDENTS64 = 217,
	SYS_FADVISE = 221,
	SYS_OPENAT = 257,
	SYS_NEWFSTATAT = 262,
	SYS_UNLINKAT = 263,
	SYS_RENAMEAT = 264,
	SYS_SPLICE = 275,
	SYS_SYNC_FILE_RANGE = 277,
	SYS_FALLOCATE = 285,
	SYS_PREADV = 295,
	SYS_PWRITEV = 296,
	SYS_SYNCFS = 306,
	SYS_SENDMMSG = 307,
	SYS_RENAMEAT2 = 316,
	SYS_EXECVEAT = 322,
	SYS_MLOCK2 = 325,
	SYS_COPY_FILE_RANGE = 326,
	SYS_PREADV2 = 327,
	SYS_PWRITEV2 = 328,
	SYS_STATX = 332,
	SYS_IO_PGETEVENTS = 333,
	SYS_IO_URING_ENTER = 426,
	SYS_OPENAT2 = 437,
};

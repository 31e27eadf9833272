/* All that the probes assume of the processor. */
#pragma once

struct pt_regs {
	unsigned long r10, r8, r9, ax, cx, dx, si, di, orig_ax, ip, cs;
} __attribute__((preserve_access_index));

/* The same without relocations, as a uprobe or kprobe sees it: this layout is ABI. */
struct user_regs {
	u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
};

#define SYSCALL_NUMBER(regs)	((regs)->orig_ax)
#define SYSCALL_ARG1(regs)	((regs)->di)
#define SYSCALL_ARG2(regs)	((regs)->si)
#define SYSCALL_ARG3(regs)	((regs)->dx)
#define SYSCALL_ARG4(regs)	((regs)->r10)
#define SYSCALL_ARG6(regs)	((regs)->r9)
#define SYSCALL_CALLER(regs)	((regs)->ip)
/* A 32-bit call has other numbers and other structures. */
#define SYSCALL_IS_COMPAT(regs)	((u16)(regs)->cs == 0x23)

#define FUNCTION_ARG1(regs)	((regs)->di)
#define FUNCTION_ARG2(regs)	((regs)->si)
#define FUNCTION_ARG3(regs)	((regs)->dx)
#define FUNCTION_RESULT(regs)	((regs)->ax)

/* Stores are seen in program order here, so only the compiler needs restraining. */
#define store_release(place, value)				\
	do {							\
		asm volatile("" ::: "memory");			\
		*(volatile typeof(place) *)&(place) = (value);	\
	} while (0)

enum syscall {
	SYS_READ = 0,
	SYS_WRITE = 1,
	SYS_PREAD = 17,
	SYS_PWRITE = 18,
	SYS_READV = 19,
	SYS_WRITEV = 20,
	SYS_FSYNC = 74,
	SYS_FDATASYNC = 75,
	SYS_FTRUNCATE = 77,
	SYS_IO_SETUP = 206,
	SYS_IO_DESTROY = 207,
	SYS_IO_GETEVENTS = 208,
	SYS_IO_SUBMIT = 209,
	SYS_SYNC_FILE_RANGE = 277,
	SYS_FALLOCATE = 285,
	SYS_PREADV = 295,
	SYS_PWRITEV = 296,
	SYS_PREADV2 = 327,
	SYS_PWRITEV2 = 328,
	SYS_IO_PGETEVENTS = 333,
	SYS_IO_URING_ENTER = 426,
};

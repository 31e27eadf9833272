/* The system calls that are followed. src/calls.rs names their functions, and tests that it has them all. */
#pragma once

enum family {
	FILE_CALLS = 1 << 0,
	AIO_CALLS = 1 << 1,
	URING_CALLS = 1 << 2,
	NAMING_CALLS = 1 << 3,
	COPY_CALLS = 1 << 4,
	MAPPING_CALLS = 1 << 5,
	ALL_CALLS = (1 << 6) - 1,
};

/* A call's family, or 0. */
static __always_inline enum family family_of(u64 number)
{
	switch (number) {
	case SYS_READ:
	case SYS_WRITE:
	case SYS_PREAD:
	case SYS_PWRITE:
	case SYS_READV:
	case SYS_WRITEV:
	case SYS_PREADV:
	case SYS_PWRITEV:
	case SYS_PREADV2:
	case SYS_PWRITEV2:
	case SYS_FSYNC:
	case SYS_FDATASYNC:
	case SYS_FTRUNCATE:
	case SYS_SYNC_FILE_RANGE:
	case SYS_FALLOCATE:
	case SYS_FADVISE:
	case SYS_READAHEAD:
	case SYS_SYNC:
	case SYS_SYNCFS:
		return FILE_CALLS;
	case SYS_IO_SETUP:
	case SYS_IO_DESTROY:
	case SYS_IO_SUBMIT:
	case SYS_IO_GETEVENTS:
	case SYS_IO_PGETEVENTS:
		return AIO_CALLS;
	case SYS_IO_URING_ENTER:
		return URING_CALLS;
	case SYS_OPEN:
	case SYS_CREAT:
	case SYS_OPENAT:
	case SYS_OPENAT2:
	case SYS_TRUNCATE:
	case SYS_UNLINK:
	case SYS_UNLINKAT:
	case SYS_RENAME:
	case SYS_RENAMEAT:
	case SYS_RENAMEAT2:
		return NAMING_CALLS;
	case SYS_SENDFILE:
	case SYS_SPLICE:
	case SYS_COPY_FILE_RANGE:
	case SYS_IOCTL:
		return COPY_CALLS;
	case SYS_MSYNC:
	case SYS_MADVISE:
		return MAPPING_CALLS;
	}
	return 0;
}

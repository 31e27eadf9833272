/*
 * System calls through their own functions, so that all others cost nothing. A program is loaded
 * once for each call of its family, and holds only that family's code.
 */
#pragma once

/* Some kernels' BTF leaves the argument's type undefined, and the verifier then lets nobody load it. */
#define regs_from(args) (BASIC_BPF ? (struct pt_regs *)kernel_word(args) : current_regs())

/* Most who come here are bystanders, so they are turned away before anything else is read. */
#define CALLS(name, family)							\
	SEC("fentry") int on_##name##_call(u64 *args)				\
	{									\
		if (is_bystander())						\
			return 0;						\
										\
		struct pt_regs *regs = regs_from(args);				\
										\
		return syscall_begins(regs, SYSCALL_NUMBER(regs), family);	\
	}									\
	SEC("fexit") int on_##name##_return(u64 *args)				\
	{									\
		if (is_bystander())						\
			return 0;						\
										\
		struct pt_regs *regs = regs_from(args);				\
										\
		learn_place_of_regs(regs);					\
		return syscall_ends(regs, args[1], family);			\
	}

CALLS(file, FILE_CALLS)
CALLS(aio, AIO_CALLS)
CALLS(uring, URING_CALLS)
CALLS(naming, NAMING_CALLS)
CALLS(copy, COPY_CALLS)
CALLS(mapping, MAPPING_CALLS)

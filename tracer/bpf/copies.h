/* Calls that move data from one descriptor to another. Either end may be a pipe or a socket. */
#pragma once

#define FICLONE		0x40049409
#define FICLONERANGE	0x4020940d

struct user_clone_range {
	s64 source;
	u64 from, length, to;
};

static __always_inline bool is_copy(u64 number)
{
	return number == SYS_SENDFILE || number == SYS_SPLICE || number == SYS_COPY_FILE_RANGE;
}

static __always_inline bool is_clone(struct pt_regs *regs)
{
	return (u32)SYSCALL_ARG2(regs) == FICLONE || (u32)SYSCALL_ARG2(regs) == FICLONERANGE;
}

/* The offset that a call points to, or else the file's position. */
__noinline u64 offset_for(u32 fd, u64 pointer)
{
	u64 offset = BPF_CORE_READ(file_of(fd), f_pos);

	if (pointer)
		bpf_probe_read_user(&offset, sizeof(offset), (void *)pointer);
	return offset;
}

/* These two leave a descriptor in place of each end's file. The second is out of line to spare the stack. */
static __always_inline void describe_copy(struct copy *copy, u64 number, struct pt_regs *regs)
{
	bool is_sendfile = number == SYS_SENDFILE;
	u64 first = SYSCALL_ARG1(regs), second = SYSCALL_ARG2(regs), third = SYSCALL_ARG3(regs);
	u64 fourth = SYSCALL_ARG4(regs), fifth = SYSCALL_ARG5(regs);

	copy->from.file = is_sendfile ? second : first;
	copy->to.file = is_sendfile ? first : third;
	copy->length = is_sendfile ? fourth : fifth;
	copy->flags = is_sendfile ? F_SENDFILE : number == SYS_SPLICE ? F_SPLICE : F_COPY_RANGE;
	copy->from.offset = offset_for(copy->from.file, is_sendfile ? third : second);
	copy->to.offset = offset_for(copy->to.file, is_sendfile ? 0 : fourth);
}

static __noinline void describe_clone(struct copy *copy, struct pt_regs *regs)
{
	struct user_clone_range range = { .source = SYSCALL_ARG3(regs) };

	if ((u32)SYSCALL_ARG2(regs) == FICLONERANGE && bpf_probe_read_user(&range, sizeof(range), (void *)range.source))
		range.source = -1;
	copy->from.file = range.source;
	copy->from.offset = range.from;
	copy->to.file = SYSCALL_ARG1(regs);
	copy->to.offset = range.to;

	struct file *source = file_of(range.source);

	copy->length = range.length ?: BPF_CORE_READ(source, f_inode, i_size) - range.from;
}

static __noinline bool copy_begins(u8 *state, u64 number, struct pt_regs *regs)
{
	struct event event = { .tid = current_tid(), .kind = EV_COPY, .api = API_SYNC };
	struct copy *copy = &event.copy;

	if (number == SYS_IOCTL) {
		event.op = OP_CLONE;
		describe_clone(copy, regs);
	} else {
		describe_copy(copy, number, regs);
	}
	copy->from.file = identify((u64)file_of(copy->from.file), OP_READ);
	copy->to.file = identify((u64)file_of(copy->to.file), OP_WRITE);
	if (!copy->from.file && !copy->to.file)
		return false;
	name_thread(state, false);
	event.time = bpf_ktime_get_ns();
	emit(&event);
	return true;
}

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

static __always_inline void describe_copy(struct request *request, u64 number, struct pt_regs *regs)
{
	bool is_sendfile = number == SYS_SENDFILE;
	u64 first = SYSCALL_ARG1(regs), second = SYSCALL_ARG2(regs), third = SYSCALL_ARG3(regs);
	u64 fourth = SYSCALL_ARG4(regs), fifth = SYSCALL_ARG5(regs);

	request->file = is_sendfile ? second : first;
	request->key = is_sendfile ? first : third;
	request->length = is_sendfile ? fourth : fifth;
	request->setup_flags = is_sendfile ? F_SENDFILE : number == SYS_SPLICE ? F_SPLICE : F_COPY_RANGE;
	request->offset = offset_for(request->file, is_sendfile ? third : second);
	request->tag = offset_for(request->key, is_sendfile ? 0 : fourth);
}

static __always_inline void describe_clone(struct request *request, struct pt_regs *regs)
{
	struct user_clone_range range = { .source = SYSCALL_ARG3(regs) };

	if ((u32)SYSCALL_ARG2(regs) == FICLONERANGE && bpf_probe_read_user(&range, sizeof(range), (void *)range.source))
		range.source = -1;
	request->file = range.source;
	request->key = SYSCALL_ARG1(regs);
	request->offset = range.from;
	request->tag = range.to;

	struct file *source = file_of(range.source);

	request->length = range.length ?: BPF_CORE_READ(source, f_inode, i_size) - range.from;
}

static __noinline bool copy_begins(u8 *state, u64 number, struct pt_regs *regs)
{
	struct event event = { .tid = current_tid(), .kind = EV_COPY, .api = API_SYNC };
	struct request *request = &event.request;

	if (number == SYS_IOCTL) {
		event.op = OP_CLONE;
		describe_clone(request, regs);
	} else {
		describe_copy(request, number, regs);
	}
	/* So far these are descriptors. */
	request->file = identify((u64)file_of(request->file), OP_READ);
	request->key = identify((u64)file_of(request->key), OP_WRITE);
	if (!request->file && !request->key)
		return false;
	name_thread(state, false);
	event.time = bpf_ktime_get_ns();
	emit(&event);
	return true;
}

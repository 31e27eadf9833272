/*
 * POSIX AIO, through uprobes on the C library. Its worker's system call is the completion.
 *
 * No probe is on a return. That would replace the return address in every process that calls, which
 * stops a cancelled thread from unwinding, and on some kernels has seccomp kill the process.
 */
#pragma once

/* Which function a uprobe is on. */
enum posix_function { POSIX_READ, POSIX_WRITE, POSIX_FSYNC, POSIX_LISTIO, POSIX_RETURN, POSIX_SUSPEND };

#define LIO_WRITE	1
#define SIGEV_SIGNAL	0
#define SIGEV_THREAD	2
#define LIO_MOST	65536
#define AIO_PRIO_DELTA_MAX 20

/* The start of glibc's aiocb, and where two later fields are. */
#define AIOCB_RESULT	120
#define AIOCB_OFFSET	128

struct user_aiocb {
	u32 fd, opcode, priority;
	u64 buffer, bytes;
	struct {
		u64 value;
		u32 signal, notify;
	} event;
};

struct aiocb_list {
	u64 time;
	u64 address;	/* of a list of aiocbs, or of the only one */
	s32 op;		/* -1 for a list, in which each aiocb says */
};
LOOP_STATE(aiocb_list);

static long report_aiocb(u32 index, struct aiocb_list *list)
{
	struct event event = { .time = list->time, .tid = current_tid(), .kind = EV_SUBMIT, .api = API_POSIX };
	struct request *request = &event.request;
	u64 address = list->address;
	struct user_aiocb aiocb;

	if (list->op < 0)
		bpf_probe_read_user(&address, sizeof(address), (u64 *)list->address + index);
	if (!address)
		return 0;
	if (bpf_probe_read_user(&aiocb, sizeof(aiocb), (void *)address))
		event.kind = EV_UNREADABLE;
	if (list->op < 0 && aiocb.opcode > LIO_WRITE)
		return 0;

	event.op = list->op < 0 ? aiocb.opcode : list->op;
	request->queue = current_pid();
	request->key = address;
	if (event.op <= OP_WRITE) {
		/* The library refuses it. */
		if (aiocb.priority > AIO_PRIO_DELTA_MAX)
			return 0;
		if (bpf_probe_read_user(&request->offset, sizeof(u64), (void *)address + AIOCB_OFFSET))
			event.kind = EV_UNREADABLE;
		request->length = aiocb.bytes;
		request->buffer = aiocb.buffer;
	}
	if (aiocb.event.notify == SIGEV_SIGNAL && aiocb.event.signal)
		request->flags = F_NOTIFY_SIGNAL;
	if (aiocb.event.notify == SIGEV_THREAD)
		request->flags = F_NOTIFY_THREAD;
	if (event.kind == EV_UNREADABLE || resolve_descriptor(&event, aiocb.fd))
		emit(&event);
	return 0;
}
LOOP_BODY(report_aiocb, aiocb_list)

static __always_inline int posix_call_begins(struct user_regs *regs, enum posix_function function)
{
	u64 first = FUNCTION_ARG1(regs), second = FUNCTION_ARG2(regs);
	u32 count = FUNCTION_ARG3(regs);
	u8 *state = traced_thread();

	if (!state)
		return 0;
	name_thread(state, false);
	if (!(*state_of(current_pid()) & THREAD_USES_POSIX))
		*state_of(current_pid()) |= THREAD_USES_POSIX;

	if (function == POSIX_RETURN) {
		s64 result;

		if (!bpf_probe_read_user(&result, sizeof(result), (void *)first + AIOCB_RESULT))
			emit_outcome(EV_REAPED, API_POSIX, current_pid(), first, result);
		return 0;
	}

	if (function == POSIX_SUSPEND) {
		emit_wait(API_POSIX, current_pid(), 1);
		return 0;
	}

	struct aiocb_list *list = new_loop_state(aiocb_list, .time = bpf_ktime_get_ns(), .address = second, .op = -1);

	if (function != POSIX_LISTIO)
		count = 1;
	if (function == POSIX_FSYNC) {
		if ((u32)first != O_DSYNC && (u32)first != (O_DSYNC | O_SYNC_ALONE))
			return 0;
		list->op = (u32)first == O_DSYNC ? OP_FDATASYNC : OP_FSYNC;
	} else if (function != POSIX_LISTIO) {
		list->op = function;
		list->address = first;
	}
	long_loop(count < LIO_MOST ? count : LIO_MOST, report_aiocb, list);
	return 0;
}

#define POSIX_PROBE(suffix, function)					\
	SEC("uprobe") int on_posix_call##suffix(struct user_regs *regs)	\
	{								\
		return posix_call_begins(regs, function);		\
	}

#if BASIC_BPF
/* A program is not told where it is attached, so each function has its own. */
POSIX_PROBE(_aio_read, POSIX_READ)
POSIX_PROBE(_aio_write, POSIX_WRITE)
POSIX_PROBE(_aio_fsync, POSIX_FSYNC)
POSIX_PROBE(_lio_listio, POSIX_LISTIO)
POSIX_PROBE(_aio_return, POSIX_RETURN)
POSIX_PROBE(_aio_suspend, POSIX_SUSPEND)
#else
POSIX_PROBE(, bpf_get_attach_cookie(regs))
#endif

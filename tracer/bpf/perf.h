/*
 * The tracepoints again, through perf.
 *
 * Since Linux 7.0 a task can be preempted inside a program of tracepoints.h, and until it runs again
 * every other task on that CPU skips the program. Turning preemption off from inside would not help,
 * as the kernel marks the program busy before it starts. perf calls its programs with preemption
 * off, but passes them the tracepoint's record in place of its arguments.
 */
#pragma once

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct trace_event_raw_task_newtask { int pid; unsigned long clone_flags; };
struct trace_event_raw_task_rename { int pid; };
struct trace_event_raw_sys_enter { long id; };
struct trace_event_raw_sys_exit { long ret; };
struct trace_event_raw_io_uring_submit_req { void *req; };
struct trace_event_raw_io_uring_complete { void *ctx, *req; int res; };
struct trace_event_raw_io_uring_cqe_overflow { void *ctx; u64 user_data; s32 res; };
struct trace_event_raw_io_uring_req_failed { void *req; int error; };
struct trace_event_raw_io_uring_queue_async_work { void *req; };
struct trace_event_raw_io_uring_cqring_wait { void *ctx; };
struct trace_event_raw_io_uring_create { void *ctx; };
struct trace_event_raw_mm_filemap_op_page_cache { unsigned long i_ino, index; u8 order; };
struct trace_event_raw_sock_msg_length { void *sk; int ret, flags; };

#pragma clang attribute pop

SEC("tracepoint")
int on_new_task_perf(struct trace_event_raw_task_newtask *record)
{
	return task_begins(record->pid, record->clone_flags);
}

SEC("tracepoint")
int on_exit_perf(void *record)
{
	return task_ends();
}

SEC("tracepoint")
int on_rename_perf(struct trace_event_raw_task_rename *record)
{
	return task_is_renamed(record->pid);
}

SEC("tracepoint")
int on_syscall_perf(struct trace_event_raw_sys_enter *record)
{
	return syscall_begins(current_regs(), record->id, ALL_CALLS);
}

SEC("tracepoint")
int on_syscall_return_perf(struct trace_event_raw_sys_exit *record)
{
	return syscall_ends(current_regs(), record->ret, ALL_CALLS);
}

SEC("tracepoint")
int on_uring_submit_perf(struct trace_event_raw_io_uring_submit_req *record)
{
	return uring_submits(record->req);
}

SEC("tracepoint")
int on_uring_cqe_perf(struct trace_event_raw_io_uring_complete *record)
{
	return uring_posts_cqe((u64)record->ctx, record->req, record->res);
}

SEC("tracepoint")
int on_uring_overflow_perf(struct trace_event_raw_io_uring_cqe_overflow *record)
{
	return uring_overflows((u64)record->ctx, record->user_data, record->res);
}

SEC("tracepoint")
int on_uring_refused_perf(struct trace_event_raw_io_uring_req_failed *record)
{
	return uring_refuses(record->req, record->error);
}

SEC("tracepoint")
int on_uring_hand_off_perf(struct trace_event_raw_io_uring_queue_async_work *record)
{
	return uring_news(EV_IO_WQ, record->req, 0);
}

SEC("tracepoint")
int on_uring_sleep_perf(struct trace_event_raw_io_uring_cqring_wait *record)
{
	return uring_sleeps();
}

SEC("tracepoint")
int on_uring_create_perf(struct trace_event_raw_io_uring_create *record)
{
	return uring_is_created((u64)record->ctx);
}

SEC("tracepoint")
int on_transfer_perf(void *record)
{
	return offset_is_settled();
}

SEC("tracepoint")
int on_cached_perf(struct trace_event_raw_mm_filemap_op_page_cache *record)
{
	return fills_are_wanted() ? pages_are_cached(record->i_ino, record->index, record->order) : 0;
}

SEC("tracepoint")
int on_socket_read_perf(struct trace_event_raw_sock_msg_length *record)
{
	return is_bystander() ? 0 : data_is_read((u64)record->sk, record->ret, record->flags);
}

SEC("tracepoint")
int on_socket_sent_perf(struct trace_event_raw_sock_msg_length *record)
{
	return is_bystander() ? 0 : data_is_sent((u64)record->sk, record->ret);
}

/* io_uring's tracepoints from Linux 6.0, where a CQE names its request. */
#pragma once

SEC("tp_btf/io_uring_submit_req")
int on_uring_submit(u64 *args)
{
	return uring_submits((void *)args[0]);
}

/* From Linux 6.13 the tracepoint has the CQE, and before that its fields. Only one of these loads. */
SEC("tp_btf/io_uring_complete")
int on_uring_cqe(u64 *args)
{
	return uring_posts_cqe(args[0], (void *)args[1], ((struct io_uring_cqe *)args[2])->res);
}

SEC("tp_btf/io_uring_complete")
int on_uring_cqe_fields(u64 *args)
{
	return uring_posts_cqe(args[0], (void *)args[1], args[3]);
}

SEC("tp_btf/io_uring_cqe_overflow")
int on_uring_overflow(u64 *args)
{
	return uring_overflows(args[0], args[1], args[2]);
}

SEC("tp_btf/io_uring_req_failed")
int on_uring_refused(u64 *args)
{
	return uring_refuses((void *)args[1], args[2]);
}

SEC("tp_btf/io_uring_queue_async_work")
int on_uring_hand_off(u64 *args)
{
	return uring_news(EV_IO_WQ, (void *)args[0], 0);
}

/*
 * io_uring's tracepoints in Linux 5.14 and 5.15, and in 5.10 from 5.10.162. A CQE has only its
 * user_data, so user space is told that of every request on a ring, recorded or not.
 */
#pragma once

#define IORING_CQE_F_MORE 2

SEC("tp_btf/io_uring_submit_sqe")
int on_uring_submit(u64 *args)
{
	/* Earlier forms have no request. They lack this argument too, so the program does not load. */
	asm volatile("" : : "r"(args[6]));
	return uring_submits((void *)args[1]);
}

SEC("tp_btf/io_uring_complete")
int on_uring_cqe(u64 *args)
{
	if (is_marked(args[0], RING) && !(args[3] & IORING_CQE_F_MORE))
		write_event(EV_BARE_CQE, API_URING, bare_cqe, address_of((void *)args[0]), args[1], (s32)args[2]);
	return 0;
}

SEC("tp_btf/io_uring_queue_async_work")
int on_uring_hand_off(u64 *args)
{
	return uring_news(EV_IO_WQ, (void *)args[2], 0);
}

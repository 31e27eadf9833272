/* The tracepoints, taken directly, which costs least. perf.h has the same ones another way. */
#pragma once

SEC("tp_btf/task_newtask")
int on_new_task(u64 *args)
{
	return task_begins(((struct task_struct *)args[0])->pid, args[1]);
}

SEC("tp_btf/sched_process_exit")
int on_exit(u64 *args)
{
	return task_ends();
}

SEC("tp_btf/task_rename")
int on_rename(u64 *args)
{
	return task_is_renamed(((struct task_struct *)args[0])->pid);
}

SEC("tp_btf/sys_enter")
int on_syscall(u64 *args)
{
	return syscall_begins((void *)args[0], args[1], ALL_CALLS);
}

SEC("tp_btf/sys_exit")
int on_syscall_return(u64 *args)
{
	learn_place_of_regs((void *)args[0]);
	return syscall_ends((void *)args[0], args[1], ALL_CALLS);
}

/* Where io_uring's tracepoints are of no known form, its requests are only counted. */
SEC("raw_tp")
int on_uring_unseen(u64 *args)
{
	if (traced_thread()) {
		uring_is_unseen = uring_moves_unseen = true;
		count_opcode(OPCODE_UNKNOWN);
	}
	return 0;
}

SEC("tp_btf/io_uring_cqring_wait")
int on_uring_sleep(u64 *args)
{
	return uring_sleeps();
}

SEC("tp_btf/io_uring_create")
int on_uring_create(u64 *args)
{
	return uring_is_created(args[1]);
}

SEC("tp_btf/mm_filemap_add_to_page_cache")
int on_cached(u64 *args)
{
	return folio_is_cached((void *)args[0]);
}

SEC("tp_btf/sk_data_ready")
int on_data_ready(u64 *args)
{
	return data_arrives(address_of((void *)args[0]));
}

SEC("tp_btf/sock_recv_length")
int on_socket_read(u64 *args)
{
	return is_bystander() ? 0 : data_is_read(address_of((void *)args[0]), args[1], args[2]);
}

SEC("tp_btf/sock_send_length")
int on_socket_sent(u64 *args)
{
	return is_bystander() ? 0 : data_is_sent(address_of((void *)args[0]), args[1]);
}

/* Untyped, so that it attaches to several tracepoints, a module's among them. */
SEC("raw_tp")
int on_transfer(u64 *args)
{
	return offset_is_settled();
}

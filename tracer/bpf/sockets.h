/*
 * Reads and sends on the connections that a traced process has accepted. Only their times leave the
 * kernel: no bytes, no lengths and no addresses.
 */
#pragma once

#define ARRIVAL_BITS	16
#define DELIVERY_BITS	10
#define SERVER_BITS	12
#define INNER_BITS	14

/* When each socket last got data. One that is pushed out of its place has its read taken for that. */
struct arrival {
	u64 socket;
	u64 time;
	u64 is_reported;	/* so further reads of the same data are no news */
} arrivals[1 << ARRIVAL_BITS] SEC(".bss.arrivals");

/* When each thread last woke another. Threads may share a place, and `check` shows whose call it was. */
struct delivery { u64 time, check, padding[6]; } deliveries[1 << DELIVERY_BITS];

/*
 * The traced processes that serve, and the connections that those have made. What comes over one of them
 * is a step in some query, as from a gateway to its own back end, and no client's.
 */
u32 servers[1 << SERVER_BITS];
u64 inner_connections[1 << INNER_BITS];

static __always_inline struct arrival *arrival_of(u64 socket)
{
	return &arrivals[mix(socket) & ((1 << ARRIVAL_BITS) - 1)];
}

static __always_inline struct delivery *own_delivery(void)
{
	return &deliveries[current_tid() & ((1 << DELIVERY_BITS) - 1)];
}

static __always_inline u64 delivery_check(u64 time)
{
	struct pt_regs *regs = current_regs();

	return mix(mix((u64)current_tid() << 32 | (u32)SYSCALL_NUMBER(regs)) + SYSCALL_ARG1(regs)) ^ time;
}

/* A client on this machine may preempt a send, and have asked again by the time that it returns. */
static __always_inline void note_delivery(void)
{
	struct delivery *delivery = own_delivery();
	u64 now = bpf_ktime_get_ns();

	delivery->time = now;
	delivery->check = delivery_check(now);
}

static __always_inline u64 take_time_of_send(void)
{
	struct delivery *delivery = own_delivery();
	u64 time = *(volatile u64 *)&delivery->time;

	if (delivery->check != delivery_check(time))
		return bpf_ktime_get_ns();
	delivery->check = 0;
	return time;
}

/* An accepted socket has its listener's backlog under TCP, and shares its name under Unix. */
static __always_inline bool is_accepted(struct sock *socket, u16 family)
{
	if (BPF_CORE_READ(socket, sk_type) != SOCK_STREAM)
		return false;
	if (family == AF_INET || family == AF_INET6)
		return BPF_CORE_READ(socket, sk_max_ack_backlog);
	if (family != AF_UNIX || !bpf_core_type_exists(struct unix_sock))
		return false;

	struct unix_sock *own = (void *)socket, *peer = (void *)BPF_CORE_READ(own, peer);
	struct unix_address *name = BPF_CORE_READ(own, addr);

	return name && (BPF_CORE_READ(name, refcnt.refs.counter) > 1 || !BPF_CORE_READ(peer, addr));
}

/* The same from either end of a connection. It stays in the kernel. */
static __always_inline u64 pair_of(struct sock *socket, u16 family)
{
	if (family == AF_UNIX)
		return bpf_core_type_exists(struct unix_sock) ?
			       mix((u64)socket) + mix((u64)BPF_CORE_READ((struct unix_sock *)socket, peer)) : 0;

	u64 own = (u64)BPF_CORE_READ(socket, __sk_common.skc_rcv_saddr) << 16 | BPF_CORE_READ(socket, __sk_common.skc_num);
	u64 other = (u64)BPF_CORE_READ(socket, __sk_common.skc_daddr) << 16 |
		    __builtin_bswap16(BPF_CORE_READ(socket, __sk_common.skc_dport));

	return mix(own) + mix(other);
}

static __always_inline u64 *inner_connection(u64 pair)
{
	return &inner_connections[pair & ((1 << INNER_BITS) - 1)];
}

static __always_inline u32 *own_server(void)
{
	return &servers[current_pid() & ((1 << SERVER_BITS) - 1)];
}

/* Whether a client is at the other end. If the current process is the client, and serves too, that is noted. */
__noinline bool serves_client(u64 address)
{
	struct sock *socket = (void *)address;
	u16 family = BPF_CORE_READ(socket, __sk_common.skc_family);
	u64 pair = pair_of(socket, family);
	bool is_server = *own_server() == current_pid();

	if (!is_accepted(socket, family)) {
		if (is_server && *inner_connection(pair) != pair)
			*inner_connection(pair) = pair;
		return false;
	}
	if (!is_server)
		*own_server() = current_pid();
	return *inner_connection(pair) != pair;
}

static __always_inline void report_turn(enum kind kind, struct sock *socket, u64 time, u64 arrived)
{
	struct event event = { .time = time, .tid = current_tid(), .kind = kind, .api = API_SYNC };

	/* Its address is soon another's, and its inode's number is not. */
	event.socket_call.connection = mix((u64)socket) ^ BPF_CORE_READ(socket, sk_socket, file, f_inode, i_ino);
	event.socket_call.arrived = arrived;
	emit(&event);
}

/* This runs for every socket, since a first request can come before its connection is accepted. */
static __always_inline int data_arrives(u64 socket)
{
	*arrival_of(socket) = (struct arrival){ socket, bpf_ktime_get_ns(), false };
	return 0;
}

__noinline int data_is_read(u64 socket, int bytes, int flags)
{
	struct arrival *arrival = arrival_of(socket);

	if (bytes <= 0 || flags & MSG_ERRQUEUE || (arrival->socket == socket && arrival->is_reported))
		return 0;
	if (!traced_thread() || !serves_client(socket))
		return 0;
	if (arrival->socket != socket)
		*arrival = (struct arrival){ socket };
	arrival->is_reported = true;

	u64 arrived = arrival->time;

	report_turn(EV_SOCKET_READ, (void *)socket, bpf_ktime_get_ns(), arrived);
	return 0;
}

__noinline int data_is_sent(u64 socket, int bytes)
{
	struct arrival *arrival = arrival_of(socket);

	if (bytes <= 0 || !traced_thread())
		return 0;

	u64 time = take_time_of_send();

	if (!serves_client(socket))
		return 0;
	if (arrival->socket == socket)
		arrival->is_reported = false;
	report_turn(EV_SOCKET_SENT, (void *)socket, time, 0);
	return 0;
}

/* Before Linux 6.3 there are no tracepoints for these, and the protocols' functions stand in. */
#define SOCKET_OF(args) ((u64)BPF_CORE_READ((struct socket *)kernel_word(args), sk))

SEC("fentry")
int on_readable(u64 *args)
{
	return data_arrives(kernel_word(args));
}

SEC("fexit")
int on_recvmsg(u64 *args)
{
	return is_bystander() ? 0 : data_is_read(SOCKET_OF(args), args[4], args[3]);
}

SEC("fexit")
int on_sendmsg(u64 *args)
{
	return is_bystander() ? 0 : data_is_sent(SOCKET_OF(args), args[3]);
}

SEC("fexit")
int on_sendpage(u64 *args)
{
	return is_bystander() ? 0 : data_is_sent(SOCKET_OF(args), args[5]);
}

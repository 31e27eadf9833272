/* The devices that are watched, and who uses them. All of it is added up here, and none of it is an event. */
#pragma once

/* Numbers of disks, partitions and file systems, up to a 0; and for each, its disk's place. */
const volatile u32 watched_numbers[WATCHED_NUMBERS];
const volatile u8 watched_places[WATCHED_NUMBERS];

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, WATCHED_DISKS * PARTIES);
	__type(key, u32);
	__type(value, struct load);
} loads SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 2048);
	__type(key, struct neighbour);
	__type(value, struct neighbour_load);
} neighbours SEC(".maps");

/* A device's place, with STACKED if it has no queue of its own; or -1. */
__noinline int place_of(u32 number)
{
	for (int i = 0; i < WATCHED_NUMBERS && watched_numbers[i]; i++) {
		if (watched_numbers[i] == number)
			return watched_places[i];
	}
	return -1;
}

static __always_inline struct load *load_of(int place, enum party party)
{
	u32 index = (place & ~STACKED) * PARTIES + party;

	return bpf_map_lookup_elem(&loads, &index);
}

__noinline int charge_neighbour(u64 read, u64 written)
{
	struct task_struct *leader = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), group_leader);
	struct neighbour key = { .process = current_pid() };

	bpf_core_read_str(key.name, sizeof(key.name), &leader->comm);

	struct neighbour_load *load = bpf_map_lookup_elem(&neighbours, &key);

	if (!load) {
		struct neighbour_load first = { .own_pid = own_id((u64)leader) };

		bpf_map_update_elem(&neighbours, &key, &first, BPF_NOEXIST);
		load = bpf_map_lookup_elem(&neighbours, &key);
	}
	if (load) {
		__sync_fetch_and_add(&load->read, read);
		__sync_fetch_and_add(&load->written, written);
	}
	return 0;
}

/* A buffered write reaches the device from a thread of the kernel's, so it is charged here. */
static __always_inline void neighbour_dirties(struct address_space *cache, u64 bytes)
{
	struct inode *inode = BPF_CORE_READ(cache, host);
	u32 number = BPF_CORE_READ(inode, i_rdev) ?: BPF_CORE_READ(inode, i_sb, s_dev);

	if (!(bpf_get_current_task_btf()->flags & PF_KTHREAD) && place_of(number) >= 0 && !traced_thread())
		charge_neighbour(0, bytes);
}

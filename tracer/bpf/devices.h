/* The devices that are watched, and who uses them. All of it is added up here, and none of it is an event. */
#pragma once

/* Numbers of disks, partitions and file systems, up to a 0; and for each, its disk's place. */
const volatile u32 watched_numbers[WATCHED_NUMBERS];
const volatile u8 watched_places[WATCHED_NUMBERS];

#define SLOTS_TRIED 8
#define PATH_SLOTS 4096

/* The hidden paths of multipath disks, whose numbers sysfs does not give: each above its disk's place. */
u64 paths[PATH_SLOTS];

/* For each CPU, disk and party. User space takes the counts, and leaves zeros. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct load);
} loads SEC(".maps");

/* Likewise, and it frees the slots of the idle. The first is for all that find no room. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, NEIGHBOUR_SLOTS);
	__type(key, u32);
	__type(value, struct neighbour_slot);
} neighbours SEC(".maps");

/* A device's place, with STACKED if it has no queue of its own; or -1. */
__noinline int place_of(u32 number)
{
	for (int i = 0; i < WATCHED_NUMBERS && watched_numbers[i]; i++) {
		if (watched_numbers[i] == number)
			return watched_places[i];
	}

	u64 path = config.multipath_places ? *(volatile u64 *)&paths[number % PATH_SLOTS] : 0;

	return path && path >> 8 == number ? (u8)path : -1;
}

static __always_inline bool is_multipath(int place)
{
	return place >= 0 && config.multipath_places >> (place & (WATCHED_DISKS - 1)) & 1;
}

static __always_inline struct load *load_of(int place, enum party party)
{
	u32 index = (bpf_get_smp_processor_id() * WATCHED_DISKS + (place & ~STACKED)) * PARTIES + party;

	return bpf_map_lookup_elem(&loads, &index);
}

static __always_inline struct neighbour_slot *neighbour_slot(u32 index)
{
	return bpf_map_lookup_elem(&neighbours, &index);
}

/* The current process's slot. It may come to have two, which user space adds up. */
static __always_inline struct neighbour_slot *own_slot(void)
{
	struct task_struct *leader = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), group_leader);
	u64 name[2] = {};

	bpf_core_read_str(name, sizeof(name), &leader->comm);

	u64 tag = mix(mix(mix(current_pid()) ^ name[0]) ^ name[1]) | 1ull << 63;

#pragma nounroll
	for (u32 step = 0; step < SLOTS_TRIED; step++) {
		struct neighbour_slot *slot = neighbour_slot((tag + step) % (NEIGHBOUR_SLOTS - 1) + 1);

		if (!slot || slot->tag == tag)
			return slot;
		if (slot->tag == SLOT_FREE && compare_and_swap(&slot->tag, SLOT_FREE, SLOT_CLAIMED)) {
			slot->own_pid = own_id((u64)leader);
			slot->name[0] = name[0];
			slot->name[1] = name[1];
			order_stores();
			*(volatile u64 *)&slot->tag = tag;
			return slot;
		}
	}
	return neighbour_slot(0);
}

__noinline int charge_neighbour(u64 read, u64 written)
{
	struct neighbour_slot *slot = own_slot();

	if (slot) {
		__sync_fetch_and_add(&slot->read, read);
		__sync_fetch_and_add(&slot->written, written);
	}
	return 0;
}

/* A buffered write reaches the device from a thread of the kernel's, so it is charged here. */
static __always_inline void neighbour_dirties(struct address_space *cache, u64 bytes)
{
	struct inode *inode = BPF_CORE_READ(cache, host);
	u32 number = BPF_CORE_READ(inode, i_rdev) ?: BPF_CORE_READ(inode, i_sb, s_dev);

	if (era() && !current_is(PF_KTHREAD) && place_of(number) >= 0 && !traced_thread())
		charge_neighbour(0, bytes);
}

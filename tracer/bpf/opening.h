/* Whether the recorder could open a file, to ask for its extents, and nobody be any the wiser. */
#pragma once

#define FS_OPENING (FS_OPEN | FS_OPEN_PERM | FS_CLOSE_NOWRITE)

/* By the low bits of an inode's number: whether a lease has been asked for. User space looks just before it opens. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, LEASE_SLOTS);
	__type(key, u32);
	__type(value, u64);
} leases SEC(".maps");

SEC("raw_tp")
int on_lease(u64 *args)
{
	u32 index = BPF_CORE_READ((struct inode *)args[0], i_ino) % LEASE_SLOTS;
	u64 *slot = bpf_map_lookup_elem(&leases, &index);

	if (slot)
		*slot = true;
	return 0;
}

/* On others an open may empty the file's cache, as on FUSE, or a stat flush it, as on NFS. */
static __always_inline bool is_local(struct file *file)
{
	u32 magic = BPF_CORE_READ(file, f_inode, i_sb, s_magic);

	return magic == EXT4_MAGIC || magic == XFS_MAGIC || magic == BTRFS_MAGIC || magic == F2FS_MAGIC;
}

static __always_inline bool is_on_local_layer(struct file *file)
{
	void *real = BPF_CORE_READ(file, private_data);

	/* That is the layer's file, or from Linux 6.13 a record that starts with it. */
	return BPF_CORE_READ(file, f_inode, i_sb, s_magic) == OVERLAYFS_MAGIC &&
	       (is_local(real) || is_local((void *)kernel_word(real)));
}

static __always_inline bool is_leased(struct inode *inode)
{
	if (!bpf_core_field_exists(struct file_lock_context, flc_lease))
		return false;

	struct file_lock_context *locks = BPF_CORE_READ(inode, i_flctx);

	return locks && BPF_CORE_READ(locks, flc_lease.next) != &locks->flc_lease;
}

/* The events that inotify and fanotify are to report of it. */
static __always_inline u32 watched_events(struct file *file)
{
	if (!bpf_core_field_exists(struct inode, i_fsnotify_mask))
		return 0;

	struct mount *mount = (void *)BPF_CORE_READ(file, f_path.mnt) - bpf_core_field_offset(struct mount, mnt);

	return BPF_CORE_READ(file, f_inode, i_fsnotify_mask) | BPF_CORE_READ(file, f_inode, i_sb, s_fsnotify_mask) |
	       BPF_CORE_READ(file, f_path.dentry, d_parent, d_inode, i_fsnotify_mask) |
	       BPF_CORE_READ(mount, mnt_fsnotify_mask);
}

__noinline int effects_of_opening(u64 address)
{
	struct file *file = (void *)address;

	if (!is_local(file) && !is_on_local_layer(file))
		return 0;
	if (is_leased(BPF_CORE_READ(file, f_inode)) || watched_events(file) & FS_OPENING)
		return FILE_IS_LOCAL | FILE_IS_WATCHED;
	return FILE_IS_LOCAL;
}

/* Turns descriptors into fingerprints, and describes each file once. */
#pragma once

#define PATH_STEPS 256

/* Fingerprints described in this era, with the low bit set if the file is not worth recording. */
u64 known_files[1 << 16];
/* Whether any of them is on overlayfs. */
bool overlay_in_use;

static __always_inline struct file *file_of(u32 fd)
{
	struct files_struct *files = READ(current_task(), files);
	struct fdtable *table = READ(files, fdt);

	return fd < READ(table, max_fds) ? (void *)kernel_element(READ(table, fd), fd) : NULL;
}

/* These file systems hold regular files that no storage backs. */
static __always_inline bool is_pseudo_filesystem(u32 magic)
{
	switch (magic) {
	case 0x9fa0:		/* proc */
	case 0x62656572:	/* sysfs */
	case 0x27e0eb:		/* cgroup */
	case 0x63677270:	/* cgroup2 */
	case 0x64626720:	/* debugfs */
	case 0x74726163:	/* tracefs */
	case 0x73636673:	/* securityfs */
	case 0xf97cff8c:	/* selinuxfs */
	case 0x62656570:	/* configfs */
	case 0xcafe4a11:	/* bpf */
	case 0x09041934:	/* anonymous inodes */
	case 0x50494446:	/* pidfs */
	case 0x6e736673:	/* nsfs */
	case 0x19800202:	/* mqueue */
		return true;
	}
	return false;
}

struct path_walk {
	struct event event;	/* shared, to spare the stack */
	union {
		struct dentry *dentry;
		const char *text;	/* what naming.h spells once the walk is over */
	};
	struct mount *mount;
	u32 bytes_sent;
	bool at_root;
	bool lost;
};
LOOP_STATE(path_walk);

/* Sends a piece of one component's name, or steps out of a mount. */
static long walk_step(u32 step, struct path_walk *walk)
{
	struct fs_struct *fs = READ(current_task(), fs);
	struct dentry *dentry = walk->dentry;
	struct mount *mount = walk->mount;

	if (dentry == BPF_CORE_READ(fs, root.dentry) && &mount->mnt == BPF_CORE_READ(fs, root.mnt))
		return walk->at_root = true;
	if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		walk->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
		walk->mount = BPF_CORE_READ(mount, mnt_parent);
		return walk->at_root = walk->mount == mount;
	}

	struct event *event = &walk->event;
	const void *name = BPF_CORE_READ(dentry, d_name.name);

	event->kind = EV_PATH;
	/* No branch on this: Linux 6.1 verifies one turn of a loop, and cuts what that does not reach. */
	event->text.piece = walk->bytes_sent / (NAME_BYTES - 1);
	bpf_probe_read_kernel_str(event->text.bytes, NAME_BYTES, name + walk->bytes_sent);
	if (!emit(event))
		return walk->lost = true;

	walk->bytes_sent += NAME_BYTES - 1;
	if (walk->bytes_sent < BPF_CORE_READ(dentry, d_name.len))
		return 0;
	walk->bytes_sent = 0;
	walk->dentry = BPF_CORE_READ(dentry, d_parent);
	return walk->at_root = walk->dentry == dentry;
}
LOOP_BODY(walk_step, path_walk)

static __always_inline void start_walk(struct path_walk *walk, const struct path *path)
{
	walk->dentry = BPF_CORE_READ(path, dentry);
	walk->mount = (void *)BPF_CORE_READ(path, mnt) - bpf_core_field_offset(struct mount, mnt);
}

/* One path can mean a different file in each mount namespace. False if this was lost. */
static __always_inline bool name_container(struct event *event)
{
	struct nsproxy *spaces = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), nsproxy);
	struct uts_namespace *names = BPF_CORE_READ(spaces, uts_ns);

	event->text.mount_namespace = BPF_CORE_READ(spaces, mnt_ns, ns.inum);
	if (event->text.mount_namespace == config.mount_namespace)
		return true;
	event->kind = EV_CONTAINER;
	bpf_core_read_str(event->text.bytes, NAME_BYTES, &names->name.nodename);
	return emit(event);
}

/* Out of line and a field at a time, since the deepest stack runs through its caller. */
static __noinline void fill_facts(struct event *event, struct file *file, bool is_whole)
{
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	struct file_facts *facts = &event->file;
	u16 type = BPF_CORE_READ(inode, i_mode) & S_IFMT;
	bool is_device = type == S_IFBLK;

	if (BPF_CORE_READ(inode, i_sb, s_magic) == OVERLAYFS_MAGIC)
		overlay_in_use = true;
	event->kind = EV_FILE;
	facts->inode = is_device ? 0 : BPF_CORE_READ(inode, i_ino);
	facts->size = BPF_CORE_READ(file, f_mapping, host, i_size);
	facts->device = is_device ? BPF_CORE_READ(inode, i_rdev) : BPF_CORE_READ(inode, i_sb, s_dev);
	facts->generation = is_device ? 0 : BPF_CORE_READ(inode, i_generation);
	facts->open_flags = (BPF_CORE_READ(file, f_flags) & ~O_DIRECTORY) | (type == S_IFDIR ? O_DIRECTORY : 0);
	facts->flags = (is_device ? FILE_BLOCK_DEVICE : 0) | (is_whole ? 0 : FILE_PATH_CUT);
	facts->flags |= BPF_CORE_READ(inode, i_nlink) ? 0 : FILE_DELETED;
}

static __always_inline u64 *known_file(u64 fingerprint)
{
	return &known_files[(u16)(fingerprint >> 32)];
}

static __always_inline u64 stamped(u64 fingerprint)
{
	return fingerprint + (era() << 1);
}

static __noinline bool is_pseudo_file(struct file *file)
{
	struct inode *inode = BPF_CORE_READ(file, f_inode);

	return (BPF_CORE_READ(inode, i_mode) & S_IFMT) != S_IFBLK && is_pseudo_filesystem(BPF_CORE_READ(inode, i_sb, s_magic));
}

/* Sends a file's path and facts. Gives its fingerprint, or 0 if it is not worth recording. */
__noinline u64 describe_file(u64 address, u64 fingerprint)
{
	struct file *file = (void *)address;

	if (is_pseudo_file(file)) {
		*known_file(fingerprint) = stamped(fingerprint) | 1;
		return 0;
	}

	u32 tid = current_tid();
	struct path_walk *walk = new_loop_state(path_walk, .event = { .tid = tid, .kind = EV_FILESYSTEM });
	struct event *event = &walk->event;

	start_walk(walk, &file->f_path);
	bpf_probe_read_kernel_str(event->text.bytes, NAME_BYTES, BPF_CORE_READ(file, f_inode, i_sb, s_type, name));
	if (!emit(event) || !name_container(event))
		return fingerprint;
	loop(PATH_STEPS, walk_step, walk);
	if (walk->lost)
		return fingerprint;

	event->file.fingerprint = fingerprint;
	fill_facts(event, file, walk->at_root);
	event->file.flags |= effects_of_opening(address);
	event->file.own_tid = own_id(bpf_get_current_task());
	if (emit(event))
		*known_file(fingerprint) = stamped(fingerprint);
	return fingerprint;
}

#define UNDESCRIBED 1

/*
 * Names an open file by what it is and how it was opened, so that a reused descriptor or a
 * recycled inode gets another name. Gives 0 unless it is a regular file, a block device, or a
 * folder that is being synced.
 */
__noinline u64 fingerprint_of(u64 address, u32 open_flags, u32 op)
{
	struct file *file = (void *)address;
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	u16 type = BPF_CORE_READ(inode, i_mode) & S_IFMT;

	if (type != S_IFREG && type != S_IFBLK &&
	    !(type == S_IFDIR && config.predicts && (op == OP_FSYNC || op == OP_FDATASYNC || op == OP_SYNCFS)))
		return 0;

	u64 generation = BPF_CORE_READ(inode, i_generation);

	/* overlayfs and others have none, and only the name tells a file from its predecessor. */
	if (!generation)
		generation = BPF_CORE_READ(file, f_path.dentry, d_name.hash);

	u64 fingerprint = mix(mix((u64)inode + (generation << 32)) + BPF_CORE_READ(inode, i_ino) +
			      ((u64)open_flags << 40)) << 1;
	u64 difference = *known_file(fingerprint) ^ stamped(fingerprint);

	return difference == 1 ? 0 : difference ? fingerprint | UNDESCRIBED : fingerprint;
}

/* In line, so that no frame lies between its caller's and describe_file()'s, which is large. */
static __always_inline u64 identify_opened(u64 file, u32 open_flags, u32 op)
{
	u64 fingerprint = fingerprint_of(file, open_flags, op);

	return fingerprint & UNDESCRIBED ? describe_file(file, fingerprint - UNDESCRIBED) : fingerprint;
}

/* For all but the busiest paths. */
__noinline u64 identify(u64 address, u32 op)
{
	return address ? identify_opened(address, BPF_CORE_READ((struct file *)address, f_flags), op) : 0;
}

/*
 * A batch mostly names one file over and over, and reading it is the dearest part of a probe. So
 * each thread's last is kept until its call returns. Threads may share a place, and `check` shows
 * whose it is.
 */
struct recent_file {
	u64 fingerprint, check;
	u64 position, position_check;	/* see offset_is_settled() */
	u64 padding[4];
} recent_files[1 << 10];

static __always_inline struct recent_file *recent_file_of(u32 tid)
{
	return &recent_files[tid & ((1 << 10) - 1)];
}

static __always_inline u64 recent_check(const struct event *event, u32 descriptor)
{
	return mix((u64)descriptor << 32 | event->tid) ^ event->request.file;
}

/* Fills in a request's file if it is the last one's, and has no say in the offset. */
static __always_inline bool recall_file(struct event *event, u32 descriptor)
{
	struct recent_file *recent = recent_file_of(event->tid);
	struct request *request = &event->request;

	request->file = *(volatile u64 *)&recent->fingerprint;
	return recent->check == recent_check(event, descriptor) && request->offset != -1 &&
	       !(request->op_flags & RWF_APPEND);
}

/*
 * A file's end or position, as it was at the event's time. A hypervisor can stop the probe between
 * the clock and the cursor, while other threads move on.
 */
static __always_inline void read_cursor(struct event *event, const long long *cursor)
{
	u64 *seen = &event->request.offset;

	*seen = kernel_element(cursor, 0);
	if (event->api != API_SYNC)
		return;
	for (int attempt = 0; attempt < 3; attempt++) {
		u64 before = *seen;

		event->time = bpf_ktime_get_ns();
		*seen = kernel_element(cursor, 0);
		if (*seen == before)
			return;
	}
}

/* Fills in a request's offset where its file decides that. */
__out_of_line bool place_in_file(struct event *event, u64 address, u32 open_flags, u32 descriptor)
{
	struct file *file = (void *)address;

	if (!event)
		return false;

	struct request *request = &event->request;
	struct recent_file *recent = recent_file_of(event->tid);

	if (*state_of(event->tid) & THREAD_IN_CALL && !(open_flags & O_APPEND)) {
		recent->fingerprint = request->file;
		recent->check = recent_check(event, descriptor);
	}

	if (event->api == API_SYNC)
		request->key = address;

	bool appends = request->op_flags & RWF_APPEND || (open_flags & O_APPEND && !(request->op_flags & RWF_NOAPPEND));

	if (event->op == OP_WRITE && appends) {
		read_cursor(event, &BPF_CORE_READ(file, f_mapping, host)->i_size);
		request->flags |= F_IMPLIED_OFFSET | F_APPENDS;
	} else if (event->op <= OP_WRITE && request->offset == -1) {
		read_cursor(event, &file->f_pos);
		request->flags |= F_IMPLIED_OFFSET;
	} else if (event->api == API_SYNC) {
		event->time = bpf_ktime_get_ns();
	}
	return true;
}

/* Fills in a request's file. False if that is not worth recording. */
static __always_inline bool resolve_file(struct event *event, u64 file, u32 descriptor)
{
	if (!file)
		return false;

	u32 open_flags = BPF_CORE_READ((struct file *)file, f_flags);

	event->request.file = identify_opened(file, open_flags, event->op);
	return event->request.file && place_in_file(event, file, open_flags, descriptor);
}

static __always_inline bool resolve_descriptor(struct event *event, u32 fd)
{
	return recall_file(event, fd) || resolve_file(event, (u64)file_of(fd), fd);
}

struct vector_sum {
	const struct user_iovec *vectors;
	s64 bytes;
};
LOOP_STATE(vector_sum);

static long add_vector(u32 index, struct vector_sum *sum)
{
	struct user_iovec vector;

	if (bpf_probe_read_user(&vector, sizeof(vector), sum->vectors + index)) {
		sum->bytes = -1;
		return 1;
	}
	sum->bytes += (u32)vector.length;
	return 0;
}
LOOP_BODY(add_vector, vector_sum)

/* The bytes that a list of vectors covers, or -1 if the list is not in memory. */
__noinline int vector_bytes(u64 vectors, u64 count)
{
	struct vector_sum *sum = new_loop_state(vector_sum, .vectors = (void *)vectors);

	long_loop(count < IOV_MAX ? count : IOV_MAX, add_vector, sum);
	return sum->bytes > 0x7fffffff ? 0x7fffffff : sum->bytes;
}

/* Sets a request's length from its vectors. */
static __always_inline void measure_vectors(struct event *event, u64 vectors, u64 count)
{
	event->request.segments = count;
	event->request.length = vector_bytes(vectors, count);
	if (event->request.length < 0)
		event->kind = EV_UNREADABLE;
}

static __always_inline void set_fallocate(struct event *event, u32 mode, u64 offset, u64 length)
{
	event->op = mode & FALLOC_FL_PUNCH_HOLE ? OP_DISCARD : OP_ALLOCATE;
	event->request.op_flags = mode;
	event->request.offset = offset;
	event->request.length = length;
}
